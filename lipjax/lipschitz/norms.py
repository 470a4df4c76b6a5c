"""Vector norms, operator norms and embedding diameters for p = 1, 2 and infinity."""

import math
from functools import partial

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from lipjax.errors import LipjaxError
from lipjax.lipschitz.accuracy import accuracy
from lipjax.lipschitz.rounding import HIGHEST, round_up, rounding_allowance

_GRAM_STEPS = 12
_SPREAD_ROWS = 256


def dual(p: float | int) -> float:
    """The dual exponent p*, with 1/p + 1/p* = 1, for which |w . x| <= ||w||_p* ||x||_p (Hölder's inequality).

    Args:
        p: 1, 2 or `math.inf`. Any other raises `LipjaxError`.

    Returns:
        Infinity, 2 or 1, in that order.

    Examples:
        >>> dual(1)
        inf
    """
    duals = {1.0: math.inf, 2.0: 2.0, math.inf: 1.0}
    if p not in duals:
        raise LipjaxError(f"p must be 1, 2 or inf, not {p}")
    return duals[p]


def _safe_scale(values: Array, axis: int | None = None) -> Array:
    """A divisor after which squares neither overflow nor vanish. Its reciprocal is a normal number too."""
    peak = jnp.max(jnp.abs(values), axis=axis, keepdims=True)
    return jax.lax.stop_gradient(jnp.clip(peak, 2.0**-100, 2.0**100))


@partial(jax.jit, static_argnames="p")
def vector_norm(vectors: Float[Array, "*batch size"], p: float | int) -> Float[Array, " *batch"]:
    """The p-norm (sum_i |x_i|^p)^(1/p) along the last axis. Its gradient at the zero vector is finite.

    Args:
        vectors: [*batch, size].
        p: 1, 2 or `math.inf`.

    Returns:
        [*batch]. Rounding may put it on either side of the norm; `vector_norm_bound` lies above.

    Examples:
        >>> float(vector_norm(jnp.array([3.0, -4.0]), 2))
        5.0
    """
    if dual(p) == 1:
        return jnp.max(jnp.abs(vectors), axis=-1)
    if p == 1:
        return jnp.sum(jnp.abs(vectors), axis=-1)
    scale = _safe_scale(vectors, axis=-1)
    squares = jnp.sum(jnp.square(vectors / scale), axis=-1)
    zero = squares == 0
    return jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, squares))) * scale[..., 0]


@partial(jax.jit, static_argnames="p")
def vector_norm_bound(vectors: Float[Array, "*batch size"], p: float | int) -> Float[Array, " *batch"]:
    """A true upper bound on the p-norm along the last axis, rounding included.

    Args:
        vectors: [*batch, size]. Each entry may have been rounded once already, as a difference is.
        p: 1, 2 or `math.inf`.

    Returns:
        [*batch], at least the norm in exact arithmetic.

    Examples:
        >>> bool(5 < vector_norm_bound(jnp.array([3.0, -4.0]), 2) < 5.001)
        True
    """
    return round_up(vector_norm(vectors, p), vectors.shape[-1] + 3 * accuracy().quotient)


def _largest_line_sum(matrix: Array, p: float | int) -> Array:
    """The operator norm for p = 1 (columns) or infinity (rows)."""
    return jnp.max(vector_norm(matrix if dual(p) == 1 else matrix.T, 1))


def _tall(matrix: Array) -> Array:
    """The matrix or its transpose, whichever has the smaller Gram matrix."""
    return matrix if matrix.shape[0] >= matrix.shape[1] else matrix.T


def _gram(matrix: Array) -> tuple[Array, tuple[Array, Array]]:
    """The Gram matrix of the rescaled matrix, with the scale and the rescaled matrix's Frobenius norm."""
    scale = _safe_scale(matrix)
    scaled = matrix / scale
    return jnp.matmul(scaled.T, scaled, precision=HIGHEST), (scale[0, 0], _frobenius_bound(scaled))


def _frobenius_bound(matrix: Array) -> Array:
    # Row by row, so that the roundings grow with the sides and not with the area.
    return vector_norm_bound(vector_norm_bound(matrix, 2), 2)


def _gram_iteration(matrix: Array, steps: int) -> tuple[Array, tuple[Array, Array]]:
    first, first_record = _gram(matrix)
    last, records = jax.lax.scan(lambda gram, _: _gram(gram), first, length=steps - 1)
    return last, jax.tree.map(lambda one, rest: jnp.append(one, rest), first_record, records)


