"""Read .npz files without pickle."""

import zipfile
import zlib
from pathlib import Path
from typing import BinaryIO

import numpy as np

from lipjax.errors import LipjaxError

MAX_UNPACKED_BYTES = 2**30


def read_arrays(file: BinaryIO, name: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_UNPACKED_BYTES >> 20:,} MiB")
            return {
                member.removesuffix(".npy"): np.lib.format.read_array(archive.open(member), allow_pickle=False)
                for member in archive.namelist()
            }
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, MemoryError, NotImplementedError) as error:
        raise LipjaxError(f"{name}: not a usable .npz file ({error}); write it with numpy.savez") from error
