"""Reproduce the LipsLev paper: read its authors' weights, and evaluate its formula."""

import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from lipjax.data.arrays import read_arrays
from lipjax.data.labels import with_names
from lipjax.data.values import as_texts
from lipjax.errors import LipjaxError
from lipjax.keywords import ClassNames, PathLike
from lipjax.text.lipslev.network import LipsLev
from lipjax.text.lipslev.published import from_state_dict, published_radius
from lipjax.text.model import TextModel


def import_weights(weights: PathLike, alphabet: PathLike, p: float = 2, class_names: ClassNames = None) -> TextModel:
    """Read a model that was trained with the authors' code, LIONS-EPFL/LipsLev.

    Args:
        weights: Its state dict, saved as .npz.
        alphabet: A JSON map from each character to its row of the embedding.
        p: The norm that it was trained with: 1, 2 or infinity.
        class_names: The name of each output.

    Returns:
        A model that `certify` bounds soundly, and that `paper_radius` takes too.

    >>> import tempfile
    >>> state = {"emb.weight": np.eye(3, k=-1), "conv0.weight": np.ones((4, 3, 2)), "C.weight": np.eye(2, 4)}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.savez(f"{folder}/weights.npz", **state)
    ...     _ = Path(folder, "alphabet.json").write_text('{"a": 1, "b": 2}')
    ...     import_weights(f"{folder}/weights.npz", f"{folder}/alphabet.json").classes
    [0, 1]
    """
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

    Args:
        model: A LipsLev model.
        texts: [texts] strings.

    Returns:
        [texts] radii.

    >>> import lipjax
    >>> paper_radius(lipjax.load("news-lipslev"), [""]).tolist()
    [0]
    """
    network = model.network
    if not isinstance(network, LipsLev):
        raise LipjaxError("the published formula applies only to LipsLev models")
    parts = model.map_tokens(lambda tokens: published_radius(network, tokens), as_texts(texts))
    return np.concatenate(parts)