@partial(jax.jit, static_argnames=("p", "squarings"))
def operator_norm(matrix: Float[Array, "outputs inputs"], p: float | int, squarings: int = 6) -> Float[Array, ""]:
    """Estimate max ||Ax||_p / ||x||_p, for training. It may lie below the norm, so it proves nothing.

    For p = 1 it is the largest column sum of |A|, and for infinity the largest row sum. For p = 2 it equals
    2^(squarings - 1) steps of power iteration, and its gradient is one outer product.

    Args:
        matrix: A, as [outputs, inputs].
        p: 1, 2 or `math.inf`.
        squarings: For p = 2, how often the Gram matrix is taken.

    Returns:
        A scalar.

    Examples:
        >>> float(operator_norm(jnp.array([[1.0, 2.0], [0.0, 4.0]]), 1))
        6.0
    """
    chex.assert_rank(matrix, 2)
    if p != 2:
        return _largest_line_sum(matrix, p)
    matrix = _tall(matrix)
    power, _ = _gram_iteration(jax.lax.stop_gradient(matrix), squarings)
    direction = power[jnp.argmax(jnp.diagonal(power))]
    direction = direction / jnp.maximum(vector_norm(direction, 2), 2.0**-100)
    return vector_norm(jnp.matmul(matrix, direction, precision=HIGHEST), 2)


@partial(jax.jit, static_argnames="p")
def operator_norm_bound(matrix: Float[Array, "outputs inputs"], p: float | int) -> Float[Array, ""]:
    """A true upper bound on max ||Ax||_p / ||x||_p, rounding included.

    For p = 2 it is Gram iteration (Delattre et al. 2023, arXiv:2305.16173) with an error term for each step:

        ||A||_2 <= ||G_k||_F^(1 / 2^k),  where G_0 = A and G_(k+1) = G_k^T G_k

    Args:
        matrix: A, as [outputs, inputs].
        p: 1, 2 or `math.inf`.

    Returns:
        A scalar, at least the norm in exact arithmetic.

    Examples:
        >>> bool(4 <= operator_norm_bound(jnp.array([[3.0, 0.0], [0.0, 4.0]]), 2) <= 4.001)
        True
    """
    chex.assert_rank(matrix, 2)
    side = max(matrix.shape)
    if p != 2:
        return round_up(_largest_line_sum(matrix, p), side)

    def undo_step(gram_norm: Array, record: tuple[Array, Array]) -> tuple[Array, None]:
        scale, frobenius = record
        scaled_norm = jnp.sqrt(gram_norm + rounding_allowance(frobenius**2, side + 1))
        norm = scale * (scaled_norm + rounding_allowance(frobenius, accuracy().quotient))
        return round_up(norm, accuracy().quotient + 3 + side), None

    last, records = _gram_iteration(_tall(matrix), _GRAM_STEPS)
    return jax.lax.scan(undo_step, _frobenius_bound(last), records, reverse=True)[0]


@partial(jax.jit, static_argnames="p")
def row_spreads(embedding: Float[Array, "rows size"], p: float | int) -> Float[Array, " rows"]:
    """For each row a, its distance max_b ||E_a - E_b||_p to the farthest row.

    Args:
        embedding: E, as [rows, size].
        p: 1, 2 or `math.inf`.

    Returns:
        [rows], not rounded up. `embedding_diameter` bounds the largest.

    Examples:
        >>> row_spreads(jnp.array([[0.0], [1.0], [-2.0]]), 1).tolist()
        [2.0, 3.0, 3.0]
    """
    chex.assert_rank(embedding, 2)

    def spread(row: Array) -> Array:
        # Finding the farthest row first keeps the gradient linear in the number of rows.
        distances = vector_norm(jax.lax.stop_gradient(embedding - row[None]), p)
        return vector_norm(row - embedding[jnp.argmax(distances)], p)

    return jax.lax.map(spread, embedding, batch_size=_SPREAD_ROWS)


@partial(jax.jit, static_argnames="p")
def embedding_diameter(
    embedding: Float[Array, "rows size"], p: float | int, present: Bool[Array, " rows"] | None = None
) -> Float[Array, ""]:
    """A true upper bound on max ||E_a - E_b||_p, the most that replacing one token moves its embedding.

    Args:
        embedding: E, as [rows, size]. Include the zero row that padding uses.
        p: 1, 2 or `math.inf`.
        present: [rows]. If given, a ranges only over the marked rows: the per-sentence diameter.

    Returns:
        A scalar, rounding included.

    Examples:
        >>> round(float(embedding_diameter(jnp.array([[0.0], [1.0], [-2.0]]), 2)), 3)
        3.0
    """
    farthest = jnp.max(row_spreads(embedding, p), where=present, initial=0)
    # Twice a norm's roundings: the row that looked farthest may not be.
    return round_up(farthest, 2 * (embedding.shape[1] + 3 * accuracy().quotient))
