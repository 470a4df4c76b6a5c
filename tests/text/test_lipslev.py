import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lipjax
from lipjax.lipschitz import dual, embedding_diameter, stack_constant
from lipjax.text.lipslev.weights import LipsLevWeights
from tests import oracles, zoo


@pytest.mark.parametrize("p", zoo.NORMS)
@pytest.mark.parametrize("depth", [1, 2, 3])
def test_the_forward_pass_is_the_papers_and_the_constant_beats_its_norms(p, depth):
    rng = np.random.default_rng(depth)
    embedding, kernels, head = zoo.raw_lipslev(rng, 3, depth, window=2)
    model = zoo.wrap(LipsLevWeights(embedding, kernels, head, p).classifier(), "abc", drops_unknown=True)
    embedding = np.vstack([np.zeros(2), embedding])
    texts = [zoo.random_text(rng, "abc", length) for length in (0, 1, 29, 30, 31, 32, 100)]
    expected = [oracles.paper_logits(embedding, kernels, head, p, [" abc".index(c) for c in t]) for t in texts]
    np.testing.assert_allclose(model.logits(texts), expected, atol=1e-4)
    np.testing.assert_allclose(model(model.encode(texts)), expected, atol=1e-4)

    normalised = [jnp.float32(k / sum(np.linalg.norm(tap.T, p) for tap in k)) for k in kernels]
    head_gap = np.linalg.norm(head[:, None] - head[None], dual(p), axis=-1) / oracles.diameter(head, dual(p))
    rows = jnp.float32(embedding / oracles.diameter(embedding, p))
    from_norms = head_gap * float(stack_constant(normalised, p) * embedding_diameter(rows, p))
    assert (np.asarray(lipjax.lipschitz_constant(model)) <= from_norms * 1.001 + 1e-20).all()


def test_the_authors_logits_and_figures_are_reproduced(authors_model, authors_expected, ag_test):
    logits = authors_model.logits(ag_test["text"])
    expected = np.stack([authors_expected[f"logit_{index}"] for index in range(4)], axis=1)
    np.testing.assert_allclose(logits, expected, atol=1e-4, rtol=0)
    correct = logits.argmax(axis=1) == ag_test["label"]
    radius = lipjax.paper_radius(authors_model, ag_test["text"])
    np.testing.assert_array_equal(radius[correct], authors_expected["paper_radius"][correct])
    assert [(correct & (radius >= k)).sum() for k in range(4)] == [743, 384, 139, 38]


def test_the_bound_is_below_the_authors_worst_single_edits(authors_model, authors_expected, ag_test):
    bound = lipjax.certify(authors_model, ag_test["text"], max_k=1).margin_bound[:, 0]
    assert (bound <= authors_expected["worst_margin_k1"]).all()
    assert (bound > 0).mean() > 0.3


def test_the_published_formula_is_wrong_on_the_counterexample(shared):
    folder = shared / "reference/counterexample"
    model = lipjax.import_weights(folder / "weights.npz", folder / "alphabet.json")
    assert lipjax.paper_radius(model, ["ababababccc"]).tolist() == [1]
    assert len(set(model.predict(["ababababccc", "abaababccc"]))) == 2
    assert lipjax.certify(model, ["ababababccc"]).radius.tolist() == [0]


def test_changed_weights_get_new_constants():
    model = zoo.lipslev(0)
    before = lipjax.certify(model, ["abcabc"]).margin_bound
    model.network.head[...] = 4 * model.network.head[...]
    np.testing.assert_allclose(lipjax.certify(model, ["abcabc"]).margin_bound, 4 * before, rtol=1e-5)


@pytest.mark.parametrize("part", ["tables", "kernels", "head"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_weights_that_turn_nan_or_infinite_prove_nothing(part, value):
    model = zoo.from_tables(np.ones((2, 3, 1)), [[1], [0]], "abc", np.ones((1, 2, 1, 1)))
    text = "a" * 100
    assert lipjax.certify(model, [text]).radius[0] > 0
    weights = getattr(model.network, part)
    weights[...] = weights[...].at[(-1,) * weights.ndim].set(value)
    assert not lipjax.margin_bound(model, model.encode([text])[0], 1) > 0
    if part == "tables":  # The text never reads the damaged row, so it still has scores.
        assert lipjax.certify(model, [text]).radius[0] == 0
    else:
        with pytest.raises(lipjax.LipjaxError, match="NaN or infinite"):
            lipjax.certify(model, [text])


def test_the_bound_has_a_gradient_in_the_weights():
    model = zoo.lipslev(1, depth=2)
    tokens = model.encode(["abcabcabbbc"])[0]
    value, slopes = jax.value_and_grad(lipjax.margin_bound)(model, tokens, 1)
    for part in ("tables", "kernels", "head"):  # The bound is homogeneous of degree one in each.
        product = getattr(slopes.network, part)[...] * getattr(model.network, part)[...]
        assert product.sum() == pytest.approx(float(value), rel=1e-3)
