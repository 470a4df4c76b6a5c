from itertools import pairwise

import numpy as np
import pytest

import lipjax
from tests import zoo
from tests.text.test_export import MODELS, ODD, STORED

EXPLAINED = MODELS | {
    "any votes": lambda: zoo.folding(zoo.listed_votes(0)).with_bias({1: 2}),
    "a tokeniser": lambda: lipjax.load(STORED / "words"),
    "a guard": lambda: lipjax.guard(MODELS["duels"](), lambda texts: [[0.1, 0.2, 0.3, 0.4]] * len(texts), 2),
}


@pytest.mark.parametrize("kind", EXPLAINED)
def test_spans_and_words_add_up_exactly_to_the_margin(kind):
    model, rng = EXPLAINED[kind](), np.random.default_rng(0)
    texts = [zoo.random_text(rng, "aabbAB.c \n\u200b😀中", length) for length in range(0, 90, 9)]
    texts += zoo.topics(rng, 2)[0] + ODD
    found = lipjax.explain(model, texts)
    assert [why.margin for why in found] == lipjax.certify(model, texts).margin.tolist()
    assert any(why.spans for why in found)
    for text, why in zip(texts, found, strict=True):
        for parts in (why.spans, why.words):
            assert why.head_start + why.advice + sum(votes for *_, votes in parts) == why.margin
            assert all(0 <= start < end <= len(text) for start, end, _ in parts)
        assert all(one.end <= other.start for one, other in pairwise(why.words))


@pytest.mark.parametrize("name", ["vote", "threats/flag", "threats/word-pairs"])
def test_spans_lie_where_the_text_has_them(name):
    model, text = lipjax.load(STORED / "format-2" / name), "apple pear plum hammer saw owl"
    plain, moved = lipjax.explain(model, [text, "\u200b" * 5 + "  " + text.upper()])
    assert plain.spans
    assert [(start + 7, end + 7, votes) for start, end, votes in plain.spans] == moved.spans


def test_one_of_several_labels_can_be_chosen():
    model = MODELS["labels"]()
    for label, logit in zip(model.classes, model.logits(["abba.b"])[0], strict=True):
        (why,) = lipjax.explain(model, ["abba.b"], label)
        assert (why.leader, why.margin) == (label if logit > 0 else f"not {label}", abs(logit))


def test_a_model_without_votes_is_refused():
    with pytest.raises(lipjax.LipjaxError, match="of votes"):
        lipjax.explain(lipjax.load("news-lipslev"), ["Oil."])
