import json
from pathlib import Path

import numpy as np
import pytest

import lipjax
from lipjax import LipjaxError
from lipjax.store import folder
from tests import zoo

TEXTS = ["abcabc" * 9, "", "İ?b"]


@pytest.fixture(params=[zoo.ngram_votes, lambda seed: zoo.lipslev(seed, np.inf, depth=2)], ids=["votes", "lipslev"])
def make(request):
    return request.param


def test_a_saved_model_gives_the_same_results(make, tmp_path):
    model = make(0)
    model.save(tmp_path / "new/model")
    loaded = lipjax.load(tmp_path / "new/model")
    np.testing.assert_array_equal(lipjax.certify(loaded, TEXTS).margin_bound, lipjax.certify(model, TEXTS).margin_bound)
    assert (loaded.classes, loaded.alphabet) == (model.classes, model.alphabet)


def test_saving_replaces_a_model_and_keeps_other_files(make, tmp_path):
    make(0).save(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    make(1).save(tmp_path)
    np.testing.assert_array_equal(lipjax.load(tmp_path).logits(TEXTS), make(1).logits(TEXTS))
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize("name", ["thesis.tex", "model.json"])
def test_a_folder_that_is_no_model_is_left_alone(name, tmp_path):
    (tmp_path / name).write_text("{}")
    for target in (tmp_path, tmp_path / name):
        with pytest.raises(LipjaxError, match="not a lipjax model"):
            zoo.ngram_votes(0).save(target)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "{}")]


@pytest.mark.parametrize("failing_name", ["weights", "model.json"])
def test_a_failed_save_leaves_the_old_model(failing_name, tmp_path, monkeypatch):
    zoo.ngram_votes(0).save(tmp_path / "old")
    replace = Path.replace

    def full_disk(self, target):
        if target.name.startswith(failing_name):
            raise OSError("no space left")
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", full_disk)
    for name in ("old", "new"):
        with pytest.raises(OSError, match="no space"):
            zoo.ngram_votes(1).save(tmp_path / name)
    np.testing.assert_array_equal(lipjax.load(tmp_path / "old").logits(TEXTS), zoo.ngram_votes(0).logits(TEXTS))
    assert [path.name for path in tmp_path.iterdir()] == ["old"]


def rewrite(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


DAMAGE = {
    "is missing": lambda description, weights: weights.unlink(),
    "npz was changed": lambda description, weights: weights.write_bytes(weights.read_bytes()[:-9]),
    "unreadable": lambda description, weights: description.write_text("{"),
    "no model.json": lambda description, weights: description.unlink(),
    "json was changed": lambda description, weights: rewrite(description, classes=[2, 1, 0]),
    "upgrade lipjax": lambda description, weights: rewrite(description, format_version=99),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_named(message, tmp_path):
    zoo.ngram_votes(0).save(tmp_path)
    DAMAGE[message](tmp_path / "model.json", next(tmp_path.glob("*.npz")))
    with pytest.raises(LipjaxError, match=message):
        lipjax.load(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda arrays: arrays | {"head": arrays["head"] * np.nan}, "NaN"),
        (lambda arrays: arrays | {"tables": arrays["tables"][:, :2], "spreads": np.ones(2)}, "alphabet does not fit"),
        (lambda arrays: arrays | {"head": arrays["head"][:, :1]}, "do not fit"),
        (lambda arrays: {}, "'tables' is missing"),
    ],
)
def test_weights_are_checked_even_under_a_right_digest(change, message, tmp_path):
    zoo.lipslev(0).save(tmp_path)
    _, description, arrays = folder.read(tmp_path)
    folder.write(tmp_path, description, change(arrays))
    with pytest.raises(LipjaxError, match=message):
        lipjax.load(tmp_path)


def test_a_users_model_named_news_wins_over_the_bundled_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("news").mkdir()
    assert len(lipjax.load("news").classes) == 4
    zoo.ngram_votes(0).save("news")
    assert len(lipjax.load("news").classes) == 3


def test_the_bundled_models_fit_in_five_megabytes():
    files = [path for path in (Path(folder.__file__).parent / "bundled").rglob("*") if path.is_file()]
    assert len(files) == 4
    assert sum(path.stat().st_size for path in files) <= 5_000_000
