"""One-sided votes, against plain sets and enumeration on raw strings."""

import string
from itertools import combinations, product

import jax
import numpy as np
import pytest

import lipjax
from lipjax import LipjaxError
from lipjax.text.votes.flags import FlagVotes, most_removed, ngram_rows_ending_at
from tests import oracles, zoo


def plain_score(model, text):
    """The best stretch, with sets and Python's integers."""
    tables, tokens = np.asarray(model.network.tables[...]), ["ab".index(c) + 1 for c in text.lower() if c in "ab"]

    def row(ngram):
        state = 1
        for token in ngram:
            state = ((state ^ state >> 15) + token) * 0x9E3779B1 % 2**32
        return state >> 28

    def score(start):
        ends = range(start, min(start + model.network.stretch, len(tokens)))
        rows = {(n, row(tokens[end - n : end + 1])) for end in ends for n in range(min(len(tables), end + 1))}
        return sum(int(tables[place]) for place in rows)

    return max(map(score, range(len(tokens))), default=0)


@pytest.mark.parametrize("stretch", [1, 4, 9])
def test_the_score_is_that_of_the_distinct_rows_of_the_best_stretch(stretch):
    rng, model = np.random.default_rng(stretch), zoo.flag(stretch, stretch=stretch, orders=4)
    texts = ["", ". ", *(zoo.random_text(rng, "aAbb. ?", rng.integers(30)) for _ in range(200)), ""]
    leads = np.diff(model.logits(texts)).ravel()
    assert (256 * leads + 600.5).tolist() == [plain_score(model, text) for text in texts]


def test_the_most_that_places_remove_is_found():
    votes = np.random.default_rng(0).integers(0, 9, (3, 6, 20)) ** 3
    spans = [(order, end) for order in range(3) for end in range(6)]

    def removed(places):
        return sum(votes[n, end] for n, end in spans if any(end - n <= place <= end for place in places))

    expected = [np.max([removed(places) for places in combinations(range(-2, 6), k)], axis=0) for k in (1, 2, 3)]
    assert np.array_equal(most_removed(votes, 3).T, expected)


def voting_for(text, votes, stretch, threshold, flagged):
    """Only the n-grams of this text vote, so no edit of it gains anything."""
    model, tables = zoo.flag(0, "abcdefgh."), np.zeros((len(votes), 4096), np.uint8)
    rows = ngram_rows_ending_at(model.alphabet.encode([text]), *tables.shape)
    for table, own, vote in zip(tables, rows, votes, strict=True):
        table[own] = vote * (own > 0)
    model.network = FlagVotes(tables, np.asarray(model.network.reads_as[...]), stretch, threshold, flagged)
    return model


def test_no_edit_and_no_padding_goes_below_the_bound_of_a_flagged_text():
    reached, rng = np.zeros(2, int), np.random.default_rng(0)
    for case in range(60):
        text = "abcdefg" if case % 3 else zoo.random_text(rng, "abc", 7)
        votes = rng.choice([0, 0, 50, 255], (rng.integers(1, 5), len(text)))
        model = voting_for(text, votes, rng.choice([3, 5, 7, 7, 12]), 0, case % 2).with_bias({case % 2: 1})
        (bound,), worst = lipjax.certify(model, [text], 2).margin_bound, oracles.worst_margins(model, text, "ah ", 2)
        assert (bound <= worst).all()
        reached += bound == worst
        pads = ["", "a", text, text[2:] + "h" * 9, text[::-1]]
        padded = [
            before + one + after for one in oracles.neighbours(text, "h") for before, after in product(pads, pads)
        ]
        assert oracles.margins(model.logits(padded), case % 2).min() >= bound[0]
    assert (reached >= 10).all()


def test_an_insertion_breaks_one_vote_and_pushes_another_out_of_the_stretch():
    model = voting_for("abcdef", np.array([[50, 0, 0, 0, 0, 50], [0, 0, 0, 255, 0, 0]]), 6, 0, 1)
    bound = lipjax.certify(model, ["abcdef"], 1).margin_bound[0]
    assert bound == oracles.worst_margins(model, "abcdef", "h", 1) == (50 - 0.5) / 256


@pytest.mark.parametrize("orders", [1, 2, 3])
def test_edits_can_add_all_that_the_bound_of_an_unflagged_text_allows(orders):
    model, text = voting_for("abcdefgha", np.full((orders, 9), 255), 12, 10**4, 1), "abadefaha"
    (bound,) = lipjax.certify(model, [text], 2).margin_bound
    assert (bound <= (worst := oracles.worst_margins(model, text, "abcg", 2))).all()
    assert bound[0] == worst[0]


