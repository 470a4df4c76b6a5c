"""Read tables of texts, batch by batch."""

import io
import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import pyarrow as pa
import pyarrow.parquet as pq

from lipjax.data.columns import Columns
from lipjax.data.delimited import read_delimited
from lipjax.data.labels import Label, as_label, typed
from lipjax.errors import LipjaxError

BATCH_ROWS = 2**15
BATCH_CHARACTERS = 2**23

DELIMITED = (".csv", ".tsv")
JSON_LINES = (".jsonl", ".ndjson")
PARQUET = (".parquet", ".pq")


class Rows(NamedTuple):
    texts: list[str]
    labels: list[Label] | None


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _open_text(path: Path, newline: str) -> TextIO:
    return io.TextIOWrapper(pa.input_stream(path, compression="detect"), encoding="utf-8-sig", newline=newline)


def _check_text(text: object, place: str) -> str:
    if text is None:
        raise LipjaxError(f"{place} has a null text; remove the row or make it the empty text")
    if not isinstance(text, str):
        raise LipjaxError(f"{place} has {text!r:.40} for its text, which must be a string")
    return text


def _json_rows(path: Path, columns: Columns) -> Iterator[tuple[str, list[Any]]]:
    n_columns = None
    with _open_text(path, newline="\n") as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            place = f"line {number}"
            try:
                record = json.loads(line)
                if not isinstance(record, dict):
                    raise LipjaxError('not an object; write one such as {"text": "..."} on each line')
                values = list(record.values())
                cells = [values[index] for index in columns.locate(list(record))]
                "".join(cell for cell in cells if isinstance(cell, str)).encode()
            except (json.JSONDecodeError, RecursionError) as error:
                raise LipjaxError(f"{place} is not JSON; write one whole object on each line") from error
            except UnicodeEncodeError as error:
                raise LipjaxError(f"{place} holds half of a surrogate pair, which no file can store") from error
            except ValueError as error:
                raise LipjaxError(f"{place}: {error}") from error
            n_columns = n_columns or len(cells)
            if len(cells) != n_columns:
                raise LipjaxError(f"{place}: only some rows have a label; give all of them one, or none")
            yield place, cells


def _in_batches(rows: Iterator[tuple[str, list[Any]]]) -> Iterator[Rows]:
    texts: list[str] = []
    labels: list[Label] = []
    characters = 0
    for place, (text, *label) in rows:
        if len(texts) == BATCH_ROWS or characters >= BATCH_CHARACTERS:
            yield Rows(texts, labels or None)
            texts, labels, characters = [], [], 0
        texts.append(_check_text(text, place))
        labels.extend(as_label(value, place) for value in label)
        characters += len(text)
    yield Rows(texts, labels or None)


def _parquet_batches(path: Path, columns: Columns) -> Iterator[Rows]:
    with pq.ParquetFile(path) as file:
        header = file.schema_arrow.names
        names = [header[index] for index in columns.locate(header)]
        if file.metadata.num_rows == 0:
            yield Rows([], [] if len(names) > 1 else None)
        first = 1
        for batch in file.iter_batches(BATCH_ROWS, columns=names):
            texts, *labels = (batch.column(name).to_pylist() for name in names)
            # Checking each distinct kind or value once is enough unless one is wrong.
            if set(map(type, texts)) != {str}:
                texts = [_check_text(text, f"row {row}") for row, text in enumerate(texts, first)]
            if labels and set(map(type, labels[0])) != {int}:
                labels = [[as_label(label, f"row {row}") for row, label in enumerate(labels[0], first)]]
            yield Rows(texts, labels[0] if labels else None)
            first += len(texts)


def read_batches(path: Path, columns: Columns, note: Callable[[str], None] = lambda _: None) -> Iterator[Rows]:
    """At least one batch, and every row in order. `note` hears of anything that was passed over."""
    suffix = _suffix(path)
    try:
        if not path.is_file():
            raise LipjaxError("is a folder, not a table" if path.is_dir() else "no such file; check the path")
        if suffix in PARQUET:
            yield from _parquet_batches(path, columns)
        elif suffix in JSON_LINES:
            yield from _in_batches(_json_rows(path, columns))
        elif suffix in DELIMITED:
            open_text = partial(_open_text, path, newline="")
            yield from _in_batches(read_delimited(open_text, columns, lambda remark: note(f"{path}: {remark}")))
        else:
            raise LipjaxError("unknown kind of file; use .csv, .tsv, .jsonl or .parquet")
    except LipjaxError as error:
        raise LipjaxError(f"{path}: {error}") from error
    except UnicodeDecodeError as error:
        raise LipjaxError(f"{path}: is not UTF-8 text; save it again as UTF-8") from error
    except (pa.ArrowException, OSError) as error:
        raise LipjaxError(f"{path}: cannot be read as {suffix} ({error})") from error


def read_labelled(path: Path, columns: Columns, note: Callable[[str], None] = lambda _: None) -> Rows:
    """A whole training table. Text cells that all spell integers become integers."""
    batches = list(read_batches(path, columns, note))
    labels = [label for batch in batches for label in batch.labels or []]
    if _suffix(path) in DELIMITED:
        numbers = {label: typed(label) for label in set(labels)}
        if all(isinstance(number, int) for number in numbers.values()):
            labels = [numbers[label] for label in labels]
    return Rows([text for batch in batches for text in batch.texts], labels)
