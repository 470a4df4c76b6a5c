"""The AG News table of the LipsLev paper for p = 1, 2 and infinity, and the same columns for the default model."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import lipjax
from experiments.common import figure, print_machine, print_table, read_texts, timed

HEADER = [
    "model",
    "clean",
    "Charmer",
    "brute force",
    "IBP",
    "published formula",
    "sound one-pass",
    "exact",
    "undecided",
]
# Abad Rocamora, Chrysos and Cevher, ICLR 2025. Their times are on an A100.
PUBLISHED = {
    1.0: ["69.63", "54.47 / 37.77 (5430)", "54.43 (15330)", "18.93 (17560)", "34.50 / 12.53 (1.4)"],
    2.0: ["74.80", "62.20 / 46.47 (7320)", "62.07 (29120)", "29.10 (31540)", "38.80 / 13.93 (9.7)"],
    math.inf: ["65.23", "47.90 / 32.97 (5700)", "47.87 (16150)", "27.77 (16760)", "32.33 / 11.60 (1.5)"],
}


def _unbroken(result: "lipjax.Result") -> np.ndarray:
    """The largest budget, up to max_k, without a witness."""
    return np.array([(distance or result.max_k + 1) - 1 for distance in result.witness_distance])


def measure(model: "lipjax.TextModel", texts: list[str], labels: np.ndarray, brute_rows: int) -> list[str]:
    correct = np.array(model.classes)[model.predict(texts)] == labels

    def run(method: Callable[[list[str]], Any], rows: int, warm_up: int = 32) -> tuple[float, Any]:
        method(texts[:warm_up])
        seconds, outcome = timed(partial(method, texts[:rows]))
        return 1e3 * seconds / rows, outcome

    def cell(ms: float, reach: np.ndarray, max_k: int) -> str:
        shares = (f"{100 * np.mean(correct[: len(reach)] & (reach >= k)):.1f}" for k in range(1, max_k + 1))
        return f"{' / '.join(shares)} ({figure(ms)})"

    certify, count = partial(lipjax.certify, model), len(texts)
    attack_ms, attack = run(partial(lipjax.attack, model), count)
    brute_ms, brute = run(partial(certify, method="brute-force"), min(brute_rows, count), warm_up=0)
    ibp_ms, ibp = run(partial(certify, method="ibp"), count)
    sound_ms, sound = run(partial(certify, max_k=2), count, warm_up=count)
    exact_ms, exact = run(partial(certify, max_k=2, method="exact"), count)
    is_lipslev = model.provenance.get("options", {}).get("arch") != "vote"

    assert (sound.radius <= exact.radius).all(), "the one-pass bound is above exact search"
    assert (exact.radius <= np.minimum(_unbroken(attack), _unbroken(exact))).all(), "a witness breaks a proof"
    assert (np.maximum(ibp.radius, exact.radius.clip(max=1))[: len(brute)] <= brute.radius).all(), "above brute force"
    return [
        f"{100 * correct.mean():.1f}",
        cell(attack_ms, _unbroken(attack), 2),
        cell(brute_ms, brute.radius, 1),
        cell(ibp_ms, ibp.radius, 1),
        cell(*run(partial(lipjax.paper_radius, model), count), 2) if is_lipslev else "",
        cell(sound_ms, sound.radius, 2),
        cell(exact_ms, exact.radius, 2),
        " / ".join(f"{100 * np.mean((exact.radius < k) & (_unbroken(exact) >= k)):.1f}" for k in (1, 2)),
    ]


def paper_model(train_file: Path, folder: Path, p: float, quick: bool) -> "lipjax.TextModel":
    path = folder / f"{'quick' if quick else 'paper'}-p{p:g}"
    if not path.exists():
        small = {"epochs": 2, "channels": 8, "embedding": 8, "window": 3} if quick else {}
        texts, labels = read_texts(train_file, 500 if quick else None)
        lipjax.train(texts, labels, arch="lipslev", recipe="paper", p=p, validation=0, out=path, progress=True, **small)
    return lipjax.load(path)


def main(
    data: Annotated[Path, typer.Argument(help="A folder with AG News as train.parquet and test.parquet.")],
    reference: Annotated[Path | None, typer.Option(help="The authors' weights.npz and alphabet.json.")] = None,
    models: Annotated[Path, typer.Option(help="Where trained models are kept and reused.")] = Path("runs"),
    brute_rows: Annotated[int, typer.Option(help="Brute force runs on this many of the first rows.")] = 50,
    quick: Annotated[bool, typer.Option(help="Tiny models on a few rows, as a check of the code.")] = False,
) -> None:
    texts, labels = read_texts(data / "test.parquet", 4 if quick else 1000)
    row = partial(measure, texts=texts, labels=labels, brute_rows=brute_rows)
    trained = {p: paper_model(data / "train.parquet", models, p, quick) for p in PUBLISHED}
    rows = []
    for p, model in trained.items():
        rows += [[f"p = {p:g}, published", *PUBLISHED[p], "", "", ""], [f"p = {p:g}, paper's recipe", *row(model)]]
    if reference:
        authors = lipjax.import_weights(reference / "weights.npz", reference / "alphabet.json", p=2)
        rows.append(["p = 2, authors' weights", *row(authors)])
    rows += [[f"`{name}`", *row(lipjax.load(name))] for name in ("news-lipslev", "news")]
    print_machine()
    print(f"Accuracy in % at k = 1 / 2 (ms a text). Brute force: the first {min(brute_rows, len(texts))} rows.\n")
    print_table(HEADER, rows)


if __name__ == "__main__":
    typer.run(main)
