"""Turn what a caller names or passes as data into a source of rows."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from lipjax.data.clip_folders import Listing, Selection, is_archive, is_audio, list_clips
from lipjax.data.clips import as_clip
from lipjax.data.columns import Columns, Record
from lipjax.data.labels import Classes
from lipjax.data.rows import Labels, Rows
from lipjax.data.sources import TFDS_PREFIX, Batched, ClipFolder, Source, Tables, expanded
from lipjax.data.tables import BATCH_ROWS, format_by_suffix, in_batches
from lipjax.data.values import as_list, as_texts
from lipjax.errors import LipjaxError
from lipjax.keywords import DataKeywords, PathLike, given
from lipjax.notes import note


def take_data_keywords(options: dict[str, Any]) -> dict[str, Any]:
    """Move those options that describe the data into a new dictionary."""
    return {name: options.pop(name) for name in DataKeywords.__annotations__ if name in options}


def _listed(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _columns(options: Mapping[str, Any]) -> Columns:
    layout = options.get("header", True), options.get("format"), options.get("encoding")
    label, kept = options.get("label_column", "label"), _listed(options.get("keep", ()))
    label = label if label is None else several if (several := _listed(label))[1:] else several[0]
    if options.get("label_separator") == "":
        raise LipjaxError("the label separator is empty; give the character between labels")
    ways = options.get("label_separator"), options.get("indicators", ())
    return Columns(options.get("text_column"), label, "label_column" in options, kept, *layout, *ways)


def _selection(options: Mapping[str, Any]) -> Selection:
    return Selection(options.get("split", "all"), _listed(options.get("words", ())), options.get("unknown", False))


def _names(data: Any) -> list[str] | None:
    """The files, folders or data sets that the data names, unless it is the texts or clips themselves."""
    is_table = isinstance(data, Mapping) or hasattr(data, "columns") or hasattr(data, "column_names")
    if is_table or not (isinstance(data, Iterable | os.PathLike) or hasattr(data, "__getitem__")):
        raise LipjaxError(f"data must be a path or one column, not a {type(data).__name__}")
    if isinstance(data, str | os.PathLike):
        return [os.fspath(data)]
    are_paths = isinstance(data, Sequence) and data and all(isinstance(item, os.PathLike) for item in data)
    return list(map(os.fspath, data)) if are_paths else None


def holds_clips(data: Any, if_unclear: bool) -> bool:
    if not (names := _names(data)):
        has_first = isinstance(data, Sequence | np.ndarray) and len(data) > 0
        return if_unclear or (has_first and isinstance(data[0], np.ndarray | tuple))
    if not names[0].startswith(TFDS_PREFIX):
        path = expanded(names[0])[0]
        return is_audio(path) or (if_unclear and not (path.is_file() and format_by_suffix(path.name)))
    from lipjax.data.tfds import holds_audio

    return holds_audio(names[0])


def _data_set(kind: str, names: list[str], options: Mapping[str, Any], usual_split: str) -> Source:
    from lipjax.data import tfds

    if len(names) > 1 or _selection(options) != Selection():
        raise LipjaxError("give one tfds: data set, and its split as in tfds:NAME:train+test")
    return getattr(tfds, kind)(names[0], _columns(options), usual_split)


def _names_data(text: str) -> bool:
    if len(text) > 4096 or "\n" in text:
        return False
    is_table = Path(text).suffix and format_by_suffix(text) and (" " not in text or "*" in text)
    is_there = os.path.isfile(text) or (os.sep in text and os.path.isdir(text))  # noqa: PTH112, PTH113
    return bool(is_table) or is_there or text.startswith(TFDS_PREFIX)


def _plain_texts(data: Any) -> Iterator[Rows]:
    texts = (text.as_py() if isinstance(text, pa.Scalar) else text for text in data)
    batches = in_batches((Record(f"text {index}", text, (), {}) for index, text in enumerate(texts)), Columns())
    first = next(batches)
    # Opening them unasked would let a text name any file.
    if len(first.items) and not isinstance(data, pa.Array) and all(_names_data(text.as_py()) for text in first.items):
        raise LipjaxError(
            f"strings in a list are texts, but these look like files, such as {first.items[0].as_py()!r:.60}; "
            "give pathlib.Paths to read the files, or a pyarrow.array to keep them texts"
        )
    yield from chain([first], batches)


def labels_for(items: Sequence[Any], labels: Any, kind: str, columns: Columns) -> Labels:
    """A data frame has a column of 0 and 1 for each label."""
    if len(getattr(labels, "columns", ())) > 1 and hasattr(labels, "itertuples"):
        columns, rows = Columns(label=tuple(map(str, labels.columns))), list(labels.itertuples(index=False))
    else:
        rows = [(cell,) for cell in as_list(labels, "labels")]
    if len(rows) != len(items):
        raise LipjaxError(f"there are {len(items)} {kind} but {len(rows)} labels")
    return columns.labelled(rows, [f"labels[{row}]" for row in range(len(rows))])


def with_labels_of(classes: Classes, options: Mapping[str, Any]) -> Mapping[str, Any]:
    """Where the classes are several labels, a table may have a column for each."""
    return {"indicators": tuple(map(str, classes.labels)), **options} if classes.is_multi_label else options


def open_texts(data: Any, options: Mapping[str, Any], usual_split: str = "test", labels: Any = None) -> Source:
    """`options` are `DataKeywords`, and `usual_split` is for a data set that names none."""
    if labels is not None:
        rows = Rows(texts := as_texts(data), labels_for(texts, labels, "texts", _columns(options)))
        return Batched(lambda: rows.in_steps(BATCH_ROWS))
    names, columns = _names(data), _columns(options)
    if names and names[0].startswith(TFDS_PREFIX):
        return _data_set("TfdsTexts", names, options, usual_split)
    if _selection(options) != Selection():
        raise LipjaxError("words and splits can be chosen only in a folder of clips")
    if names:
        return Tables(names, columns)
    if isinstance(data, io.IOBase) and format_by_suffix(str(getattr(data, "name", ""))) not in (None, "lines"):
        raise LipjaxError("the lines of an open table are not its texts; give its path")
    if columns.text or columns.keep or columns.label not in ("label", None):
        raise LipjaxError("plain texts have no columns to name or keep")
    return Batched(lambda: _plain_texts(data))


def for_testing(data: Any, options: Mapping[str, Any], trained_on: Mapping[str, Any] | None) -> Mapping[str, Any]:
    """A model is not tested on the part of an archive that it was trained on, unless the user asks for that."""
    if not (names := _names(data)) or not is_archive(Path(names[0]), needs_lists=trained_on is None):
        return options
    if "split" not in options:
        note(f"{names[0]}: is a Speech Commands archive, so its test split is read; --split all reads every clip")
    return {"split": "test", **options, **({} if "words" in options else trained_on or {})}


def _joined(names: list[str], listings: list[Listing], needs_labels: bool) -> Listing:
    if needs_labels and len({listing.labels is None for listing in listings}) > 1:
        raise LipjaxError("only some of the clips have labels; give them class folders, or give --no-labels")
    # With several folders, a name must say which one it is in.
    clips = [
        clip._replace(name=str(Path(name, clip.name))) if Path(name).is_dir() else clip
        for name, listing in zip(names, listings, strict=True)
        for clip in listing.clips
    ]
    _, *columns, left_out = zip(*listings, strict=True)
    labels, splits = (list(chain(*column)) if all(column) else None for column in columns)
    return Listing(clips, labels, splits, sum(left_out))


def open_clips(data: Any, options: Mapping[str, Any], usual_split: str = "test", labels: Any = None) -> Any:
    """A `ClipFolder`, with the arguments of `open_texts`."""
    if stray := options.keys() - DataKeywords.__annotations__:
        raise LipjaxError(f"there is no option {min(stray)}; omit it")
    if labels is not None or not (names := _names(data)):
        items = list(data) if getattr(data, "ndim", 0) > 1 else as_list(data, "clips")
        clips = [as_clip(item, index) for index, item in enumerate(items)]
        own = None if labels is None else labels_for(clips, labels, "clips", Columns())
        return ClipFolder(Listing(clips, own and [own.distinct[index] for index in own.index], None))
    if names[0].startswith(TFDS_PREFIX):
        return _data_set("TfdsClips", names, options, usual_split)
    columns, selection = _columns(options), _selection(options)
    if columns.keep or columns.text:
        raise LipjaxError("a folder of clips has no columns to name or keep")
    names = [str(path) for name in names for path in expanded(name)]
    listings = [list_clips(Path(name), selection) for name in names]
    listing = _joined(names, listings, bool(columns.label)) if listings[1:] else listings[0]
    return ClipFolder(listing if columns.label else listing._replace(labels=None), selection)


def labelled_clips(folder: PathLike, **selection: Unpack[DataKeywords]) -> tuple[list[Any], list[Any] | None]:
    """List a folder as the commands do, so that you can choose among its clips. None is read yet.

    Args:
        folder: One sub-folder for each class, or a Speech Commands archive.
        **selection: `words`, `unknown` and `split`, as for `run`. By default every clip is listed.

    Returns:
        [clips] that `train` and `certify` take, each with a `name`, and [clips] labels, or None without sub-folders.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     Path(folder, "yes").mkdir()
    ...     Path(folder, "yes", "1.wav").touch()
    ...     clips, labels = labelled_clips(folder)
    >>> clips[0].name, labels
    ('yes/1.wav', ['yes'])
    """
    return open_clips(folder, given(selection)).listing[:2]
