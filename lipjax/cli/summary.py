"""The tables that commands end with."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.table import Column, Table
from rich.text import Text

from lipjax.cli.terminal import console, note
from lipjax.reporting.marking import edit_segments, plain, shortened

if TYPE_CHECKING:
    from lipjax.api.text_model import TextModel
    from lipjax.cli.request import Outcome

_MOST_BUDGETS_SHOWN = 33
_MOST_CLASSES_SHOWN = 20
MOST_CLIPS_SHOWN = 20


def _table(*headers: str | Column) -> Table:
    return Table(*headers, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)


def _numbers(header: str) -> Column:
    return Column(header, justify="right")


def _percent(share: float) -> str:
    return f"{100 * share:.1f} %"


def _show_by_budget(title: str, shares: Mapping[str, Iterable[float]], epsilon: object = None) -> None:
    """One row for each budget from k = 0, which is the clean figure."""
    table = _table(_numbers("k" if epsilon is None else "epsilon"), *map(_numbers, shares))
    rows = list(zip(*shares.values(), strict=True))
    stride = -(-len(rows) // _MOST_BUDGETS_SHOWN)
    for k, row in enumerate(rows):
        if k <= 3 or k % stride == 0 or k == len(rows) - 1:
            table.add_row("clean" if k == 0 else str(k if epsilon is None else epsilon), *map(_percent, row))
    console().print(plain(title), soft_wrap=True)
    console().print(table)


def _show_by_class(names: Sequence[str], figures: Mapping[str, Any], epsilon: object = None) -> None:
    """The classes that do worst go first, so that none hides behind the others."""
    classes = [(name, part) for name, part in zip(names, figures["by_class"], strict=True) if part["rows"]]
    budgets = range(min(len(figures["verified_accuracy"]), 4))
    headers = ["clean" if k == 0 else f"k = {k}" if epsilon is None else f"at {epsilon}" for k in budgets]
    table = _table("class", _numbers("rows"), *map(_numbers, headers))
    for name, part in sorted(classes, key=lambda entry: entry[1]["verified_accuracy"])[:_MOST_CLASSES_SHOWN]:
        table.add_row(plain(name), f"{part['rows']:,}", *(_percent(part["verified_accuracy"][k]) for k in budgets))
    console().print()
    console().print(table)
    if len(classes) > _MOST_CLASSES_SHOWN:
        console().print(f"The other {len(classes) - _MOST_CLASSES_SHOWN:,} classes do better.")


def show_validation(model: Any) -> None:
    if figures := model.provenance.get("validation"):
        epsilon = model.provenance["options"].get("epsilon")
        title = f"{figures['rows']:,} validation rows" + ("" if epsilon is None else ", by CROWN without a search")
        _show_by_budget(title, {"verified accuracy": figures["verified_accuracy"]}, epsilon)
        _show_by_class(model.class_names, figures, epsilon)


def show_free_changes(model: "TextModel") -> None:
    for reading, variants in model.free_changes().items():
        name = {"": "ignored", " ": "space"}.get(reading, plain(reading))
        # Marks and blanks cannot be told apart by sight.
        print(f"{name}\t{' '.join(plain(c) if reading.strip() else f'U+{ord(c):04X}' for c in variants)}")
    others = "ignored" if model.characters.drops_unknown else "read alike"
    ends = " White space at either end is ignored." if model.folds else ""
    note(f"Characters that the model does not know are {others}.{ends}")


def _caveat(confidence: float) -> str:
    return f"not proofs: each radius is of the smoothed classifier and holds with {100 * confidence:.10g} % confidence"


def _speech_claim(about: Mapping[str, Any], model: Any) -> str:
    claim = f"no output moves by more than {about['delta']:g}" if "delta" in about else "the class stays"
    if about["domain"] == "features":
        moves = f"moves by up to {about['epsilon']:g}"
        return f"Certified means that {claim} when each log-mel feature, scaled to [0, 1], {moves}."
    steps = ["peak normalisation"] * model.network.normalises + ["the mel front end"] * bool(model.network.front)
    across = " and ".join(steps or ["the network"])
    return (
        f"Certified means that {claim} when each sample of each channel of the file moves by up to "
        f"{about['epsilon']:g} of its peak. The proof reaches through mixing and resampling, and across {across}."
    )


def _shares(outcome: "Outcome") -> dict[str, Any]:
    """By budget. Each method gets the names that it has earned."""
    tally, method = outcome.tally, outcome.about.get("method")
    if method == "charmer":
        scored, every = {"accuracy under attack": tally.attacked_accuracy()}, {"with a witness": tally.broken_share()}
    elif method == "rs-del":
        scored = {"right, with this radius": tally.verified_accuracy()}
        every = {"answered, with this radius": tally.certified_share()}
    elif method is None:
        scored, every = {"accuracy": tally.verified_accuracy()}, {}
    else:
        scored, every = {"verified accuracy": tally.verified_accuracy()}, {"certified share": tally.certified_share()}
        if method not in ("lipschitz", "ibp"):
            every |= {"with a witness": tally.broken_share(), "undecided": tally.undecided_share()}
    return (scored if tally.scored else {}) | every


def _as_json(outcome: "Outcome", judged: Sequence[Mapping[str, Any]]) -> str:
    def named(part: "Outcome") -> dict[str, Any]:
        return {"_".join(re.findall(r"\w+", name)): list(shares) for name, shares in _shares(part).items()}

    model, tally, about = outcome
    parts = [(label, tally.of_class(index)) for index, label in enumerate(model.classes)]
    by_class = [
        {"label": label, "rows": part.rows} | named(outcome._replace(tally=part)) for label, part in parts if part.rows
    ]
    counts = {"rows": tally.rows, "scored": tally.scored}
    counts |= {"differs_from_own_prediction": tally.overruled} if about.get("method") == "rs-del" else {}
    return json.dumps(
        counts | about | named(outcome) | {"by_class": by_class} | ({"requirements": judged} if judged else {})
    )


def show_outcome(outcome: "Outcome", as_json: bool, judged: Sequence[Mapping[str, Any]] = ()) -> None:
    (model, tally, about), method = outcome, outcome.about.get("method")
    if as_json:
        print(_as_json(outcome, judged))
        return
    if tally.scored or (tally.rows and method and "results" not in about):
        title = f"{tally.rows:,} rows" + f", of which only {tally.scored:,} are scored" * (
            0 < tally.scored < tally.rows
        )
        title += f", method {method}" if method else ""
        title += f". These are {_caveat(about['confidence'])}." if method == "rs-del" else ""
        _show_by_budget(title, _shares(outcome), about.get("epsilon"))
    if method == "rs-del":
        console().print(
            f"\nThe smoothed answer differs from the classifier's own on {tally.overruled:,} of {tally.rows:,} rows "
            f"({_percent(tally.overruled / tally.rows)})."
            + " There the radius says nothing of the classifier itself; train it with --deletion."
            * bool(tally.overruled),
            soft_wrap=True,
        )
    if tally.scored and method not in ("charmer", "rs-del"):
        _show_by_class(model.class_names, tally.figures(), about.get("epsilon"))
    if tally.scored and method not in (None, "charmer", "rs-del") and getattr(model, "folds", False):
        console().print("\nEach proof covers k edits and any number of the model's free changes.")
    if "epsilon" in about:
        console().print(f"\n{_speech_claim(about, model)}", soft_wrap=True)


def mark_edits(text: str, witness: str) -> Text:
    """The witness with [-removed-] and {+added+} characters, which also show without colour."""
    marks = {"kept": ("", "", ""), "removed": ("[-", "-]", "red"), "added": ("{+", "+}", "bold green")}
    segments = ((part, *marks[kind]) for kind, part in edit_segments(text, witness))
    return Text.assemble(*((f"{before}{part}{after}", style) for part, before, after, style in segments))


def show_rows(rows: Sequence[Mapping[str, Any]], model: Any) -> None:
    names, source = dict(zip(model.classes, model.class_names, strict=True)), "file" if "file" in rows[0] else "text"
    formats = {"margin": ".2f", "radius": "", "verdict": "", "largest_epsilon": ".3g"}
    formats = {name: style for name, style in formats.items() if name in rows[0]}
    table = _table(Column(source, overflow="fold"), "prediction", *map(_numbers, formats))
    for row in rows:
        cells = [format(row[name], style) for name, style in formats.items()]
        table.add_row(shortened(row[source]), plain(names.get(row["prediction"], "(abstains)")), *cells)
    console().print(table)
    if "confidence" in rows[0]:
        console().print(f"These are {_caveat(rows[0]['confidence'])}.", soft_wrap=True)
    for number, row in enumerate(rows, 1):
        if "witness_distance" in row:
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
