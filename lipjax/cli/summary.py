"""The tables that commands end with."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.table import Column, Table
from rich.text import Text

from lipjax.cli.terminal import console, plain

if TYPE_CHECKING:
    from lipjax.api.model import TextModel
    from lipjax.reporting.tally import Tally

_LONGEST_SHOWN = 300
_MOST_BUDGETS_SHOWN = 33


def _table(*headers: str | Column) -> Table:
    return Table(*headers, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)


def _numbers(header: str) -> Column:
    return Column(header, justify="right")


def show_by_budget(title: str, shares: Mapping[str, Iterable[float]]) -> None:
    """One row for each budget from k = 0, which is the clean figure."""
    table = _table(_numbers("k"), *map(_numbers, shares))
    rows = list(zip(*shares.values(), strict=True))
    stride = -(-len(rows) // _MOST_BUDGETS_SHOWN)
    for k, row in enumerate(rows):
        if k <= 3 or k % stride == 0 or k == len(rows) - 1:
            table.add_row(str(k or "clean"), *(f"{100 * share:.1f} %" for share in row))
    console().print(plain(title), soft_wrap=True)
    console().print(table)


def show_proved(tally: "Tally", method: str, searched: bool) -> None:
    shares = {"verified accuracy": tally.verified_accuracy()} if tally.scored else {}
    shares["certified share"] = tally.certified_share()
    if searched:
        shares |= {"with a witness": tally.broken_share(), "undecided": tally.undecided_share()}
    show_by_budget(f"{tally.rows:,} rows, method {method}", shares)


def _caveat(confidence: float) -> str:
    return f"not proofs: each radius is of the smoothed classifier and holds with {100 * confidence:.10g} % confidence"


def show_statistical(tally: "Tally", confidence: float) -> None:
    shares = {"right, with this radius": tally.verified_accuracy()} if tally.scored else {}
    shares["answered, with this radius"] = tally.certified_share()
    show_by_budget(f"{tally.rows:,} rows, method rs-del. These are {_caveat(confidence)}.", shares)


def show_attacked(tally: "Tally") -> None:
    shares = {"accuracy under attack": tally.attacked_accuracy()} if tally.scored else {}
    show_by_budget(f"{tally.rows:,} rows, attacked with Charmer", shares | {"with a witness": tally.broken_share()})


def _shortened(text: str, most: int) -> str:
    return plain(text if len(text) <= most else f"{text[: most // 2]} ... {text[-most // 2 :]}")


def mark_edits(text: str, witness: str) -> Text:
    """The witness with [-removed-] and {+added+} characters, which also show without colour."""
    from rapidfuzz.distance import Levenshtein

    marked = Text()
    for step in Levenshtein.opcodes(text, witness, score_hint=8):
        old, new = text[step.src_start : step.src_end], witness[step.dest_start : step.dest_end]
        if step.tag == "equal":
            marked.append(_shortened(old, _LONGEST_SHOWN))
            continue
        if old:
            marked.append(f"[-{plain(old)}-]", "red")
        if new:
            marked.append(f"{{+{plain(new)}+}}", "bold green")
    return marked


def show_texts(rows: Sequence[Mapping[str, Any]], model: "TextModel") -> None:
    names = dict(zip(model.classes, model.class_names, strict=True))
    numbers = [name for name in ("margin", "radius") if name in rows[0]]
    table = _table(Column("text", overflow="fold"), "prediction", *map(_numbers, numbers))
    for row in rows:
        cells = [f"{row[name]:.2f}" if name == "margin" else str(row[name]) for name in numbers]
        table.add_row(
            _shortened(row["text"], _LONGEST_SHOWN), plain(names.get(row["prediction"], "(abstains)")), *cells
        )
    console().print(table)
    if "confidence" in rows[0]:
        console().print(f"These are {_caveat(rows[0]['confidence'])}.", soft_wrap=True)
    for number, row in enumerate(rows, 1):
        if "witness" in row:
            _show_witness(row, f"Text {number}" if len(rows) > 1 else "The text", model)


def _show_witness(row: Mapping[str, Any], subject: str, model: "TextModel") -> None:
    witness, distance, radius = row["witness"], row["witness_distance"], row.get("radius")
    if witness is None:
        if radius != row["max_k"]:
            console().print(f"\n{subject} has no known witness within {row['max_k']} edits, and no proof for so many.")
        return
    other = plain(model.class_names[model.predict([witness])[0]])
    verdict = "" if radius is None else " The radius is exact." if distance == radius + 1 else " Fewer may do."
    console().print(f"\n{subject} becomes {other} after {distance} edit{'s' * (distance > 1)}.{verdict}")
    console().print(mark_edits(row["text"], witness), soft_wrap=True)
