import numpy as np
import pytest
import soundfile

from lipjax import LipjaxError
from lipjax.data.clip_folders import Selection, list_clips
from lipjax.data.clips import as_clip, hear
from tests import sounds

SAMPLES = np.rint(sounds.word(np.random.default_rng(0), 500) * 2**15) / 2**15


def heard(path, length=2000):
    return hear([as_clip(path, 0)], 8000, length)


def write(folder, *names, seconds=0.01):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / name, sounds.tone(500, seconds) / 2, 8000)


@pytest.mark.parametrize(
    ("name", "subtype", "channels"),
    [
        ("a.wav", "PCM_16", 1),
        ("a.WAV", "PCM_24", 1),
        ("a.wav", "DOUBLE", 3),
        ("a.flac", "PCM_24", 2),
        ("a.wav", "FLOAT", 2),
    ],
)
def test_every_lossless_form_of_a_clip_is_heard_alike(name, subtype, channels, tmp_path):
    soundfile.write(tmp_path / name, np.tile(SAMPLES[:, None], channels), 8000, subtype)
    for found, expected in zip(heard(tmp_path / name), heard(np.int16(SAMPLES * 2**15)), strict=True):
        np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(heard(tmp_path / name).samples[0, : len(SAMPLES)], SAMPLES)


@pytest.mark.parametrize(("name", "rate"), [("a.wav", 44100), ("a.ogg", 16000), ("a.flac", 6000)])
def test_another_rate_is_resampled_and_a_long_clip_is_cut(name, rate, tmp_path):
    soundfile.write(tmp_path / name, sounds.tone(500, 2, rate) / 2, rate)
    clip = heard(tmp_path / name)
    np.testing.assert_allclose(clip.samples[0, 200:], sounds.tone(500)[200:] / 2, atol=0.02)
    assert (clip.own_length.tolist(), clip.cut.tolist()) == ([2 * rate], [True])


def test_a_clip_that_cannot_be_read_is_named(tmp_path):
    (tmp_path / "text.wav").write_text("not a sound")
    soundfile.write(tmp_path / "nan.wav", [0, np.nan], 8000, "FLOAT")
    soundfile.write(tmp_path / "long.wav", np.zeros(4000), 1)
    for name, cause in (
        ("text.wav", "cannot be read"),
        ("nan.wav", "NaN"),
        ("long.wav", "limit"),
        ("none.wav", "cannot"),
    ):
        with pytest.raises(LipjaxError, match=f"{name}.*{cause}"):
            heard(tmp_path / name)


def test_a_folder_gives_its_classes_and_names_what_it_leaves_out(tmp_path, caplog):
    write(tmp_path, "10/a.wav", "2/deep/b.FLAC", "2/._b.wav", ".cache/c.wav")
    (tmp_path / "2/memo.m4a").touch()
    (tmp_path / "README.md").touch()
    clips, labels, splits, left_out = list_clips(tmp_path, Selection())
    assert ([clip.name for clip in clips], labels, splits) == (["10/a.wav", "2/deep/b.FLAC"], [10, 2], None)
    assert len(caplog.messages) == left_out == 1
    assert caplog.messages[0].endswith("2/memo.m4a")
    assert list_clips(tmp_path / "10", Selection()).labels is None


@pytest.mark.parametrize(
    ("names", "selection", "message"),
    [
        ([], {}, "holds no"),
        (["train/a/1.wav", "test/a/1.wav"], {}, "splits, not classes"),
        (["a/1.wav", "2.wav"], {}, "2.wav lies beside"),
        (["a/1.wav"], {"words": ("b",)}, "sub-folder 'b'"),
        (["a/1.wav"], {"split": "test"}, "has no splits"),
    ],
)
def test_an_unclear_folder_is_refused(names, selection, message, tmp_path):
    write(tmp_path, *names)
    with pytest.raises(LipjaxError, match=message):
        list_clips(tmp_path, Selection(**selection))


def test_speech_commands_is_read_by_its_lists(tmp_path):
    write(tmp_path, *(f"{word}/{speaker}_nohash_0.flac" for word in ("yes", "no", "cat") for speaker in "abc"))
    write(tmp_path, "_background_noise_/tap.wav", seconds=10.5)
    (tmp_path / "testing_list.txt").write_text("yes/a_nohash_0.wav\r\ncat/a_nohash_0.wav\r\n")
    (tmp_path / "validation_list.txt").write_text("no/b_nohash_0.wav\n")
    assert set(list_clips(tmp_path, Selection()).labels) == {"yes", "no", "cat"}
    assert list_clips(tmp_path, Selection("validation")).labels == ["no"]
    assert list_clips(tmp_path, Selection("train", ("yes",))).labels == ["yes", "yes"]
    clips, labels, *_ = list_clips(tmp_path, Selection("test", ("yes", "no"), unknown=True))
    assert (labels, clips[-1].name) == (["unknown", "yes", "silence"], "_background_noise_/tap.wav#t=1,2")
    assert hear(clips[-1:], 8000, 8000).own_length == 8000


def test_without_lists_no_speaker_is_in_two_splits(shared):
    clips, _, splits, _ = list_clips(shared / "data/speech_commands", Selection())
    pairs = {(clip.source.name.split("_")[0], split) for clip, split in zip(clips, splits, strict=True)}
    assert len(pairs) == len(dict(pairs))
    assert 0.6 < splits.count("train") / len(splits) < 0.9
