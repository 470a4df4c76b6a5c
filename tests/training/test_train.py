import numpy as np
import pytest

import lipjax
from lipjax.text.batches import TextBatches
from lipjax.training.split import split_validation
from tests import zoo

TEXTS, LABELS = zoo.topics(np.random.default_rng(0), 300)
NEW_TEXTS, NEW_LABELS = zoo.topics(np.random.default_rng(1), 90)
SMALL = {"arch": "lipslev", "channels": 16, "embedding": 8, "epochs": 20}


@pytest.mark.parametrize(
    "options",
    [{}, SMALL, SMALL | {"depth": 2, "p": np.inf}, SMALL | {"recipe": "paper", "p": 1, "window": 3, "epochs": 60}],
    ids=["votes", "lipslev", "deep", "paper"],
)
def test_each_recipe_learns_something_certifiable(options):
    model = lipjax.train(TEXTS, LABELS, **options)
    result = lipjax.certify(model, NEW_TEXTS)
    correct = np.array(model.classes)[result.prediction] == NEW_LABELS
    assert correct.mean() > 0.9
    assert (correct & (result.radius >= 1)).mean() > 0.3
    assert model.provenance["validation"]["rows"] + model.provenance["rows"] == len(TEXTS)


@pytest.mark.parametrize("options", [{"epochs": 12, "batch_size": 64}, SMALL], ids=["votes", "lipslev"])
def test_an_interrupted_run_resumes_to_the_same_model_without_its_trials(options, tmp_path, monkeypatch):
    expected = lipjax.train(TEXTS, LABELS, seed=3, **options).logits(NEW_TEXTS)
    starting_at, starts = TextBatches.starting_at, []

    def dying_once(self, step):
        for count, batch in enumerate(starting_at(self, step)):
            # Counting the n-grams of one epoch reads fewer batches, and a trial is over before the interruption.
            if count == 10:
                starts.append(step if self.steps > 40 else "trial")
            if count == 40 and starts.count(0) == 1 and not step:
                raise KeyboardInterrupt
            yield batch

    monkeypatch.setattr(TextBatches, "starting_at", dying_once)
    saving = {"out": tmp_path / "model", "checkpoint_seconds": 0, **options}
    with pytest.raises(KeyboardInterrupt):
        lipjax.train(TEXTS, LABELS, seed=3, **saving)
    assert ("trial" in starts) == (options is not SMALL)
    other_seed = lipjax.train(TEXTS, LABELS, seed=4, **saving)
    lipjax.train(TEXTS, LABELS, seed=3, **saving)

    assert starts[-2:] == [0, 32]
    np.testing.assert_array_equal(lipjax.load(tmp_path / "model").logits(NEW_TEXTS), expected)
    assert (other_seed.logits(NEW_TEXTS) != expected).any()
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_labels_keep_their_spelling_and_names_are_only_shown():
    model = lipjax.train(["aaaa", "bbbb", "", "b" * 5000], np.array([10, -2, 10, -2]), class_names={10: "A"}, epochs=20)
    assert (model.classes, model.class_names) == ([-2, 10], ["-2", "A"])
    assert model.predict(["aaaa", "bbbb"]).tolist() == [1, 0]


def test_the_validation_split_is_stratified_and_spares_rare_classes():
    targets = np.array([0] * 900 + [1] * 100 + [2])
    kept, held_out = split_validation(targets, 0.1, seed=0)
    assert np.bincount(targets[held_out]).tolist() == [90, 10]
    assert sorted([*kept, *held_out]) == list(range(1001))


@pytest.mark.parametrize(
    ("texts", "labels", "options", "message"),
    [
        (["a", "b"], [1, 1], {}, "only the class 1"),
        ([], [], {}, "no rows"),
        (["a"], [0, 1], {}, "1 texts but 2 labels"),
        (["a", "b"], [0, "x"], {}, "mix strings and integers"),
        (["a", "b"], [0, np.nan], {}, r"labels\[1\] has no label"),
        (["a", "b"], [0, 0.5], {}, "strings or integers"),
        (["", ""], [0, 1], {}, "every training text is empty"),
        (["a", "b"], [0, 1], {"arch": "bert"}, "unknown architecture"),
        (["a", "b"], [0, 1], {"depth": 2}, "only to the lipslev"),
        (["a", "b"], [0, 1], {"arch": "lipslev", "p": 3}, "1, 2 or inf"),
        (["a", "b"], [0, 1], {"class_names": ["one"]}, "1 class names"),
        (["a", "b"], [0, 1], {"epochs": -1}, "epochs must be"),
    ],
)
def test_bad_training_input_is_named(texts, labels, options, message):
    with pytest.raises(lipjax.LipjaxError, match=message):
        lipjax.train(texts, labels, **options)


