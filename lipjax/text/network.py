"""What every text classifier offers. It decides by sums, over all windows of tokens, of a window's scores."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Float, Int

from lipjax.errors import LipjaxError, require_range
from lipjax.text.alphabet import Alphabet, Tokens
from lipjax.text.local import Locality
from lipjax.text.threats import TextThreat

MAX_WIDTH = 64
MAX_BIAS = 1e5


class Ballot(NamedTuple):
    """Those voters of one text that move a margin. Each reads the tokens from `start` up to `end`."""

    start: np.ndarray
    end: np.ndarray
    votes: np.ndarray
    head_start: float


class Network(nnx.Module):
    """A classifier of token sequences. The batch methods take ragged tokens and work on the host."""

    bias: nnx.Variable | None = None
    """Added to every text's logits."""
    bias_step: ClassVar[float | None] = None
    """What the bias is rounded to."""
    reads: ClassVar[Any] = Alphabet
    """The class of what turns texts into its tokens."""
    threat: TextThreat = TextThreat()
    members: Sequence["Network"] = ()
    """With several labels, the network of each."""
    is_local: ClassVar[bool] = False
    """Whether it has a `locality`."""

    def as_read(self, alphabet: Alphabet) -> Alphabet:
        """The alphabet with any further free changes that this network makes."""
        return alphabet

    def offsets(self) -> Float[Array, " classes"]:
        return jnp.zeros(self.n_classes, jnp.float32) if self.bias is None else self.bias.get_value()

    def with_bias(self, bias: Any) -> Self:
        """A copy whose logits move by this much more."""
        total = np.asarray(self.offsets(), float) + np.reshape(bias, self.n_classes)
        require_range("a bias", np.abs(total).max(), 0, MAX_BIAS)
        biased = nnx.clone(self)
        total = np.rint(total / self.bias_step) * self.bias_step if self.bias_step else total
        biased.bias = nnx.Variable(jnp.asarray(total, jnp.float32))
        return biased

    @property
    @abc.abstractmethod
    def width(self) -> int:
        """R, the number of tokens in a window."""

    @property
    @abc.abstractmethod
    def n_classes(self) -> int: ...

    @abc.abstractmethod
    def __call__(self, tokens: Int[Array, " length"]) -> Float[Array, " classes"]:
        """The logits of one text, padded on the right."""

    @property
    def values_per_text(self) -> int:
        """What `batch_evidence` holds for each text, however short, besides a few values for each class."""
        return 0

    @abc.abstractmethod
    def batch_logits(self, tokens: Tokens) -> np.ndarray:
        """The forward pass that defines the classifier, as [texts, classes]."""

    @abc.abstractmethod
    def evidence(self, tokens: Int[Array, " length"], max_k: int) -> Any:
        """All that the bound needs to know of one text, in JAX."""

    @abc.abstractmethod
    def batch_evidence(self, tokens: Tokens, max_k: int) -> tuple[np.ndarray, Any]:
        """The logits of `batch_logits`, and the evidence in NumPy, with a first axis of texts."""

    @abc.abstractmethod
    def bound(self, evidence: Any, k: Any) -> Any:
        """[*texts, budgets]: a lower bound on the predicted class's margin within each number of edits in `k`."""

    def margin_bound(self, tokens: Int[Array, " length"], k: ArrayLike, max_k: int) -> Float[Array, ""]:
        return self.bound(self.evidence(tokens, max_k), jnp.asarray(k).astype(jnp.float32)[None]).min()

    def batch_bounds(self, tokens: Tokens, max_k: int) -> tuple[np.ndarray, np.ndarray]:
        """The logits, and margin bounds for 1 to max_k edits as [texts, max_k]."""
        logits, evidence = self.batch_evidence(tokens, max_k)
        return logits, self.bound(evidence, np.arange(1.0, max_k + 1))

    @abc.abstractmethod
    def edit_constants(self, tokens: Int[Array, " length"] | None) -> Float[Array, "leader rival"]:
        """The most that one edit lowers each margin, from this text or from any."""

    def standings(self, tokens: Tokens, logits: np.ndarray) -> np.ndarray:
        """Class scores that are the bias plus a sum over windows. They are the logits where those are such a sum.

        They may depend on the predicted class. On any text, none of that class's margins is below its least lead in
        them, and `batch_bounds` bounds that lead.
        """
        return logits

    def ballot(self, tokens: Tokens, leader: int, rival: int) -> Ballot:
        """What adds up to the difference of these two logits."""
        raise LipjaxError("only a text model of votes has spans that add up exactly to its margin")

    def locality(self, typeable: range) -> Locality:
        raise LipjaxError("this method needs a sum over windows of characters, which this model is not; use lipschitz")

    def local_allowance(self, tokens: Tokens, max_k: int) -> np.ndarray:
        """[texts, max_k]: what rounding can hide when a margin within k edits is put together from windows."""
        return np.zeros((len(tokens.lengths), max_k))

    @abc.abstractmethod
    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Settings for JSON, and arrays."""

    @classmethod
    @abc.abstractmethod
    def from_stored(cls, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray], n_tokens: int) -> Self:
        """The inverse of `to_stored`. It checks everything that a certificate relies on."""

    def restored(self, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray], n_tokens: int) -> Self:
        """`from_stored`, with any code of the user's that this network holds."""
        return self.from_stored(settings, arrays, n_tokens)


def least_over_rivals(values: Float[Array, " classes"], leader: Array) -> Float[Array, ""]:
    """The least value of any class but the leader. NaN or an overflow gives minus infinity, which proves nothing."""
    least = jnp.min(jnp.where(jax.nn.one_hot(leader, len(values), dtype=bool), jnp.inf, values))
    return jnp.where(jnp.isfinite(values).all(), least, -jnp.inf)
