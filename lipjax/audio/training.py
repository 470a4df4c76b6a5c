"""The objectives of the speech networks: each blends margins at a point, clean or attacked, with bounded ones."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike

from lipjax.audio.architectures import RATE, range_for, spectrogram_network, waveform_network
from lipjax.audio.batches import ClipBatch, ClipBatches
from lipjax.audio.claims import heard_noise
from lipjax.audio.network import AudioNetwork, Noise
from lipjax.audio.options import AudioOptions
from lipjax.data.clips import Heard
from lipjax.training.recipe import Recipe, warm_cosine
from lipjax.verifier.bounds.crown import least_values
from lipjax.verifier.bounds.intervals import enclose
from lipjax.verifier.bounds.regions import Region
from lipjax.verifier.graph import Graph

_CHANNELS = 64
_LEARNING_RATE, _WEIGHT_DECAY = 0.015, 0.01
# For each objective, the share of the bound in the margins, and the attack's steps.
_BLENDS = {"plain": (0.0, 0), "pgd": (0.0, 4), "mtl-ibp": (0.3, 1), "ibp": (1.0, 0), "crown-ibp": (0.8, 0)}
_RIVALS = 3
_MOST_GROWTH, _MOST_NOISE = 4, 0.8


def _leads(logits: Array, targets: Array) -> Array:
    """[classes, clips]: each class's lead over the target."""
    return logits - jnp.take_along_axis(logits, targets[None], axis=0)


def _cross_entropy(rival_leads: Array, weights: ArrayLike = 1) -> Array:
    return (jax.nn.logsumexp(rival_leads, axis=0) * weights).mean()


def _attacked(body: Graph, region: Region, targets: Array, steps: int) -> Array:
    """Frank-Wolfe steps, which need no projection. In a box the first is the fast gradient sign."""
    point = region.centre
    for step in range(steps):
        slope = jax.grad(lambda x: -_cross_entropy(_leads(body.run(x), targets)))(point)
        # A clip that is far from wrong has a tiny gradient, whose squares would vanish.
        slope /= jnp.abs(slope).max(axis=tuple(range(slope.ndim - 1)), keepdims=True) + 1e-37
        point += 2 / (step + 2) * (region.least_point(slope) - point)
    return point


def _interval_leads(body: Graph, region: Region, targets: Array) -> Array:
    """The most that each class can lead the target. The last layer's rows are subtracted first, which is tighter."""
    hidden, (weight, bias, *_) = enclose(body, region)[-2], body.weights[-1]
    differences = weight[:, :, None] - weight[targets].T[None]
    most = jnp.where(differences > 0, differences * hidden.upper, differences * hidden.lower).sum(axis=1)
    return most + bias.T - bias[:, targets]


def _with_linear_leads(body: Graph, region: Region, targets: Array, leads: Array, share: float) -> Array:
    """Blend in CROWN's pass over the intervals, for the few classes that the intervals fear most."""
    is_target = jax.nn.one_hot(targets, body.n_outputs, axis=0, dtype=jnp.float32)
    fear = jnp.where(is_target > 0, -jnp.inf, leads + 0.3 * _interval_leads(body, region, targets))
    rivals = jax.lax.top_k(jax.lax.stop_gradient(fear).T, min(_RIVALS, body.n_outputs - 1))[1].T
    is_rival = jax.nn.one_hot(rivals, body.n_outputs, axis=1, dtype=jnp.float32)
    most = -least_values(body, enclose(body, region), is_target[None] - is_rival, jnp.zeros(rivals.shape, jnp.float32))
    return leads + share * (is_rival * (most[:, None] - leads[None])).sum(axis=0)


def _loss(network: AudioNetwork, batch: ClipBatch, options: AudioOptions) -> Array:
    share, steps = _BLENDS[batch.objective]
    body, clips, targets = network.body, network.normalised(batch.clips).T, jnp.asarray(batch.targets)
    centres = network.features(clips) if options.domain == "features" else clips
    region = network.region(centres, batch.noise, options.domain)
    leads = jnp.zeros((network.n_classes, len(targets)), jnp.float32)
    if share < 1:
        point = _attacked(body, region, targets, steps) if steps else network.features(clips)
        leads = _leads(body.run(jax.lax.stop_gradient(point)), targets)
    if batch.objective == "crown-ibp":
        leads = _with_linear_leads(body, region, targets, leads, share)
    elif share > 0:
        leads += share * (_interval_leads(body, region, targets) - leads)
    return _cross_entropy(leads, batch.weights)


def _clip_length(options: AudioOptions) -> int:
    return round(options.seconds * RATE)


def _with_headroom(epsilon: float) -> float:
    """New voices get smaller margins than those that were trained on, and a little more noise costs no accuracy."""
    return min(1.2 * epsilon, epsilon + 0.001)


def untrained_network(n_classes: int, options: AudioOptions) -> AudioNetwork:
    sizes = (options.channels or _CHANNELS, n_classes, options.seed)
    if options.arch == "waveform":
        network = waveform_network(_clip_length(options), *sizes)
    else:
        range_db = None if options.domain == "features" else range_for(_with_headroom(options.epsilon))
        network = spectrogram_network(_clip_length(options), range_db, *sizes)
    network.require_domain(options.domain)
    return network


def training_noise(network: AudioNetwork, heard: Heard, options: AudioOptions) -> Noise:
    """What `certify` has to prove on these clips. One that the noise drowns gets less, or it would teach nothing."""
    if options.domain == "features":
        return Noise(*np.full((len(heard.peak), 2), (options.epsilon, 1), np.float32).T)
    epsilon = _with_headroom(options.epsilon)
    radius, share = heard_noise(network, heard, epsilon * heard.peak)
    return Noise(np.minimum(radius, min(_MOST_GROWTH * epsilon, _MOST_NOISE)), share)


def audio_recipe(network: AudioNetwork, batches: ClipBatches, options: AudioOptions) -> Recipe:
    rate = warm_cosine(options.learning_rate or _LEARNING_RATE, batches.steps)
    optimizer = optax.chain(optax.clip_by_global_norm(2.0), optax.adamw(rate, weight_decay=_WEIGHT_DECAY))
    return Recipe(network, partial(_loss, options=options), optimizer, batches, lambda trained: trained)
