"""Time every feature through the API and the command, cold and warm, on a small and a large input. Linux only.

DATA is the test data folder of BUILD.md. The news models read film reviews, and SPEECH_MODEL, trained on
FSDD, hears Speech Commands: nothing was tuned to either.
"""

import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.parquet as pq
import typer

import lipjax
from experiments.common import figure, print_machine, print_table, read_texts, run_command, timed
from experiments.streaming import apart


class Feature(NamedTuple):
    command: str
    model: str | None
    options: dict[str, Any]
    kind: str
    small: int
    large: int


FEATURES = {
    "`predict`": Feature("predict", "news", {}, "reviews", 1, 25_000),
    "`certify`, votes": Feature("certify", "news", {}, "reviews", 1, 25_000),
    "`certify`, LipsLev": Feature("certify", "news-lipslev", {}, "reviews", 1, 25_000),
    "`exact`, k = 2, votes": Feature("certify", "news", {"method": "exact", "max_k": 2}, "sentences", 4, 500),
    "`exact`, k = 2, LipsLev": Feature("certify", "news-lipslev", {"method": "exact", "max_k": 2}, "sentences", 4, 500),
    "`ibp`": Feature("certify", "news-lipslev", {"method": "ibp"}, "sentences", 4, 500),
    "`brute-force`": Feature("certify", "news", {"method": "brute-force"}, "sentences", 1, 30),
    "`rs-del`": Feature("certify", "news", {"method": "rs-del"}, "sentences", 1, 200),
    "`attack`": Feature("attack", "news", {}, "sentences", 1, 500),
    "`train`, votes, 1 epoch": Feature("train", None, {"epochs": 1}, "reviews", 200, 5000),
    "`train`, LipsLev, 1 epoch": Feature("train", None, {"epochs": 1, "arch": "lipslev"}, "reviews", 200, 2000),
    "`verify`, ACAS Xu": Feature("verify", None, {}, "instances", 1, 8),
    "`train`, speech, 3 epochs": Feature("train", None, {"epochs": 3, "validation": 0}, "clips", 40, 600),
    "`predict`, speech": Feature("predict", "speech", {}, "clips", 4, 1000),
    "`certify`, speech": Feature("certify", "speech", {"epsilon": 0.005, "timeout": 1}, "clips", 4, 100),
}


def make_input(data: Path, folder: Path, kind: str, count: int) -> Path:
    path = folder / f"{kind}-{count}"
    if kind in ("reviews", "sentences"):
        table = pq.read_table(data / "data" / ("imdb/train.parquet" if kind == "reviews" else "sst2/test.parquet"))
        pq.write_table(
            table.take([row * len(table) // count for row in range(count)]), path := path.with_suffix(".parquet")
        )
    elif kind == "instances":
        source = (data / "instances/vnncomp2021").resolve()
        lines = [line.split(",") for line in (source / "instances.csv").read_text().splitlines() if "prop_3." in line]
        (path := path.with_suffix(".csv")).write_text(
            "".join(f"{source / n},{source / p},30\n" for n, p, _ in lines[:count])
        )
    elif not path.exists():
        for word, digit in (("zero", "0"), ("one", "1"), ("five", "5"), ("eight", "8")):
            (path / digit).mkdir(parents=True)
            for number, clip in enumerate(sorted((data / "data/speech_commands" / word).iterdir())[: count // 4]):
                shutil.copy(clip, path / digit / f"{number}.flac")
    return path


def api_call(feature: Feature, model: str, path: Path) -> Callable[[], Any]:
    if feature.command == "verify":
        return lambda: list(lipjax.verify_instances(path))
    if feature.command == "train":
        return partial(lipjax.train, path, **feature.options)
    loaded, inputs = lipjax.load(model), path if feature.kind == "clips" else read_texts(path)[0]
    if feature.command == "predict":
        return partial(loaded.predict, inputs)
    return partial(getattr(lipjax, feature.command), loaded, inputs, **feature.options)


def api_seconds(feature: Feature, model: str, small: Path, large: Path) -> list[float]:
    """The first and second call on the small input, and then on the large one."""
    calls = [api_call(feature, model, path) for path in (small, large)]
    return [timed(call)[0] for call in calls for _ in range(2)]


def command_seconds(feature: Feature, model: str, small: Path, large: Path) -> list[float]:
    """With an empty compilation cache and a filled one, and then the large input with that."""
    with tempfile.TemporaryDirectory() as folder:
        first = {"verify": ["--instances"], "train": []}.get(feature.command, [model])
        out = ["--out", f"{folder}/{'model' if feature.command == 'train' else 'out.parquet'}"]
        options = [f"--{name.replace('_', '-')}={value}" for name, value in feature.options.items()]
        return [
            run_command(feature.command, *first, path, *out, *options, cache=folder)[0]
            for path in (small, small, large)
        ]


def main(data: Path, speech_model: Path, only: str = "") -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name, feature in FEATURES.items():
            if only in name:
                paths = [
                    make_input(data, Path(folder), feature.kind, count) for count in (feature.small, feature.large)
                ]
                arguments = (feature, str(speech_model) if feature.model == "speech" else feature.model, *paths)
                seconds = [*apart(api_seconds, *arguments), *command_seconds(*arguments)]
                rows.append([name, f"{feature.small:,} and {feature.large:,} {feature.kind}", *map(figure, seconds)])
    print_machine()
    api = [f"API, {size}, {state}" for size in ("small", "large") for state in ("first", "warm")]
    print_table(["seconds", "inputs", *api, "command, small, cold", "command, small, warm", "command, large"], rows)


if __name__ == "__main__":
    typer.run(main)
