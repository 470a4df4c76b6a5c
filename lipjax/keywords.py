"""The types of the public calls' keywords. The docstrings of `certify`, `train` and `run` say what each one does."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypedDict

if TYPE_CHECKING:
    from optax import GradientTransformation

PathLike = str | os.PathLike[str]
Data = PathLike | Iterable[Any]
"""A file, a pattern, a folder or `tfds:NAME`; a list of `Path`s; or the texts or clips themselves."""
ClassNames = Sequence[str] | Mapping[Any, str] | None
ScoreFunction = Callable[[list[str]], Any]
"""From a list of texts to [texts, classes] scores."""
Task = Literal["certify", "predict", "attack"]


class Estimator(Protocol):
    """One of scikit-learn's."""

    def predict(self, texts: Any, /) -> Any: ...


class DataKeywords(TypedDict, total=False):
    text_column: str | Sequence[str]
    label_column: str | Sequence[str] | None
    label_separator: str
    keep: Sequence[str]
    header: bool
    format: str
    encoding: str
    words: Sequence[str]
    unknown: bool
    split: str


class _UnitKeywords(TypedDict, total=False):
    unit: Literal["character", "word"]


class TextKeywords(_UnitKeywords, total=False):
    work_limit: float
    deletion: float
    samples: int
    confidence: float
    formula: str
    seed: int


class AttackKeywords(_UnitKeywords, total=False):
    queries: int
    positions: int
    characters: str | None


class SpeechKeywords(TypedDict, total=False):
    domain: str
    delta: float | None
    timeout: float
    find_epsilon: bool


class RunKeywords(DataKeywords, TextKeywords, AttackKeywords, SpeechKeywords, total=False):
    max_k: int | None
    method: str | None
    epsilon: float
    witnesses: PathLike


class TrainKeywords(DataKeywords, total=False):
    arch: str
    seed: int
    epochs: float
    batch_size: int
    learning_rate: float
    optimizer: "GradientTransformation"
    sample_weight: Iterable[float]
    validation: float | PathLike | tuple[Iterable[str], Iterable[Any]]
    class_names: ClassNames
    out: PathLike | None
    checkpoint_seconds: float
    progress: bool
    recipe: str
    flag: int | str | Sequence[int | str]
    false_positives: float
    unit: Literal["character", "word"]
    train_k: float
    deletion: float
    window: int
    p: float
    depth: int
    channels: int
    embedding: int
    tokenizer: PathLike
    window_function: Callable[..., Any]
    domain: str
    objective: str
    seconds: float


class InstanceKeywords(TypedDict, total=False):
    timeout: float
    verifier: str
    attack: bool
    branch_on: str
    settings: PathLike | None
    encoding: str


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    """None asks for the default, except that it says that there is no label column."""
    return {name: value for name, value in options.items() if value is not None or name == "label_column"}
