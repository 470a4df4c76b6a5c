"""`--require K:SHARE[:CLASS]`: what a run has to verify."""

from typing import TYPE_CHECKING, Any, NamedTuple

from lipjax.errors import LipjaxError

if TYPE_CHECKING:
    from lipjax.reporting.tally import Tally

UNMET = 3
"""The exit status, which tells a shortfall from an error."""


class Requirement(NamedTuple):
    typed: str
    budget: float
    """Edits, or epsilon. 0 is the clean figure."""
    share: float
    label: str | None

    @classmethod
    def parse(cls, typed: str) -> "Requirement":
        try:
            budget, share, *label = (part.strip() for part in typed.split(":", 2))
            parsed = cls(
                typed,
                float(budget),
                float(share.replace("%", "e-2").replace(" ", "")),
                label[0] if label else None,
            )
            if not (parsed.budget >= 0 and 0 <= parsed.share <= 1):
                raise ValueError
        except ValueError as error:
            raise LipjaxError(f"--require {typed} is not K:SHARE[:CLASS]; write it as 2:0.8 or 2:80%:Sports") from error
        return parsed

    def require_fit(self, model: Any, max_k: int, epsilon: float | None) -> None:
        if self.budget not in (range(max_k + 1) if epsilon is None else (0, epsilon)):
            wanted = f"a whole number up to --max-k, {max_k}" if epsilon is None else f"0 or the epsilon, {epsilon}"
            raise LipjaxError(f"--require {self.typed}: K must be {wanted}")
        if self.label is not None and model.class_table.index_of(self.label) is None:
            raise LipjaxError(f"--require {self.typed}: the model has only the classes {model.class_table.listing()}")

    def judge(self, model: Any, tally: "Tally", epsilon: float | None, has_labels: bool) -> dict[str, Any]:
        """Verified accuracy, or without labels the certified share. No rows meet nothing."""
        k = int(self.budget if epsilon is None else self.budget > 0)
        part = tally if self.label is None else tally.of_class(model.class_table.index_of(self.label))
        counted, shares = (part.scored, part.verified_accuracy()) if has_labels else (part.rows, part.certified_share())
        # A row with an unknown label, or a file that was not read, could belong to any class.
        rows = counted + tally.left_out + has_labels * (tally.rows - tally.scored)
        found = round(shares[k] * counted) / max(rows, 1)
        return {
            "require": self.typed,
            "rows": rows,
            "found": float(found),
            "met": bool(rows > 0 and found >= self.share),
        }
