"""The five main calls. Each only finds the domain that does the work."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from lipjax import keywords
from lipjax.audio.options import AUDIO_ARCHITECTURES
from lipjax.data.labels import Label
from lipjax.data.opening import holds_clips, take_data_keywords
from lipjax.errors import LipjaxError
from lipjax.keywords import Data, PathLike, ScoreFunction, given
from lipjax.runtime.progress import showing_progress
from lipjax.store import folder
from lipjax.store.model import Model
from lipjax.text.jobs import text_job
from lipjax.text.model import TextModel
from lipjax.text.outside import Outside
from lipjax.text.wrapped import WrappedModel

if TYPE_CHECKING:  # Speech is imported only when it is used.
    from lipjax.audio.certificates import AudioResult
    from lipjax.audio.model import AudioModel
    from lipjax.text.result import Result

Labelling = Label | Iterable[Label]
Classifier = Model | ScoreFunction | keywords.Estimator | str


@overload
def load(source: Literal["news", "news-lipslev"]) -> TextModel: ...
@overload
def load(source: PathLike, window_function: Callable[..., Any]) -> TextModel: ...
@overload
def load(source: PathLike, window_function: None = None) -> "TextModel | AudioModel": ...
def load(source: PathLike, window_function: Callable[..., Any] | None = None) -> Model:
    """Open a stored model. No code in the folder is run.

    Args:
        source: A model folder, or the bundled `news` or `news-lipslev` unless a model folder has that name.
        window_function: For a model that was trained with your own Flax module, that module again.

    Returns:
        A `TextModel` or an `AudioModel`.

    >>> load("news").class_names
    ['World', 'Sports', 'Business', 'Sci/Tech']
    """
    stored = folder.read(source)
    is_speech = stored.description.get("architecture") in AUDIO_ARCHITECTURES
    return (resolve_name("lipjax.audio.model:AudioModel") if is_speech else TextModel).opened(stored, window_function)


@overload
def train(
    inputs: Iterable[str], labels: Iterable[Labelling], **options: Unpack[keywords.TrainKeywords]
) -> TextModel: ...
@overload
def train(
    inputs: Data,
    labels: Iterable[Labelling] | None = None,
    *,
    epsilon: float,
    **options: Unpack[keywords.TrainKeywords],
) -> "AudioModel": ...
@overload
def train(
    inputs: Data, labels: Iterable[Labelling] | None = None, **options: Unpack[keywords.TrainKeywords]
) -> "TextModel | AudioModel": ...
def train(inputs: Data, labels: Iterable[Labelling] | None = None, **options: Any) -> Model:
    """Train a classifier that is built to be certified. With no options it is the best that lipjax knows how to train.

    Args:
        inputs: [rows] texts or clips. Or, without `labels`, tables, a folder or `tfds:NAME` that hold both.
        labels: [rows] strings or integers. For texts with several, [rows] lists of them, or [rows, labels] of 0 and 1.
        sample_weight: [rows] how much each row counts in the loss. Only their ratios matter, and they apply on top of
            the weights that make all classes count alike.
        optimizer: An Optax optimiser, in place of the architecture's own and of `learning_rate`.
        validation: The share of the rows to hold out. For texts, also a table or a pair of texts and labels.
        class_names: The names to show, in the order of the sorted labels or as a mapping from labels.
        out: A folder to save the model in. Until then checkpoints go to `<out>.checkpoints`, every
            `checkpoint_seconds`. The same call resumes from them, and ends with the same model.
        progress: Whether to show it on standard error.
        **options: The fields of `TrainOptions` or `AudioOptions`, and the keywords of `run` that describe the data.

    Returns:
        A `TextModel`, or for clips an `AudioModel`. Its `provenance` has the figures on the validation rows.

    >>> model = train(["what a lovely morning", "it broke down again"], ["glad", "sad"], epochs=30)
    >>> model.classes[model.predict(["lovely"])[0]]
    'glad'
    """
    from lipjax.training.session import Session  # Certifying does not wait for Optax and Orbax.

    options = given(options)
    is_speech = holds_clips(inputs, if_unclear=options.get("arch") in AUDIO_ARCHITECTURES or "epsilon" in options)
    trainer = resolve_name(f"lipjax.{'audio' if is_speech else 'text'}.trainer:train_model")
    session = Session(**{name: options.pop(name) for name in Session.__dataclass_fields__ if name in options})
    if session.out is None:
        return trainer(session, inputs, labels, options)
    folder.require_writable(Path(session.out))
    with session.with_checkpoints():
        model = trainer(session, inputs, labels, options)
        model.save(session.out)
    return model


def _result(classifier: Classifier, task: str, inputs: Data, options: dict[str, Any]) -> Any:
    if not isinstance(classifier, Model):
        outside = Outside(classifier)
        job = WrappedModel(outside).job if outside.classes else partial(text_job, outside)
    else:
        job = classifier.job
    return job(task, **given(options)).result(inputs)


@overload
def certify(
    model: Classifier,
    inputs: Iterable[str],
    max_k: int | None = None,
    method: str | None = None,
    **options: Unpack[keywords.TextKeywords],
) -> "Result": ...
@overload
def certify(
    model: Model, inputs: Data, *, epsilon: float, method: str | None = None, **options: Unpack[keywords.SpeechKeywords]
) -> "AudioResult": ...
def certify(
    model: Classifier, inputs: Data, max_k: int | None = None, method: str | None = None, **options: Any
) -> "Result | AudioResult":
    """Prove how many character edits cannot change a text's prediction, or that bounded noise cannot change a clip's.

    Args:
        model: From `load`, `train` or `guard`. `rs-del` also takes any classifier that `wrap` does.
        inputs: [rows] texts, in a list or a column. For speech a folder, or [rows] files or arrays.
        max_k: The largest radius to prove: 8 by default, and 1 for `ibp` and `brute-force`.
        method: For texts `lipschitz`, the one-pass bound and the default; `exact`, a search that also finds witnesses;
            `ibp`; `brute-force`; or `rs-del`, which is statistical. For speech `branch-and-bound`, the default;
            `crown`, which leaves out the search; or `pgd`, which only attacks, at every rival class.
        work_limit: For `exact` and `brute-force`, the windows to score for one text.
        deletion: For `rs-del`, the chance of deleting a character. It also takes the number of `samples`, the
            `confidence`, a `seed`, the `unit` to delete and the `formula`, which is `cert-ed` or `rs-del`.
        epsilon: For speech, the largest noise on each sample, as a share of the clip's peak.
        domain: `waveform`, or `features` to put the box on the scaled log-mel features.
        delta: Claim that no output moves by more than this, and not that the class stays.
        timeout: The seconds for all the work on one clip.
        find_epsilon: Also find each clip's largest certified epsilon.

    Returns:
        A `Result` for texts, or an `AudioResult` for clips, with one entry for each input.

    >>> result = certify(load("news"), ["", "The striker scored twice as the champions won the cup final."])
    >>> (result.radius > 0).tolist()
    [False, True]
    """
    return _result(model, "certify", inputs, options | {"max_k": max_k, "method": method})


@overload
def attack(
    classifier: Classifier,
    inputs: Iterable[str],
    max_k: int | None = None,
    **options: Unpack[keywords.AttackKeywords],
) -> "Result": ...
@overload
def attack(
    classifier: Model, inputs: Data, *, epsilon: float, **options: Unpack[keywords.SpeechKeywords]
) -> "AudioResult": ...
def attack(classifier: Classifier, inputs: Data, max_k: int | None = None, **options: Any) -> "Result | AudioResult":
    """Look for nearby inputs that are classified otherwise. Finding none proves nothing.

    Texts get Charmer (Abad Rocamora et al. 2024), a greedy search. Clips get PGD where CROWN does not certify them.

    Args:
        classifier: A model, or as for `wrap` a function of texts, an estimator, a pipeline or the name of one.
        inputs: As for `certify`.
        max_k: The most edits to make, 2 by default.
        positions: The likeliest places, at which each step tries every character.
        characters: What the attacker may type: by default a model's alphabet, or else printable ASCII.
        unit: What it edits: a `character` or a `word`. By default it is the model's own, or else characters.
        queries: The most texts to have scored for each input. By default it asks what it needs, about 2,000 an edit.
        epsilon: For speech, as for `certify`, with its other keywords.

    Returns:
        A `Result` with witnesses and radii of 0, or an `AudioResult`.

    >>> attack(lambda texts: [[text.count("a"), 1.5] for text in texts], ["banana"]).witness_distance
    [2]
    """
    return _result(classifier, "attack", inputs, options | {"max_k": max_k})


@overload
def export(model: Model, out: PathLike, /, *, max_k: int = 8, force: bool = False) -> Path: ...
@overload
def export(model: Model, *, out: PathLike, max_k: int = 8, force: bool = False) -> Path: ...
@overload
def export(
    model: Model,
    clips: Data,
    out: PathLike,
    *,
    epsilon: float,
    domain: str = "waveform",
    delta: float | None = None,
    timeout: float = 60,
    progress: bool = False,
    **selection: Unpack[keywords.DataKeywords],
) -> Path: ...
def export(
    model: Model, clips: Any = None, out: PathLike | None = None, *, progress: bool = False, **options: Any
) -> Path:
    """Write a text model as one ONNX file, or a speech model and its claims as ONNX and VNN-LIB, for any verifier.

    A text model's file has only standard operators, and gives the `prediction`, `margin` and `radius` of `certify`, bit
    for bit, from one text's `code_points`. For speech, an `unsat` proves what `certified` does. On the waveform a `sat`
    may lie outside the clip's own box.

    Args:
        model: The default text model, a flag, one of word edits or of several labels; or a speech model.
        clips: For speech, as for `certify`.
        out: The .onnx file, or for speech a new folder.
        max_k: The largest radius that a text model gives, 8 by default.
        force: Replace `out` even if it is no earlier export of a text model.
        epsilon: For speech, as for `certify`, and so are `domain` and `delta`.
        timeout: The seconds that the list gives each instance, 60 by default.
        progress: Whether to show it on standard error.
        **selection: `words`, `unknown` and `split`, as for `stream`.

    Returns:
        The path of the ONNX file, or for speech of the new instances.csv.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as out:
    ...     export(load("tests/stored/waveform"), [[0.0, 1.0, -1.0]], out, epsilon=0.01).read_text()
    'network.onnx,vnnlib/0.vnnlib,60\\n'
    """
    clips, out = (None, clips) if out is None else (clips, out)
    if not isinstance(out, str | os.PathLike):
        raise LipjaxError("export needs the path to write to")
    selection = take_data_keywords(options := given(options))
    with showing_progress(None, shown=progress):
        return model.export(clips, Path(out), selection, **options)
