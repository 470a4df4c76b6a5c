"""The tables that commands end with."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.table import Column, Table

from lipjax.cli.terminal import console, plain

if TYPE_CHECKING:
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


def show_certified(title: str, tally: "Tally") -> None:
    shares = {"verified accuracy": tally.verified_accuracy()} if tally.scored.any() else {}
    show_by_budget(title, shares | {"certified share": tally.certified_share()})


def show_texts(texts: Sequence[str], columns: Mapping[str, Any], class_names: Sequence[str]) -> None:
    numbers = [name for name in ("margin", "radius") if name in columns]
    table = _table(Column("text", overflow="fold"), "prediction", *map(_numbers, numbers))
    for row, text in enumerate(texts):
        shown = text if len(text) <= _LONGEST_SHOWN else text[:_LONGEST_SHOWN] + "..."
        cells = [f"{columns[name][row]:.2f}" if name == "margin" else str(columns[name][row]) for name in numbers]
        table.add_row(plain(shown), plain(class_names[columns["prediction"][row]]), *cells)
    console().print(table)
