"""The classifiers of scikit-learn and of Hugging Face, as functions from texts to scores."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lipjax.data.labels import Classes, as_label, typed_together
from lipjax.errors import LipjaxError, import_extra
from lipjax.keywords import ScoreFunction
from lipjax.text.calibration import log_softmax

_TEXTS_IN_A_PASS = 32


class Adapted(NamedTuple):
    scores: ScoreFunction
    """Log-probabilities. With several labels, the chance of each."""
    classes: Classes | None
    fingerprint: Any
    """A function whose result changes when the classifier does."""


def numbered(count: int, is_multi_label: bool = False, names: Sequence[str] = ()) -> Classes:
    if count < 2:
        raise LipjaxError("the classifier gives one score for a text; it needs one for each class, and two at least")
    return Classes(tuple(range(count)), tuple(names or map(str, range(count))), is_multi_label, are_assumed=True)


def _sigmoid(scores: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -scores))


def _dense(values: Any) -> np.ndarray:
    return np.asarray(values.toarray() if hasattr(values, "toarray") else values)


def _estimator_scores(estimator: Any, texts: list[str]) -> np.ndarray:
    """What `predict` says comes first, since a tuned threshold or Platt's scaling can disagree with the scores."""
    inputs = texts
    if len(getattr(estimator, "steps", ())) > 1:  # Both calls then share the features.
        inputs, estimator = estimator[:-1].transform(texts), estimator[-1]
    chosen = _dense(estimator.predict(inputs))
    is_chosen = chosen > 0 if chosen.ndim > 1 else chosen[:, None] == estimator.classes_
    if hasattr(estimator, "predict_proba"):
        chances = estimator.predict_proba(inputs)
        chances = np.stack([own[:, -1] for own in chances], axis=1) if isinstance(chances, list) else _dense(chances)
        scores = chances if chosen.ndim > 1 else np.log(np.maximum(chances, 1e-300, dtype=float))
    else:
        leads = np.asarray(estimator.decision_function(inputs) if hasattr(estimator, "decision_function") else 0, float)
        leads = np.stack([0 * leads, leads], axis=1) if np.ndim(leads) == 1 else leads
        leads = leads if np.shape(leads) == is_chosen.shape else 80 * (is_chosen - 0.5)
        scores = _sigmoid(leads) if chosen.ndim > 1 else log_softmax(leads)
    if chosen.ndim > 1:
        return np.where((scores > 0.5) == is_chosen, scores, 0.5 + 1e-3 * (is_chosen - 0.5))
    is_overruled = is_chosen & (scores.argmax(axis=1) != is_chosen.argmax(axis=1))[:, None]
    return np.where(is_overruled, scores.max(axis=1, keepdims=True) + 1e-3, scores)


def hash_of(estimator: Any) -> str:
    return import_extra("joblib", "sklearn").hash(estimator)


def of_estimator(estimator: Any) -> Adapted:
    if (labels := getattr(estimator, "classes_", None)) is None:
        raise LipjaxError(f"the {type(estimator).__name__} has no classes_; give a classifier that is fitted")
    try:
        is_multi_label = np.ndim(_dense(estimator.predict(["a text"]))) > 1
    except Exception as error:
        raise LipjaxError(
            f"the {type(estimator).__name__} cannot predict a list of texts ({error!r:.100}); "
            "give a Pipeline that starts with its vectoriser"
        ) from error
    spelled = () if is_multi_label else tuple(as_label(label, "the classifier") for label in labels)
    classes = Classes(spelled, tuple(map(str, spelled))) if spelled else numbered(len(labels), is_multi_label=True)
    return Adapted(
        partial(_estimator_scores, estimator), replace(classes, are_assumed=True), partial(hash_of, estimator)
    )


def _is_multi_label(config: Any) -> bool:
    return config.problem_type == "multi_label_classification"


def _pipeline_scores(pipeline: Any, texts: list[str]) -> np.ndarray:
    """A text that is longer than the model reads is cut, as its tokeniser cuts it."""
    config, tokeniser = pipeline.model.config, pipeline.tokenizer
    longest = min(tokeniser.model_max_length, getattr(config, "max_position_embeddings", None) or 2**20)
    can_pad = tokeniser.pad_token_id is not None and getattr(config, "pad_token_id", None) is not None
    order = sorted(range(len(texts)), key=lambda row: len(texts[row]))  # Spares padding.
    answers = pipeline(
        [texts[row].encode(errors="replace").decode() for row in order],
        top_k=None,
        function_to_apply="none",
        truncation=True,
        max_length=longest,
        batch_size=_TEXTS_IN_A_PASS if can_pad else 1,
    )
    logits = np.empty((len(texts), config.num_labels))
    for row, answer in zip(order, answers, strict=True):
        by_name = {one["label"]: one["score"] for one in answer}
        logits[row] = [by_name[config.id2label[index]] for index in range(config.num_labels)]
    return _sigmoid(logits) if _is_multi_label(config) else log_softmax(logits)


def _weights_of(model: Any) -> str:
    """A sample of them tells models apart."""
    samples = (weights.detach().flatten()[::97].float().cpu().numpy().tobytes() for weights in model.parameters())
    return hashlib.sha256(b"".join(samples)).hexdigest()


def of_pipeline(pipeline: Any) -> Adapted:
    if not any(kind.__name__ == "TextClassificationPipeline" for kind in type(pipeline).__mro__):
        raise LipjaxError(f"a {type(pipeline).__name__} gives no class for a text; give one for text-classification")
    config = pipeline.model.config
    names = [config.id2label[index] for index in range(config.num_labels)]
    classes = numbered(len(names), _is_multi_label(config), names)
    if isinstance((labels := typed_together(names))[0], int):  # Such as stars from 1 to 5, which are not the indices.
        classes = Classes(tuple(labels), classes.names, classes.is_multi_label)
    return Adapted(partial(_pipeline_scores, pipeline), classes, partial(_weights_of, pipeline.model))


def pretrained(name: str) -> Any:
    """The pipeline of a hub's model or a folder. It reads only safetensors, and runs none of the model's own code."""
    import_extra("torch", "hf")
    transformers = import_extra("transformers", "hf")
    logging, level = transformers.logging, transformers.logging.get_verbosity()
    had_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        model, loaded = transformers.AutoModelForSequenceClassification.from_pretrained(
            name, trust_remote_code=False, use_safetensors=True, output_loading_info=True
        )
        tokeniser = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise LipjaxError(
            f"hf:{name}: cannot be opened from safetensors and without its own code ({cause:.200}); "
            "check the name, or open it in a module of yours and give python:MODULE:NAME"
        ) from error
    finally:
        logging.set_verbosity(level)
        if had_bars:
            logging.enable_progress_bar()
    # The library would make up random weights, or a vocabulary of nothing but special tokens.
    if loaded["missing_keys"]:
        raise LipjaxError(f"hf:{name}: has no weights for {min(loaded['missing_keys'])}; give a trained classifier")
    if len(tokeniser) <= len(tokeniser.all_special_ids):
        raise LipjaxError(f"hf:{name}: has no tokeniser; save that into the folder too")
    return transformers.pipeline("text-classification", model=model, tokenizer=tokeniser)
