"""The guard, the audit, the export and the probabilities. It needs the extras hf and sklearn.

DATA is as for text_accuracy, and so are the models in OUT.
"""

import json
import subprocess
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import typer

import lipjax
from experiments.common import figure, print_table, read_texts, side_by_side, timed
from experiments.text_accuracy import logistic_regression, trained

app = typer.Typer()
DISTILBERT = "hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english"
EXPORTED: list[tuple[str, dict[str, Any]]] = [
    ("ag_news", {}),
    ("sst2", {}),
    ("sms_spam", {}),
    ("sms_spam", {"flag": "spam"}),
    ("ag_news", {"unit": "word"}),
    ("goemotions", {}),
]
ODD = ["", " \t\r\n", "\0", "\ud800", "\U0010ffff", "İΣς\u0301😀\u202e\u200b", "नमस्ते 你好 مرحبا", "ＯＩＬ ріcе" * 9999]


def percent(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.1f}"


@app.command()
def guard(data: Path, out: Path) -> None:
    """DistilBERT as the advisor of the default model on SST-2."""
    guarded, sways = lipjax.guard(lipjax.load(trained(data, out, "sst2")), DISTILBERT), (0, 0.25, 0.5, 0.7, 1, 1.5, 3)
    one_pass, exact = (
        lipjax.sway_curve(guarded, data / "sst2/test.parquet", sways=sways, max_k=1, method=method).to_pydict()
        for method in ("lipschitz", "exact")
    )
    rows = {"advised": one_pass["advised"], "clean": one_pass["clean"], "k = 1": one_pass["verified_1"]}
    print_table(
        ["sway", *map(str, sways)], ([x, *map(percent, y)] for x, y in (rows | {"exact": exact["verified_1"]}).items())
    )


@app.command()
def audit(data: Path, out: Path, rows: int = 200, queries: int = 100) -> None:
    """DistilBERT beside the models of character and of word edits, on the first test rows of SST-2."""
    beside = {
        unit: lipjax.load(trained(data, out, "sst2", **own))
        for unit, own in {"default": {}, "words": {"unit": "word"}}.items()
    }
    texts, labels = read_texts(data / "sst2/test.parquet", rows)
    table: dict[str, list[str]] = {}
    for row in lipjax.audit(DISTILBERT, texts, labels, beside=beside, queries=queries, progress=True).to_pylist():
        if row["label"] is None:
            table.setdefault(row["change"], []).append(
                " / ".join(filter(None, map(percent, (row["accuracy"], row["proved"]))))
            )
    print_table(["accuracy / proved", "DistilBERT", *beside], ([name, *cells] for name, cells in table.items()))


def served(python: Path, file: Path, texts: list[str]) -> dict[str, Any]:
    line = [python, "-I", Path(__file__).with_name("serve_onnx.py"), file]
    return json.loads(subprocess.run(line, input=json.dumps(texts), capture_output=True, text=True, check=True).stdout)


@app.command()
def export(data: Path, out: Path, python: Path) -> None:
    """PYTHON is the interpreter of an environment that has only onnxruntime. The pipeline runs in this one."""

    def row(name: str, options: dict[str, Any]) -> list[object]:
        model = lipjax.load(folder := trained(data, out, name, **options))
        file, texts = lipjax.export(model, Path(f"{folder}.onnx")), read_texts(data / name / "test.parquet")[0]
        result, found = lipjax.certify(model, texts + ODD), served(python, file, texts + ODD)["rows"]
        expected = zip(result.prediction.tolist(), result.margin.tolist(), result.radius.tolist(), strict=True)
        differing = sum(list(own) != other for own, other in zip(expected, found, strict=True))
        train, labels = read_texts(data / name / "train.parquet")
        pipeline, some = logistic_regression((train, [np.atleast_1d(x)[0] for x in labels])), texts[:800]
        rounds = [
            (served(python, file, some)["seconds"], timed(lambda: [pipeline.predict([x]) for x in some])[0])
            for _ in range(3)
        ]
        ours, theirs = 1e6 * np.median(rounds, axis=0) / len(some)
        imported = partial(subprocess.run, [python, "-I", "-c", "import onnxruntime"], check=True)
        cold = side_by_side({"answer": partial(served, python, file, texts[:1]), "import": imported}, repeats=15)
        figures = file.stat().st_size / 1e6, ours, theirs / ours, cold["answer"] / cold["import"]
        return [folder.name, f"{differing} of {len(found):,}", *map(figure, figures)]

    header = ["model", "rows that differ", "MB", "µs a request", "times TF-IDF's rate", "cold, times the import"]
    print_table(header, (row(*own) for own in EXPORTED))


@app.command()
def probabilities(data: Path, out: Path) -> None:
    """Mean confidence beside accuracy, and the calibration error over ten bins of equal size."""

    def row(name: str, options: dict[str, Any]) -> list[str]:
        model = lipjax.load(folder := trained(data, out, name, **options))
        texts, labels = read_texts(data / name / "test.parquet")
        sure, is_right = model.probabilities(texts).max(axis=1), np.array(model.classes)[model.predict(texts)] == labels
        error = np.mean([abs(sure[own].mean() - is_right[own].mean()) for own in np.array_split(sure.argsort(), 10)])
        return [folder.name, *map(percent, (is_right.mean(), sure.mean(), error))]

    print_table(["model", "accuracy", "mean confidence", "calibration error"], (row(*own) for own in EXPORTED[:-1]))


if __name__ == "__main__":
    app()
