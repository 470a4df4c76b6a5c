"""Turn what a verifier left behind into an answer."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lipjax.verifier.external.process import Ending

_VNNCOMP_INPUT = re.compile(r"\(\s*X_(\d+)\s+([^\s()]+)\s*\)")


class Answer(NamedTuple):
    verdict: str  # sat, unsat, unknown, timeout or error
    inputs: np.ndarray | None  # For sat: X_0, X_1, ... in float64, as reported and not checked.
    detail: str  # For error and unknown: the cause, in one line.


def failure(title: str, cause: str) -> Answer:
    return Answer("error", None, f"{title} {cause}")


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""


def _witness(pairs: list[tuple[str, str]]) -> np.ndarray | None:
    try:
        numbered = sorted((int(index), float(value)) for index, value in pairs)
    except ValueError:
        return None
    if not numbered or [index for index, _ in numbered] != list(range(len(numbered))):
        return None
    return np.array([value for _, value in numbered], np.float64)


def read_answer(
    title: str, ending: Ending, result: Path, witness: Path, pattern: re.Pattern[str] = _VNNCOMP_INPUT
) -> Answer:
    """The verdict is the first word of `result`. `pattern` finds each input's index and value in `witness`."""
    if ending.timed_out:
        return Answer("timeout", None, "")
    words = _read(result).lower().split(maxsplit=1)
    if ending.status or not words:
        return failure(title, ending.cause)
    word = words[0]
    if word in ("unsat", "timeout"):
        return Answer(word, None, "")
    if word in ("unknown", "early_stop", "invalid_counterexample"):
        return Answer("unknown", None, f"{title} gave up with the result {word!r}")
    if word != "sat":
        return failure(title, f"gave the result {word[:80]!r}, which is no verdict")
    inputs = _witness(pattern.findall(_read(witness)))
    return failure(title, "said sat without a readable witness") if inputs is None else Answer("sat", inputs, "")
