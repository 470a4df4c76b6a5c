"""Flags, word edits and several labels: accuracy beside a TF-IDF regression, and speed beside the default model.

Models are kept in OUT and used again. The regression needs scikit-learn. With --validation the last fifth of the
training rows stands in for the test rows.
"""

import string
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import typer

import lipjax
from experiments.common import figure, print_machine, print_table, run_command, side_by_side

app = typer.Typer(add_completion=False)
Rows = tuple[list[str], list[Any]]


def splits(data: Path, name: str, validation: bool) -> tuple[Rows, Rows]:
    train, test = (pq.read_table(data / name / f"{split}.parquet") for split in ("train", "test"))
    tables = (train[: -len(train) // 5], train[-len(train) // 5 :]) if validation else (train, test)
    return tuple((table["text"].to_pylist(), table["label"].to_pylist()) for table in tables)


def trained(folder: Path, rows: Rows, **options: Any) -> lipjax.TextModel:
    return lipjax.load(folder) if folder.exists() else lipjax.train(*rows, out=folder, **options)


def regression(train: list[str], truths: list[np.ndarray], test: list[str]) -> list[np.ndarray]:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression

    features = TfidfVectorizer(sublinear_tf=True).fit(train)
    seen, unseen = features.transform(train), features.transform(test)
    return [LogisticRegression(C=4, solver="liblinear").fit(seen, truth).decision_function(unseen) for truth in truths]


def recall_at(scores: np.ndarray, truth: np.ndarray, rate: float) -> float:
    return (scores[truth] > np.quantile(scores[~truth], 1 - rate, method="higher")).mean()


def percents(*shares: float) -> list[str]:
    return [f"{100 * share:.1f}" for share in shares]


@app.command()
def spam(data: Path, out: Path, validation: bool = False) -> None:
    train, (texts, labels) = splits(data, "sms_spam", validation)
    is_spam, rng, rows = np.array(labels) == "spam", np.random.default_rng(0), []
    ham, spams = np.array(texts, object)[~is_spam], np.array(texts, object)[is_spam]
    tens = rng.integers(len(ham), size=(5000, 10))
    padded = [" ".join([*rng.choice(ham, 3), text, *rng.choice(ham, 3)]) for text in spams]
    spaced = [rng.choice(list(" ._-*" + string.whitespace)).join(text) for text in spams]
    for name, options in (("default", {}), ("flag", {"flag": "spam"})):
        model = trained(out / f"sms-{name}", train, **options)
        result, alone = lipjax.certify(model, spams), model.predict(ham) == 1
        verified = [((result.prediction == 1) & (result.radius >= k)).mean() for k in (0, 1, 2, 3)]
        joined = model.predict([" ".join(ham[ten]) for ten in tens]).mean() / alone[tens].any(axis=1).mean()
        safe = (~alone & (lipjax.certify(model, ham).radius > 0)).mean()
        caught = (model.predict(disguised).mean() for disguised in (padded, spaced))
        rows.append([name, *percents(alone.mean(), *verified, *caught, safe), figure(joined)])
    header = ["false positives", "recall", "k = 1", "k = 2", "k = 3", "padded", "spaced out", "ham at k = 1"]
    print_table(["model", *header, "ten joined"], rows)


@app.command()
def emotions(data: Path, out: Path, validation: bool = False, only: str = "") -> None:
    """Each label as a flag of its own."""
    (seen, sets), (texts, labels) = splits(data, "goemotions", validation)

    def row(name: str) -> list[str]:
        known, truth = (np.array([name in own for own in part]) for part in (sets, labels))
        model = trained(out / f"flag-{name}", (seen, known.astype(int)), flag=1)
        is_on, (scores,) = model.predict(texts) == 1, regression(seen, [known], texts)
        rate, lead = is_on[~truth].mean(), model.logits(texts)[:, 1]
        at_one = (recall_at(own, truth, 0.01) for own in (lead, scores))
        return [name, *percents(rate, is_on[truth].mean(), recall_at(scores, truth, rate), *at_one)]

    names = only.split(",") if only else sorted(set().union(*sets))
    print_table(["label", "false positives", "recall", "TF-IDF", "recall at 1 %", "TF-IDF"], map(row, names))


@app.command()
def labels(data: Path, out: Path, validation: bool = False, unit: str = "character") -> None:
    from sklearn.metrics import f1_score, roc_auc_score

    train, (texts, sets) = splits(data, "goemotions", validation)
    model = trained(out / f"labels-{unit}", train, unit=unit)
    known, truth = (np.array([[name in own for name in model.classes] for own in part]) for part in (train[1], sets))
    scores = {"lipjax": model.logits(texts), "TF-IDF": np.stack(regression(train[0], list(known.T), texts), axis=1)}
    rows = [
        [name, f"{roc_auc_score(truth, own):.3f}", f"{f1_score(truth, own > 0, average='macro'):.3f}"]
        for name, own in scores.items()
    ]
    print_table(["model", "macro AUC", "macro F1"], rows)
    result = lipjax.certify(model, texts)
    print_table(
        ["decisions with a radius", "rows with one"],
        [percents(*(np.mean(r > 0) for r in (result.label_radius, result.radius)))],
    )


@app.command()
def words(data: Path, out: Path, name: str, validation: bool = False, baselines: bool = False) -> None:
    train, (texts, labels) = splits(data, name, validation)
    model, budgets = trained(out / f"words-{name}", train, unit="word"), (0, 1, 2, 3, 5, 8)
    results = {method: lipjax.certify(model, texts, method=method) for method in ("lipschitz", "exact")}
    reach = {method: result.radius for method, result in results.items()}
    results |= {"no witness of exact": results["exact"]}
    if baselines:
        results["no witness of attack"] = lipjax.attack(model, texts, max_k=8)
        noisy = trained(out / f"words-{name}-noisy", train, unit="word", deletion=0.9)
        results["rs-del"] = lipjax.certify(noisy, texts, method="rs-del")
        reach["rs-del"] = results["rs-del"].radius

    def row(method: str) -> list[str]:
        result = results[method]
        unbroken = np.array([99 if edits is None else edits - 1 for edits in result.witness_distance])
        return [
            method,
            *percents(*(((result.prediction == labels) & (reach.get(method, unbroken) >= k)).mean() for k in budgets)),
        ]

    print_table([name, *map(str, budgets)], map(row, results))


def by_command(texts: list[str], models: tuple[Any, Any]) -> tuple[float, float, float]:
    """The second model's rate over the first's on five copies of the texts, and its peak memory on one and on five."""
    with tempfile.TemporaryDirectory() as scratch:
        pq.write_table(pa.table({"text": texts}), file := f"{scratch}/in.parquet")
        (_, few), (usual, many) = (
            [
                run_command("certify", one, *[file] * copies, "--out", f"{scratch}/out.parquet", cache=scratch)
                for one in models
            ]
            for copies in (1, 5)
        )
    return usual[0] / many[0], few[1], many[1]


@app.command()
def speed(data: Path, out: Path, default: str = "news", rows: int = 200_000) -> None:
    """Of the models that the other commands have left in OUT."""
    models = {"ag_news": "words-ag_news", "sms_spam": "sms-flag", "goemotions": "labels-character"}
    texts = {name: ((own := splits(data, name, False)[0][0]) * (rows // len(own) + 1))[:rows] for name in models}
    # The commands go first, since a child's peak memory starts at that of this process.
    commands = {name: by_command(texts[name], (default, out / model)) for name, model in models.items()}

    def row(name: str) -> list[str]:
        calls = {one: partial(lipjax.certify, lipjax.load(one), texts[name]) for one in (default, out / models[name])}
        usual, own = side_by_side(calls, repeats=5).values()
        return [models[name], f"{rows / own:,.0f}", *map(figure, (usual / own, *commands[name]))]

    print_machine()
    header = ["model", "rows a second", "of the default's, API", "command", "peak GB", "on 5 times the rows"]
    print_table(header, map(row, models))


if __name__ == "__main__":
    app()
