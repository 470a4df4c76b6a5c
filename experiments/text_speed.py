"""Warm speed from Python strings to radii, beside the LipsLev authors' code and batched PyTorch.

It needs torch, pandas and tqdm, and a clone of github.com/LIONS-EPFL/LipsLev.
"""

from functools import partial
from pathlib import Path

import numpy as np
import typer

import lipjax
from experiments.common import figure, print_machine, print_table, read_texts, side_by_side, timed
from experiments.lipslev_peers import Authors, BatchedTorch

# What the authors' verify.py pads AG News to.
AUTHORS_PAD = 1010


def one_pass(model: "lipjax.TextModel", reference: Path, texts: list[str], verify_ms: float) -> None:
    baseline, news = BatchedTorch(reference), lipjax.load("news")
    assert np.mean(baseline.radii(texts, 16) == lipjax.paper_radius(model, texts)) > 0.995
    sizes = {str(size): partial(baseline.radii, texts, size) for size in (4, 8, 16, 32, 64, 128)}
    tuned = side_by_side(sizes, repeats=2)
    size = min(tuned, key=tuned.__getitem__)
    torch_name = f"batched PyTorch (batch {size})"
    calls = {
        torch_name: sizes[size],
        "lipjax, authors' weights": partial(lipjax.certify, model, texts),
        "lipjax, `news`, k = 1..8": partial(lipjax.certify, news, texts),
    }
    ms = {"authors' `verify`": verify_ms} | {k: 1e3 * s / len(texts) for k, s in side_by_side(calls, 15).items()}
    print_table(
        ["one pass", "ms a text", "times `verify`", "times PyTorch"],
        [[name, *map(figure, (value, verify_ms / value, ms[torch_name] / value))] for name, value in ms.items()],
    )


def searches(model: "lipjax.TextModel", texts: list[str], verify_ms: float) -> None:
    rows = []
    for max_k in (1, 2):
        lipjax.certify(model, texts[:32], max_k, "exact")
        ms = 1e3 * timed(partial(lipjax.certify, model, texts, max_k, "exact"))[0] / len(texts)
        rows.append([f"k = {max_k}", figure(ms), figure(ms / verify_ms)])
    print_table(["exact search, authors' weights", "ms a text", "share of `verify`'s time"], rows)


def baselines(model: "lipjax.TextModel", authors: Authors, texts: list[str], labels: np.ndarray) -> None:
    # Their code skips misclassified rows, and the least padding that fits favours it.
    correct = np.flatnonzero(model.predict(texts) == labels)
    rows = []
    for name, function, ours, count in (
        ("IBP", "verified_acc_ibp", partial(lipjax.certify, method="ibp"), 2),
        ("Charmer, k = 2", "attack_charmer", lipjax.attack, 10),
    ):
        chosen = [texts[row] for row in correct[:count]]
        theirs = timed(partial(authors.run, function, chosen, labels[correct[:count]], max(map(len, chosen)) + 10))[0]
        mine = side_by_side({name: partial(ours, model, chosen)}, repeats=5)[name]
        rows.append([name, count, *map(figure, (1e3 * theirs / count, 1e3 * mine / count, theirs / mine))])
    print_table(["baseline", "texts", "authors, ms a text", "lipjax, ms a text", "times"], rows)


def main(test_file: Path, reference: Path, authors_clone: Path, rows: int = 1000, with_searches: bool = True) -> None:
    """REFERENCE is a folder with the authors' AG News weights.npz and alphabet.json."""
    print_machine()
    texts, labels = read_texts(test_file, rows)
    model = lipjax.import_weights(reference / "weights.npz", reference / "alphabet.json", p=2)
    authors = Authors(authors_clone, reference)
    authors.run("verify", texts[:10], labels[:10], AUTHORS_PAD)
    verify_ms = 1e3 * timed(partial(authors.run, "verify", texts, labels, AUTHORS_PAD))[0] / len(texts)
    one_pass(model, reference, texts, verify_ms)
    if with_searches:
        searches(model, texts, verify_ms)
        baselines(model, authors, texts, labels)


if __name__ == "__main__":
    typer.run(main)
