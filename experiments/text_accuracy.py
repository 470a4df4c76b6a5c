"""Verified accuracy of the text models, beside a TF-IDF logistic regression. It needs scikit-learn.

DATA holds ag_news, sst2 and imdb, each with train.parquet and test.parquet. Models are kept in OUT and used again.
"""

from itertools import product
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import typer
from sklearn.cluster import KMeans
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import Normalizer

import lipjax
from experiments.common import figure, print_machine, print_table, read_texts, timed

app = typer.Typer()
Labelled = tuple[list[str], np.ndarray]
DATA_SETS = ("ag_news", "sst2", "imdb")
SHOWN = (0, 1, 2, 3, 8)
HEADER = [f"k = {k}" if k else "clean" for k in SHOWN]
PUBLISHED = {"ag_news": [74.8, 38.8, 13.93]}


def logistic_regression(train: Labelled) -> Pipeline:
    regression = LogisticRegression(C=10, class_weight="balanced", max_iter=300)
    return make_pipeline(TfidfVectorizer(sublinear_tf=True), regression).fit(*train)


def verified(model: Any, test: Labelled, method: str = "lipschitz") -> np.ndarray:
    """In %, from k = 0 to 8."""
    result = lipjax.certify(model, test[0], method=method)
    is_right = (result.prediction >= 0) & (np.array(model.classes)[result.prediction] == test[1])
    return 100 * (is_right[:, None] & (result.radius[:, None] >= np.arange(9))).mean(axis=0)


def trained(data: Path, out: Path, name: str, **options: Any) -> Path:
    """The model's folder, with the seconds that training took."""
    folder = out / "-".join([name, *(f"{key}={Path(str(value)).name}" for key, value in options.items())])
    if not folder.exists():
        seconds, _ = timed(lambda: lipjax.train(data / name / "train.parquet", out=folder, progress=True, **options))
        (folder / "seconds").write_text(f"{seconds:.0f}")
    return folder


def measured(
    data: Path, out: Path, name: str, method: str = "lipschitz", **options: Any
) -> tuple[np.ndarray, list[str]]:
    """A model's curve, and its cells: its size in memory, seconds of training and verified accuracy."""
    folder = trained(data, out, name, **options)
    model = lipjax.load(folder)
    curve = verified(model, read_texts(data / name / "test.parquet"), method)
    size = sum(leaf.nbytes for leaf in jax.tree.leaves(model))
    return curve, [figure(size / 1e6), (folder / "seconds").read_text(), *(f"{curve[k]:.1f}" for k in SHOWN)]


