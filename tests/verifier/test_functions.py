"""Graphs of JAX functions and Flax modules compute what those do, and their bounds hold and have derivatives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import lipjax
from lipjax import LipjaxError, verifier
from lipjax.runtime.tiered import tiered
from lipjax.verifier.bounds.cones import cone_of
from lipjax.verifier.operators.activations import Activation
from lipjax.verifier.operators.softmax import Softmax
from tests import networks
from tests.verifier.test_bounds import boxes, quick_crown

RNGS = nnx.Rngs(0)
W = np.random.default_rng(0).normal(size=(2, 4, 4)).astype(np.float32)


@pytest.fixture(autouse=True)
def broadcasting_as_users_have_it():
    with jax.numpy_rank_promotion("allow"):
        yield


def convolutional():
    norm = nnx.BatchNorm(3, use_running_average=True, rngs=RNGS)
    norm.var[...], norm.mean[...] = jnp.array([0.3, 2, 5]), jnp.array([1.0, 0, -1])
    first, second = nnx.Conv(2, 3, (3, 2), rngs=RNGS), nnx.Conv(3, 2, (2, 2), strides=(2, 1), rngs=RNGS)
    return nnx.Sequential(first, norm, nnx.relu, lambda x: nnx.avg_pool(x, (2, 2)), second, nnx.tanh)


def attention():
    layer = nnx.MultiHeadAttention(2, 4, decode=False, rngs=RNGS)
    return lambda x: layer(x, mask=jnp.tri(3, dtype=bool)[None])


FUNCTIONS = {
    "dense": ((4,), lambda: nnx.Sequential(nnx.Linear(4, 5, rngs=RNGS), nnx.relu, nnx.Linear(5, 2, rngs=RNGS))),
    "convolutional": ((7, 6, 2), convolutional),
    "transposed": ((3, 2), lambda: nnx.ConvTranspose(2, 2, (3,), strides=(2,), rngs=RNGS)),
    "max-pool": ((5, 4, 2), lambda: lambda x: nnx.max_pool(x, (2, 3), (2, 2), "SAME")),
    "layer-norm": ((3, 4), lambda: lambda x: nnx.LayerNorm(4, rngs=nnx.Rngs(0), use_bias=False)(x + W[0, :3] * 3)),
    "attention": ((3, 4), attention),
    "recurrent": ((1, 3, 4), lambda: nnx.RNN(nnx.GRUCell(4, 2, rngs=RNGS))),
    "activations": (
        (4,),
        lambda: lambda x: [f(x) for f in (nnx.gelu, nnx.silu, nnx.elu, nnx.softplus, nnx.leaky_relu)],
    ),
    "more-functions": (
        (4,),
        lambda: lambda x: (jnp.log1p(x * x), jnp.expm1(x), 2 / (x + 4) ** 1.5, jnp.clip(x, -0.2, 0.3)),
    ),
    "products": ((2, 4), lambda: lambda x: jnp.einsum("bij,bj->ib", W, x) @ x + (W[0] @ x.T).max(axis=1)),
    "moves": (
        (3, 4),
        lambda: lambda x: jnp.pad(jnp.vstack([x[::-1], W[0], x[np.array([0, 0])]]), 1, constant_values=2).T,
    ),
    "choices": ((4,), lambda: lambda x: jnp.where(x > 9, -x, jnp.where(W[0] > 0, x, 1 - x.cumsum()))),
    "computed-weights": ((4,), lambda: lambda x: x @ (W[0] / jnp.linalg.norm(W[0], axis=0)) + jnp.sin(jnp.arange(4.0))),
    "small-whole-weights": ((2,), lambda: lambda x: x @ jnp.array([[-128], [100]], jnp.int8) / 256),
    "permuted-broadcast": (
        (2, 3),
        lambda: lambda x: jax.lax.broadcast_in_dim(x, (3, 2), (1, 0)) + jnp.std(x + W[0, 0, :3]),
    ),
    "powers": ((2,), lambda: lambda x: (x + 3) ** x * 100.0 ** -(jnp.arange(2.0) / 2)),
    "log-softmax": ((2, 3), lambda: lambda x: nnx.log_softmax(x, axis=0)),
}


def flat(function):
    return jax.vmap(lambda x: jnp.concatenate([part.ravel() for part in jax.tree.leaves(function(x))]))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_graph_is_the_function_and_its_bounds_hold_closely(name):
    shape, function = FUNCTIONS[name][0], FUNCTIONS[name][1]()
    graph = verifier.from_function(function, np.zeros(shape))
    lower, upper = boxes(graph.n_inputs, [0, 1e-3, 0.1])
    points = np.concatenate([networks.points_in(*box, 100) for box in zip(lower, upper, strict=True)])
    outputs = np.asarray(jax.jit(flat(lambda x: nnx.clone(function)(x)))(points.reshape(-1, *shape)))
    np.testing.assert_allclose(tiered(verifier.Graph.__call__)(graph, points), outputs, atol=2e-5, rtol=1e-5)
    np.testing.assert_allclose(networks.run(verifier.to_onnx(graph), points[::50]), outputs[::50], atol=2e-5, rtol=1e-5)
    (low, high), outputs = quick_crown(graph, lower, upper), outputs.reshape(3, 100, -1)
    assert (low <= outputs.min(axis=1)).all()
    assert (high >= outputs.max(axis=1)).all()
    assert (high - low <= 6 * np.ptp(outputs, axis=1) + 5e-3)[:2].all()


def test_known_functions_become_one_node_and_convolutions_keep_their_patches():
    graph = verifier.from_function(lambda x: nnx.softmax(nnx.gelu(nnx.elu(x, 0.5))), np.zeros((2, 3)))
    kinds = [type(x).__name__ for x, _ in graph.nodes if isinstance(x, Activation | Softmax)]
    assert kinds == ["Elu", "TanhGelu", "Softmax"]
    graph = verifier.from_function(convolutional(), np.zeros((20, 20, 2)))
    assert cone_of(graph, max(n for n, (x, _) in enumerate(graph.nodes, 1) if isinstance(x, Activation)))


@pytest.mark.parametrize(
    "function",
    [lambda x: jnp.where(W[0, 0] > 0, jnp.where(W[0, 0] > 0, x, -jnp.inf), 5.0) > 0, nnx.LayerNorm(4, rngs=RNGS)],
)
def test_an_infinity_inside_gives_no_bound(function):
    point = np.full((1, 4), 1e19, np.float32)
    low, _ = tiered(verifier.interval_bounds)(verifier.from_function(function, point[0]), point, point)
    assert (low == -np.inf).all()


def test_arithmetic_on_weights_is_paid_for():
    # In exact arithmetic the factor is 1, and in float32 it is 0.
    graph = verifier.from_function(lambda x: x * (jnp.add(1e8, 1.0) - 1e8), np.zeros(1))
    low, high = verifier.interval_bounds(graph, np.ones((1, 1)), np.ones((1, 1)))
    assert -1000 < low[0, 0] <= 0
    assert 1 <= high[0, 0] < 1000


@pytest.mark.parametrize("bounds", [verifier.interval_bounds, verifier.crown_bounds, verifier.lipschitz_bounds])
def test_it_works_under_jit_vmap_and_grad(bounds):
    lower, upper = boxes(4, [0.1, 0.2])

    def least(weight, is_used):
        graph = verifier.from_function(lambda x: jnp.where(is_used, jnp.tanh(x @ weight), 0) @ weight, lower[0])
        return bounds(graph, lower, upper)[0].sum()

    masks = np.array([[True] * 4, [True, False] * 2])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(least)))(W, masks)
    step = 1e-3 * slopes[1] / jnp.linalg.norm(slopes[1])
    behind, ahead = least(W[1] - step, masks[1]), least(W[1] + step, masks[1])
    assert behind < values[1] < ahead
    assert (ahead - behind) / 2 == pytest.approx(float((slopes[1] * step).sum()), rel=0.1)


@pytest.mark.parametrize(("limit", "verdict"), [(0.9, "sat"), (1.1, "unsat")])
def test_verify_takes_the_graph(limit, verdict, tmp_path):
    graph = verifier.from_function(lambda x: jnp.sin(3 * x[0]) * x[1], np.zeros(2))
    unsafe = networks.write_property(tmp_path, [-1, -1], [1, 1], 1, f"(>= Y_0 {limit})")
    assert lipjax.verify(graph, unsafe).verdict == verdict


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: jnp.sort(x) + jnp.arctan(x), "not supported: atan, sort"),
        (lambda x: x.astype(jnp.bfloat16) * 2, "mul in bfloat16"),
        (nnx.Dropout(0.5, rngs=RNGS), r"call eval\(\)"),
        (lambda x: (x > 0) @ np.ones((3, 1), bool), "dot_general in bool"),
        (lambda x: jnp.ones(2), "does not depend on its input"),
        (lambda x: jnp.take(x, np.array([7])), "outside the array"),
    ],
)
def test_what_has_no_bound_is_refused(function, message):
    with pytest.raises(LipjaxError, match=message):
        verifier.from_function(function, np.zeros(3))
