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


def plain_table(*headers: str | Column) -> Table:
    return Table(*headers, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)


def numbers(header: str) -> Column:
    return Column(header, justify="right")


def percent(share: float) -> str:
    return f"{100 * share:.1f} %"


def _unit(budgets: Sequence[float]) -> str:
    """Edits are counted, and noise is measured."""
    return "k" if isinstance(budgets[-1], int) else "epsilon"


def _show_by_budget(title: str, budgets: Sequence[float], shares: Mapping[str, Iterable[float]]) -> None:
    table, stride = plain_table(numbers(_unit(budgets)), *map(numbers, shares)), -(-len(budgets) // _MOST_BUDGETS_SHOWN)
    for place, row in enumerate(zip(*shares.values(), strict=True)):
        if place <= 3 or place % stride == 0 or place == len(budgets) - 1:
            table.add_row(str(budgets[place]) if place else "clean", *map(percent, row))
    console().print(plain(title), soft_wrap=True)
    console().print(table)


def _show_by_class(budgets: Sequence[float], classes: Mapping[str, Mapping[str, Any]]) -> None:
    """From each name to its figures. Those that do worst go first, so that none hides behind the others."""
    rated = ["precision", "false_positives"] * any("precision" in one for one in classes.values())
    sizes = [f"k = {size}" if _unit(budgets) == "k" else f"at {size}" for size in budgets[1:4]]
    headers = ["recall" if rated else "clean", *sizes, *(name.replace("_", " ") for name in rated)]
    table = plain_table("class", numbers("rows"), *map(numbers, headers))
    ranked = sorted(
        ((name, one) for name, one in classes.items() if one["rows"] or "precision" in one),
        key=lambda x: x[1]["verified_accuracy"],
    )
    for name, one in ranked[:_MOST_CLASSES_SHOWN]:
        rates = (percent(one[rate]) if rate in one else "" for rate in rated)
        shares = (percent(share) if one["rows"] else "" for share in one["verified_accuracy"][:4])
        table.add_row(plain(name), f"{one['rows']:,}", *shares, *rates)
    console().print()
    console().print(table)
    if len(ranked) > _MOST_CLASSES_SHOWN:
        console().print(f"The other {len(ranked) - _MOST_CLASSES_SHOWN:,} classes do better.")
    if rated and sizes:
        console().print("Under each k stands the verified recall.")


def _about(model: "lipjax.Model", unit: str | None) -> str:
    return (
        ", word edits" * (unit == "word") + ". A row is right if all its labels are" * model.class_table.is_multi_label
    )


def show_validation(model: "lipjax.Model") -> None:
    if figures := model.provenance.get("validation"):
        title = f"{figures['rows']:,} validation rows, method {figures['method']}{_about(model, figures.get('unit'))}"
        _show_by_budget(title, figures["budgets"], {"verified accuracy": figures["verified_accuracy"]})
        _show_by_class(figures["budgets"], dict(zip(model.class_names, figures["by_class"], strict=True)))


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
        title += f", method {method}" * bool(method) + _about(model, outcome.unit)
        _show_by_budget(title, outcome.budgets, outcome.shares())
    if outcome.shares().keys() & {"verified accuracy", "accuracy"}:
        rates = outcome.rates()
        classes = {
            names[outcome.labels[label]]: {"rows": part.rows, "verified_accuracy": part.verified_accuracy().tolist()}
            | rates.get(label, {})
            for label, part in outcome.by_class().items()
        }
        _show_by_class(outcome.budgets, classes)
    if (
        outcome.claim
        and tally.rows
        and (tally.scored or outcome.kind != "text" or {"threat", "sway"} & set(outcome.columns))
    ):
        console().print(f"\n{outcome.claim}", soft_wrap=True)
    if "advised" in outcome.columns and not outcome.first_rows:
        console().print(
            f"The advisor was asked about {outcome.advised:,} rows ({percent(outcome.advised / tally.rows)})."
        )
    if "own_prediction" in outcome.columns:
        share = f"{outcome.overruled:,} of {tally.rows:,} rows ({percent(outcome.overruled / tally.rows)})"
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


def mark_edits(text: str, witness: str, threat: str = "") -> Text:
    """The witness with [-removed-] and {+added+} characters, which also show without colour."""
    marks = {"kept": ("", "", ""), "removed": ("[-", "-]", "red"), "added": ("{+", "+}", "bold green")}
    segments = ((part, *marks[kind]) for kind, part in edit_segments(text, witness, threat))
    return Text.assemble(*((f"{before}{part}{after}", style) for part, before, after, style in segments))


def _named(prediction: Any, model: "lipjax.Model") -> str:
    names = dict(zip(model.classes, model.class_names, strict=True))
    labels = prediction if isinstance(prediction, list) else [prediction]
    return plain(", ".join(names.get(label, "(abstains)") for label in labels) or "(none)")


def show_rows(rows: Sequence[Mapping[str, Any]], model: "lipjax.Model") -> None:
    source = model.input_column
    formats = {
        "margin": ".2f",
        "probability": ".3f",
        "radius": "",
        "advised": "",
        "verdict": "",
        "largest_epsilon": ".3g",
    }
    formats = {name: style for name, style in formats.items() if name in rows[0]}
    table = plain_table(Column(source, overflow="fold"), "prediction", *map(numbers, formats))
    for row in rows:
        cells = [format(row[name], style) for name, style in formats.items()]
        table.add_row(shortened(row[source]), _named(row["prediction"], model), *cells)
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
    other = _named(next(lipjax.stream(model, [witness, ""], "predict"))["prediction"][0].as_py(), model)
    kind = "word " * row.get("threat", "").startswith("word")
    verdict = "" if radius is None else " The radius is exact." if distance == radius + 1 else " Fewer may do."
    console().print(f"\n{subject} becomes {other} after {distance} {kind}edit{'s' * (distance > 1)}.{verdict}")
    console().print(mark_edits(row["text"], witness, kind), soft_wrap=True)
