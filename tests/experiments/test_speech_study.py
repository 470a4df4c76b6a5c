import json

from experiments import speech_study
from tests import sounds


def test_the_study_gives_a_row_for_each_epsilon_and_a_plot(tmp_path):
    for split in ("train", "test"):
        sounds.write_words(tmp_path / split, 2)
    choices = {"arch": ["spectrogram"], "objective": ["plain"], "epsilon": [1e-5, 0.5], "verifier": ["lipjax"]}
    speech_study.main(tmp_path, tmp_path / "out", **choices, clips_a_class=1, timeout=1, epochs=200)
    calm, loud = json.loads((tmp_path / "out/study.json").read_text())
    assert (calm["verified"], loud["verified"], loud["clips"]) == (3, 0, 3)
    assert (tmp_path / "out/study.png").stat().st_size > 1000
