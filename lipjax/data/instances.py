"""Read VNN-COMP's instances.csv: a network, a property and a time limit on each line."""

import csv
import io
import re
import zlib
from pathlib import Path
from typing import NamedTuple

from lipjax.data.packed import read_unpacked
from lipjax.data.text_files import decoded
from lipjax.errors import LipjaxError

_MOST_BYTES = 2**24
_FILE = re.compile(r"\.(?:onnx|vnnlib)\b", re.IGNORECASE)


class Instance(NamedTuple):
    network: str
    property: str
    """Both as the list spells them, relative to its folder."""
    timeout: float | None


def read_instances(path: Path, encoding: str | None = None) -> list[Instance]:
    """Lines above the first that names an .onnx or .vnnlib file are a title or a header."""
    content = io.BufferedReader(io.BytesIO(read_unpacked(path, _MOST_BYTES)))
    try:
        with decoded(content, encoding) as file:
            lines = [line.removesuffix("\n") for line in file]
    except (LipjaxError, OSError, EOFError, zlib.error) as error:
        raise LipjaxError(f"{path}: {error}") from error
    first = next((index for index, line in enumerate(lines) if _FILE.search(line)), None)
    if first is None:
        raise LipjaxError(f"{path}: no line names an .onnx file; write NETWORK,PROPERTY,SECONDS on each line")
    # The separator is what follows that name.
    follows = re.search(r"[,;\t|]", _FILE.split(lines[first], maxsplit=1)[1])
    instances = []
    for number, line in enumerate(lines[first:], first + 1):
        try:
            cells = [
                cell.strip()
                for cell in next(csv.reader([line], delimiter=follows[0] if follows else ",", skipinitialspace=True))
            ]
            if not any(cells) or cells[0].startswith("#"):
                continue
            network, unsafe, *rest = cells
            if not network or not unsafe or any(rest[1:]):
                raise ValueError
            instances.append(Instance(network, unsafe, float(rest[0].replace(",", ".")) if any(rest) else None))
        except (ValueError, csv.Error) as error:
            raise LipjaxError(f"{path}: line {number} is not NETWORK,PROPERTY,SECONDS") from error
    return instances
