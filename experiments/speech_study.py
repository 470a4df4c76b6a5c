"""The speech study: both networks, three ways of training, and every verifier that is installed.

DATA has `train` and `test` folders of clips, or is a Speech Commands archive. Models and exported instances are kept
in OUT and used again. lipjax's own rows are `certify`; the others get the same claims through `export`.
Undecided counts time-outs, and searches that end without a verdict.
"""

import json
from collections import Counter
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import lipjax
from experiments.common import figure, print_machine, print_table, timed

_EXAMPLE = Path(__file__).parents[1] / "docs/examples/instances.csv"
OUTCOMES = ("verified", "falsified", "undecided", "error", "misclassified")
AS_OUTCOME = {"certified": "verified", "unsat": "verified", "falsified": "falsified", "sat": "falsified"}


def open_split(data: Path, split: str, words: tuple[str, ...]) -> tuple[list[Any], list[Any]]:
    has_folders = (data / "train").is_dir()
    folder = data / split if has_folders else data
    return lipjax.labelled_clips(folder, split="all" if has_folders else split, words=words)


def trained(folder: Path, clips: list[Any], labels: list[Any], **options: Any) -> Any:
    return lipjax.load(folder) if folder.exists() else lipjax.train(clips, labels, out=folder, progress=True, **options)


def some_of_each_class(clips: list[Any], labels: list[Any], count: int) -> tuple[list[Any], list[Any]]:
    """Spread over each class's clips, which are sorted by speaker."""
    by_class = [np.flatnonzero(np.array(labels) == label) for label in dict.fromkeys(labels)]
    rows = [part[i * len(part) // min(count, len(part))] for part in by_class for i in range(min(count, len(part)))]
    return [clips[row] for row in rows], [labels[row] for row in rows]


def verdicts(verifier: str, model: Any, clips: list[Any], exported: Path, **claim: Any) -> tuple[float, list[str]]:
    if verifier == "lipjax":
        seconds, result = timed(lambda: lipjax.certify(model, clips, **claim))
        return seconds, result.verdict.tolist()
    listing = exported / "instances.csv" if exported.exists() else lipjax.export(model, clips, exported, **claim)
    results = [result for _, result in lipjax.verify_instances(listing, claim["timeout"], verifier=verifier)]
    return sum(result.seconds for result in results), [result.verdict for result in results]


def is_installed(verifier: str) -> bool:
    try:
        lipjax.verify_instances(_EXAMPLE, verifier=verifier)  # It looks for the program, and runs nothing yet.
    except lipjax.LipjaxError:
        return False
    return True


def plot(rows: list[dict[str, Any]], path: Path) -> None:
    from matplotlib.figure import Figure

    models = list(dict.fromkeys((row["arch"], row["objective"]) for row in rows))
    n_columns = len({objective for _, objective in models})
    sheet = Figure(figsize=(3.4 * n_columns + 1, 2.8 * len(models) / n_columns), layout="constrained")
    for axes, model in zip(
        sheet.subplots(len(models) // n_columns, n_columns, sharey=True, squeeze=False).flat, models, strict=True
    ):
        own = [row for row in rows if (row["arch"], row["objective"]) == model]
        for verifier, style in zip(dict.fromkeys(row["verifier"] for row in own), ("-", "--", ":", "-."), strict=False):
            line = [row for row in own if row["verifier"] == verifier]
            for outcome, colour in zip(OUTCOMES, ("C0", "C3", "C7"), strict=False):
                shares = [100 * row[outcome] / row["clips"] for row in line]
                axes.plot([row["epsilon"] for row in line], shares, f"{colour}o{style}", label=f"{outcome}, {verifier}")
        axes.set(title=", ".join(model), xlabel="epsilon", ylabel="% of clips", ylim=(-3, 103))
    sheet.axes[0].legend(fontsize="small")
    sheet.savefig(path, dpi=90)


def main(
    data: Path,
    out: Path,
    arch: Annotated[list[str] | None, typer.Option(show_default="both")] = None,
    objective: Annotated[list[str] | None, typer.Option(show_default="plain, pgd, crown-ibp")] = None,
    epsilon: Annotated[list[float] | None, typer.Option(show_default="0.001, 0.005, 0.01, 0.02")] = None,
    verifier: Annotated[list[str] | None, typer.Option(show_default="all that are installed")] = None,
    train_epsilon: float = 0.005,
    domain: str = "waveform",
    words: Annotated[str, typer.Option(help="Keep only these classes, as in zero,one.")] = "",
    leave_out: Annotated[
        str, typer.Option(help="Train without the files whose names hold this, and test on them.")
    ] = "",
    clips_a_class: int = 100,
    timeout: float = 60,
    epochs: float | None = None,
) -> None:
    train, test = (open_split(data, split, tuple(filter(None, words.split(",")))) for split in ("train", "test"))
    if leave_out:
        train, test = (
            tuple(
                map(
                    list,
                    zip(
                        *(row for row in zip(*split, strict=True) if (leave_out in row[0].name) == wanted), strict=True
                    ),
                )
            )
            for split, wanted in ((train, False), (test, True))
        )
    clips, labels = some_of_each_class(*test, clips_a_class)
    verifiers = verifier or ["lipjax", *filter(is_installed, ("abcrown", "marabou", "neuralsat"))]
    rows = []
    for network, method in product(arch or ["spectrogram", "waveform"], objective or ["plain", "pgd", "crown-ibp"]):
        name = "-".join(filter(None, (network, method, domain, str(train_epsilon), leave_out)))
        how = {"arch": network, "objective": method, "epsilon": train_epsilon, "domain": domain, "epochs": epochs}
        model = trained(out / name, *train, **how)
        is_right = np.array(model.classes)[model.predict(clips)] == labels
        for size in epsilon or [0.001, 0.005, 0.01, 0.02]:
            exported, found = out / f"{name}-at-{size}-of-{len(clips)}", {}
            for who in verifiers:
                seconds, found[who] = verdicts(
                    who, model, clips, exported, epsilon=size, domain=domain, timeout=timeout
                )
                counts = Counter(
                    AS_OUTCOME.get(verdict, "error" if verdict == "error" else "undecided")
                    if right
                    else "misclassified"
                    for verdict, right in zip(found[who], is_right, strict=True)
                )
                row = {"arch": network, "objective": method, "epsilon": size, "verifier": who, "clips": len(clips)}
                rows.append(row | {outcome: counts[outcome] for outcome in OUTCOMES} | {"seconds": figure(seconds)})
            if any("certified" in said and "sat" in said for said in zip(*found.values(), strict=True)):
                raise SystemExit(f"{exported}: another verifier falsified a certified clip")
    print_machine()
    print_table(list(rows[0]), [list(row.values()) for row in rows])
    (out / "study.json").write_text(json.dumps(rows))
    plot(rows, out / "study.png")


if __name__ == "__main__":
    typer.run(main)
