"""Read a whole file that may be gzipped, up to a limit."""

import gzip
import zlib
from pathlib import Path

from lipjax.errors import LipjaxError


def read_unpacked(path: Path, most_bytes: int) -> bytes:
    if not path.is_file():
        raise LipjaxError(f"{path}: no such file; check the path")
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(most_bytes + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise LipjaxError(f"{path}: cannot be read ({error})") from error
    if len(content) > most_bytes:
        raise LipjaxError(f"{path}: is past the limit of {most_bytes >> 20:,} MiB unpacked")
    return content
