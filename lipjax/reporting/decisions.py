"""The parts of a report that help to decide on one run: its gist, its mistakes and its weakest texts."""

from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

from lipjax.errors import LipjaxError
from lipjax.reporting.charts import Line, chart
from lipjax.reporting.summaries import Summary

_MOST_IN_A_MATRIX, _MOST_CURVES, _MOST_QUOTED, _FEWEST_OF_A_CLASS = 20, 8, 12, 3


class Grid(NamedTuple):
    header: list[str]
    rows: list[list[Any]]

    def filled(self) -> "Grid":
        """Without the columns that are empty."""
        kept = [at for at in range(len(self.header)) if any(row[at] not in ("", None) for row in self.rows)]
        return Grid([self.header[at] for at in kept], [[row[at] for at in kept] for row in self.rows])


def _percent(share: float) -> str:
    return f"{100 * share:.1f} %"


def _gist_of_shares(run: Summary, tally: Any) -> str:
    shares = run.shares(tally)
    attack = f"epsilon {run.budgets[1]}" if run.kind == "speech" else f"one {run.unit} edit"
    wordings = {
        "verified accuracy": "{} are right, and {} are proved to stay right under {}",
        "certified share": "{1} are proved to keep their answer under {2}",
        "accuracy under attack": "{} are right, and {} still are after an attack with {}",
        "with a witness": "an attack with {2} changes the answer on {1}",
        "right, with this radius": "smoothed, {} are right, and {} are likely to stay so under {}, with no proof",
        "answered, with this radius": "smoothed, {1} are likely to keep their answer under {2}, with no proof",
    }
    name = next(iter(shares))
    return wordings[name].format(*map(_percent, shares[name][:2]), attack)


def gist(run: Summary) -> str:
    """A few sentences on one run."""
    if run.kind == "verify":
        return f"{len(run.solved_seconds):,} of {run.verdicts.total():,} instances are solved."
    found = f"Of {run.tally.scored or run.tally.rows:,} rows, {_gist_of_shares(run, run.tally)}."
    if len(parts := [(label, part) for label, part in run.by_class().items() if part.scored]) > 1:
        label, part = min(parts, key=lambda one: next(iter(run.shares(one[1]).values()))[1])
        found += f" The weakest class is {run.name_of(label)}: {_gist_of_shares(run, part)}."
    if "sway" in run.about:
        found += f" The advisor was asked about {_percent(run.advised / run.tally.rows)} of the rows."
    return found


def confusion(run: Summary) -> Grid:
    """With many classes, only the commonest mistakes."""
    if run.switches:
        cells = {"found": (1, 1), "missed": (1, 0), "false alarms": (0, 1), "rightly off": (0, 0)}
        pairs = {label: own.pairs() for label, (_, own) in run.switches.items()}
        rows = [[run.name_of(x), *(f"{own[at]:,}" for at in cells.values())] for x, own in pairs.items() if own]
        return Grid(["label", *cells], rows)
    counts, names = run.confusion.pairs(), {at: run.name_of(label) for label, at in run.labels.items()}
    if len(present := sorted(set(chain(*counts)), key=names.__getitem__)) <= _MOST_IN_A_MATRIX:
        rows = [[names[label], *(f"{counts[label, other]:,}" for other in present)] for label in present]
        return Grid(["true label", *(f"called {names[other]}" for other in present)], rows)
    wrong = [[names[label], names[other], f"{n:,}"] for (label, other), n in counts.most_common() if label != other]
    return Grid(["true label", "called", "rows"], wrong[:_MOST_IN_A_MATRIX])


def precision_chart(run: Summary) -> str:
    """Of the classes with the lowest recall."""
    parts = sorted((x for x in run.by_class().items() if x[1].scored), key=lambda x: x[1].verified_accuracy()[0])
    has_proofs, lines = run.kind != "statistical" and {"radius", "verdict"} & set(run.columns), []
    for colour, (label, _) in enumerate(parts[:_MOST_CURVES]):
        counts, index = (run.switches[str(label)][1], 1) if run.switches else (run.confusion, run.labels[label])
        recall, precision = counts.curve(index, is_binary=bool(run.switches) or len(run.labels) == 2)
        lines.append(Line(run.name_of(label), 100 * recall, 100 * precision, colour, has_dots=False))
        if has_proofs:
            recall, precision = counts.proved_curve(index, run.tally.n_budgets)
            lines.append(Line(f"{run.name_of(label)}, verified", 100 * recall, 100 * precision, colour, is_dashed=True))
    return chart(lines, "recall, %", "precision, %") if lines and "margin" in run.columns else ""


def _explanation(run: Summary, text: str) -> Any:
    with suppress(LipjaxError):  # Not every model has spans that add up.
        return run.model.explain([text])[0] if run.model else None
    return None


def quoted(run: Summary, groups: list[list[dict[str, Any]]]) -> Grid:
    """The first cell is the whole row, with its explanation."""
    most, rows = max(_MOST_QUOTED // max(len(groups), 1), _FEWEST_OF_A_CLASS), []
    for row in (row for group in groups[:_MOST_IN_A_MATRIX] for row in group[:most]):
        names = (run.name_of(row[name]) if row.get(name) is not None else "" for name in ("label", "prediction"))
        numbers = f"{row.get('margin') or 0:.2f}", row.get("radius"), row.get("witness_distance")
        rows.append([row | {"why": _explanation(run, row["input"])}, *names, *numbers])
    return Grid(["text", "true label", "prediction", "margin", "radius", "edits to break it"], rows)
