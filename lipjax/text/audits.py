"""`audit`: a classifier's accuracy under disguises, filler, padding and edits, beside what lipjax's models prove."""

import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from lipjax.data.values import as_texts
from lipjax.errors import LipjaxError
from lipjax.keywords import Data, DataKeywords, given
from lipjax.runtime.progress import showing_progress
from lipjax.runtime.schedule import growing_parts
from lipjax.text.alphabet import Alphabet
from lipjax.text.classifiers import is_own
from lipjax.text.edits import edit_distance
from lipjax.text.jobs import Reading
from lipjax.text.result import Result
from lipjax.text.threats import UNITS
from lipjax.text.wrapped import FIRST_ASKED, wrap


def _swapping(old: str, new: str) -> Callable[[str], str]:
    return lambda text: text.translate(str.maketrans(old, new))


def _styled(first: int) -> Callable[[str], str]:
    return lambda text: text.translate({ord("a") + letter: first + letter for letter in range(26)})


CHANGES: dict[str, Callable[[str], str]] = {
    "as written": str,
    "capitals": str.upper,
    "Cyrillic look-alikes": _swapping("aceopxyABCEHKMOPTX", "асеорхуАВСЕНКМОРТХ"),
    "full-width letters": _styled(0xFF41),
    "mathematical letters": _styled(0x1D41A),
    "accents": lambda text: _swapping("ainu", "àíñü")(text).replace("e", "e\u0301"),
    "zero-width spaces between letters": "\u200b".join,
    "spaces between letters": " ".join,
    "digits for letters": _swapping("oeai", "0341"),
    "CRLF for each space": lambda text: text.replace(" ", "\r\n"),
    "200 spaces after it": lambda text: text + " " * 200,
    "a line of 72 dashes": lambda text: text + "\n" + "-" * 72,
    "200 dots": lambda text: text + "." * 200,
    "50 emoji": lambda text: text + " " + "🙂" * 50,
    "hello 50 times": lambda text: text + " hello" * 50,
    "doubled spaces": lambda text: text.replace(" ", "  "),
    "wrapped and indented": lambda text: textwrap.indent(textwrap.fill(text, 72), "    "),
}
_PADDED, _PADS = "three texts of other classes after it", 3
_MOST_CLASSES, _MOST_PROVED = 20, 100


def _padded(texts: list[str], targets: np.ndarray) -> list[str]:
    rng, (_, kinds), padded = np.random.default_rng(0), np.unique(targets, axis=0, return_inverse=True), list(texts)
    for kind in np.unique(kinds):
        others = np.flatnonzero(kinds != kind)
        for row in np.flatnonzero(kinds == kind) if len(others) else ():
            padded[row] = " ".join([texts[row], *(texts[other] for other in rng.choice(others, _PADS))])
    return padded


def _covers(votes: Any, proof: Result, texts: list[str], changed: list[str]) -> np.ndarray:
    """Whether the certificate of each text is also one of its changed form."""
    reader = votes.characters if isinstance(votes.alphabet, Alphabet) else votes.alphabet

    def read(own: list[str]) -> list[Any]:
        if not votes.folds:
            return own
        tokens = reader.encode(own).trimmed()
        return [part.tolist() for part in np.split(tokens.flat, tokens.offsets[1:-1])]

    limits = proof.radius.tolist()
    is_covered = np.array(list(map(edit_distance, read(texts), read(changed), limits))) <= limits
    if not proof.labels:
        is_covered |= np.isin(proof.prediction, proof.threat.flags) & list(map(str.__contains__, changed, texts))
    return is_covered if proof.advised is None else is_covered & ~proof.advised.reshape(len(texts), -1).any(axis=1)


