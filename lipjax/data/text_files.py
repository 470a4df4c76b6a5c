"""Open a file of text in the encoding that the user names, which is never guessed."""

import codecs
import gzip
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from lipjax.data.texts import MAX_CHARACTERS
from lipjax.errors import LipjaxError


def _not_text(encoding: str | None) -> LipjaxError:
    examples = "cp1252, utf-16, or utf-16-le where no byte-order mark starts the file"
    return LipjaxError(f"is not {encoding or 'UTF-8'} text; name its encoding with --encoding, such as {examples}")


class _Lines(io.TextIOWrapper):
    asked: str | None = None
    _count = 0

    def __next__(self) -> str:  # type: ignore[override]
        # A line that no text within the limit could fill is refused before it fills the memory.
        line = self.readline(6 * MAX_CHARACTERS)
        if len(line) >= 6 * MAX_CHARACTERS:
            raise LipjaxError(f"a line is far past the limit of {MAX_CHARACTERS:,} characters for a text; split it")
        if not line:
            raise StopIteration
        if self._count > 1:
            return line
        self._count += 1
        # UTF-16 can be valid UTF-8, with a NUL beside each letter or the line break. Naming UTF-8 allows that.
        if "\0" in (line if self._count == 1 else line[0]) and codecs.lookup(self.asked or "ascii").name != "utf-8":
            raise _not_text(self.asked)
        return line.removeprefix("\ufeff") if self._count == 1 else line


@contextmanager
def decoded(raw: Any, encoding: str | None, newline: str | None = None) -> Iterator[TextIO]:
    """The lines of a binary file, gzipped or not, without a byte-order mark."""
    stream: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
    try:
        lines = _Lines(stream, encoding=encoding or "utf-8", newline=newline)
    except LookupError as error:
        raise LipjaxError(f"--encoding {encoding} is not known; give one such as utf-8, cp1252 or utf-16") from error
    lines.asked = encoding
    try:
        yield lines
    except UnicodeError as error:
        raise _not_text(encoding) from error
