"""The report: one HTML page that needs no other file and runs no script."""

import json
import warnings
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from jinja2 import Environment, PackageLoader

from lipjax.reporting import decisions
from lipjax.reporting.charts import Line, chart
from lipjax.reporting.decisions import Grid
from lipjax.reporting.marking import edit_segments, plain, shortened, vote_segments
from lipjax.reporting.summaries import Summary
from lipjax.reporting.tally import Tally

_BUDGETS_SHOWN = (0, 1, 2, 3, 4, 6, 8, 16, 32, 64, 128)


class Section(NamedTuple):
    title: str
    meaning: str
    svg: str
    runs: Grid
    details: list[tuple[Summary, Grid]]


def _measure(run: Summary) -> str:
    if 0 < run.tally.scored < run.tally.rows:
        return f"accuracy on the {run.tally.scored:,} rows with known labels"
    return "accuracy" if run.tally.scored else "share, without labels"


def _proved(run: Summary, tally: Tally | None = None) -> np.ndarray | None:
    tally = tally or run.tally
    shares = tally.verified_accuracy() if run.tally.scored else tally.certified_share()
    return shares if {"radius", "verdict"} & set(run.columns) else None


def _unbroken(run: Summary, tally: Tally | None = None) -> np.ndarray | None:
    tally = tally or run.tally
    shares = tally.attacked_accuracy() if run.tally.scored else 1 - tally.broken_share()
    return shares if {"witness_distance", "verdict"} & set(run.columns) else None


def _cells(run: Summary, tally: Tally, budgets: Sequence[int]) -> list[str]:
    """What is proved, then what the attack leaves."""
    proved, unbroken = _proved(run, tally), _unbroken(run, tally)

    def cell(k: int) -> str:
        low, high = (None if shares is None else f"{100 * shares[k]:.1f}" for shares in (proved, unbroken))
        return (low or high or "") if k == 0 or high in (None, low) else f"{low} to {high}" if low else f"≤ {high}"

    return [cell(k) if k <= tally.n_budgets and tally.rows else "" for k in budgets]


def _grids(
    runs: Sequence[Summary], budgets: Sequence[int], names: list[str]
) -> tuple[Grid, list[tuple[Summary, Grid]]]:
    extra = [
        name
        for name in ("method", "epsilon", "domain", "delta", "confidence", "sway", "model")
        if any(name in r.about for r in runs)
    ]
    rows: list[list[object]] = [
        [
            run.name,
            *(run.about.get(name, "") for name in extra),
            f"{run.tally.rows:,}",
            _measure(run),
            *_cells(run, run.tally, budgets),
        ]
        for run in runs
    ]
    details = []
    for run in runs:
        own = [k for k in budgets if k <= run.tally.n_budgets]
        parts = sorted(run.by_class().items())
        rates = run.rates()
        more = ["precision", "false_positives"] * bool(rates)
        by_class = [
            [
                run.name_of(label) + ", under any padding" * (label in run.flags),
                f"{part.rows:,}",
                *_cells(run, part, own),
            ]
            + [f"{100 * rates[label][name]:.1f}" if label in rates else "" for name in more]
            for label, part in parts
        ]
        details.append(
            (run, Grid(["class", "rows", *names[: len(own)], *(x.replace("_", " ") for x in more)], by_class))
        )
    return Grid(["run", *extra, "rows", "% is", *names], rows), details


def _text_section(runs: Sequence[Summary], title: str, meaning: str, y_label: str) -> Section:
    lines = [
        Line(run.name + suffix, np.arange(len(shares)), 100 * shares, colour, bool(suffix))
        for colour, run in enumerate(runs)
        for suffix, shares in (("", _proved(run)), (", no witness", _unbroken(run)))
        if shares is not None
    ]
    most = max(run.tally.n_budgets for run in runs)
    budgets = sorted({most, *(k for k in _BUDGETS_SHOWN if k < most)})
    names = [f"k = {k}" if k else "clean" for k in budgets]
    title += " under word edits" * (runs[0].unit == "word")
    return Section(title, meaning, chart(lines, f"{runs[0].unit} edits, k", y_label), *_grids(runs, budgets, names))


def _proved_texts(runs: Sequence[Summary]) -> Section:
    meaning = (
        "Solid lines are proved. Dashed lines count the rows for which no witness is known. The truth lies between."
    )
    return _text_section(runs, "Texts", meaning, "verified, %")


