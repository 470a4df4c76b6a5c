"""Train LipsLev against its sound constant, or as published."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from lipjax.lipschitz import edit_constant
from lipjax.text.alphabet import Alphabet
from lipjax.text.batches import Duration, TextBatch, TextBatches
from lipjax.text.corpus import Corpus
from lipjax.text.folding import Census
from lipjax.text.lipslev.constants import channel_constants
from lipjax.text.lipslev.layers import Layers, features
from lipjax.text.lipslev.network import require_supported
from lipjax.text.lipslev.weights import LipsLevWeights
from lipjax.text.options import TrainOptions
from lipjax.training.recipe import Recipe, warm_cosine

_TRAIN_K = 1.5
_TEMPERATURE = 0.5
# The constant grows with every entry of a later kernel, so those must move slowly or their noise swamps it.
_LATER_RATE = 0.01
# A rare character's row is hardly trained, yet it counts in the constant as much as any other.
_RAREST_CHARACTER = 1e-5


def _logits(layers: Layers, batch: TextBatch) -> Array:
    return batch.sum_by_text(features(layers, batch.pieces).sum(axis=1)) @ layers.head.T


def _certified_loss(weights: LipsLevWeights, batch: TextBatch, train_k: float) -> Array:
    layers = weights.plain_layers()
    swap, lone = channel_constants(layers)
    constant = edit_constant(swap.max(axis=-1), lone)
    n_classes = len(constant)
    # Measuring margins in edits makes the loss blind to the weights' scale.
    unit = _TEMPERATURE * constant.sum() / (n_classes * (n_classes - 1))
    return batch.cross_entropy((_logits(layers, batch) + train_k * constant[batch.targets]) / unit)


def _paper_loss(weights: LipsLevWeights, batch: TextBatch) -> Array:
    return batch.cross_entropy(_logits(weights.normalised_layers()[0], batch))


def _start_as_one_layer(weights: LipsLevWeights) -> None:
    """Make each later layer pass its input on. Random ones multiply the constant, and training does not recover."""
    for kernel in weights.kernels[1:]:
        n_taps, n_channels, _ = kernel.shape
        kernel.set_value(
            jnp.zeros(kernel.shape, jnp.float32).at[n_taps // 2].set(jnp.eye(n_channels, dtype=jnp.float32))
        )


def _in_later_layers(params: Any) -> Any:
    return jax.tree.map_with_path(lambda path, _: path[0].key == "kernels" and path[1].key > 0, params)


def lipslev_alphabet(census: Census, _options: TrainOptions) -> Alphabet:
    return Alphabet.of_commonest(census.counts, _RAREST_CHARACTER)


def lipslev_recipe(corpus: Corpus, options: TrainOptions, *_: object) -> Recipe:
    paper = options.recipe == "paper"
    embedding, channels, window = (150, 100, 10) if paper else (64, 128, 3)
    window, depth = options.window or window, options.depth or 1
    width = depth * (window - 1) + 1
    require_supported(width, corpus.n_classes)
    sizes = [options.embedding or embedding] + [options.channels or channels] * depth
    p = 2 if options.p is None else options.p
    weights = LipsLevWeights.random(corpus.n_tokens, sizes, window, corpus.n_classes, p, options.seed)

    duration = Duration(128, epochs=30, most_steps=30_000) if paper else Duration(64, epochs=8, most_steps=8000)
    batches = TextBatches(corpus, width, options, duration)
    if paper:
        peak, half = options.learning_rate or 100.0, max(batches.steps // 2, 1)
        triangle = optax.join_schedules(
            [optax.linear_schedule(0.0, peak, half), optax.linear_schedule(peak, 0.0, half)], [half]
        )
        return Recipe(weights, _paper_loss, optax.sgd(triangle, momentum=0.9), batches, LipsLevWeights.classifier)
    train_k = corpus.train_k(options, _TRAIN_K)
    _start_as_one_layer(weights)
    optimizer = optax.chain(
        optax.adam(warm_cosine(options.learning_rate or 0.03, batches.steps)),
        optax.masked(optax.scale(_LATER_RATE), _in_later_layers),
    )
    return Recipe(weights, partial(_certified_loss, train_k=train_k), optimizer, batches, LipsLevWeights.classifier)
