"""Turn what a caller names or passes as data into a source of rows."""

import io
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lipjax.data.clip_folders import Listing, Selection, is_audio, list_clips
from lipjax.data.clips import as_clip
from lipjax.data.columns import Columns, Record
from lipjax.data.rows import Rows
from lipjax.data.sources import TFDS_PREFIX, Batched, ClipFolder, Source, Tables, expanded
from lipjax.data.tables import Note, format_by_suffix, in_batches
from lipjax.errors import LipjaxError


def names_speech(name: str) -> bool:
    if name.startswith(TFDS_PREFIX):
        from lipjax.data.tfds import holds_audio

        return holds_audio(name)
    return is_audio(Path(name))


def open_named(
    names: Sequence[str],
    is_speech: bool,
    columns: Columns,
    selection: Selection,
    note: Note = warnings.warn,
    usual_split: str = "test",
) -> Source:
    if names[0].startswith(TFDS_PREFIX):
        from lipjax.data import tfds

        if len(names) > 1 or selection != Selection():
            raise LipjaxError("give one tfds: data set, and its split as in tfds:NAME:train+test")
        return (tfds.TfdsClips if is_speech else tfds.TfdsTexts)(names[0], columns, usual_split)
    if not is_speech:
        if selection != Selection():
            raise LipjaxError("words and splits can be chosen only in a folder of clips")
        return Tables(names, columns, note)
    if columns.keep or columns.text:
        raise LipjaxError("a folder of clips has no columns to name or keep")
    names = [str(path) for name in names for path in expanded(name)]
    listings = [list_clips(Path(name), selection, note) for name in names]
    if len(listings) > 1:
        if columns.label and len({listing.labels is None for listing in listings}) > 1:
            raise LipjaxError("only some of the clips have labels; give them class folders, or give --no-labels")
        # With several folders, a name must say which one it is in.
        clips = [
            clip._replace(name=str(Path(name, clip.name))) if Path(name).is_dir() else clip
            for name, listing in zip(names, listings, strict=True)
            for clip in listing.clips
        ]
        labels, splits = (
            [entry for listing in listings for entry in listing[part]] if all(x[part] for x in listings) else None  # type: ignore[union-attr]
            for part in (1, 2)
        )
        listings = [Listing(clips, labels, splits, sum(listing.left_out for listing in listings))]  # type: ignore[arg-type]
    return ClipFolder(listings[0] if columns.label else listings[0]._replace(labels=None), selection)


def _names_data(text: str) -> bool:
    if len(text) > 4096 or "\n" in text:
        return False
    is_table = Path(text).suffix and format_by_suffix(text) and (" " not in text or "*" in text)
    is_there = os.path.isfile(text) or (os.sep in text and os.path.isdir(text))  # noqa: PTH112, PTH113
    return bool(is_table) or is_there or text.startswith(TFDS_PREFIX)


def _plain_texts(texts: Iterator[Any]) -> Iterator[Rows]:
    for number, rows in enumerate(
        in_batches(Record(f"text {index}", text, (), {}) for index, text in enumerate(texts))
    ):
        # Opening them unasked would let a text name any file.
        if number == 0 and len(rows.items) and all(_names_data(text.as_py()) for text in rows.items):
            raise LipjaxError(
                f"strings in a list are texts, but these look like files, such as {rows.items[0].as_py()!r:.60}; "
                "give pathlib.Paths to read the files, or use lipjax.certify on the names themselves"
            )
        yield rows


def open_source(data: Any, is_speech: bool, columns: Columns, usual_split: str = "test") -> Source:
    if isinstance(data, Mapping) or hasattr(data, "columns") or hasattr(data, "column_names"):
        raise LipjaxError(f"data must be a path or one column, not a {type(data).__name__}")
    if not isinstance(data, Iterable | os.PathLike) and not hasattr(data, "__getitem__"):
        raise LipjaxError(f"data must be a path or one column, not {data!r:.40}")
    if isinstance(data, io.IOBase) and format_by_suffix(str(getattr(data, "name", ""))) not in (None, "lines"):
        raise LipjaxError("the lines of an open table are not its texts; give its path")
    named: Any = [data] if isinstance(data, str | os.PathLike) else data
    if named is not data or (isinstance(data, Sequence) and data and all(isinstance(x, os.PathLike) for x in data)):
        return open_named(list(map(os.fspath, named)), is_speech, columns, Selection(), usual_split=usual_split)
    if is_speech:
        return ClipFolder(Listing([as_clip(item, index) for index, item in enumerate(named)], None, None))
    texts = (text.as_py() if hasattr(text, "as_py") else text for text in named)
    if columns.text or columns.keep:
        raise LipjaxError("plain texts have no columns to name or keep; give tables as Paths")
    return Batched(lambda: _plain_texts(texts))
