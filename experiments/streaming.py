"""The command on millions of rows beside the API in memory, and killed runs that resume. Linux only."""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import typer

import lipjax
from experiments.common import figure, print_machine, print_table, read_texts, run_command, side_by_side

app = typer.Typer()


def write_corpus(sample: Path, path: Path, rows: int, with_long_text: bool = False) -> None:
    """The sample again and again. Each text ends in its row's number, so that no dictionary shortens the file."""
    table = pq.read_table(sample, columns=["text", "label"])
    with pq.ParquetWriter(path, table.schema) as writer:
        for start in range(0, rows, 250_000):
            numbers = np.arange(start, min(start + 250_000, rows))
            part = table.take(numbers % len(table))
            tags = pa.array(numbers).cast(pa.string())
            texts = pc.binary_join_element_wise(part["text"].cast(pa.string()), tags, " ").to_pylist()
            if with_long_text and start == 0:
                texts[len(texts) // 2] = " ".join(texts[:50_000])[: 10**6]
            writer.write_table(pa.table([texts, part["label"]], schema=table.schema))


def api_rate(corpus: Path) -> float:
    texts = read_texts(corpus)[0]
    return len(texts) / side_by_side({"api": partial(lipjax.certify, lipjax.load("news"), texts)}, repeats=3)["api"]


def apart(function: object, *arguments: object) -> object:
    """In another process, since a child's peak memory counts its parent's."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


@app.command()
def rate(sample: Path, rows: int = 5_000_000) -> None:
    with tempfile.TemporaryDirectory() as folder:
        certify = partial(run_command, "certify", "news", "--out", f"{folder}/out.parquet", cache=folder)
        corpus, table, in_memory = Path(folder) / "in.parquet", [], None
        for count, with_long_text in ((rows // 10, False), (rows // 10, True), (rows, False)):
            apart(write_corpus, sample, corpus, count, with_long_text)
            if in_memory is None:
                in_memory = apart(api_rate, corpus)
                certify(corpus)  # It fills the compilation cache.
                table.append([f"the API, warm, {count:,} strings", "", f"{in_memory:,.0f}", "100", ""])
            seconds, memory, _ = certify(corpus)
            title = f"the command, {count:,} rows" + (", one of a million characters" if with_long_text else "")
            table.append(
                [
                    title,
                    figure(seconds),
                    f"{count / seconds:,.0f}",
                    figure(100 * count / seconds / in_memory),
                    figure(memory),
                ]
            )
    print_machine()
    print_table(["`certify news`", "seconds", "rows a second", "% of the API", "peak GB"], table)


@app.command()
def kill(sample: Path, rows: int = 300_000, tries: int = 20) -> None:
    with tempfile.TemporaryDirectory() as folder:
        corpus, out, rng = Path(folder) / "in.parquet", Path(folder) / "out.parquet", np.random.default_rng(0)
        write_corpus(sample, corpus, rows)
        arguments = ["certify", "news", str(corpus), "--out", str(out), "--resume"]
        seconds = min(run_command(*arguments, cache=folder)[0] for _ in range(2))
        expected, equal, midway = pq.read_table(out), 0, 0
        for _ in range(tries):
            out.unlink()
            quiet = {
                "stdout": subprocess.DEVNULL,
                "stderr": subprocess.DEVNULL,
                "env": os.environ | {"XDG_CACHE_HOME": folder},
            }
            with subprocess.Popen([sys.executable, "-m", "lipjax", *arguments], **quiet) as process:
                while not any(Path(folder).glob("*.unfinished")):  # Until then it only imports.
                    time.sleep(0.01)
                time.sleep(seconds * rng.uniform(0, 0.55))
                process.kill()
            midway += any(Path(folder).glob("*.unfinished/*.arrow"))
            assert not out.exists() or pq.read_table(out) == expected
            run_command(*arguments, cache=folder)
            equal += pq.read_table(out) == expected
    print(f"{equal} of {tries} resumed runs gave the same rows; {midway} had been killed with some batches done")


if __name__ == "__main__":
    app()
