"""Projected gradient descent on clips at their own rate, through the resampler and all that follows it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from lipjax.audio.claims import Claims
from lipjax.audio.network import AudioNetwork
from lipjax.data.resampling import resampler
from lipjax.runtime.deadline import compiling
from lipjax.runtime.primitives import look_up
from lipjax.verifier.search.attack import descend

_STEPS = 60


@partial(jax.jit, static_argnames="domain")  # One call runs longer without compiling than compiling takes.
def _descend(
    network: AudioNetwork, taps: Any, boxes: Any, row: Any, offset: Any, steps: Any, domain: str
) -> tuple[Array, Array]:
    def value(points: Array) -> Array:
        if taps:
            points = (look_up(points, taps[0]) * taps[1][..., None]).sum(axis=1)
        on_waveform = domain == "waveform"
        logits = network.graph.run(network.normalised(points, axis=0)) if on_waveform else network.body.run(points)
        return (row * logits).sum(axis=0) + offset

    start, lower, upper = boxes
    return descend(value, start, lower, upper, steps, jnp.all)


def _taps(claims: Claims, rate: int) -> tuple[np.ndarray, np.ndarray] | None:
    if claims.domain == "features" or rate == claims.network.rate:
        return None
    places, weights = resampler(rate, claims.network.rate).taps(np.arange(claims.network.length))
    return np.maximum(places, 0).astype(np.int32), (weights * (places >= 0)).astype(np.float32)


def find_witnesses(
    claims: Claims, rows: Sequence[int], aims: Sequence[int], seed: int, with_padding: bool
) -> dict[int, np.ndarray]:
    """Lower one row of each claim. The clips share one rate, and the same noise goes on each of a clip's channels."""
    boxes = {}
    for row in set(rows):
        lower, upper = claims.inner_box(row, claims.original(row).mean(axis=1))
        if claims.domain == "waveform" and not with_padding:
            lower[claims.heard.own_length[row] :] = upper[claims.heard.own_length[row] :] = 0
        # Every clip starts from the same draw, so that its place in the batch does not matter.
        start = lower + (upper - lower) * np.random.default_rng(seed).random(len(lower), np.float32)
        boxes[row] = np.stack([start, lower, upper])
    descent = partial(
        _descend,
        claims.network,
        _taps(claims, int(claims.heard.rate[rows[0]])),
        np.stack([boxes[row] for row in rows], axis=-1),
        np.stack([claims.matrix(row)[aim] for row, aim in zip(rows, aims, strict=True)], axis=-1),
        np.array([claims.offset(row)[aim] for row, aim in zip(rows, aims, strict=True)]),
        domain=claims.domain,
    )
    with compiling():
        descent(0)
    points, values = map(np.asarray, descent(_STEPS))
    tried = {row: point for row, point, value in zip(rows, points.T, values, strict=True) if value <= 0}
    witnesses = {row: claims.witness_near(row, point) for row, point in tried.items()}
    return {row: witness for row, witness in witnesses.items() if witness is not None}
