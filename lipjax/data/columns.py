"""Which columns of a table hold the texts and the labels."""

from collections.abc import Sequence
from dataclasses import dataclass

from lipjax.errors import LipjaxError


def same_name(header: str, wanted: str) -> bool:
    return header.strip().casefold() == wanted.strip().casefold()


def _find(header: Sequence[str], wanted: str, option: str, required: bool) -> int | None:
    found = [index for index, name in enumerate(header) if name == wanted]
    found = found or [index for index, name in enumerate(header) if same_name(name, wanted)]
    if len(found) > 1:
        raise LipjaxError(f"{len(found)} columns are named {wanted!r}; rename all but one")
    if not found and required:
        listing = ", ".join(f"{name!r:.30}" for name in header[:12]) or "none"
        raise LipjaxError(f"no column is named {wanted!r} (found {listing}); name the right one with {option}")
    return found[0] if found else None


@dataclass(frozen=True)
class Columns:
    text: str = "text"
    label: str | None = "label"
    """None ignores any labels."""
    label_required: bool = False

    def locate(self, header: Sequence[str]) -> list[int]:
        """The position of the text and, if the table has one, of the label."""
        text = _find(header, self.text, "--text-column", required=True)
        label = None if self.label is None else _find(header, self.label, "--label-column", self.label_required)
        if text == label:
            raise LipjaxError(f"the column {self.text!r} cannot be both the text and the label")
        return [index for index in (text, label) if index is not None]
