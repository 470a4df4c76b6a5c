"""Several labels, each with a classifier of its own for off and on."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, Self

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from lipjax.data.labels import MAX_LABELS
from lipjax.errors import LipjaxError, require_range
from lipjax.runtime.caches import per_weights
from lipjax.text.alphabet import Alphabet, Tokens
from lipjax.text.network import Network
from lipjax.text.threats import TextThreat
from lipjax.text.votes.flags import FlagVotes
from lipjax.text.votes.ngrams import NgramVotes
from lipjax.text.votes.word_pairs import WordPairVotes


def _by_label(logits: Any) -> Any:
    return logits[..., 1:] - logits[..., :1]


class Panel(Network):
    """A label's logit is the lead of on over off. Its bound has an axis of labels before that of the budgets."""

    unflagged: type[NgramVotes] = NgramVotes

    def __init__(self, members: Sequence[Network]) -> None:
        require_range("the number of labels", len(members), 2, MAX_LABELS)
        if any(one.n_classes != 2 or one.reads is not self.reads or one.threat.flags == (0,) for one in members):
            raise LipjaxError("each label needs a network of off and on, and all must read texts alike")
        self.members = nnx.List(members)
        flags = tuple(label for label, member in enumerate(members) if member.threat.flags)
        self.threat = TextThreat(members[0].threat.unit, flags)

    @property
    def width(self) -> int:
        return max(member.width for member in self.members)

    @property
    def n_classes(self) -> int:
        return len(self.members)

    @property
    def values_per_text(self) -> int:
        return max(member.values_per_text for member in self.members)

    def with_bias(self, bias: Any) -> Self:
        amounts = np.reshape(bias, self.n_classes)
        return type(self)([member.with_bias([0, x]) for member, x in zip(self.members, amounts, strict=True)])

    def as_read(self, alphabet: Alphabet) -> Alphabet:
        """What is free for every label."""
        readings = {member.as_read(alphabet) for member in self.members}
        return readings.pop() if len(readings) == 1 else alphabet

    def _alike(self) -> list[list[int]]:
        """The labels that can share their look-ups."""
        alike = defaultdict(list)
        for label, member in enumerate(self.members):
            alike[member.layout if isinstance(member, NgramVotes) else label].append(label)
        return list(alike.values())

    @per_weights
    def _joined(self) -> list[Network]:
        teams = ([self.members[label] for label in labels] for labels in self._alike())
        return [self.unflagged.side_by_side(team) if team[1:] else team[0] for team in teams]

    def teams(self) -> list[tuple[list[int], Network]]:
        """Networks that between them decide every label, each with its labels."""
        return list(zip(self._alike(), self._joined(), strict=True))

    def __call__(self, tokens: Int[Array, " length"]) -> Float[Array, " labels"]:
        return jnp.concatenate([_by_label(member(tokens)) for member in self.members])

    def _in_order(self, logits: Sequence[np.ndarray]) -> np.ndarray:
        whole = np.empty((len(logits[0]), self.n_classes))
        for labels, own in zip(self._alike(), logits, strict=True):
            whole[:, labels] = own if labels[1:] else _by_label(own)
        return whole

    def batch_logits(self, tokens: Tokens) -> np.ndarray:
        return self._in_order([team.batch_logits(tokens) for team in self._joined()])

    def evidence(self, tokens: Int[Array, " length"], max_k: int) -> list[Any]:
        return [([label], member, member.evidence(tokens, max_k)) for label, member in enumerate(self.members)]

    def batch_evidence(self, tokens: Tokens, max_k: int) -> tuple[np.ndarray, list[Any]]:
        teams = self._joined()
        logits, found = zip(*(team.batch_evidence(tokens, max_k) for team in teams), strict=True)
        return self._in_order(logits), list(zip(self._alike(), teams, found, strict=True))

    def bound(self, evidence: list[Any], k: Any) -> Any:
        parts = [
            team.bound(own, k) if labels[1:] else team.bound(own, k)[..., None, :] for labels, team, own in evidence
        ]
        order = np.argsort([label for labels, *_ in evidence for label in labels])
        return k.__array_namespace__().concat(parts, axis=-2)[..., order, :]

    def edit_constants(self, tokens: Array | None) -> NoReturn:
        raise LipjaxError("each label has its own constants; take them from model.of_label(label)")

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        members, arrays = [], dict[str, np.ndarray]()
        for label, member in enumerate(self.members):
            settings, own = member.to_stored()
            members.append(settings | {"bias": np.asarray(member.offsets()).tolist()})
            arrays |= {f"{label}.{name}": array for name, array in own.items()}
        return {"members": members}, arrays

    @classmethod
    def from_stored(cls, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray], n_tokens: int) -> Self:
        def member(label: int, own: Mapping[str, Any]) -> Network:
            named = {name.partition(".")[2]: array for name, array in arrays.items() if name.startswith(f"{label}.")}
            family = FlagVotes if "flag" in own else cls.unflagged
            return family.from_stored(own, named, n_tokens).with_bias(own["bias"])

        return cls([member(label, own) for label, own in enumerate(settings["members"])])


class WordPanel(Panel):
    unflagged, reads = WordPairVotes, WordPairVotes.reads
