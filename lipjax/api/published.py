"""Reproduce the LipsLev paper: read its authors' weights, and evaluate its formula."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lipjax.api.inputs import as_texts
from lipjax.api.model import with_names
from lipjax.api.text_model import TextModel
from lipjax.data.arrays import read_arrays
from lipjax.errors import LipjaxError
from lipjax.text.lipslev.network import LipsLev
from lipjax.text.lipslev.published import from_state_dict, published_radius


def import_weights(
    weights: str | os.PathLike[str],
    alphabet: str | os.PathLike[str],
    p: float = 2,
    class_names: Sequence[str] | Mapping[Any, str] | None = None,
) -> TextModel:
    """Read a state dict of LIONS-EPFL/LipsLev, saved as .npz, and a JSON map from characters to its rows."""
    with Path(weights).open("rb") as file:
        state = read_arrays(file, Path(weights))
    try:
        rows = json.loads(Path(alphabet).read_bytes())
    except (ValueError, RecursionError) as error:
        raise LipjaxError(f'{alphabet}: not JSON ({error}); write it as {{"a": 1, "b": 2}}') from error
    try:
        network, characters = from_state_dict(state, rows, p)
    except LipjaxError as error:
        raise LipjaxError(f"{weights} with {alphabet}: {error}") from error
    return TextModel(network, characters, with_names(range(network.n_classes), class_names), {"imported": True})


def paper_radius(model: TextModel, texts: Iterable[str]) -> np.ndarray:
    """The radius by the formula of the LipsLev paper, for reproducing its figures.

    It proves nothing: its constant does not bound insertions and deletions. Use `certify` for that.
    """
    network = model.network
    if not isinstance(network, LipsLev):
        raise LipjaxError("the published formula applies only to LipsLev models")
    parts = model.map_tokens(lambda tokens: published_radius(network, tokens), as_texts(texts))
    return np.concatenate(parts)
