import json

import numpy as np
import pytest

import lipjax
from tests import oracles, zoo


@pytest.fixture
def state():
    embedding, kernels, head = zoo.raw_lipslev(np.random.default_rng(0), 3, depth=2, window=2)
    convolutions = {f"conv{layer}.weight": kernel.transpose(2, 1, 0) for layer, kernel in enumerate(kernels)}
    return {"emb.weight": np.vstack([np.zeros(2), embedding]), **convolutions, "C.weight": head}


def imported(folder, state, rows, p=2):
    np.savez(folder / "weights.npz", **state)
    (folder / "alphabet.json").write_text(json.dumps(rows))
    return lipjax.import_weights(folder / "weights.npz", folder / "alphabet.json", p)


@pytest.mark.parametrize("p", zoo.NORMS)
def test_deep_weights_keep_their_layout_and_rows(p, state, tmp_path):
    model = imported(tmp_path, state, {"y": 3, "x": 1, "Q": 2}, p)
    kernels = [state[f"conv{layer}.weight"].transpose(2, 1, 0) for layer in range(2)]
    expected = oracles.paper_logits(state["emb.weight"], kernels, state["C.weight"], p, [1, 3, 3, 1])
    np.testing.assert_allclose(model.logits(["xYQ?yX"])[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("changes", "rows", "message"),
    [
        ({"C.weight": np.full((3, 3), np.nan)}, {"a": 1}, "C.weight holds NaN"),
        ({"C.weight": np.ones((3, 4))}, {"a": 1}, "do not fit"),
        ({"C.weight": np.array([[None]])}, {"a": 1}, "not a usable .npz"),
        ({"C.bias": np.ones(3)}, {"a": 1}, "C.bias"),
        ({"emb.weight": np.ones((4, 2))}, {"a": 1}, "row 0"),
        ({}, {"a": 4}, "rows from 1 to 3"),
        ({}, {"ab": 1}, "single characters"),
        ({}, ["a"], "must map characters"),
    ],
)
def test_bad_files_are_named(changes, rows, message, state, tmp_path):
    with pytest.raises(lipjax.LipjaxError, match=message):
        imported(tmp_path, state | changes, rows)


def test_the_published_formula_refuses_votes():
    with pytest.raises(lipjax.LipjaxError, match="only to LipsLev"):
        lipjax.paper_radius(zoo.ngram_votes(0), ["a"])
