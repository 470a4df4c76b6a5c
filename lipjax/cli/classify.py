"""The commands that run a model over texts or clips."""

import json
from typing import Any

import rich_click as click

import lipjax
from lipjax.cli import options, owned, summary
from lipjax.cli.options import DELTA, DOMAIN, EPSILON, MANY, Name, given, option, panel
from lipjax.cli.terminal import note

UNMET = 3
"""The exit status that tells a shortfall from an error."""
_NOT_IN_AN_AUDIT = {"text", "out", "force", "resume", "profile", "keep", "unit", "positions", "characters", "epsilon"}
_NOT_IN_AN_AUDIT |= {"delta", "timeout", "witnesses", "coordinator", "processes", "process_id"}
_TIMEOUT = ("--timeout", float, "Seconds for all the work on a clip.", "20")


_shared = options.together(
    options.model,
    click.argument("data", nargs=-1, type=Name, help=options.DATA_HELP),
    option("--out", str, "The result file: .csv, .tsv, .jsonl or .parquet."),
    option("--text", str, "A text in place of DATA. Repeat it for more.", **MANY),
    options.bias,
    options.force,
    option("--json", bool, "Print the summary as JSON."),
    options.advisor,
    options.tables,
    panel(
        "Tables",
        ("--no-labels", bool, "Ignore the labels."),
        ("--keep", str, "A column, such as an id, to copy to the result, or * for all. Repeatable.", MANY),
    ),
    options.clips,
    panel(
        "Long runs",
        options.RESUME,
        options.PROFILE,
        ("--distributed", bool, "Share the work in a cluster that JAX detects."),
        ("--coordinator", str, "HOST:PORT of process 0, where none is detected."),
        ("--processes", click.IntRange(1), "How many processes share the work."),
        ("--process-id", int, "This one's number, from 0."),
    ),
)


def _classify(task: Any, chosen: dict[str, Any]) -> int:
    name, data, texts = chosen.pop("model"), chosen.pop("data", ()), chosen.pop("text", ())
    cluster = {key: chosen.pop(key) for key in ("coordinator", "processes", "process_id") if key in chosen}
    is_shared, as_json, out = chosen.pop("distributed", False) or cluster, chosen.pop("json", False), chosen.get("out")
    if bool(data) == bool(texts):
        raise lipjax.LipjaxError("give either DATA or --text")
    if is_shared and not out:
        raise lipjax.LipjaxError("--resume and several processes need --out")
    is_audit = chosen.pop("audit", False) or "beside" in chosen
    if is_audit and (stray := sorted({*chosen, *cluster, *["text"] * bool(texts)} & _NOT_IN_AN_AUDIT)):
        raise lipjax.LipjaxError(
            f"an audit prints a table, or --json, of labelled DATA; omit --{stray[0].replace('_', '-')}"
        )
    options.start_jax()
    if is_shared:
        lipjax.join_cluster(**cluster)
    model = options.open_model(name, data, chosen)
    if texts and model.input_column != "text":
        raise lipjax.LipjaxError("this is a speech model; give it a clip or a folder of clips in place of --text")
    if is_audit:
        return owned.audit(model, data, as_json, chosen)
    # A few rows that go to no file are shown instead.
    most_shown = len(texts) or (0 if out else model.shown_rows)
    unseen = lipjax.LipjaxError("name a file for the predictions with --out")
    if task == "predict" and not (out or as_json or most_shown):
        raise unseen
    outcome = lipjax.run(model, data or options.texts(texts), task=task, first_rows=most_shown, progress=True, **chosen)
    if outcome is None:
        return 0
    outcome.first_rows *= outcome.tally.rows <= most_shown
    if task == "predict" and not (out or as_json or outcome.first_rows):
        raise unseen
    if as_json:
        print(json.dumps(outcome.figures()))
    else:
        summary.show_outcome(outcome, model)
    summary.remark_on(outcome, out)
    for one in outcome.requirements:
        found = f"{100 * one['found']:.4g} % of {one['rows']:,} rows" if one["rows"] else "no row has that label"
        note(f"lipjax: --require {one['require']} is {'met' if one['met'] else 'not met'}: {found}")
    return 0 if all(one["met"] for one in outcome.requirements) else UNMET


