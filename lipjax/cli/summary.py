"""The tables that commands end with."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.table import Column, Table
from rich.text import Text

import lipjax
from lipjax.cli.terminal import console, note
from lipjax.reporting import edit_segments, plain, shortened

_MOST_BUDGETS_SHOWN = 33
_MOST_CLASSES_SHOWN = 20


def _table(*headers: str | Column) -> Table:
    return Table(*headers, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)


def _numbers(header: str) -> Column:
    return Column(header, justify="right")


def _percent(share: float) -> str:
    return f"{100 * share:.1f} %"


def _unit(budgets: Sequence[float]) -> str:
    """Edits are counted, and noise is measured."""
    return "k" if isinstance(budgets[-1], int) else "epsilon"


def _show_by_budget(title: str, budgets: Sequence[float], shares: Mapping[str, Iterable[float]]) -> None:
    table, stride = _table(_numbers(_unit(budgets)), *map(_numbers, shares)), -(-len(budgets) // _MOST_BUDGETS_SHOWN)
    for place, row in enumerate(zip(*shares.values(), strict=True)):
        if place <= 3 or place % stride == 0 or place == len(budgets) - 1:
            table.add_row(str(budgets[place]) if place else "clean", *map(_percent, row))
    console().print(plain(title), soft_wrap=True)
    console().print(table)


def _show_by_class(budgets: Sequence[float], classes: list[tuple[str, int, list[float]]]) -> None:
    """Each class has its name, rows and shares. Those that do worst go first, so that none hides behind the others."""
    headers = ["clean", *(f"k = {size}" if _unit(budgets) == "k" else f"at {size}" for size in budgets[1:4])]
    table = _table("class", _numbers("rows"), *map(_numbers, headers))
    for name, rows, shares in sorted(classes, key=lambda entry: entry[2])[:_MOST_CLASSES_SHOWN]:
        table.add_row(plain(name), f"{rows:,}", *map(_percent, shares[:4]))
    console().print()
    console().print(table)
    if len(classes) > _MOST_CLASSES_SHOWN:
        console().print(f"The other {len(classes) - _MOST_CLASSES_SHOWN:,} classes do better.")


def show_validation(model: "lipjax.Model") -> None:
    if figures := model.provenance.get("validation"):
        title = f"{figures['rows']:,} validation rows, method {figures['method']}"
        _show_by_budget(title, figures["budgets"], {"verified accuracy": figures["verified_accuracy"]})
        parts = zip(model.class_names, figures["by_class"], strict=True)
        _show_by_class(
            figures["budgets"], [(name, x["rows"], x["verified_accuracy"]) for name, x in parts if x["rows"]]
        )


def show_free_changes(model: Any) -> None:
    for reading, variants in model.free_changes().items():
        name = {"": "ignored", " ": "space"}.get(reading, plain(reading))
        # Marks and blanks cannot be told apart by sight.
        print(f"{name}\t{' '.join(plain(c) if reading.strip() else f'U+{ord(c):04X}' for c in variants)}")
    others = "ignored" if model.characters.drops_unknown else "read alike"
    ends = " White space at either end is ignored." if model.folds else ""
    note(f"Characters that the model does not know are {others}.{ends}")


def show_outcome(outcome: "lipjax.Summary", model: "lipjax.Model") -> None:
    tally, method, names = outcome.tally, outcome.about.get("method"), model.class_names
    if outcome.first_rows:
        show_rows(outcome.first_rows, model)
    if tally.scored or (method and not outcome.first_rows):
        title = f"{tally.rows:,} rows" + f", of which only {tally.scored:,} are scored" * (
            0 < tally.scored < tally.rows
        )
        _show_by_budget(title + (f", method {method}" if method else ""), outcome.budgets, outcome.shares())
    if outcome.shares().keys() & {"verified accuracy", "accuracy"}:
        parts = ((names[outcome.labels[label]], part) for label, part in outcome.by_class().items())
        _show_by_class(outcome.budgets, [(name, part.rows, part.verified_accuracy().tolist()) for name, part in parts])
    if outcome.claim and (tally.scored if outcome.kind == "text" else tally.rows):
        console().print(f"\n{outcome.claim}", soft_wrap=True)
    if "own_prediction" in outcome.columns:
        share = f"{outcome.overruled:,} of {tally.rows:,} rows ({_percent(outcome.overruled / tally.rows)})"
        mend = " There the radius says nothing of the classifier itself; train it with --deletion."
        line = f"The smoothed answer differs from the classifier's own on {share}." + mend * bool(outcome.overruled)
        console().print(line, soft_wrap=True)


def remark_on(outcome: "lipjax.Summary", out: str | None) -> None:
    rows, scored = outcome.tally.rows, outcome.tally.scored
    if "correct" in outcome.columns and scored < rows:
        note(f"{rows - scored:,} of {rows:,} rows are not scored, because the model does not know their labels")
    for remark, count in outcome.remarks.most_common():
        note(f"{count:,} of {rows:,} rows are {remark}")
    if out:
        note(f"Wrote {rows:,} rows to {out}")


def mark_edits(text: str, witness: str) -> Text:
    """The witness with [-removed-] and {+added+} characters, which also show without colour."""
    marks = {"kept": ("", "", ""), "removed": ("[-", "-]", "red"), "added": ("{+", "+}", "bold green")}
    segments = ((part, *marks[kind]) for kind, part in edit_segments(text, witness))
    return Text.assemble(*((f"{before}{part}{after}", style) for part, before, after, style in segments))


def show_rows(rows: Sequence[Mapping[str, Any]], model: "lipjax.Model") -> None:
    names, source = dict(zip(model.classes, model.class_names, strict=True)), model.input_column
    formats = {"margin": ".2f", "radius": "", "verdict": "", "largest_epsilon": ".3g"}
    formats = {name: style for name, style in formats.items() if name in rows[0]}
    table = _table(Column(source, overflow="fold"), "prediction", *map(_numbers, formats))
    for row in rows:
        cells = [format(row[name], style) for name, style in formats.items()]
        table.add_row(shortened(row[source]), plain(names.get(row["prediction"], "(abstains)")), *cells)
    console().print(table)
    for number, row in enumerate(rows, 1):
        if "witness_distance" in row:
            _show_witness(row, f"Text {number}" if len(rows) > 1 else "The text", model)


def _show_witness(row: Mapping[str, Any], subject: str, model: "lipjax.Model") -> None:
    witness, distance, radius = row["witness"], row["witness_distance"], row.get("radius")
    if witness is None:
        if radius != row["max_k"]:
            console().print(f"\n{subject} has no known witness within {row['max_k']} edits, and no proof for so many.")
        return
    other = plain(model.class_names[model.predict([witness])[0]])
    verdict = "" if radius is None else " The radius is exact." if distance == radius + 1 else " Fewer may do."
    console().print(f"\n{subject} becomes {other} after {distance} edit{'s' * (distance > 1)}.{verdict}")
    console().print(mark_edits(row["text"], witness), soft_wrap=True)
