"""Check what Python callers pass in."""

from collections.abc import Iterable, Mapping
from typing import Any

from lipjax.data.labels import Label, as_label
from lipjax.data.texts import MAX_CHARACTERS, Texts, sizes
from lipjax.errors import LipjaxError


def as_list(values: Any, name: str) -> list[Any]:
    if isinstance(values, list):
        return values
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable) or hasattr(values, "columns"):
        raise LipjaxError(f"{name} must be a list or one column, not a {type(values).__name__}")
    for convert in ("to_pylist", "tolist"):  # Arrow; NumPy and pandas
        if hasattr(values, convert):
            return getattr(values, convert)()
    return list(values)


def as_texts(texts: Iterable[str]) -> list[str]:
    values = as_list(texts, "texts")
    if not all(issubclass(kind, str) for kind in set(map(type, values))):
        index = next(index for index, value in enumerate(values) if not isinstance(value, str))
        raise LipjaxError(f"texts[{index}] is {values[index]!r:.40}, not a string")
    if max(map(len, values), default=0) > MAX_CHARACTERS:
        raise LipjaxError(f"a text is longer than the limit of {MAX_CHARACTERS:,} characters; split it")
    return values


def as_column(texts: Iterable[str]) -> Texts:
    """Like `as_texts`, but a column of Arrow strings stays one."""
    column: Any = texts
    if type(column).__module__ != "pyarrow.lib" or "string" not in str(getattr(column, "type", "")).split("<")[0]:
        return as_texts(texts)
    column = column.cast("large_string")
    column = column.combine_chunks() if hasattr(column, "chunks") else column
    return as_texts(column) if column.null_count or sizes(column).max(initial=0) > MAX_CHARACTERS else column


def as_labels(labels: Iterable[Label]) -> list[Label]:
    return [as_label(label, f"labels[{index}]") for index, label in enumerate(as_list(labels, "labels"))]