@click.command()
@_shared
def predict(**chosen: Any) -> int:
    """Classify texts or clips."""
    return _classify("predict", given(chosen))


@click.command()
@option("--max-k", int, "The largest radius to prove.", "8; 1 for ibp and brute-force")
@option(
    "--method",
    str,
    "Texts: lipschitz (one pass), exact (with witnesses), ibp, brute-force or rs-del (statistical). "
    "Clips: branch-and-bound, crown for no search, or pgd for an attack alone.",
    "lipschitz, or branch-and-bound",
)
@option("--require", str, "Fail unless this share is verified at K. Repeatable.", metavar="K:SHARE[:CLASS]", **MANY)
@option("--work-limit", float, "Windows that a search scores for a text.", "1e8; brute-force 1e10")
@panel("Speech", EPSILON, DOMAIN, DELTA, _TIMEOUT, ("--find-epsilon", bool, "Also find the largest epsilon."))
@_shared
@panel(
    "rs-del",
    ("--unit", str, "What it deletes: character or word.", "the model's"),
    ("--deletion", float, "The chance of deleting one.", "as trained, or 0.9"),
    ("--samples", int, "Noisy copies of each text.", "4000"),
    ("--confidence", float, "The level at which a radius holds.", "0.95"),
    ("--formula", str, "cert-ed or rs-del.", "cert-ed"),
    ("--seed", int, "Mixed with each text to seed its noise.", "0"),
)
def certify(**chosen: Any) -> int:
    """Prove how many character edits cannot change a text's prediction, or that noise cannot change a clip's."""
    return _classify("certify", given(chosen))


@click.command()
@option("--max-k", int, "The most edits to make.", "2")
@option("--positions", int, "Places at which each step tries every character.", "20")
@option("--characters", str, "What the attacker may type.", "the model's alphabet")
@option("--unit", str, "What it edits: character or word.", "the model's")
@option("--queries", int, "The most texts to have scored for each row.", "no limit; 200 in an audit")
@panel(
    "Audit",
    ("--audit", bool, "Give the accuracy under each disguise, filler, padding and kind of edit."),
    ("--beside", str, "A model whose proved figures stand beside those. Repeatable.", MANY),
)
@panel("Speech", EPSILON, DELTA, _TIMEOUT, ("--witnesses", str, "The folder for the WAV files.", "OUT-witnesses"))
@_shared
def attack(**chosen: Any) -> int:
    """Look for nearby inputs that are classified otherwise, with Charmer or PGD. Finding none proves nothing."""
    return _classify("attack", given(chosen))


@click.command()
@click.argument("results", nargs=-1, required=True, help="Result files of certify, attack or verify.")
@option("--out", str, "The HTML file to write.", "report.html")
@option("--model", str, "The model of a result, to name its classes and mark the words that voted. Repeatable.", **MANY)
@options.bias
@options.advisor
@option(*options.CLASS_NAMES)
@option("--no-texts", bool, "Quote no text and no witness.")
@option(*options.ENCODING)
@options.force
def report(**chosen: Any) -> None:
    """Set result files side by side on one self-contained page."""
    chosen = {"out": "report.html"} | given(chosen)
    ways: Any = {name: chosen.pop(name) for name in ("bias", "advisor", "sway", "class_names") if name in chosen}
    if ways and "model" not in chosen:
        raise lipjax.LipjaxError("a bias and an advisor are those of a model; name it with --model")
    models = [options.open_model(name, (), dict(ways)) for name in chosen.pop("model", ())]
    lipjax.report(model=models, texts=not chosen.pop("no_texts", False), **chosen)
    note(f"Wrote {chosen['out']}")
