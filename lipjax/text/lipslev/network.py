"""The LipsLev classifier as it is stored, run and certified."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Float, Int

from lipjax.errors import LipjaxError, require_range
from lipjax.lipschitz import dual
from lipjax.runtime.caches import per_weights
from lipjax.runtime.schedule import map_rows
from lipjax.text.alphabet import PAD, Tokens
from lipjax.text.lipslev.bound import PooledText, local_allowance, margin_bound, sentence_constant
from lipjax.text.lipslev.constants import Constants, sound_constants
from lipjax.text.lipslev.layers import PIECE_WINDOWS, Layers, apply_head, as_executed, pool_pieces
from lipjax.text.lipslev.local import LipsLevWindows, limits
from lipjax.text.local import Locality
from lipjax.text.network import MAX_WIDTH, Network
from lipjax.text.pieces import PieceReader, plan_pieces

MAX_LIPSLEV_CLASSES = 128


def require_supported(width: int, n_classes: int) -> None:
    require_range("the receptive field, depth * (window - 1) + 1,", width, 1, MAX_WIDTH)
    require_range("the number of classes of a LipsLev model", n_classes, 2, MAX_LIPSLEV_CLASSES)


class LipsLev(Network):
    """Bias-free convolutions with ReLU, a sum over positions and a linear head, all already normalised.

    `spreads[a]` is the distance from token a's embedding to the farthest one, over the embedding's diameter.
    Only the published formula needs it.
    """

    is_local = True

    def __init__(self, layers: Layers, spreads: ArrayLike, p: float) -> None:
        dual(p)
        tables, kernels, head, spreads = (np.asarray(x, np.float32) for x in (*layers, spreads))
        if tables.ndim != 3 or head.ndim != 2 or 0 in tables.shape:
            raise LipjaxError("the LipsLev weights have the wrong number of axes")
        n_taps, n_tokens, n_channels = tables.shape
        expected = ((n_taps, n_channels, n_channels), n_channels, (n_tokens,))
        if (kernels.shape[1:], head.shape[1], spreads.shape) != expected:
            raise LipjaxError("the shapes of the LipsLev weights do not fit together")
        if not all(np.isfinite(x).all() for x in (tables, kernels, head, spreads)):
            raise LipjaxError("the weights hold NaN or infinity; train or import the model again")
        self.p = float(p)
        self.tables = nnx.Param(jnp.asarray(tables))
        self.kernels = nnx.Param(jnp.asarray(kernels))
        self.head = nnx.Param(jnp.asarray(head))
        self.spreads = nnx.Variable(jnp.asarray(spreads))
        require_supported(self.width, self.n_classes)

    def raw_layers(self) -> Layers:
        return Layers(self.tables.get_value(), self.kernels.get_value(), self.head.get_value())

    @property
    def width(self) -> int:
        return self.raw_layers().width

    @property
    def n_classes(self) -> int:
        return self.head.shape[0]

    @per_weights
    def layers(self) -> Layers:
        return as_executed(self.raw_layers())

    @per_weights
    def constants(self) -> Constants:
        return sound_constants(self.layers(), self.p)._replace(bias=self.offsets())

    def _pool(self, tokens: Array) -> Array:
        reach = self.width - 1
        n_pieces = max(-(-(len(tokens) + reach) // PIECE_WINDOWS), 1)
        padded = jnp.pad(tokens, (reach, n_pieces * PIECE_WINDOWS - len(tokens)))
        places = PIECE_WINDOWS * np.arange(n_pieces)[:, None] + np.arange(PIECE_WINDOWS + reach)
        return pool_pieces(self.layers(), padded[places]).sum(axis=0)

    def __call__(self, tokens: Int[Array, " length"]) -> Float[Array, " classes"]:
        return apply_head(self.layers().head, self._pool(tokens)) + self.offsets()

    @property
    def values_per_text(self) -> int:
        return self.tables.shape[1]

    def _present(self, tokens: Array | None) -> Array:
        return jnp.zeros(self.tables.shape[1], bool).at[slice(None) if tokens is None else tokens].set(True)

    def edit_constants(self, tokens: Array | None) -> Array:
        present = self._present(tokens)
        return jax.vmap(partial(sentence_constant, self.constants(), present=present))(jnp.arange(self.n_classes))

    def evidence(self, tokens: Int[Array, " length"], max_k: int) -> PooledText:
        present, pooled = self._present(tokens), self._pool(tokens)
        length = jnp.max(jnp.arange(1, len(tokens) + 1), where=tokens != PAD, initial=0)
        # Adding the zeros of a padded piece is exact, so only the text's own pieces count.
        joins = (length + self.width) // PIECE_WINDOWS
        return PooledText(apply_head(self.layers().head, pooled) + self.offsets(), pooled, present, length, joins)

    def batch_pooled(self, tokens: Tokens) -> np.ndarray:
        pieces = plan_pieces(tokens.offsets[:-1], tokens.offsets[1:], self.width, PIECE_WINDOWS)
        length = PIECE_WINDOWS + self.width - 1
        rows = PieceReader(tokens, length).read(pieces, length)
        pooled = map_rows(pool_pieces, self.layers(), rows, row_values=PIECE_WINDOWS * self.head.shape[1])
        return pieces.sum_by_text(pooled, np.float64).astype(np.float32)

    def batch_present(self, tokens: Tokens) -> np.ndarray:
        """Which tokens each text has, as [texts, tokens]."""
        n_texts, n_tokens = len(tokens.lengths), self.tables.shape[1]
        present = np.zeros(n_texts * n_tokens, bool)
        present[np.repeat(np.arange(n_texts) * n_tokens, tokens.lengths) + tokens.flat] = True
        return present.reshape(n_texts, n_tokens)

    def _logits(self, pooled: np.ndarray) -> np.ndarray:
        head = self.layers().head
        logits = map_rows(apply_head, head, pooled, row_values=4 * head.size)
        return logits if self.bias is None else logits + np.asarray(self.bias.get_value())

    def batch_logits(self, tokens: Tokens) -> np.ndarray:
        return self._logits(self.batch_pooled(tokens)).astype(np.float64)

    def batch_evidence(self, tokens: Tokens, max_k: int) -> tuple[np.ndarray, PooledText]:
        pooled, lengths = self.batch_pooled(tokens), tokens.lengths.astype(np.int32)
        # The pieces were joined in float64.
        texts: Any = self._logits(pooled), pooled, self.batch_present(tokens), lengths, 0 * lengths
        return texts[0].astype(np.float64), PooledText(*texts)

    def _at_budgets(self, kernel: Callable[..., Array], texts: PooledText, k: Any) -> Any:
        """A function of one text and one budget, at every text and budget."""
        shared = self.layers(), self.constants(), k.astype(np.float32)
        if not texts.length.ndim:
            return _spread(shared, *(part[None] for part in texts), one=kernel)[0]
        row_values = shared[1].swap.size // self.n_classes + len(k) * self.n_classes
        return map_rows(_spread, shared, *texts, row_values=row_values, one=kernel).astype(np.float64)

    def bound(self, evidence: PooledText, k: Any) -> Any:
        return self._at_budgets(margin_bound, evidence, k)

    def locality(self, typeable: range) -> Locality:
        return Locality(LipsLevWindows(self.layers()), limits(self.constants()), typeable)

    def local_allowance(self, tokens: Tokens, max_k: int) -> np.ndarray:
        return self._at_budgets(local_allowance, self.batch_evidence(tokens, max_k)[1], np.arange(1, max_k + 1))

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        arrays = {**self.raw_layers()._asdict(), "spreads": self.spreads[...]}
        return {"p": str(self.p)}, {name: np.asarray(array) for name, array in arrays.items()}

    @classmethod
    def from_stored(cls, settings: Mapping[str, Any], arrays: Mapping[str, Any], n_tokens: int) -> Self:
        network = cls(Layers(*(arrays[name] for name in Layers._fields)), arrays["spreads"], float(settings["p"]))
        if network.tables.shape[1] != n_tokens:
            raise LipjaxError("the alphabet does not fit the weights")
        return network


def _spread(shared: tuple[Layers, Constants, Array], *texts: Array, one: Callable[..., Array]) -> Array:
    over_budgets = jax.vmap(partial(one, *shared[:2]), in_axes=(None, 0))
    with jax.named_scope("lipschitz_bound"):
        return jax.vmap(over_budgets, in_axes=(0, None))(PooledText(*texts), shared[2])
