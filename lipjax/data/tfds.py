"""Read `tfds:NAME[:SPLIT]` through tensorflow-datasets. Data that is already prepared needs no TensorFlow."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import numpy as np

from lipjax.data.clip_folders import Listing
from lipjax.data.clips import Clip
from lipjax.data.columns import Columns, Record
from lipjax.data.rows import Rows
from lipjax.data.sources import TFDS_PREFIX, ClipFolder, Source
from lipjax.data.tables import BATCH_ROWS, in_batches
from lipjax.errors import LipjaxError, import_extra

_PREPARING = 'pip install "lipjax[tfds]" tensorflow-cpu importlib_resources'


@contextmanager
def audio_without_tensorflow(tfds: Any) -> Iterator[None]:
    """Its Audio feature asks TensorFlow for one type that reading never uses, so that gets a stand-in for a while."""
    module = vars(sys.modules[tfds.features.Audio.__module__])
    own, stand_in = module["tf"], SimpleNamespace(dtypes=SimpleNamespace(as_dtype=np.dtype))
    module["tf"] = own if find_spec("tensorflow") else stand_in
    try:
        yield
    finally:
        module["tf"] = own


def _prepared(tfds: Any, name: str) -> Any:
    folder = os.environ.get("TFDS_DATA_DIR")
    builder = tfds.builder(name, data_dir=folder)
    if not builder.is_prepared():
        builder = tfds.builder(name, data_dir=folder, file_format="array_record")
        builder.download_and_prepare()
    formats = {builder.info.file_format, *builder.info.alternative_file_formats}
    if formats <= {None, tfds.core.FileFormat.TFRECORD}:
        raise LipjaxError(
            f"tfds:{name}: is prepared as TFRecord, which only TensorFlow reads; "
            "set TFDS_DATA_DIR to an empty folder, and lipjax prepares it there as ArrayRecord"
        )
    return builder


class _Split:
    """The examples of one split, by number."""

    def __init__(self, spec: str, usual_split: str) -> None:
        tfds = self.tfds = import_extra("tensorflow_datasets", "tfds")
        self.spec, name, split = spec, *_name_and_split(spec.removeprefix(TFDS_PREFIX))
        try:
            with redirect_stdout(sys.stderr), audio_without_tensorflow(tfds):
                builder = _prepared(tfds, name)
                self.info = builder.info
            fallbacks = [usual_split, "validation", *self.info.splits]
            self.split = split or next(known for known in fallbacks if known in self.info.splits)
            self.examples = builder.as_data_source(self.split)
        except LipjaxError:
            raise
        except ImportError as error:
            raise LipjaxError(f"{spec}: preparing or opening it needs {error.name}; run: {_PREPARING}") from error
        except Exception as error:  # Its errors share no base class.
            cause = " ".join(str(error).split())[:300]
            raise LipjaxError(f"{spec}: cannot be read as ArrayRecord data under TFDS_DATA_DIR ({cause})") from error

    def feature(self, kind: str, wanted: str | None, option: str, required: bool = True) -> str | None:
        """The feature of this kind that has the wanted name, or else the only one."""
        names = [name for name, one in self.info.features.items() if isinstance(one, getattr(self.tfds.features, kind))]
        usual = (self.info.supervised_keys or ())[:2]
        found = [name for name in names if name == wanted]
        if wanted in (None, "text", "label"):
            found = found or [name for name in names if name in usual] or names
        if len(found) > 1 or (not found and required):
            listing = ", ".join(names) or "none"
            raise LipjaxError(f"{self.spec}: needs one {kind} feature (found {listing}); name it with {option}")
        return found[0] if found else None

    def label(self, columns: Columns) -> str | None:
        """Hidden test labels are all -1, and count as none."""
        name = columns.label and self.feature(
            "ClassLabel", str(columns.label), "--label-column", columns.label_required
        )
        return name if name and len(self.examples) and self.examples[0][name] >= 0 else None

    def class_names(self, label: str | None) -> dict[int, str] | None:
        return dict(enumerate(self.info.features[label].names)) if label else None

    def identity(self) -> Any:
        return self.info.full_name, self.split, len(self.examples), int(self.info.dataset_size)


def _name_and_split(spec: str) -> tuple[str, str]:
    """A name may end in :VERSION, and a split may hold a slice such as train[:10%]."""
    name, _, rest = spec.partition(":")
    if rest[:1].isdigit():
        version, _, rest = rest.partition(":")
        name = f"{name}:{version}"
    return name, rest


class TfdsTexts(Source):
    def __init__(self, spec: str, columns: Columns, usual_split: str) -> None:
        data = self._data = _Split(spec, usual_split)
        is_news = data.info.name == "ag_news_subset" and columns.texts == ("text",)
        self._texts = (
            ["title", "description"]
            if is_news
            else [data.feature("Text", name, "--text-column") for name in columns.texts]
        )
        self._label, self.weight, features = data.label(columns), len(data.examples), list(data.info.features)
        kept = Columns(str(self._texts[0]), self._label, keep=columns.keep).locate(features).kept
        self._keep = [features[index] for index in kept.values()]
        self.class_names = data.class_names(self._label)

    def _records(self, start: int) -> Iterator[Record]:
        def plain(value: Any) -> Any:
            return value.decode() if isinstance(value, bytes) else np.asarray(value).tolist()

        for number in range(start, min(start + BATCH_ROWS, len(self._data.examples))):
            example, place = self._data.examples[number], f"{self._data.spec}: example {number}"
            try:
                text, kept = (
                    " ".join(plain(example[name]) for name in self._texts),
                    {name: plain(example[name]) for name in self._keep},
                )
            except UnicodeDecodeError as error:
                raise LipjaxError(f"{place} is not UTF-8 text") from error
            yield Record(place, text, (int(example[self._label]),) if self._label else (), kept)

    def _batches(self, start: int) -> Iterator[Rows]:
        return (rows._replace(weight=len(rows.items)) for rows in in_batches(self._records(start), Columns()))

    def parts(self) -> list[Callable[[], Iterable[Rows]]]:
        return [partial(self._batches, start) for start in range(0, max(len(self._data.examples), 1), BATCH_ROWS)]

    def identity(self) -> Any:
        return self._data.identity(), self._texts, self._label, self._keep


class TfdsClips(ClipFolder):
    def __init__(self, spec: str, columns: Columns, usual_split: str) -> None:
        data = self._data = _Split(spec, usual_split)
        audio, label = data.feature("Audio", columns.texts[0], "--text-column"), data.label(columns)
        rate = data.info.features[audio].sample_rate
        if not rate:
            raise LipjaxError(f"{spec}: does not state its sample rate; write its clips to a folder instead")

        def samples(number: int) -> np.ndarray:
            values = np.asarray(data.examples[number][audio])
            return values / 2**15 if values.dtype == np.int64 else values  # It keeps 16-bit samples in 64 bits.

        numbers = range(len(data.examples))
        clips = [Clip(partial(samples, number), f"{data.split}/{number}", rate) for number in numbers]
        super().__init__(Listing(clips, [int(data.examples[n][label]) for n in numbers] if label else None, None))
        self.class_names = data.class_names(label)

    def identity(self) -> Any:
        return self._data.identity()


def holds_audio(spec: str) -> bool:
    data = _Split(spec, "train")
    return any(isinstance(one, data.tfds.features.Audio) for one in data.info.features.values())
