"""The commands that help to understand a classifier and to choose among them."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import rich_click as click
from rich.table import Column
from rich.text import Text

import lipjax
from lipjax.cli import options
from lipjax.cli.options import MANY, Name, given, option
from lipjax.cli.summary import numbers, percent, plain_table
from lipjax.cli.terminal import console, note
from lipjax.reporting import plain, shortened, vote_segments

_MOST_WORDS, _MOST_CLASSES = 10, 4
_STYLES = {2: "bold green", 1: "green", 0: "", -1: "red", -2: "bold red"}


def _show_explanation(why: "lipjax.Explanation") -> None:
    console().print(f"{plain(why.leader)} leads {plain(why.rival)} by {why.margin:.2f}", soft_wrap=True)
    console().print(Text.assemble(*((part, _STYLES[level]) for part, _, level in vote_segments(why))), soft_wrap=True)
    words = sorted(why.words, key=lambda word: -abs(word.votes))
    table, rest = plain_table(Column("word", overflow="fold"), numbers("votes")), words[_MOST_WORDS:]
    for start, end, votes in words[:_MOST_WORDS]:
        table.add_row(shortened(why.text[start:end], 60), f"{votes:+.2f}")
    others = {f"({len(rest):,} more)": sum(word.votes for word in rest), "(head start)": why.head_start}
    for name, votes in (others | {"(advisor)": why.advice}).items():
        if votes:
            table.add_row(name, f"{votes:+.2f}")
    table.add_row("(margin)", f"{why.margin:+.2f}", style="bold")
    console().print()
    console().print(table)


@click.command()
@options.model
@option("--text", str, "The text. Repeat it for more.", required=True, **MANY)
@option("--label", str, "The one of several labels to explain.", "those that are on, and the closest call")
@options.bias
@option("--json", bool, "Print every span that voted, as one line of JSON for each explanation.")
@options.advisor
@option(*options.CLASS_NAMES)
def explain(model: str, text: tuple[str, ...], label: str | None, **chosen: Any) -> None:
    """Show which words voted for a text's answer and which against, adding up to the margin."""
    options.start_jax()
    loaded, found = options.open_model(model, (), chosen := given(chosen)), []
    for one in options.texts(text).to_pylist():
        own = lipjax.explain(loaded, [one], label)
        for index in loaded.predict([one])[0].nonzero()[0] if loaded.class_table.is_multi_label and not label else ():
            own += [why for why in lipjax.explain(loaded, [one], loaded.classes[index]) if why not in own]
        found += own
    for number, why in enumerate(found):
        if chosen.get("json"):
            print(json.dumps(asdict(why)))
        else:
            print(end="\n" * bool(number))
            _show_explanation(why)


@click.command()
@options.model
@click.argument("data", nargs=-1, required=True, type=Name, help="Labelled rows that neither model was trained on.")
@option("--advisor", str, options.ADVISOR_HELP, required=True)
@option("--sway", float, "One to try. Repeat it for more.", "twelve from 0 to 3", **MANY)
@option("--max-k", int, "The most edits to show.", "2")
@option("--method", str, "As for certify.", "lipschitz")
@option("--out", str, "The HTML page with the chart.", "sway.html")
@options.bias
@options.force
@option("--json", bool, "Print the table as JSON.")
@option(*options.CLASS_NAMES)
@options.tables
def sway(model: str, data: tuple[Name, ...], sway: tuple[float, ...], **chosen: Any) -> None:
    """Draw clean against verified accuracy over an advisor's sway, to choose one."""
    options.start_jax()
    chosen = given(chosen | {"sways": sway})
    out, force, as_json = chosen.pop("out", "sway.html"), chosen.pop("force", False), chosen.pop("json", False)
    guarded: Any = options.open_model(model, data, chosen)
    rows = (curve := lipjax.sway_curve(guarded, data, progress=True, **chosen)).to_pylist()
    table = plain_table(*(numbers(name.replace("verified_", "k = ")) for name in curve.schema.names))
    for own, *shares in map(dict.values, rows):
        table.add_row(f"{own:g}", *map(percent, shares))
    print(json.dumps(rows)) if as_json else console().print(table)
    lipjax.report({"the guard": curve}, out, force=force)
    note(f"Wrote {out}")


def _show_audit(title: str, rows: Iterable[dict[str, Any]]) -> None:
    cells: dict[str, dict[str, str]] = {}
    for row in rows:
        own = cells.setdefault(row["change"], {})
        own[row["classifier"]] = percent(row["accuracy"])
        own |= {} if row["proved"] is None else {f"{row['classifier']}, proved": percent(row["proved"])}
    names = list(next(iter(cells.values())))
    table = plain_table(plain(title), *(numbers(shortened(name, 40)) for name in names))
    for change, own in cells.items():
        table.add_row(change, *(own.get(name, "") for name in names))
    console().print(table)
    console().print()


def audit(model: "lipjax.Model", data: Any, as_json: bool, chosen: dict[str, Any]) -> int:
    beside = {name: options.open_model(name, data, {}) for name in chosen.pop("beside", ())}
    rows = lipjax.audit(model, data, beside=beside, progress=True, **chosen).to_pylist()
    if as_json:
        print(json.dumps(rows))
        return 0
    _show_audit(f"accuracy on {rows[0]['rows']:,} rows", (row for row in rows if row["label"] is None))
    own = [row for row in rows if row["label"] is not None and row["change"] == rows[0]["change"]]
    if len(first := [row for row in own if row["classifier"] == rows[0]["classifier"]]) <= _MOST_CLASSES:
        for one in first:
            _show_audit(f"{one['label']}, {one['rows']:,} rows", (row for row in rows if row["label"] == one["label"]))
    return 0
