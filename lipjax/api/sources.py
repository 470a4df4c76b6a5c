"""Turn what a caller names or passes as data into a source of rows."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lipjax.data.clip_folders import Listing, Selection, is_audio, list_clips
from lipjax.data.clips import as_clip
from lipjax.data.columns import Columns, Record
from lipjax.data.sources import TFDS_PREFIX, Batched, ClipFolder, Source, Tables, expanded
from lipjax.data.tables import Note, in_batches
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
    note: Note = lambda _: None,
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
    if columns.keep:
        raise LipjaxError("a folder of clips has no columns to keep")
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
        listings = [Listing(clips, labels, splits)]  # type: ignore[arg-type]
    return ClipFolder(listings[0] if columns.label else listings[0]._replace(labels=None), selection)


def open_source(data: Any, is_speech: bool, columns: Columns, usual_split: str = "test") -> Source:
    if isinstance(data, Mapping) or hasattr(data, "columns") or hasattr(data, "column_names"):
        raise LipjaxError(f"data must be a path or one column, not a {type(data).__name__}")
    named: Any = [data] if isinstance(data, str | os.PathLike) else data
    if named is not data or (isinstance(data, Sequence) and data and all(isinstance(x, os.PathLike) for x in data)):
        return open_named(list(map(os.fspath, named)), is_speech, columns, Selection(), usual_split=usual_split)
    if is_speech:
        return ClipFolder(Listing([as_clip(item, index) for index, item in enumerate(named)], None, None))
    texts = (text.as_py() if hasattr(text, "as_py") else text for text in named)
    return Batched(lambda: in_batches(Record(f"text {index}", text, (), {}) for index, text in enumerate(texts)))
