"""`guard`: the votes decide the clear cases, and any classifier the close calls.

The advisor adds between 0 and the reach to each logit, so whatever it computes it lowers no margin by more than that.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn, Self

import numpy as np

from lipjax.data.texts import Texts
from lipjax.data.values import as_column, as_texts
from lipjax.errors import LipjaxError, require_range
from lipjax.runtime.schedule import growing_parts
from lipjax.store.folder import digest_of
from lipjax.store.jobs import Job, predicted
from lipjax.text.certificates import certify_job
from lipjax.text.explanations import Explanation, explained
from lipjax.text.jobs import Reading
from lipjax.text.model import TextModel
from lipjax.text.outside import Outside
from lipjax.text.result import Result, decided
from lipjax.text.threats import TextThreat
from lipjax.text.votes.network import Votes
from lipjax.text.wrapped import FIRST_ASKED, WrappedModel, chances

MOST_SWAY = 1000
# The reach and the chances are multiples of these, so that no sum is rounded.
_REACH_STEP, _CHANCE_STEP = 2.0**-10, 2.0**-14
_ROWS_IN_A_STEP = 8192
_CLAIM = " It holds whatever the advisor answers. An advised row has no proof, not even for free changes."


def _chosen(texts: Texts, rows: np.ndarray) -> list[str]:
    return [texts[row] for row in rows] if isinstance(texts, Sequence) else texts.take(rows).to_pylist()


class GuardedModel(Reading):
    """A model of votes with an advisor, as `guard` gives it.

    Args:
        model: The votes.
        advisor: What decides the close calls.
        sway: The most that it moves a lead, in edits.
        columns: That of its scores for each class. For one of several labels, only that label's.

    >>> import lipjax
    >>> guarded = lipjax.guard(lipjax.load("news"), lambda texts: [[0, 1, 0, 0]] * len(texts))
    >>> guarded.sway, guarded.class_names[guarded.predict(["."])[0]]
    (1.0, 'Sports')
    """

    def __init__(self, model: TextModel, advisor: Outside, sway: float, columns: Sequence[int]) -> None:
        super().__init__(len(model.classes), model.class_table, model.provenance)
        require_range("the sway", sway, 0.0, MOST_SWAY)
        self.model, self.advisor, self.sway, self._columns = model, advisor, float(sway), tuple(columns)

    @property
    def threat(self) -> TextThreat:
        return self.model.threat

    @property
    def reach(self) -> np.ndarray:
        """The most that the advisor moves a margin, in votes. With several labels, one for each."""
        networks: Any = self.model.network.members or [self.model.network]
        return np.floor(self.sway * np.array([one.per_edit for one in networks]) / _REACH_STEP) * _REACH_STEP

    def with_sway(self, sway: float) -> Self:
        return type(self)(self.model, self.advisor, sway, self._columns)

    def muted(self) -> Self:
        """The same with an advisor that says nothing. It has the same radii."""
        mute = Outside(lambda texts: np.full((len(texts), self.advisor.n_classes), np.nan))
        mute.n_classes = self.advisor.n_classes
        return type(self)(self.model, mute, self.sway, self._columns)

    def with_bias(self, bias: Mapping[Any, float]) -> Self:
        return type(self)(self.model.with_bias(bias), self.advisor, self.sway, self._columns)

    def _of_label(self, index: int) -> "GuardedModel":
        return GuardedModel(self.model.of_label(self.labels[index]), self.advisor, self.sway, [self._columns[index]])

    def _is_close(self, margins: np.ndarray) -> np.ndarray:
        return (margins <= self.reach[None]) & (self.reach[None] > 0)

    def close_calls(self, votes: np.ndarray) -> np.ndarray:
        """[texts, decisions]: where the advisor can matter."""
        return self._is_close(abs(votes) if self.labels else predicted(votes)["margin"][:, None])

    def opinions(self, texts: Texts, is_close: np.ndarray) -> np.ndarray:
        """[texts, classes]: the share of the reach that each logit gains. The advisor sees only the close calls."""
        rows, found = np.flatnonzero(is_close.any(axis=1)), np.zeros((len(texts), len(self.classes)))
        scores, is_by_label = self.advisor(_chosen(texts, rows)), bool(self.labels) or len(self._columns) == 1
        is_nan = np.isnan(scores[:, self._columns]) if is_by_label else np.isnan(scores).any(axis=1, keepdims=True)
        own = np.rint(chances(np.nan_to_num(scores), is_by_label)[:, self._columns] / _CHANCE_STEP) * _CHANCE_STEP
        own = 2 * own - 1 if self.labels else np.c_[1 - own, own] if is_by_label else own
        found[rows] = np.where(is_nan, 0, own)
        return found

    def swayed(self, votes: np.ndarray, opinions: np.ndarray) -> np.ndarray:
        return votes + self.reach[None] * opinions * self.close_calls(votes)

    def _logits_and_close_calls(self, texts: Texts) -> tuple[np.ndarray, np.ndarray]:
        is_close = self.close_calls(votes := self.model.logits(texts))
        return self.swayed(votes, self.opinions(texts, is_close)), is_close

    def logits(self, texts: Iterable[str]) -> np.ndarray:
        """Those of the votes, and on a close call the reach times the advisor's probabilities as well."""
        return self._logits_and_close_calls(as_column(texts))[0]

    def _predictions(self, texts: Texts) -> Iterator[dict[str, Any]]:
        for part in growing_parts(len(texts), FIRST_ASKED):
            logits, is_close = self._logits_and_close_calls(texts[part])
            yield self._decided(logits) | {"sway": self.sway, "advised": is_close.any(axis=1)}

    def _advised(self, texts: Texts, result: Result) -> Result:
        """From the result of the votes, whose bounds have paid the reach."""
        is_close = self._is_close(result.margin[:, None] if result.label_margin is None else abs(result.label_margin))
        rows = np.flatnonzero(is_close.any(axis=1))
        logits = self.logits(_chosen(texts, rows))
        result.prediction[rows], result.margin[rows] = decided(logits, bool(self.labels)).values()
        result.margin_bound[rows], result.radius[rows] = -np.inf, 0
        if result.label_margin is not None:
            result.label_margin[rows] = logits
        # A search's witness needs a hostile advisor, which this one may not be.
        if witnesses := {row: witness for row, witness in enumerate(result.witness) if witness is not None}:
            for row, found in zip(witnesses, self.predict(list(witnesses.values())), strict=True):
                if found == result.prediction[row]:
                    result.witness[row] = result.witness_distance[row] = None
        return replace(result, sway=self.sway, advised=is_close if self.labels else is_close[:, 0])

    def certify_job(self, options: Mapping[str, Any]) -> Job:
        if options.get("method") == "rs-del":
            return super().certify_job(options)
        job = certify_job(self.model, options, self.reach[None, :, None] if self.labels else float(self.reach[0]))

        def results(inputs: Iterable[str]) -> Iterator[Result]:
            texts = as_column(inputs)
            for part in growing_parts(len(texts), FIRST_ASKED):
                done = part.start
                for result in job.results(texts[part]):
                    yield self._advised(texts[done : (done := done + len(result))], result)

        return job._replace(results=results, claim=job.claim + _CLAIM, step=job.step or _ROWS_IN_A_STEP)

    def job(self, task: str, **options: Any) -> Job:
        job = super().job(task, **options)

        def attacked(inputs: Iterable[str]) -> Iterator[Result]:
            texts, done = as_texts(inputs), 0
            for result in job.results(texts):
                is_close = self.close_calls(self.model.logits(texts[done : (done := done + len(result))]))
                yield replace(result, sway=self.sway, advised=is_close if self.labels else is_close[:, 0])

        return job._replace(results=attacked) if task == "attack" else job

    def probabilities(self, texts: Iterable[str]) -> NoReturn:
        raise LipjaxError("a guard is not calibrated; take the probabilities of its model or of its advisor")

    def explain(self, texts: Iterable[str], label: Any = None) -> list[Explanation]:
        listed = as_texts(texts)
        index = self.model.label_index(label)
        return list(map(partial(explained, self.model, index), listed, self.logits(listed), self.model.logits(listed)))

    def digest(self) -> str:
        advisor = [self.advisor.fingerprint(), self._columns, self.sway]
        return digest_of({"model": self.model.digest(), "advisor": advisor}, {})


