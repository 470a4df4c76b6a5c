"""Held-out rows: the user's own, and families that stay together."""

from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv

import lipjax
from lipjax.cli import options
from lipjax.cli.main import run
from lipjax.text.alphabet import Alphabet
from lipjax.text.corpus import Corpus, TokenFile
from lipjax.text.families import families_of
from lipjax.training.split import split_validation
from tests import zoo

TEXTS, LABELS = zoo.topics(np.random.default_rng(0), 60)
HELD_TEXTS, HELD_LABELS = zoo.topics(np.random.default_rng(1), 30)
# A third of them are wrong, which only these rows can tell.
HELD_LABELS[:10] = HELD_LABELS[1:11]


def test_the_summary_is_of_the_users_table_and_every_row_is_trained_on(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(options, "start_jax", lambda: None)
    for name, columns in {"train": (TEXTS, LABELS), "held": (HELD_TEXTS, HELD_LABELS)}.items():
        csv.write_csv(pa.table(columns, names=["body", "label"]), f"{name}.csv")
    assert run(["train", "train.csv", "--out=m", "--validation=held.csv", "--text-column=body", "--epochs=30"]) == 0
    assert "30 validation rows" in capsys.readouterr().out
    provenance = lipjax.load("m").provenance
    assert (provenance["rows"], provenance["validation"]["verified_accuracy"][0]) == (60, pytest.approx(2 / 3))
    for own in ("held.csv", (HELD_TEXTS, HELD_LABELS)):
        assert lipjax.train(TEXTS, LABELS, validation=own, text_column="body", epochs=30.0).provenance == provenance


@pytest.mark.parametrize(
    ("validation", "message"),
    [
        ((["owl"], ["fish"]), "has the label 'fish'"),
        (([], []), "no rows"),
        ((["owl"], []), "1 texts but 0 labels"),
        (["owl", "saw", "pear"], "a pair of texts and labels"),
        ("missing.csv", "missing.csv"),
    ],
)
def test_bad_validation_data_is_named(validation, message):
    with pytest.raises((lipjax.LipjaxError, OSError), match=message):
        lipjax.train(TEXTS, LABELS, validation=validation)


def test_a_phrase_is_held_out_with_the_sentence_that_quotes_it():
    rng = np.random.default_rng(0)
    sentences = [zoo.random_text(rng, "abcdefgh", 60) for _ in range(100)]
    order = rng.permutation(300)
    texts = np.array([part for whole in sentences for part in (whole, whole[:40], whole[15:35])])[order].tolist()
    alphabet, targets = Alphabet.ignoring_case("abcdefgh", False), np.zeros(300, int)
    with closing(TokenFile([alphabet.encode(texts)])) as file:
        families = families_of(
            Corpus(file, file.offsets[:-1], np.diff(file.offsets), targets, np.ones(len(targets)), alphabet, 2)
        )
    kept, held = split_validation(targets, 0.2, seed=0, families=families)
    assert len(held) == 60
    assert not set(order[kept] // 3) & set(order[held] // 3)
