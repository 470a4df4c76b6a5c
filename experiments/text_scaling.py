"""The command's cold start, and how time and memory grow with the number and the length of texts."""

import os
import random
import subprocess
import sys
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import typer

import lipjax
from experiments.common import figure, print_machine, print_table, read_texts, side_by_side, timed

MODELS = ("news", "news-lipslev")


def cold_start(test_file: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:

        def python(*arguments: str) -> None:
            environment = os.environ | {"XDG_CACHE_HOME": folder}
            subprocess.run([sys.executable, *arguments], check=True, capture_output=True, env=environment)

        calls = {
            "importing jax, flax.nnx, orbax.checkpoint and pyarrow.parquet": partial(
                python, "-c", "import jax, flax.nnx, orbax.checkpoint, pyarrow.parquet"
            ),
            "`lipjax --help`": partial(python, "-m", "lipjax", "--help"),
        }
        first = {}
        for model in MODELS:
            call = partial(python, "-m", "lipjax", "certify", model, str(test_file), "--out", f"{folder}/out.parquet")
            calls[f"`lipjax certify {model}`"] = call
            first[f"`lipjax certify {model}`, empty cache"] = timed(call)[0]
        seconds = side_by_side(calls, repeats=5) | first
    imports = next(iter(seconds.values()))
    print_table(
        ["cold", "seconds", "times the imports"], [[k, figure(s), figure(s / imports)] for k, s in seconds.items()]
    )


def growth(texts: list[str]) -> None:
    # Words in random order, since a text that repeats itself has few distinct windows.
    words = " ".join(texts).split()
    joined = " ".join(random.Random(0).choices(words, k=4 * 10**6))
    inputs = {f"{count:,} texts": (texts * (count // len(texts) + 1))[:count] for count in (1, 1000, 100_000)}
    inputs |= {f"one text of {length:,} characters": [joined[:length]] for length in (10**4, 10**6, 2 * 10**7)}
    models = {name: lipjax.load(name) for name in MODELS}
    rows = []
    for title, batch in inputs.items():
        calls = {name: partial(lipjax.certify, model, batch) for name, model in models.items()}
        seconds, cells = side_by_side(calls, repeats=3), []
        for name, call in calls.items():
            tracemalloc.start()
            call()
            cells += [figure(1e3 * seconds[name]), figure(tracemalloc.get_traced_memory()[1] / 1e6)]
            tracemalloc.stop()
        rows.append([title, *cells])
    print_table(["warm `certify`", *(f"`{name}`, {unit}" for name in MODELS for unit in ("ms", "host MB"))], rows)


def main(test_file: Path) -> None:
    print_machine()
    cold_start(test_file)
    growth(read_texts(test_file)[0])


if __name__ == "__main__":
    typer.run(main)
