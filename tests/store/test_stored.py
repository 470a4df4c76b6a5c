"""Models that were saved in each released format open, and give the results that were recorded with them."""

import json
from pathlib import Path

import numpy as np
import pytest

import lipjax
from lipjax.audio.options import AUDIO_ARCHITECTURES
from lipjax.text.architectures import ARCHITECTURES
from tests import sounds
from tests.zoo import Convolution

STORED = Path(__file__).parents[1] / "stored"
TEXTS = ["apple pear plum and the mango cherry pear", "HAMMER and saw, the chisel 😀 drill wrench", "owl", ""]
UNTIDY = [" \tＡpplé реаr pl\u200bum\r\nmango  cherry ", "saw saw saw saw drill " + "-" * 72]
CLIPS = [sounds.tone(hertz, 0.2) * np.hanning(1600) for hertz in (300, 1100, 2600)]


def results_of(architecture, folder=STORED):
    model = lipjax.load(folder / architecture, Convolution if architecture == "module" else None)
    if architecture in AUDIO_ARCHITECTURES:
        inputs, proved = CLIPS, lipjax.certify(model, CLIPS, epsilon=0.005, method="crown").verdict
    else:
        inputs = TEXTS + UNTIDY * model.folds
        proved = lipjax.certify(model, inputs).radius
    return {"classes": model.classes, "logits": model.logits(inputs).tolist(), "proved": proved.tolist()}


RECORDED = [
    (version, architecture)
    for version in ("", "format-2", "format-2/threats")
    for architecture in json.loads((STORED / version / "expected.json").read_text())
]


def test_every_architecture_has_a_stored_model():
    assert {architecture for _, architecture in RECORDED} == {*ARCHITECTURES, *AUDIO_ARCHITECTURES}


@pytest.mark.parametrize(("version", "architecture"), RECORDED)
def test_a_stored_model_gives_its_recorded_results(version, architecture):
    expected = json.loads((STORED / version / "expected.json").read_text())[architecture]
    found = results_of(architecture, STORED / version)
    np.testing.assert_allclose(found.pop("logits"), expected.pop("logits"), rtol=1e-4, atol=1e-3)
    assert found == expected


def test_a_model_of_format_1_keeps_its_meaning_when_it_is_saved_again(tmp_path):
    lipjax.load(STORED / "vote").save(tmp_path / "vote")
    assert results_of("vote", tmp_path) == results_of("vote")