def _smoothed_texts(runs: Sequence[Summary]) -> Section:
    meaning = "These are not proofs. Each radius is of the smoothed classifier, and holds at the stated confidence."
    for run in (run for run in runs if "own_prediction" in run.columns):
        share = 100 * run.overruled / run.tally.rows
        meaning += (
            f" In {plain(run.name)} it answers otherwise than the classifier itself on {share:.1f} % of the rows."
        )
    return _text_section(runs, "Randomised deletion", meaning, "with this radius, %")


def _clips(runs: Sequence[Summary]) -> Section:
    def claim(run: Summary) -> str:
        return repr([run.about.get(name) for name in ("model", "domain", "delta", "method")] + [run.tally.rows])

    lines = []
    for colour, (_, group) in enumerate(groupby(sorted(runs, key=claim), claim)):
        own = sorted(group, key=lambda run: run.about["epsilon"])
        name, sizes = (
            own[0].name + (f" and {len(own) - 1} more" if own[1:] else ""),
            [0, *(r.about["epsilon"] for r in own)],
        )
        for suffix, shares_of in (("", _proved), (", no witness", _unbroken)):
            shares = np.array([shares_of(run) for run in own])
            lines.append(Line(name + suffix, sizes, 100 * np.append(shares[0, 0], shares[:, 1]), colour, bool(suffix)))
    meaning = "Solid lines are certified, and dashed lines are not falsified. Runs of one model and claim share a line."
    return Section(
        "Speech", meaning, chart(lines, "epsilon", "verified, %"), *_grids(runs, (0, 1), ["clean", "at epsilon"])
    )


def _instances(runs: Sequence[Summary]) -> Section:
    verdicts = ("unsat", "sat", "timeout", "unknown", "error")
    times = [np.maximum(sorted(run.solved_seconds), 0.01) for run in runs]
    first, last = (np.concatenate([[1.0], *times]).min() / 1.5, np.concatenate([[1.0], *times]).max() * 1.5)
    lines = [
        Line(run.name, [first, *own, last], [*range(len(own) + 1), len(own)], colour)
        for colour, (run, own) in enumerate(zip(runs, times, strict=True))
    ]
    rows: list[list[object]] = [
        [run.name, run.about["verifier"], *(run.verdicts[name] for name in verdicts), f"{sum(run.solved_seconds):,.1f}"]
        for run in runs
    ]
    svg = chart(lines, "seconds for an instance", "instances solved", as_steps=True)
    meaning = "How many instances end as sat or unsat within each time."
    return Section("Instances", meaning, svg, Grid(["run", "verifier", *verdicts, "seconds for the solved"], rows), [])


def _sways(name: str, curve: pa.Table) -> Section:
    sways, clean = [f"{sway:g}" for sway in curve["sway"].to_pylist()], 100 * curve["clean"].to_numpy()
    budgets = [column for column in curve.schema.names if column.startswith("verified_")]
    names = {column: column.replace("verified_", "k = ") for column in ("advised", "clean", *budgets)}
    lines = [
        Line(names[column], clean, 100 * curve[column].to_numpy(), colour, notes=() if colour else sways)
        for colour, column in enumerate(budgets[:4])
    ]
    rows = [[sway, *(f"{100 * row[x]:.1f}" for x in names)] for sway, row in zip(sways, curve.to_pylist(), strict=True)]
    meaning = (
        "Each point is one sway, which stands beside it. The table has the % of rows that the advisor is asked about."
    )
    svg = chart(lines, "clean accuracy, %", "verified accuracy, %")
    return Section(f"The sway of {plain(name)}", meaning, svg, Grid(["sway", *names.values()], rows), [])


def render(runs: Sequence[Summary], curves: Mapping[str, pa.Table], has_texts: bool) -> str:
    makers = {"text": _proved_texts, "statistical": _smoothed_texts, "speech": _clips, "verify": _instances}
    environment = Environment(loader=PackageLoader("lipjax.reporting", "."), autoescape=True, trim_blocks=True)
    helpers = (plain, shortened, edit_segments, vote_segments)
    environment.filters.update({helper.__name__: helper for helper in helpers}, exact=json.dumps)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser draws the text, with its own fonts.
        # Radii that count different edits share no axis.
        kinds = sorted({(run.kind, run.unit) for run in runs}, key=lambda kind: (list(makers).index(kind[0]), kind))
        sections = [makers[kind[0]]([run for run in runs if (run.kind, run.unit) == kind]) for kind in kinds]
        sections += [_sways(*named) for named in curves.items()]
        page = environment.get_template("page.html")
        return page.render(runs=runs, sections=sections, decisions=decisions, has_texts=has_texts)