def guard(
    model: TextModel, advisor: Any, sway: float = 1.0, *, class_names: Sequence[str] | None = None
) -> GuardedModel:
    """Let any classifier decide the close calls, with a certificate for the whole that holds whatever it computes.

    Each logit gains `sway` times the worth of one edit, times the advisor's probability of that class. Where the votes
    lead by more than that can undo, the advisor is not asked. So a radius shrinks by about the sway.

    Args:
        model: A model of votes, for any threat.
        advisor: Anything that `wrap` takes, or another model. A row of its [texts, classes] scores is read as
            probabilities if it can be, and otherwise as logits. A row with NaN has no say.
        sway: The most that the advisor moves a lead, in edits.
        class_names: The advisor's classes in the model's terms. By default they are matched by their own names, and
            those of a plain function are taken to be in the order of `model.classes`.

    Returns:
        A model for `predict`, `certify`, `attack`, `explain`, `run` and `stream`.

    >>> import lipjax
    >>> guarded = guard(lipjax.load("news"), lambda texts: [[1, 0, 0, 0]] * len(texts))
    >>> result = lipjax.certify(guarded, ["The striker scored twice as the champions won the cup final.", "."])
    >>> (result.radius > 0).tolist(), result.advised.tolist()
    ([True, False], [False, True])
    """
    if not (isinstance(model, TextModel) and (isinstance(model.network, Votes) or model.network.members)):
        raise LipjaxError("the guard needs a text model of votes, such as lipjax train gives by default")
    require_range("the sway", sway, 0.0, MOST_SWAY)
    is_wrapped = isinstance(advisor, WrappedModel) and class_names is None
    outside = advisor.outside if is_wrapped else Outside(advisor, class_names)
    return GuardedModel(model, outside, sway, outside.columns_for(model.class_table))
