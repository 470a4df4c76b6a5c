"""The default model's votes and their certified loss, for a training loop of your own."""

from collections.abc import Iterable, Sequence

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, Int

from lipjax.data.labels import Label, with_names
from lipjax.data.values import as_labels, as_texts
from lipjax.text.folding import Census, folding_alphabet
from lipjax.text.model import TextModel
from lipjax.text.repeats import first_of_kind
from lipjax.text.votes.network import has_token, taps_of
from lipjax.text.votes.soft_ngrams import MOST_ENTRIES, SoftTables


class SoftVotes(SoftTables):
    """The default model in floats: a Flax module whose parameters all have gradients.

    Where the stored model clips a window's score s to [-1, 1], this takes s / sqrt(1 + s^2). It proves nothing itself.
    `harden` rounds it to a model that `certify` takes.

    Args:
        texts: The training texts. They set the alphabet and the size of the tables.
        classes: The labels, in the order of their indices.
        window: The characters in a window.

    >>> soft = SoftVotes(["good", "bad"], classes=["glad", "sad"])
    >>> soft(soft.encode(["so good"])).shape, soft.harden().classes
    ((1, 2), ['glad', 'sad'])
    """

    def __init__(self, texts: Iterable[str], classes: Sequence[Label], window: int = 5) -> None:
        census, texts = Census(), as_texts(texts)
        census.add(texts)
        self.alphabet, self.class_table = folding_alphabet(census), with_names(as_labels(classes), None)
        super().__init__(sum(map(len, texts)), len(classes), window, 1, MOST_ENTRIES)

    def centres(self) -> Array:
        # The gradient passes the clip, or a band that has left its limits could never come back.
        bands = self.bands[...]
        return jax.lax.stop_gradient(jnp.clip(bands, -0.5, 0.5)) + (bands - jax.lax.stop_gradient(bands))

    def encode(self, texts: Iterable[str]) -> Int[Array, "texts longest"]:
        """Tokens, padded on the right with 0."""
        return jnp.asarray(self.alphabet.encode(as_texts(texts)).padded())

    def leads(self, tokens: Int[Array, "texts length"], leader: Int[Array, " texts"]) -> Float[Array, "texts classes"]:
        """The lead of each text's `leader` over each class, in edits: k edits lower it by at most k."""
        padded = jnp.pad(tokens, ((0, 0), (self.width - 1, self.width)))
        counted = jax.vmap(lambda one: first_of_kind(taps := taps_of(one, self.width)) * has_token(taps))(padded)
        totals = (counted.T[..., None] * self.votes(padded)).sum(axis=0)
        standings = self.contest.standings(totals, leader) / (2 * self.width) + self.head_start[...][None]
        return jnp.take_along_axis(standings, leader[:, None], axis=1) - standings

    def __call__(self, tokens: Int[Array, "texts length"]) -> Float[Array, "texts classes"]:
        """Each class's least lead over another, in edits. The largest is the prediction."""
        classes = jnp.arange(self.contest.n_classes)
        leads = jax.vmap(lambda leader: self.leads(tokens, jnp.full(len(tokens), leader)), out_axes=1)(classes)
        return leads.min(axis=2, where=(classes[:, None] != classes[None])[None], initial=jnp.inf)

    def harden(self) -> TextModel:
        return TextModel(self.classifier(), self.alphabet, self.class_table)


def certified_loss(
    votes: SoftVotes, tokens: Int[Array, "texts length"], targets: Int[ArrayLike, " texts"], k: ArrayLike = 1
) -> Float[Array, " texts"]:
    """The cross-entropy after the worst k edits: log(1 + sum over the rivals c of exp(k - lead_c)).

    A text is certified for k edits where its class leads every rival by more than k.

    Args:
        votes: The module that is trained.
        tokens: [texts, length], from `votes.encode`.
        targets: [texts] class indices.
        k: The edits to withstand.

    Returns:
        [texts] losses.

    >>> soft = SoftVotes(["good", "bad"], classes=[0, 1])
    >>> round(float(certified_loss(soft, soft.encode(["good"]), [0], k=0)[0]), 3)
    0.693
    """
    targets = jnp.asarray(targets)
    is_rival = 1 - jax.nn.one_hot(targets, votes.contest.n_classes)
    return optax.softmax_cross_entropy_with_integer_labels(k * is_rival - votes.leads(tokens, targets), targets)
