"""What a run has computed so far, kept beside its result file until that is whole."""

import json
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
from filelock import FileLock, Timeout

from lipjax.data.atomic import real_path, replacing
from lipjax.data.rows import Rows
from lipjax.errors import ClassifierError, LipjaxError

_JOB = "job.json"


class CannotResume(LipjaxError):
    """The journal is another run's, and is left as it is."""


def _is_bad_input(error: BaseException) -> bool:
    """A file that the system failed to read may be sound, and readable the next time."""
    cause: BaseException | None = error
    while cause and not getattr(cause, "errno", None):
        cause = cause.__cause__
    return isinstance(error, LipjaxError) and not isinstance(error, ClassifierError) and cause is None


class Journal:
    """A folder with one file for each finished part of a batch. `job` holds all that the results depend on, by name."""

    def __init__(self, out: Path, job: Mapping[str, Any]) -> None:
        self._out, target = out, real_path(out)
        self.folder = target.with_name(f"{target.name}.unfinished")
        self.draft = self.folder / "draft"
        self._job = json.loads(json.dumps(job))
        self._lock = FileLock(self.folder / "lock", timeout=0)

    @contextmanager
    def kept(self, is_owner: bool = True, is_shared: bool = False) -> Iterator["Journal"]:
        """Keep the folder after the block only if the run could go on from it."""
        discard = False
        try:
            yield self
            discard = True
        except CannotResume:
            raise
        except BaseException as error:
            # Bad input has to change, after which nothing could be resumed. Other processes still read their marks.
            discard = not is_shared and (_is_bad_input(error) or not any(self.folder.glob("*.arrow")))
            mend = "" if discard else ". Finished rows are kept; run again with --resume"
            if isinstance(error, OSError):
                raise OSError(f"{self._out} is not written: {error.strerror or error}{mend}") from error
            if isinstance(error, ClassifierError):
                raise ClassifierError(f"{error}{mend}") from error
            if isinstance(error, KeyboardInterrupt):
                raise KeyboardInterrupt(f"{self._out} is not written{mend}") from error
            raise
        finally:
            if is_owner:
                self._close(discard)

    def open(self, resume: bool) -> None:
        """Take the folder for this run. Of several processes, only the first does."""
        known = (_JOB, "lock", "draft")
        if self.folder.exists() and not (self.folder / _JOB).exists():
            strays = (name for name in self.folder.iterdir() if name.name not in known and name.suffix != ".partial")
            if not self.folder.is_dir() or any(strays):
                raise CannotResume(f"{self.folder}: is in the way and is not lipjax's; move it, or change --out")
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except Timeout as error:
            raise CannotResume(f"{self.folder}: another run is writing this result; wait for it, or stop it") from error
        if resume and (self.folder / _JOB).exists():
            self.require_same_job()
        else:
            for entry in self.folder.glob("*.arrow"):
                entry.unlink()
            with replacing(self.folder / _JOB) as file:
                file.write(json.dumps(self._job).encode())

    def require_same_job(self) -> None:
        try:
            stored = dict(json.loads((self.folder / _JOB).read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise CannotResume(
                f"{self.folder}: cannot be read; every process needs the same --out on a shared disk"
            ) from error
        if changed := [name for name, value in self._job.items() if stored.get(name) != value]:
            raise self._changed(changed[0])

    def _changed(self, name: str) -> CannotResume:
        return CannotResume(
            f"{self.folder}: was begun with another {name}; restore that, or leave out --resume to start again"
        )

    def _entry(self, place: Sequence[int]) -> Path:
        return self.folder / ("-".join(f"{number:09}" for number in place) + ".arrow")

    @cached_property
    def _earlier(self) -> dict[tuple[int, ...], list[int]]:
        """For each batch that a stopped run had begun, the rows at which its entries start."""
        starts = defaultdict(list)
        for entry in sorted(self.folder.glob("*.arrow")):
            *place, start = map(int, entry.stem.split("-"))
            starts[tuple(place)].append(start)
        return starts

    def _read(self, entry: Path) -> pa.Table:
        try:
            return pa.ipc.open_stream(entry.read_bytes()).read_all()
        except (pa.ArrowException, OSError) as error:
            raise CannotResume(f"{entry}: is damaged; delete it, and resume again") from error

    def recall(self, rows: Rows) -> list[tuple[Rows, pa.Table]]:
        """The first parts of a batch, as far as they were finished, each with what was saved for it."""
        known, done = [], 0
        for start in self._earlier.get(rows.place, []):
            entry = self._entry((*rows.place, start))
            if start != done:  # An entry before it is gone, and new ones may end elsewhere.
                entry.unlink()
                continue
            table = self._read(entry)
            part, done = rows.part(start, start + len(table)), start + len(table)
            if table.schema.metadata != {b"input": b"%d" % part.checksum()}:
                raise self._changed("input")
            known.append((part, table.replace_schema_metadata()))
        return known

    def record(self, part: Rows, table: pa.Table) -> None:
        table = table.replace_schema_metadata({"input": str(part.checksum())})
        with replacing(self._entry(part.place)) as file, pa.ipc.new_stream(file, table.schema) as writer:
            writer.write_table(table)

    def entries(self) -> Iterator[pa.Table]:
        """In input order."""
        return (self._read(entry).replace_schema_metadata() for entry in sorted(self.folder.glob("*.arrow")))

    def _close(self, discard: bool) -> None:
        if discard:
            for entry in self.folder.glob("*.arrow"):  # First, so that a kill leaves a journal that still opens.
                entry.unlink()
        self._lock.release()
        if discard:
            shutil.rmtree(self.folder, ignore_errors=True)
