"""What the radius of a text counts. Models, results, summaries and reports all take it from here."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lipjax.data.results import PADDING

UNITS = ("character", "word")


@dataclass(frozen=True)
class TextThreat:
    """The attacker that a radius speaks of, as `model.threat` and `result.threat` give it.

    Args:
        unit: What one edit inserts, deletes or substitutes: a `character` or a `word`.
        flags: The indices of the classes or labels that also stay, whatever is put before and after the text.

    >>> TextThreat("character", flags=(1,)).of_rows(np.array([True, False])).tolist()
    ['character edits and any padding', 'character edits']
    """

    unit: str = "character"
    flags: tuple[int, ...] = ()

    def of_rows(self, is_flagged: np.ndarray) -> np.ndarray:
        """The column `threat` of a result."""
        return np.array([f"{self.unit} edits", f"{self.unit} edits{PADDING}"], object)[is_flagged.astype(int)]

    def claim(self, names: Sequence[str], has_free_changes: bool) -> str:
        edits = "k edits" if self.unit == "character" else "k insertions, deletions and substitutions of whole words,"
        claim = f"Each proof covers {edits} and any number of the model's free changes." * has_free_changes
        flags = " or ".join(names[index] for index in self.flags)
        return claim + f" A text that is {flags} stays so, whatever is put before and after it." * bool(self.flags)
