"""The model folder: `model.json`, and the weights file that it names by digest.

Replacing `model.json` is the one step that switches from an old model to a new one.
"""

import hashlib
import io
import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lipjax.data.arrays import read_arrays
from lipjax.data.atomic import new_folder, real_path, replacing
from lipjax.errors import LipjaxError
from lipjax.keywords import PathLike

FORMAT = "lipjax-model"
# Format 2 only adds entries, whose absence means what format 1 did.
FORMAT_VERSION = 2
DESCRIPTION = "model.json"
BUNDLED = ("news", "news-lipslev")
_WEIGHTS = re.compile(r"weights-[0-9a-f]{16}\.npz")


class StoredModel(NamedTuple):
    path: Path
    description: dict[str, Any]
    arrays: dict[str, np.ndarray]


def damaged(path: Path, cause: object) -> LipjaxError:
    detail = f"{cause} is missing" if isinstance(cause, KeyError) else cause
    return LipjaxError(f"{path}: the model is damaged ({detail}); restore it from a copy or make it again")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _description_digest(description: Mapping[str, Any]) -> str:
    return _digest(json.dumps({k: v for k, v in description.items() if k != "digest"}, sort_keys=True).encode())


def _weights_name(digest: str) -> str:
    return f"weights-{digest[:16]}.npz"


def is_model(path: Path) -> bool:
    try:
        return json.loads((path / DESCRIPTION).read_bytes())["format"] == FORMAT
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return False


def require_writable(path: Path) -> None:
    """Refuse a destination that holds anything but a model."""
    if real_path(path).exists() and not is_model(path) and (not path.is_dir() or any(path.iterdir())):
        raise LipjaxError(f"{path}: exists and is not a lipjax model, so it is left alone; choose another name")


def _pack(arrays: Mapping[str, Any], save: Callable[..., None] = np.savez_compressed) -> bytes:
    save(buffer := io.BytesIO(), allow_pickle=False, **{name: np.ascontiguousarray(x) for name, x in arrays.items()})
    return buffer.getvalue()


def digest_of(description: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> str:
    """It is taken before compression, which is slow and differs between versions of zlib."""
    return _description_digest({**description, "weights_sha256": _digest(_pack(arrays, np.savez))})[:16]


def _write_into(path: Path, description: Mapping[str, Any], weights: bytes) -> None:
    weights_digest = _digest(weights)
    whole = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        **description,
        "weights_sha256": weights_digest,
    }
    whole["digest"] = _description_digest(whole)
    # Not every other file of weights, since another process may be saving at this moment.
    old = (
        _weights_name(str(json.loads((path / DESCRIPTION).read_bytes()).get("weights_sha256")))
        if is_model(path)
        else ""
    )
    with replacing(path / _weights_name(weights_digest)) as file:
        file.write(weights)
    with replacing(path / DESCRIPTION) as file:
        file.write(json.dumps(whole, indent=1).encode() + b"\n")
    if _WEIGHTS.fullmatch(old) and old != _weights_name(weights_digest):
        (path / old).unlink(missing_ok=True)


def write(path: Path, description: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    require_writable(path)
    if path.exists():
        _write_into(path, description, _pack(arrays))
        return
    with new_folder(path) as draft:
        _write_into(draft, description, _pack(arrays))


def read(source: PathLike) -> StoredModel:
    path = Path(source)
    if source in BUNDLED and not is_model(path):
        path = Path(__file__).parent / "bundled" / path
    if not path.exists():
        raise LipjaxError(f"{path}: no such model; give a model folder, {' or '.join(BUNDLED)}")
    if not (path / DESCRIPTION).is_file():
        raise LipjaxError(f"{path}: not a model folder, since it has no {DESCRIPTION}; make one with lipjax train")
    if not is_model(path):
        raise damaged(path, f"{DESCRIPTION} is unreadable or not lipjax's")
    description = json.loads((path / DESCRIPTION).read_bytes())
    if (version := description.get("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise LipjaxError(f"{path}: has format version {version!r}, not 1 to {FORMAT_VERSION}; upgrade lipjax")
    # A changed alphabet or class order would load and give wrong answers.
    if description.get("digest") != _description_digest(description):
        raise damaged(path, f"{DESCRIPTION} was changed after it was saved")
    name = _weights_name(str(description.get("weights_sha256")))
    if not _WEIGHTS.fullmatch(name) or not (path / name).is_file():
        raise damaged(path, f"{name} is missing")
    weights = (path / name).read_bytes()
    if _digest(weights) != description["weights_sha256"]:
        raise damaged(path, f"{name} was changed after it was saved")
    return StoredModel(path, description, read_arrays(io.BytesIO(weights), path / name))
