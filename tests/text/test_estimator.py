"""The scikit-learn estimator, and the probabilities behind it."""

import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import lipjax
from lipjax.text.calibration import Temperature
from tests import zoo

TEXTS, LABELS = zoo.topics(np.random.default_rng(0), 36)


def test_it_works_in_a_pipeline_a_search_and_joblib(tmp_path):
    pipeline = make_pipeline(FunctionTransformer(pd.DataFrame), lipjax.TextClassifier(epochs=20))
    search = GridSearchCV(pipeline, {"textclassifier__seed": [0, 1]}, cv=2, scoring="neg_log_loss").fit(TEXTS, LABELS)
    joblib.dump(search.best_estimator_, tmp_path / "best.joblib")
    best = joblib.load(tmp_path / "best.joblib")
    assert best.predict(TEXTS).tolist() == LABELS == best.classes_[best.predict_proba(TEXTS).argmax(axis=1)].tolist()
    np.testing.assert_array_equal(best.predict_proba(TEXTS), search.predict_proba(TEXTS))
    assert best[-1].certify(TEXTS, max_k=1).margin_bound.shape == (36, 1)


def test_labels_keep_their_type_and_their_case():
    is_fruit = np.array(LABELS) == "fruit"
    assert cross_val_score(lipjax.TextClassifier(epochs=20), TEXTS, is_fruit, cv=2, scoring="roc_auc").min() == 1
    cased = np.where(is_fruit, "A", "a")
    assert lipjax.TextClassifier(epochs=20).fit(pd.Series(TEXTS), cased).predict(TEXTS).tolist() == cased.tolist()


def test_the_model_inside_knows_the_same_labels():
    stars = 1 + (np.array(LABELS) == "fruit")
    model = lipjax.TextClassifier(epochs=20).fit(TEXTS, stars).model_
    assert np.array(model.classes)[model.predict(TEXTS)].tolist() == stars.tolist()


def test_several_labels_are_a_matrix():
    is_on = 1 * (np.array(LABELS)[:, None] == np.array(["fruit", "tools"]))
    classifier = lipjax.TextClassifier(epochs=20).fit(TEXTS, is_on)
    assert classifier.score(TEXTS, is_on) == 1
    np.testing.assert_array_equal(classifier.predict_proba(TEXTS) > 0.5, is_on)


def test_mistakes_are_named():
    with pytest.raises(NotFittedError):
        lipjax.TextClassifier().predict(TEXTS)
    with pytest.raises(lipjax.LipjaxError, match="one of two classes"):
        lipjax.TextClassifier(flag="fruit").fit(TEXTS, LABELS)


def test_without_scikit_learn_the_extra_is_named_and_the_rest_works():
    program = "import sys; sys.modules['sklearn'] = None; from lipjax import *; import lipjax; lipjax.TextClassifier"
    error = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert error.rstrip().endswith('pip install "lipjax[sklearn]"')


def test_the_temperature_that_drew_the_labels_is_found():
    rng = np.random.default_rng(0)
    logits, lengths = 9 * rng.normal(size=(20_000, 3)), rng.integers(1, 900, 20_000)
    truth = np.exp(Temperature([0.0, -0.5, 0.3], 0.4).log_probabilities(logits, lengths))
    targets = (rng.random((20_000, 1)) > truth.cumsum(axis=1)).sum(axis=1)
    fitted = Temperature.fitted(logits, lengths, targets, np.ones(20_000))
    assert abs(np.exp(fitted.log_probabilities(logits, lengths)) - truth).max() < 0.04


def test_a_few_right_rows_do_not_make_every_answer_certain():
    logits, lengths = np.array([[4.0, 0], [0, 5], [6, 0]]), np.full(3, 50)
    fitted = Temperature.fitted(logits, lengths, np.array([0, 1, 0]), np.ones(3))
    assert 0.8 < np.exp(fitted.log_probabilities(logits, lengths)).max(axis=1).mean() < 0.99


def test_the_bundled_models_are_as_sure_as_they_are_right(bundled, ag_test):
    chances = bundled.probabilities(ag_test["text"])
    np.testing.assert_array_equal(chances.argmax(axis=1), bundled.predict(ag_test["text"]))
    assert chances.max(axis=1).mean() == pytest.approx((chances.argmax(axis=1) == ag_test["label"]).mean(), abs=0.03)


def test_free_changes_move_no_probability():
    found = lipjax.load("news").probabilities([change("Oil at a peak") for change in zoo.DISGUISES.values()])
    assert len(np.unique(found, axis=0)) == 1


def test_an_older_model_can_be_calibrated_and_keeps_that(tmp_path):
    old = lipjax.load("tests/stored/vote")
    with pytest.raises(lipjax.LipjaxError, match="calibrated"):
        old.probabilities(TEXTS)
    old.calibrated(TEXTS, LABELS).save(tmp_path / "new")
    new = lipjax.load(tmp_path / "new")
    assert new.digest() == old.digest()
    assert (
        next(lipjax.stream(new, TEXTS, "predict"))["probability"].to_pylist()
        == new.probabilities(TEXTS).max(1).tolist()
    )