def keyword_texts(rng, labels, letters="abcdefghijklmnopqrstuvwxyz", size=6, keywords=2):
    """A few of the class's 30 words, among 10 that may belong to any class."""
    words = np.array([zoo.random_text(np.random.default_rng(n), letters, size) for n in range(30 * max(labels) + 230)])
    drawn = [[*rng.integers(30, size=keywords) + 30 * label, *rng.integers(len(words), size=10)] for label in labels]
    return [" ".join(rng.permutation(words[row])) for row in drawn]


def recalls(model, texts, labels):
    right = model.predict(texts) == labels
    return np.array([right[labels == label].mean() for label in np.unique(labels)])


def test_a_rare_class_is_not_given_up():
    rng, labels, even = np.random.default_rng(0), np.repeat([0, 1], [450, 50]), np.repeat([0, 1], 200)
    model = lipjax.train(keyword_texts(rng, labels, keywords=3), labels)
    assert recalls(model, keyword_texts(rng, even, keywords=3), even).min() > 0.7


def test_many_classes_are_learned():
    rng, labels = np.random.default_rng(0), np.arange(600) % 12
    model = lipjax.train(keyword_texts(rng, labels, keywords=4), labels, epochs=10)
    assert recalls(model, keyword_texts(rng, labels, keywords=4), labels).mean() > 0.8


def test_a_script_with_many_characters_gets_a_shorter_window():
    rng, labels, hanzi = np.random.default_rng(0), np.arange(200) % 2, [chr(0x4E00 + n) for n in range(1000)]
    assert lipjax.train(keyword_texts(rng, labels, hanzi, size=4), labels, epochs=1).network.width == 3


def test_a_larger_budget_gives_larger_radii():
    small, large = (lipjax.train(TEXTS, LABELS, train_k=k, epochs=40) for k in (0, 4))
    assert lipjax.certify(large, NEW_TEXTS).radius.mean() > lipjax.certify(small, NEW_TEXTS).radius.mean() + 1


@pytest.mark.parametrize(
    "options", [{}, {"arch": "attention"}, {"window_function": zoo.Convolution}], ids=["votes", "attention", "module"]
)
def test_free_changes_and_more_filler_leave_every_result_as_it_was(options):
    model, texts = lipjax.train(TEXTS[:90], LABELS[:90], epochs=60, **options), [*NEW_TEXTS[:5], ""]
    expected = lipjax.certify(model, texts)
    assert expected.radius.any()
    for disguise in zoo.DISGUISES.values():
        np.testing.assert_array_equal(lipjax.certify(model, map(disguise, texts)).margin_bound, expected.margin_bound)
    for filler in ("-", " owl", "😀"):
        np.testing.assert_array_equal(*model.logits([texts[0] + filler * count for count in (10, 3000)]))
    assert {"A", "à", "а", "ａ", "𝐚"} <= set(model.free_changes()["a"])


@pytest.mark.parametrize(
    ("letters", "pair"), [("कखगनमरलस", ("दिन", "दान")), ("бвгджзлф", ("мой", "мои")), ("бвгджзлф", ("бак", "бок"))]
)
def test_classes_that_differ_in_one_sign_of_their_script_are_learned(letters, pair):
    rng, labels = np.random.default_rng(0), np.arange(600) % 2
    texts = [f"{zoo.random_text(rng, letters, 8)} {pair[label]} {zoo.random_text(rng, letters, 8)}" for label in labels]
    assert recalls(lipjax.train(texts[:400], labels[:400]), texts[400:], labels[400:]).min() > 0.95