def test_the_kernels_give_what_certify_does():
    model, texts = zoo.flag(1, threshold=300).with_bias({1: 0.5}), ["abab.baab", "a", "", "bb aab"]
    result, tokens = lipjax.certify(model, texts, max_k=3), model.encode(texts)
    assert np.array_equal(jax.jit(lambda model: model(tokens))(model), model.logits(texts))
    assert np.array_equal(lipjax.margin_bound(model, tokens[:, None], np.arange(1, 4), 3), result.margin_bound)
    assert (lipjax.margin_bound(model, tokens, 3, 1) <= result.margin_bound[:, 2]).all()


@pytest.fixture(scope="module")
def trained():
    texts, labels = zoo.topics(np.random.default_rng(0), 240)
    return lipjax.train(texts, labels, flag=labels[0], false_positives=0.05, epochs=20, validation=0), labels[0]


def test_no_padded_or_disguised_copy_of_a_flagged_text_escapes(trained, tmp_path):
    (model, flag), rng = trained, np.random.default_rng(1)
    model.save(tmp_path / "model")
    model, (texts, labels) = lipjax.load(tmp_path / "model"), map(np.array, zoo.topics(rng, 600))
    assert model.classes == [f"not {flag}", flag]
    is_on = model.predict(texts) == 1
    assert is_on[labels == flag].mean() > 0.95
    assert is_on[labels != flag].mean() <= 0.08
    separators = [*(set(string.punctuation) - set("@$")), *string.whitespace, *"·—…。׀¡\u200b\xa0😀"]
    for text, radius in zip(texts[is_on][:40], lipjax.certify(model, texts[is_on]).radius, strict=False):
        disguised = "".join(c + rng.choice(separators) for c in text.upper().replace("O", "О"))
        padded = " ".join([*rng.choice(texts[~is_on], 9), disguised, *rng.choice(texts[~is_on], 9)])
        result = lipjax.certify(model, [disguised, padded])
        assert (result.prediction.tolist(), result.radius[0]) == ([1, 1], radius)
    assert {" ", ".", "\n"} <= set(model.free_changes()[""])


def test_the_summary_and_the_rows_name_the_flag(trained, tmp_path):
    (model, flag), (texts, labels) = trained, zoo.topics(np.random.default_rng(2), 90)
    (tmp_path / "in.csv").write_text("text,label\n" + "".join(f"{t},{x}\n" for t, x in zip(texts, labels, strict=True)))
    summary = lipjax.run(model, tmp_path / "in.csv", require=[f"1:50%:{flag}"], first_rows=90)
    is_on, truth = model.predict(texts) == 1, np.array(labels) == flag
    rates = {"recall": is_on[truth].mean(), "precision": truth[is_on].mean(), "false_positives": is_on[~truth].mean()}
    assert summary.rates() == {flag: pytest.approx(rates)}
    assert (summary.tally.scored, summary.requirements[0]["met"]) == (90, True)
    assert [row["threat"].endswith("any padding") for row in summary.first_rows] == is_on.tolist()
    with pytest.raises(LipjaxError, match="only the classes"):  # It cannot tell the other classes apart.
        lipjax.run(model, tmp_path / "in.csv", require=[f"0:90%:{labels[1]}"])
    attacked = lipjax.attack(model, ["owl", texts[0][:12]], max_k=8)
    found = [(row, witness) for row, witness in enumerate(attacked.witness) if witness]
    assert found
    assert all(model.predict([witness])[0] != attacked.prediction[row] for row, witness in found)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"flag": "eggs"}, "--flag eggs names no class of the data, which has 'ham', 'spam'"),
        ({"flag": "spam"}, "1 % false positives takes 100 rows without the flag .* have 19 and 19"),
        ({"flag": "spam", "unit": "word"}, "no proof for words"),
        ({"flag": "spam", "arch": "lipslev"}, "only the vote architecture"),
        ({"flag": ["spam", "ham"]}, "only one can be a flag"),
        ({"false_positives": 0.1}, "name its class with --flag"),
    ],
)
def test_what_has_no_proof_or_too_few_rows_is_named(options, message):
    with pytest.raises(LipjaxError, match=message):
        lipjax.train(["win cash", "see you"] * 20, ["spam", "ham"] * 20, **options)
