"""`train`: from labelled texts to a model."""

import dataclasses
import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import lipjax
from lipjax.api.architectures import architecture
from lipjax.api.certificates import certify
from lipjax.api.folder import require_writable
from lipjax.api.inputs import as_labels, as_texts
from lipjax.api.model import TextModel, with_names
from lipjax.data.labels import Label, distinct
from lipjax.errors import LipjaxError
from lipjax.reporting.tally import Tally
from lipjax.text.alphabet import Alphabet
from lipjax.text.network import MAX_CLASSES
from lipjax.text.options import TrainOptions
from lipjax.text.recipe import Corpus
from lipjax.training.checkpoints import Checkpoints
from lipjax.training.loop import fit
from lipjax.training.split import split_validation


def _fingerprint(corpus: Corpus, options: TrainOptions) -> str:
    digest = hashlib.sha256(f"{lipjax.__version__} {options}".encode())
    for array in (*corpus.tokens, corpus.targets):
        digest.update(array.data)
    return digest.hexdigest()[:16]


def _validate(model: TextModel, texts: list[str], targets: np.ndarray) -> dict[str, Any]:
    result = certify(model, texts)
    tally = Tally(result.max_k)
    tally.add(result.prediction, targets, result.radius)
    return {"rows": len(texts), "verified_accuracy": tally.verified_accuracy().tolist()}


def train(
    texts: Iterable[str],
    labels: Iterable[Label],
    *,
    class_names: Sequence[str] | Mapping[Any, str] | None = None,
    out: str | os.PathLike[str] | None = None,
    checkpoint_seconds: float = 20,
    progress: bool = False,
    **options: Any,
) -> TextModel:
    """Train a certifiable classifier. `options` are the fields of `TrainOptions`, such as `arch` and `seed`.

    With `out` the model is saved there, and until then checkpoints go to `<out>.checkpoints`. The same call
    resumes from them, and ends with the model that an uninterrupted run gives.
    """
    settings = TrainOptions(**options)
    arch = architecture(settings.arch)
    texts, labels = as_texts(texts), as_labels(labels)
    if len(texts) != len(labels):
        raise LipjaxError(f"there are {len(texts)} texts but {len(labels)} labels")
    found = distinct(labels)
    if len(found) > MAX_CLASSES:
        raise LipjaxError(f"there are {len(found):,} labels, past the limit of {MAX_CLASSES:,}; is the column right?")
    classes = with_names(found, class_names)
    index_of = {label: index for index, label in enumerate(found)}
    targets = np.array([index_of[label] for label in labels])

    kept, held_out = split_validation(targets, settings.validation, settings.seed)
    kept_texts = [texts[row] for row in kept]
    alphabet = Alphabet.from_texts(kept_texts, arch.drops_unknown, arch.rarest_character)
    if not alphabet.spellings:
        raise LipjaxError("every training text is empty; is the column right?")
    corpus = Corpus(alphabet.encode(kept_texts), targets[kept], alphabet.size, len(found))
    recipe = arch.recipe(corpus, settings)

    checkpoints = None
    if out is not None:
        require_writable(Path(out))
        folder = Path(f"{Path(out).resolve()}.checkpoints")
        checkpoints = Checkpoints(folder, _fingerprint(corpus, settings), checkpoint_seconds)
    network = recipe.finish(fit(recipe.module, recipe.loss, recipe.optimizer, recipe.batches, checkpoints, progress))

    chosen = {name: value for name, value in dataclasses.asdict(settings).items() if value is not None}
    provenance: dict[str, Any] = {
        "lipjax": lipjax.__version__,
        "options": {name: str(value) for name, value in chosen.items()},
        "rows": len(kept),
        "steps": recipe.batches.steps,
    }
    if len(held_out):
        held_out_texts = [texts[row] for row in held_out]
        provenance["validation"] = _validate(TextModel(network, alphabet, classes), held_out_texts, targets[held_out])
    model = TextModel(network, alphabet, classes, provenance)
    if out is not None and checkpoints:
        model.save(out)
        checkpoints.discard()
    return model