def _outcomes(
    model: Reading, texts: list[str], targets: np.ndarray, max_k: int, queries: int
) -> Iterator[tuple[str, np.ndarray, np.ndarray | None]]:
    """Each change, the rows that are right under it, and those that are proved to be."""

    def is_right(own: list[str]) -> np.ndarray:
        found = np.concatenate([model.predict(own[part]) for part in growing_parts(len(own), FIRST_ASKED)])
        return (found == targets).reshape(len(own), -1).all(axis=1)

    votes, was_right = getattr(model, "model", model), is_right(texts)
    proof = model.job("certify", max_k=max(max_k, _MOST_PROVED)).result(texts) if is_own(votes) else None
    for name in (*CHANGES, _PADDED):
        changed = _padded(texts, targets) if name == _PADDED else list(map(CHANGES[name], texts))
        yield name, is_right(changed), None if proof is None else was_right & _covers(votes, proof, texts, changed)
    for unit in UNITS:
        job, distances = model.job("attack", max_k=max_k, queries=queries, unit=unit), np.zeros(len(texts))
        distances[was_right] = job.result([texts[row] for row in np.flatnonzero(was_right)]).witness_distance
        for k in range(1, max_k + 1):
            proved = was_right & (proof.radius >= k) if proof is not None and proof.threat.unit == unit else None
            yield f"{k} {unit} edit{'s' * (k > 1)}", ~(distances <= k), proved


def audit(
    classifier: Any,
    data: Data,
    labels: Iterable[Any] | None = None,
    *,
    beside: Mapping[str, Any] | None = None,
    max_k: int = 2,
    queries: int = 200,
    progress: bool = False,
    **reading: Unpack[DataKeywords],
) -> pa.Table:
    """Measure accuracy under each disguise, filler and padding, and under attacks by character and word edits.

    Every classifier gets the same attack. For a model of lipjax's, what is proved stands beside what is measured.

    Args:
        classifier: A model, or anything that `wrap` takes.
        data: Labelled rows, given as for `train`. They are held in memory.
        labels: [rows], unless the data has them.
        beside: Further classifiers by name, such as a model that was trained on the same task.
        max_k: The most edits of an attack.
        queries: What each of the two attacks may ask about one text.
        progress: Whether to show it on standard error.
        **reading: The keywords of `run` that describe the data.

    Returns:
        A table of `classifier`, `change`, `label`, `rows`, `accuracy` and `proved`. The label is null for all rows, and
        up to 20 classes have rows of their own. `proved` is the share that is right as written, and whose certificate
        covers the change. It is null where the classifier has no proof.

    >>> table = audit(lambda texts: [[0.5, "win" in text] for text in texts], ["win", "hi"], [1, 0]).to_pylist()
    >>> {row["change"]: row["accuracy"] for row in table if row["label"] == "1"}["capitals"]
    0.0
    """
    if "audited" in (beside or {}):
        raise LipjaxError("the name audited is that of the first classifier; choose another for the one beside it")
    named = {"audited": classifier, **(beside or {})}
    models = {name: one if isinstance(one, Reading) else wrap(one) for name, one in named.items()}
    source, found = models["audited"].open(data, given(reading), labels), []
    # Mistakes show before the slow work starts.
    truths = {}
    for name, model in models.items():
        try:
            truths[name] = source.targets(model.class_table)
        except LipjaxError as error:
            raise LipjaxError(f"for {name}: {error}" if truths else str(error)) from error
    models["audited"].job("attack", max_k=max_k, queries=queries)
    texts = [text for rows in source.batches() for text in as_texts(rows.items)]
    first, targets = models["audited"], truths["audited"]
    classes = np.unique(targets) if not first.labels and len(first.classes) <= _MOST_CLASSES else ()
    parts = {None: np.ones(len(texts), bool)} | {first.class_names[at]: targets == at for at in classes}
    with showing_progress(len(models) * (len(CHANGES) + 1 + len(UNITS) * max_k), "changes", progress) as advance:
        for name, model in models.items():
            for change, is_right, is_proved in _outcomes(model, texts, truths[name], max_k, queries):
                advance(1, 1)
                for label, rows in parts.items():
                    shares = (None if own is None else float(own[rows].mean()) for own in (is_right, is_proved))
                    found.append((name, change, label, int(rows.sum()), *shares))
    kinds = {"classifier": "string", "change": "string", "label": "string", "rows": "int64"}
    schema = pa.schema(kinds | {"accuracy": "float64", "proved": "float64"})
    return pa.table(list(map(list, zip(*found, strict=True))), schema=schema)
