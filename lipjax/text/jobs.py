"""What all classifiers of texts offer to a run."""

import abc
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from lipjax.data.labels import Label
from lipjax.data.opening import open_texts, with_labels_of
from lipjax.data.texts import Texts
from lipjax.errors import LipjaxError
from lipjax.store.jobs import Job, prediction_job
from lipjax.store.model import Model
from lipjax.text.attacks import attack_job
from lipjax.text.by_label import label_by_label
from lipjax.text.certificates import certify_job
from lipjax.text.classifiers import Classifier, threat_of
from lipjax.text.result import decided
from lipjax.text.threats import TextThreat


def _of_one_decision(classifier: Any, task: str, options: Mapping[str, Any]) -> Job:
    if task == "attack":
        return attack_job(classifier, **options)
    return classifier.certify_job(options) if isinstance(classifier, Reading) else certify_job(classifier, options)


def text_job(classifier: Classifier, task: str, **options: Any) -> Job:
    """To certify or to attack."""
    labels = classifier.labels if isinstance(classifier, Reading) else ()
    job = _of_one_decision(classifier, task, options)
    method, results = "charmer" if task == "attack" else options.get("method", "lipschitz"), job.results
    # The one-pass bound takes all labels at once.
    if isinstance(classifier, Reading) and labels and method != "lipschitz":
        results = label_by_label([_of_one_decision(classifier.of_label(one), task, options) for one in labels])
    own = threat_of(classifier)
    threat = TextThreat(options.get("unit", own.unit)) if method in ("charmer", "rs-del") else own
    if threat == TextThreat() and not labels:
        return job
    return job._replace(results=lambda texts: (replace(part, threat=threat, labels=labels) for part in results(texts)))


class Reading(Model):
    """A model that reads texts."""

    input_column = "text"

    @property
    def threat(self) -> TextThreat:
        """What its radii count."""
        return TextThreat()

    @property
    def labels(self) -> tuple[Label, ...]:
        """Those that each have a decision of their own, if a text can have several."""
        return self.class_table.labels if self.class_table.is_multi_label else ()

    def _index_of(self, label: Label, subject: str) -> int:
        if (index := self.class_table.index_of(label)) is None:
            raise LipjaxError(f"{subject} {label!r}, but the classes are {self.class_table.listing()}")
        return index

    @abc.abstractmethod
    def _of_label(self, index: int) -> Any: ...

    def of_label(self, label: Label) -> Any:
        """Of a multi-label model, the classifier of one label, with the classes off and on."""
        if not self.labels:
            raise LipjaxError("this model gives each text one class, and has no separate labels")
        return self._of_label(self._index_of(label, "there is no label"))

    def _decided(self, logits: Any) -> dict[str, Any]:
        return decided(logits, bool(self.labels)) | {f"margin_{x}": logits[:, at] for at, x in enumerate(self.labels)}

    @abc.abstractmethod
    def _predictions(self, texts: Texts) -> Iterator[dict[str, Any]]:
        """The columns of `predict`, for consecutive parts of the texts."""

    def certify_job(self, options: Mapping[str, Any]) -> Job:
        return certify_job(self, options)

    def job(self, task: str, **options: Any) -> Job:
        return prediction_job(self._predictions, options) if task == "predict" else text_job(self, task, **options)

    def open(self, data: Any, options: Mapping[str, Any], labels: Any = None) -> Any:
        trained_with = {name: value for name, value in self.provenance.items() if name == "label_separator"}
        return open_texts(data, with_labels_of(self.class_table, {**trained_with, **options}), labels=labels)
