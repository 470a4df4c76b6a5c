"""Read Parquet files in batches of about equal size, however well their texts compress."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lipjax.data.columns import Columns, joined_text
from lipjax.data.rows import Labels, Rows, check_text, text_column
from lipjax.data.texts import sizes

_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())


def parts_of(path: Path, part_rows: int) -> list[list[int]]:
    """The file's row groups. Small ones are joined, so that batches are full."""
    metadata, rows = pq.read_metadata(path), 0
    parts: list[list[int]] = [[]]
    for group in range(metadata.num_row_groups):
        if rows >= part_rows:
            parts.append([])
            rows = 0
        parts[-1].append(group)
        rows += metadata.row_group(group).num_rows
    return parts


def _decoded(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _texts(columns: list[pa.Array], first: int) -> pa.Array:
    column = _decoded(columns[0])
    if len(columns) > 1 or column.type not in _TEXT_TYPES or column.null_count:
        cells = enumerate(zip(*(column.to_pylist() for column in columns), strict=True), first)
        return text_column([check_text(joined_text(parts), f"row {row}") for row, parts in cells])
    column = column.cast(pa.large_string())
    column.validate(full=True)
    return column


def _labels(cells: list[pa.Array], first: int, columns: Columns) -> Labels:
    """Each distinct row of cells is read once."""
    index = np.zeros(len(cells[0]), np.int64)
    for column in map(_decoded, cells):
        if pa.types.is_nested(column.type):
            codes: dict[str, int] = {}
            own = np.array([codes.setdefault(repr(cell), len(codes)) for cell in column.to_pylist()], np.int64)
        else:
            own = column.dictionary_encode("encode").indices.to_numpy()
        index = pa.array(index * (len(own) + 1) + own).dictionary_encode().indices.to_numpy().astype(np.int64)
    rows = np.searchsorted(np.maximum.accumulate(index), np.arange(index.max(initial=-1) + 1))
    distinct = list(zip(*(column.take(rows).to_pylist() for column in cells), strict=True))
    labels = columns.labelled(distinct, [f"row {row}" for row in first + rows])
    return labels._replace(index=labels.index[index])


def _sizes(column: pa.Array) -> np.ndarray:
    """The bytes of each row once it is decoded, if the column holds strings or bytes."""
    if pa.types.is_dictionary(column.type):
        return np.append(_sizes(column.dictionary), 0)[column.indices.fill_null(0).to_numpy()]
    if column.type in (*_TEXT_TYPES, pa.binary(), pa.large_binary()):
        return sizes(column.cast(pa.large_binary()))
    return np.zeros(len(column), np.int64)


def _repeating(path: Path, metadata: Any, groups: list[int], names: list[str], longest: float) -> list[str]:
    """The columns with a long value in a dictionary, which a few bytes can repeat in every row of a batch."""
    found = set()
    with pq.ParquetFile(path, metadata=metadata, read_dictionary=names, buffer_size=2**16, pre_buffer=False) as file:
        for group in groups:
            for batch in file.iter_batches(1, [group], names, use_threads=False):
                coded = (name for name in names if pa.types.is_dictionary(batch[name].type))
                found |= {name for name in coded if _sizes(batch[name].dictionary).max(initial=0) > longest}
                break
    return list(found)


def read_parquet(path: Path, groups: list[int], columns: Columns, most_rows: int, most_bytes: int) -> Iterator[Rows]:
    """A batch's weight is its share of the file's rows."""
    with pq.ParquetFile(path) as file:
        schema, metadata = file.schema_arrow, file.metadata
    header, parts = schema.names, [metadata.row_group(group) for group in groups]
    texts, label, kept = columns.locate(header)
    names = list(dict.fromkeys(header[index] for index in (*texts, *label, *kept.values())))
    first = 1 + sum(metadata.row_group(group).num_rows for group in range(min(groups, default=0)))
    widest = max((part.total_byte_size / max(part.num_rows, 1) for part in parts), default=1)
    size = int(np.clip(most_bytes / (widest + 1), 1, most_rows))
    flat = [name for name in names if not pa.types.is_nested(schema.field(name).type)]
    coded = _repeating(path, metadata, groups, flat, 8 * most_bytes / size)
    with pq.ParquetFile(path, metadata=metadata, read_dictionary=coded, buffer_size=2**20, pre_buffer=False) as file:
        batches = file.iter_batches(size, groups, names, use_threads=False)
        for whole in batches if metadata.num_rows else [pa.RecordBatch.from_pylist([], schema)]:
            filled = np.cumsum(sum(_sizes(whole[name]) for name in names))
            step = most_bytes if filled.max(initial=0) > 2 * most_bytes else np.inf
            for start, end in pairwise([0, *np.flatnonzero(np.diff(filled // step)) + 1, len(whole)]):
                batch = {index: whole[header[index]][start:end] for index in (*texts, *label, *kept.values())}
                labels = _labels([batch[index] for index in label], first, columns) if label else None
                table = {name: batch[index].cast(schema.field(index).type) for name, index in kept.items()}
                items, weight = (
                    _texts([batch[index] for index in texts], first),
                    (end - start) / max(metadata.num_rows, 1),
                )
                yield Rows(items, labels, pa.table(table) if kept else None, weight=weight)
                first += end - start
