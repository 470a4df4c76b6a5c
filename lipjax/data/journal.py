"""What a run has computed so far, kept beside its result file until that is whole."""

import json
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
from filelock import FileLock, Timeout

from lipjax.data.atomic import replacing
from lipjax.data.rows import Rows
from lipjax.errors import LipjaxError

_JOB = "job.json"


class CannotResume(LipjaxError):
    """The journal is another run's, and is left as it is."""


class Journal:
    """A folder with one file for each finished batch. `job` holds all that the results depend on, by name."""

    def __init__(self, out: Path, job: Mapping[str, Any]) -> None:
        target = out.resolve()
        self.folder = target.with_name(f"{target.name}.unfinished")
        self.draft = self.folder / "draft"
        self._job = json.loads(json.dumps(job))
        self._lock = FileLock(self.folder / "lock", timeout=0)

    def open(self, resume: bool) -> None:
        """Take the folder for this run. Of several processes, only the first does."""
        known = (_JOB, "lock", "draft")
        if self.folder.exists() and not (self.folder / _JOB).exists():
            strays = (name for name in self.folder.iterdir() if name.name not in known and name.suffix != ".partial")
            if not self.folder.is_dir() or any(strays):
                raise CannotResume(
                    f"{self.folder}: is in the way and is not lipjax's; move it, or choose another --out"
                )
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

    def _entry(self, rows: Rows) -> Path:
        return self.folder / ("-".join(f"{number:09}" for number in rows.place) + ".arrow")

    def _read(self, entry: Path) -> pa.Table:
        try:
            return pa.ipc.open_stream(entry.read_bytes()).read_all()
        except (pa.ArrowException, OSError) as error:
            raise CannotResume(f"{entry}: is damaged; delete it, and resume again") from error

    def recall(self, rows: Rows, checksum: int) -> pa.Table | None:
        if not self._entry(rows).exists():
            return None
        table = self._read(self._entry(rows))
        if table.schema.metadata != {b"input": b"%d" % checksum}:
            raise self._changed("input")
        return table.replace_schema_metadata()

    def record(self, rows: Rows, checksum: int, table: pa.Table) -> None:
        table = table.replace_schema_metadata({"input": str(checksum)})
        with replacing(self._entry(rows)) as file, pa.ipc.new_stream(file, table.schema) as writer:
            writer.write_table(table)

    def entries(self) -> Iterator[pa.Table]:
        """In input order."""
        return (self._read(entry).replace_schema_metadata() for entry in sorted(self.folder.glob("*.arrow")))

    @property
    def is_empty(self) -> bool:
        return not any(self.folder.glob("*.arrow"))

    def close(self, discard: bool) -> None:
        if discard:
            for entry in self.folder.glob("*.arrow"):  # First, so that a kill leaves a journal that still opens.
                entry.unlink()
        self._lock.release()
        if discard:
            shutil.rmtree(self.folder, ignore_errors=True)
