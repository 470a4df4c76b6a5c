"""The options of training on texts. None means the recipe's own choice."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from lipjax.errors import LipjaxError
from lipjax.text.threats import UNITS
from lipjax.training.options import CommonOptions

_LIMITS = {
    "false_positives": (1e-6, 0.5),
    "train_k": (0.0, 1000),
    "deletion": (0.001, 0.999),
    "window": (1, 64),
    "depth": (1, 16),
    "channels": (1, 4096),
    "embedding": (1, 4096),
}
_OF_CHARACTERS = ("vote", "lipslev", "attention", "module")
_ONLY_FOR: dict[str, tuple[str, ...]] = dict.fromkeys(("p", "depth", "channels"), ("lipslev",)) | {
    "embedding": ("lipslev", "attention"),
    "window": _OF_CHARACTERS,
    "deletion": (*_OF_CHARACTERS, "word-pairs"),
    "tokenizer": ("words",),
    "window_function": ("module",),
}


@dataclass(frozen=True)
class TrainOptions(CommonOptions):
    """The options of `train` for texts. None means the recipe's own choice.

    Args:
        seed: The same seed gives the same model.
        epochs: Passes over the data.
        batch_size: Texts in a step.
        learning_rate: Its peak.
        validation: The share of the rows to hold out, up to 2,000 rows.
        arch: `vote`, `lipslev`, `attention`, `words` or `module`. A tokeniser or a window function implies its own.
        flag: The class, or any of several labels, that no added text can remove.
        false_positives: The share of the other rows that a flag may be raised on, 0.01 by default.
        unit: What the radius counts edits of: `character`, the default, or `word`.
        recipe: `certified` trains against the sound bound. `paper` trains LipsLev as published.
        train_k: The edit budget that matters most.
        deletion: Delete each character with this chance, as `rs-del` does to the texts that it certifies.
        window: Characters in a vote's window, or in each LipsLev convolution.
        p: LipsLev's norm: 1, 2 or infinity. `depth` and `channels` are those of its convolutions.
        embedding: The embedding size of LipsLev or of attention.
        tokenizer: A tokenizer.json file of Hugging Face tokenizers.
        window_function: Makes your own Flax module from `n_tokens`, `n_classes`, `width` and `rngs`.

    >>> TrainOptions(tokenizer="tokenizer.json").architecture
    'words'
    """

    arch: str | None = None
    flag: int | str | Sequence[int | str] | None = None
    false_positives: float | None = None
    unit: str | None = None
    recipe: str = "certified"
    train_k: float | None = None
    deletion: float | None = None
    window: int | None = None
    p: float | None = None
    depth: int | None = None
    channels: int | None = None
    embedding: int | None = None
    tokenizer: str | os.PathLike[str] | None = None
    window_function: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_ranges(_LIMITS)
        if self.recipe not in ("certified", "paper"):
            raise LipjaxError(f"the recipe must be certified or paper, not {self.recipe!r}")
        self._require_a_proof()
        for name, architectures in _ONLY_FOR.items():
            if getattr(self, name) is not None and self.architecture not in architectures:
                names = " or ".join(architectures)
                raise LipjaxError(f"{name} applies only to the {names} architecture; choose that or omit it")
        if self.recipe == "paper" and (self.train_k is not None or self.architecture != "lipslev"):
            raise LipjaxError("the paper's recipe applies only to the lipslev architecture, and takes no train_k")
        if {"words": self.tokenizer, "module": self.window_function}.get(self.architecture, True) is None:
            raise LipjaxError("words needs a tokenizer file, and module a window_function from Python")

    def _require_a_proof(self) -> None:
        if self.arch not in (None, *_OF_CHARACTERS, "words"):
            raise LipjaxError(f"unknown architecture {self.arch!r}; choose one of {', '.join(_OF_CHARACTERS)}, words")
        if self.unit not in (None, *UNITS):
            raise LipjaxError(f"the unit must be character or word, not {self.unit!r}")
        if self.flags and self.unit == "word":
            raise LipjaxError("a flag ignores white space, so it has no proof for words; give --flag or --unit word")
        if (self.flags or self.unit == "word") and not self.is_vote:
            raise LipjaxError("only the vote architecture has a proof for flags and for word edits; choose that")
        if self.flags and (self.window, self.deletion, self.train_k) != (None, None, None):
            raise LipjaxError("a flag takes no window, deletion or train_k; omit them")
        if self.false_positives is not None and not self.flags:
            raise LipjaxError("false_positives sets the threshold of a flag; name its class with --flag")

    @property
    def flags(self) -> list[int | str]:
        return [] if self.flag is None else [self.flag] if isinstance(self.flag, str | Integral) else list(self.flag)  # type: ignore[arg-type]

    @property
    def is_vote(self) -> bool:
        return self.arch in (None, "vote") and not (self.tokenizer or self.window_function)

    @property
    def architecture(self) -> str:
        if self.is_vote:
            return "flag" if self.flags else "word-pairs" if self.unit == "word" else "vote"
        return self.arch or ("words" if self.tokenizer else "module")

    def chosen(self) -> dict[str, str]:
        """Without what names a path or an address of the trainer's machine."""
        named = super().chosen() | {"arch": self.architecture}
        return {name: value for name, value in named.items() if name not in ("tokenizer", "window_function")}
