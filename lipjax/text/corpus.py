"""The training texts, as a recipe sees them. Their tokens stay on disk, so that any number of them fits."""

import hashlib
import tempfile
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from lipjax.text.alphabet import Alphabet, Tokens, offsets_of
from lipjax.text.options import TrainOptions
from lipjax.text.words import Words

# The median length of the news texts on which the default budgets were chosen.
TUNED_LENGTH = 235


class TokenFile:
    """The tokens of many texts, end to end in a temporary file."""

    def __init__(self, batches: Iterable[Tokens]) -> None:
        self._file, self.digest = tempfile.TemporaryFile(buffering=0), hashlib.sha256()  # noqa: SIM115
        lengths = []
        for tokens in batches:
            flat = tokens.flat.astype(np.uint16, copy=False)
            flat.tofile(self._file)
            lengths.append(tokens.lengths)
            self.digest.update(flat.data)
            self.digest.update(lengths[-1].data)
        self.offsets = offsets_of(np.concatenate(lengths))

    def read(self, starts: np.ndarray, lengths: np.ndarray) -> Tokens:
        tokens = Tokens(np.empty(lengths.sum(), np.uint16), offsets_of(lengths))
        places = zip(starts.tolist(), tokens.offsets[:-1].tolist(), lengths.tolist(), strict=True)
        for start, place, length in places:
            self._file.seek(2 * start)
            self._file.readinto(tokens.flat[place : place + length].data)
        return tokens

    def close(self) -> None:
        self._file.close()


class Corpus(NamedTuple):
    file: TokenFile
    starts: np.ndarray
    lengths: np.ndarray
    targets: np.ndarray
    alphabet: Alphabet | Words
    n_classes: int

    @property
    def n_tokens(self) -> int:
        return self.alphabet.size

    def part(self, rows: np.ndarray) -> "Corpus":
        return self._replace(starts=self.starts[rows], lengths=self.lengths[rows], targets=self.targets[rows])

    def bits_per_token(self) -> float:
        """The entropy of single tokens, in the beginnings of up to 2,000 evenly spaced texts."""
        rows = slice(None, None, -(-len(self.starts) // 2000))
        counts = np.bincount(self.file.read(self.starts[rows], np.minimum(self.lengths[rows], 500)).flat)
        shares = counts[counts > 0] / counts.sum()
        return float(-(shares * np.log2(shares)).sum())

    def table_rows(self, most: int) -> int:
        """A power of two, and no more than the data can fill."""
        return 1 << (min(most, max(2 * int(self.lengths.sum()), 1024)).bit_length() - 1)

    def train_k(self, options: TrainOptions, usual: float) -> float:
        """Short texts cannot withstand as many edits, so their budget shrinks. Smoothing needs none."""
        if options.train_k is not None:
            return options.train_k
        return 0.0 if options.deletion else usual * min(float(np.median(self.lengths)) / TUNED_LENGTH, 1.0)
