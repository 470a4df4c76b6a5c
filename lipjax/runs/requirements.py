"""`--require K:SHARE[:CLASS]`: what a run has to verify."""

from typing import Any, NamedTuple

from lipjax.data.labels import Classes
from lipjax.errors import LipjaxError
from lipjax.reporting.summaries import Summary


class Requirement(NamedTuple):
    typed: str
    budget: float
    """0 is the clean figure."""
    share: float
    label: str | None

    @classmethod
    def parse(cls, typed: str) -> "Requirement":
        try:
            budget, share, *label = (part.strip() for part in typed.split(":", 2))
            numbers = float(budget), float(share.replace("%", "e-2").replace(" ", ""))
            if not (numbers[0] >= 0 and 0 <= numbers[1] <= 1):
                raise ValueError
        except ValueError as error:
            raise LipjaxError(f"--require {typed} is not K:SHARE[:CLASS]; write it as 2:0.8 or 2:80%:Sports") from error
        return cls(typed, *numbers, label[0] if label else None)

    def require_fit(self, classes: Classes, budgets: tuple[float, ...]) -> None:
        if self.budget not in (0, *budgets):
            wanted = f"a whole number up to {budgets[-1]}" if budgets[1:] else f"0 or {budgets[0]}"
            raise LipjaxError(f"--require {self.typed}: K must be {wanted}, as far as the run certifies")
        if self.label is not None and classes.index_of(self.label) is None:
            raise LipjaxError(f"--require {self.typed}: the model has only the classes {classes.listing()}")

    def judge(self, summary: Summary, classes: Classes, has_labels: bool, left_out: int) -> dict[str, Any]:
        """Verified accuracy, or without labels the certified share. No rows meet nothing."""
        tally, index = summary.tally, None if self.label is None else classes.index_of(self.label)
        part = tally if index is None else summary.of_class(classes.labels[index])
        counted, shares = (part.scored, part.verified_accuracy()) if has_labels else (part.rows, part.certified_share())
        # A row with an unknown label, or a file that was not read, could belong to any class.
        rows = counted + left_out + has_labels * (tally.rows - tally.scored)
        found = round(shares[summary.budgets.index(self.budget)] * counted) / max(rows, 1)
        return {"require": self.typed, "rows": rows, "found": found, "met": rows > 0 and found >= self.share}
