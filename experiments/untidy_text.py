"""The default model on disguised and untidy text, and where one word decides. It needs scikit-learn.

DATA is as for text_accuracy, and so are the models in OUT.
"""

import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from sklearn.metrics import roc_auc_score, roc_curve

import lipjax
from experiments.common import print_table, read_texts
from experiments.text_accuracy import DATA_SETS, Labelled, logistic_regression, trained, verified

app = typer.Typer()
Change = Callable[[str], str]


def swapping(old: str, new: str) -> Change:
    return lambda text: text.translate(str.maketrans(old, new))


def styled(first: int) -> Change:
    return lambda text: text.translate({ord("a") + letter: first + letter for letter in range(26)})


FREE: dict[str, Change] = {
    "capitals": str.upper,
    "Cyrillic look-alikes": swapping("aceopxyABCEHKMOPTX", "асеорхуАВСЕНКМОРТХ"),
    "full-width letters": styled(0xFF41),
    "mathematical letters": styled(0x1D41A),
    "accents": lambda text: swapping("ainu", "àíñü")(text).replace("e", "e\u0301"),
    "zero-width spaces between letters": "\u200b".join,
    "CRLF for each space": lambda text: text.replace(" ", "\r\n"),
    "200 spaces after it": lambda text: text + " " * 200,
}
UNTIDY: dict[str, Change] = {
    "a line of 72 dashes": lambda text: text + "\n" + "-" * 72,
    "200 dots": lambda text: text + "." * 200,
    "50 emoji": lambda text: text + " " + "🙂" * 50,
    "`hello` 50 times": lambda text: text + " hello" * 50,
    "doubled spaces": lambda text: text.replace(" ", "  "),
    "wrapped and indented": lambda text: textwrap.indent(textwrap.fill(text, 72), "    "),
}


@app.command()
def changes(data: Path, out: Path, only: Annotated[list[str] | None, typer.Option()] = None) -> None:
    """Clean and verified accuracy after each change, and the rows whose margin a free change has moved."""
    names, table = only or DATA_SETS, {title: [title] for title in ("as written", *FREE, *UNTIDY)}
    for name in names:
        model, (texts, labels) = lipjax.load(trained(data, out, name)), read_texts(data / name / "test.parquet")
        for title, change in ({"as written": str} | FREE | UNTIDY).items():
            changed = list(map(change, texts))
            cell = " / ".join(f"{share:.1f}" for share in verified(model, (changed, labels))[:2])
            moved = (model.logits(changed) != model.logits(texts)).any(axis=1).sum()
            table[title].append(cell + f", {moved} moved" * (title in FREE))
    print_table(["clean / k = 1", *names], table.values())


def two_class_tasks(folder: Path) -> dict[str, list[Labelled]]:
    """Training and test rows. Where a label is a list, each of its values is a task; else the last label is."""
    parts = [read_texts(folder / f"{split}.parquet") for split in ("train", "test")]
    values = sorted({value for label in parts[0][1] for value in np.atleast_1d(label).tolist()})
    return {
        f"{folder.name}, {value}": [(x, np.array([int(value in np.atleast_1d(own)) for own in y])) for x, y in parts]
        for value in (values if np.ndim(parts[0][1][0]) else values[-1:])
    }


def ranking(labels: np.ndarray, scores: np.ndarray) -> str:
    false, true, _ = roc_curve(labels, scores)
    return f"{roc_auc_score(labels, scores):.3f}; {100 * true[false <= 0.01].max():.1f}"


@app.command()
def one_word(folders: list[Path]) -> None:
    """AUC, and recall in % at 1 % false positives. Each folder has train.parquet and test.parquet."""

    def row(name: str, train: Labelled, test: Labelled) -> list[str]:
        model = lipjax.train(*train)
        scores = logistic_regression(train).decision_function(test[0]), np.diff(model.logits(test[0]))[:, 0]
        cell = " / ".join(f"{share:.1f}" for share in verified(model, test)[:2])
        return [name, *(ranking(test[1], own) for own in scores), cell]

    rows = [row(name, *task) for folder in folders for name, task in two_class_tasks(folder).items()]
    print_table(["AUC; recall", "TF-IDF regression", "votes", "clean / k = 1"], rows)


if __name__ == "__main__":
    app()
