"""The training texts, as a recipe sees them. Their tokens stay on disk, so that any number of them fits."""

import hashlib
import tempfile
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from lipjax.text.alphabet import Tokens, offsets_of
from lipjax.text.network import Network
from lipjax.text.options import TrainOptions
from lipjax.text.readers import Reader

# The median length of the news texts on which the default budgets were chosen.
TUNED_LENGTH = 235
_CHUNK_TOKENS = 2**21


class TokenFile:
    """The tokens of many texts, end to end in a temporary file."""

    def __init__(self, batches: Iterable[Tokens]) -> None:
        self._file, self.digest = tempfile.TemporaryFile(buffering=0), hashlib.sha256()  # noqa: SIM115
        lengths = []
        for tokens in batches:
            self._type = np.promote_types(tokens.flat.dtype, np.uint16)
            flat = tokens.flat.astype(self._type, copy=False)
            flat.tofile(self._file)
            lengths.append(tokens.lengths)
            self.digest.update(flat.data)
            self.digest.update(lengths[-1].data)
        self.offsets = offsets_of(np.concatenate(lengths))

    def read(self, starts: np.ndarray, lengths: np.ndarray) -> Tokens:
        tokens = Tokens(np.empty(lengths.sum(), self._type), offsets_of(lengths))
        places = zip(starts.tolist(), tokens.offsets[:-1].tolist(), lengths.tolist(), strict=True)
        for start, place, length in places:
            self._file.seek(self._type.itemsize * start)
            self._file.readinto(tokens.flat[place : place + length].data)
        return tokens

    def close(self) -> None:
        self._file.close()


class Corpus(NamedTuple):
    file: TokenFile
    starts: np.ndarray
    lengths: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    alphabet: Reader
    n_classes: int
    families: np.ndarray | None = None
    """A number for each text, which it shares with the texts that are held out with it."""
    is_on: np.ndarray | None = None
    """With several labels, [texts, labels]. The targets then name each text's rarest one."""

    @property
    def n_labels(self) -> int:
        return 1 if self.is_on is None else self.is_on.shape[1]

    def of_label(self, label: int) -> "Corpus":
        return self if self.is_on is None else self._replace(targets=self.is_on[:, label].astype(int), n_classes=2)

    @property
    def n_tokens(self) -> int:
        return self.alphabet.size

    def fingerprint(self) -> tuple[bytes, memoryview, memoryview]:
        """Buffers that change when the texts or their labels or their weights do."""
        return self.file.digest.digest(), (self.targets if self.is_on is None else self.is_on).data, self.weights.data

    def evenness(self) -> float:
        """The rows of the smallest class over those of the largest."""
        counts = np.bincount(self.targets)
        return float(counts.min() / counts.max())

    def part(self, rows: np.ndarray) -> "Corpus":
        columns = {
            name: getattr(self, name) for name in ("starts", "lengths", "targets", "weights", "families", "is_on")
        }
        return self._replace(**{name: column[rows] for name, column in columns.items() if column is not None})

    def sample(self, share: float, seed: int) -> "Corpus":
        """About this share of the texts. It comes out of the largest classes first."""
        counts = np.bincount(self.targets)
        most = bisect_left(
            range(counts.max(initial=0)), share * counts.sum(), key=lambda n: np.minimum(counts, n).sum()
        )
        rows = np.random.default_rng(seed).permutation(len(self.targets))
        rows = rows[np.argsort(self.targets[rows], kind="stable")]
        return self.part(np.sort(rows[np.arange(len(rows)) - offsets_of(counts)[self.targets[rows]] < max(most, 1)]))

    def in_chunks(self, longest: int | None = None) -> Iterator[tuple[np.ndarray, Tokens]]:
        """Row numbers and their tokens, or the first so many of each, a few million at a time."""
        lengths = self.lengths if longest is None else np.minimum(self.lengths, longest)
        for rows in np.array_split(np.arange(len(lengths)), int(lengths.sum()) // _CHUNK_TOKENS + 1):
            yield rows, self.file.read(self.starts[rows], lengths[rows])

    def certified(self, network: Network, max_k: int) -> tuple[np.ndarray, np.ndarray]:
        """The logits and the margin bounds of every text."""
        logits, bounds = zip(*(network.batch_bounds(tokens, max_k) for _, tokens in self.in_chunks()), strict=True)
        return np.concatenate(logits), np.concatenate(bounds)

    def bits_per_token(self) -> float:
        """The entropy of single tokens, in the beginnings of up to 2,000 evenly spaced texts."""
        rows = slice(None, None, -(-len(self.starts) // 2000))
        counts = np.bincount(self.file.read(self.starts[rows], np.minimum(self.lengths[rows], 500)).flat)
        shares = counts[counts > 0] / counts.sum()
        return float(-(shares * np.log2(shares)).sum())

    def train_k(self, options: TrainOptions, usual: float) -> float:
        """Short texts cannot withstand as many edits, so their budget shrinks. Smoothing needs none."""
        if options.train_k is not None:
            return options.train_k
        return 0.0 if options.deletion else usual * min(float(np.median(self.lengths)) / TUNED_LENGTH, 1.0)