@app.command()
def defaults(data: Path, out: Path, only: Annotated[list[str] | None, typer.Option()] = None) -> None:
    """The default model, LipsLev and RS-Del on each data set, as a table and as OUT/accuracy.png."""
    from matplotlib.figure import Figure

    names, rows = only or DATA_SETS, []
    sheet = Figure(figsize=(3.8 * max(len(names), 2), 3.4), layout="constrained")
    models = {
        "votes": {},
        "LipsLev": {"arch": "lipslev"},
        "RS-Del, not a proof": {"method": "rs-del", "deletion": 0.9},
    }
    for name, axes in zip(names, sheet.subplots(1, len(names), sharey=True, squeeze=False).flat, strict=True):
        for title, options in models.items():
            curve, cells = measured(data, out, name, **options)
            axes.plot(curve, "o:" if "method" in options else "o-", markersize=3, label=title)
            rows.append([name, title, *cells])
        texts, labels = read_texts(data / name / "test.parquet")
        plain = 100 * np.mean(logistic_regression(read_texts(data / name / "train.parquet")).predict(texts) == labels)
        rows.append([name, "TF-IDF regression", "", "", f"{plain:.1f}", *[""] * (len(SHOWN) - 1)])
        axes.axhline(plain, color="grey", linewidth=1, label="TF-IDF regression, clean")
        axes.plot(PUBLISHED.get(name, []), "kx--", label="the paper's formula")
        axes.set(title=name, xlabel="edits, k", ylim=(0, 100))
    sheet.axes[0].set_ylabel("verified accuracy, %")
    sheet.legend(*sheet.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    sheet.savefig(out / "accuracy.png", dpi=80)
    print_machine()
    print_table(["data", "model", "MB", "training, s", *HEADER], rows)


@app.command()
def voters(data: Path, out: Path, tokenizer: Path, size: Annotated[list[int] | None, typer.Option()] = None) -> None:
    """Other budgets, attention at several embedding sizes, and words through a tokenizer.json, on AG News."""
    models: dict[str, dict[str, Any]] = {f"votes, train_k {k}": {"train_k": k} for k in (0, 8)}
    models |= {f"attention, size {n}": {"arch": "attention", "embedding": n} for n in size or (2, 8)}
    models["words"] = {"tokenizer": tokenizer}
    rows = [[title, *measured(data, out, "ag_news", **how)[1]] for title, how in models.items()]
    rows.append(["votes, train_k 2, on SST-2", *measured(data, out, "sst2", train_k=2)[1]])
    print_table(["model", "MB", "training, s", *HEADER], rows)


def with_one_constant(model: Any, test: Labelled) -> float:
    """Verified accuracy at k = 1 under the constant that holds for every text, before the rounding allowance."""
    logits, constant = model.logits(test[0]), np.asarray(lipjax.lipschitz_constant(model))
    leader = logits.argmax(axis=1)
    is_safe = (logits.max(axis=1, keepdims=True) - logits > constant[leader]) | np.eye(len(constant), dtype=bool)[
        leader
    ]
    return 100 * np.mean(is_safe.all(axis=1) & (np.array(model.classes)[leader] == test[1]))


@app.command()
def lipslev(data: Path, out: Path, epochs: float = 2, only: Annotated[list[str] | None, typer.Option()] = None) -> None:
    """The paper's ablations over the norm, the width and the depth, under the sound constants."""
    changes: list[dict[str, Any]] = [{}, {"p": 1}, {"p": np.inf}, {"channels": 256}, {"channels": 32}]
    changes += [{"channels": 32, "depth": depth} for depth in (2, 3)]
    rows = []
    for name, change in product(only or DATA_SETS, changes):
        options = {"arch": "lipslev", "epochs": epochs, **change}
        model, test = lipjax.load(trained(data, out, name, **options)), read_texts(data / name / "test.parquet")
        figures = [*verified(model, test)[:3], with_one_constant(model, test)]
        rows.append(
            [name, ", ".join(f"{k} {v}" for k, v in change.items()) or "default", *(f"{x:.1f}" for x in figures)]
        )
    print_table(["data", "LipsLev", *HEADER[:3], "k = 1, one constant"], rows)


def awkward_sets(news: Labelled, seed: int) -> dict[str, tuple[Labelled, Labelled]]:
    """Training and test rows, all from one training file. The 24 topics are clusters, and so model-labelled."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(news[1]))[:16_000]
    texts, labels = np.array(news[0], object)[order], news[1][order]
    steps = TfidfVectorizer(stop_words="english", min_df=5), TruncatedSVD(50, random_state=seed), Normalizer()
    topics = make_pipeline(*steps, KMeans(24, random_state=seed)).fit_predict(texts[:8000])
    rare = rng.permutation(np.r_[np.flatnonzero(labels == 2)[:3600], np.flatnonzero(labels == 3)[:400]])
    short = np.array([text[:39].rpartition(" ")[0] for text in texts], object)
    cases = {
        "500 rows": (texts[:3500], labels[:3500], 500),
        "classes split 9 to 1": (texts[rare], labels[rare], 2000),
        "under 40 characters": (short[:13_000], labels[:13_000], 10_000),
        "24 classes": (texts[:8000], topics, 5000),
    }
    return {name: ((x[:n].tolist(), y[:n]), (x[n:].tolist(), y[n:])) for name, (x, y, n) in cases.items()}


@app.command()
def awkward(data: Path, seed: int = 0, also: Annotated[list[Path] | None, typer.Option()] = None) -> None:
    """Balanced accuracy on small, lopsided, short and many-class data, and on further folders like DATA's."""
    sets = awkward_sets(read_texts(data / "ag_news/train.parquet"), seed)
    sets |= {own.name: (read_texts(own / "train.parquet"), read_texts(own / "test.parquet")) for own in also or []}
    rows = []
    for name, (train, (texts, labels)) in sets.items():
        model = lipjax.train(*train)
        result = lipjax.certify(model, texts)
        predicted = np.array(model.classes)[result.prediction]
        answers = (logistic_regression(train).predict(texts), predicted, np.where(result.radius > 0, predicted, -1))
        rows.append([name, *(f"{100 * balanced_accuracy_score(labels, answer):.1f}" for answer in answers)])
    print_table(["balanced accuracy, %", "TF-IDF regression", "votes, clean", "votes, k = 1"], rows)


if __name__ == "__main__":
    app()
