"""Decide one text under word edits, from the floors of its words' bands.

Whatever word comes beside one of the text's, their pair votes at least that word's floor, and two new words vote -1 at
least. No floor is above 0, so no deletion does worse than a substitution does by this count.
"""

from collections.abc import Callable, Sequence
from itertools import cycle, islice

import numpy as np

from lipjax.text.edits import Finding, edit_distance
from lipjax.text.hashed_words import HashedWords
from lipjax.text.votes.word_pairs import WordPairVotes

_STRONGEST, _FILLINGS = 256, 24
# The cells of the search's table that cost as much as scoring a window.
_CELLS_IN_A_WINDOW = 0.1
Plan = list[tuple[int, int, int]]
"""Each entry puts a number of new words between two of the text's tokens, and removes those between them."""


def strongest_words(network: WordPairVotes, words: HashedWords, leader: int) -> list[list[str]]:
    """For each rival, the common words that do the most for it."""
    alone = network.batch_logits(tokens := words.encode(words.common))
    is_word = np.flatnonzero(tokens.lengths)
    floors = network.pairs(tokens.flat, leader)[1]
    # Among equal floors, those that also win the rival's other duels, and then the commonest.
    ranks = (np.lexsort((-alone[is_word, rival], floors[:, rival])) for rival in range(network.n_classes))
    return [[words.common[row] for row in is_word[rank[:_STRONGEST]]] for rank in ranks]


class WorstEdits:
    """The most that edits lower one lead. Arrays have one entry for each token, with a PAD at either end.

    `kept[k][j]` is the least change with k edits before token j, which stays. `new[k][j]` is the same where a new word
    comes right before token j, without the pair of those two.
    """

    def __init__(self, votes: np.ndarray, floors: np.ndarray) -> None:
        """`votes[j]` is what goes when token j + 1 no longer follows token j."""
        self._opening, self._votes, self._floors = floors - votes, votes, floors
        self._kept, self._new = [np.zeros(len(votes))], [np.full(len(votes), np.inf)]

    def _ways(self, k: int) -> np.ndarray:
        """To `new[k]`: by insertion or substitution, after a token that stays or after another new word."""
        inserted = np.stack([np.r_[np.inf, (self._kept[k - 1] + self._opening)[:-1]], self._new[k - 1] - 1])
        return np.r_[inserted, np.c_[[np.inf, np.inf], (inserted - self._votes)[:, :-1]]]

    def one_more(self) -> float:
        self._new.append(self._ways(len(self._new)).min(axis=0))
        self._kept.append(np.minimum.accumulate(self._new[-1] + self._floors))
        return float(self._kept[-1][-1])

    def plan(self) -> Plan:
        """For the last budget, from the end of the text to its start."""
        plan, k, place = [], len(self._new) - 1, len(self._votes) - 1
        while k:
            end = place = int(np.argmin((self._new[k] + self._floors)[: place + 1]))
            count, follows_new = 0, 1
            while follows_new:
                substitutes, follows_new = divmod(int(self._ways(k)[:, place].argmin()), 2)
                place, k, count = place - substitutes, k - 1, count + 1
            plan.append((place := place - 1, end, count))
        return plan


def _filled(words: list[str], places: np.ndarray, plan: Plan, fresh: Sequence[str]) -> str:
    """Token j is `words[places[j]]`. A word that the model does not read stays where it is."""
    edited, supply = [[word] for word in ("", *words)], iter(cycle(fresh))
    for start, end, count in plan:
        new = list(islice(supply, count))
        for place in places[start + 1 : end]:
            edited[place] = [new.pop()]
        edited[places[start]] += new
    return " ".join(word for group in edited for word in group if word)


def search_words(
    network: WordPairVotes,
    alphabet: HashedWords,
    scores: Callable[[list[str]], np.ndarray],
    strongest: Callable[[int], list[list[str]]],
    text: str,
    logits: np.ndarray,
    one_pass: np.ndarray,
    work_limit: float,
) -> Finding:
    words, leader, bound = text.split(), int(logits.argmax()), one_pass.copy()
    each = alphabet.encode(words)
    tokens, places = np.pad(each.flat, 1).astype(np.int64), np.r_[0, np.flatnonzero(each.lengths) + 1]
    votes, floors = network.pairs(tokens, leader)
    _, first, counts = np.unique(tokens << 32 | np.roll(tokens, -1), return_index=True, return_counts=True)
    # A repeated pair may fall with its first copy if it helps the leader, and may stay if it does not.
    credited = np.zeros_like(votes)
    credited[first] = np.where(counts[:, None] > 1, np.maximum(votes[first], 0), votes[first])
    standings = network.standings(alphabet.encode([text]), logits[None])[0]
    rivals = {c: WorstEdits(credited[:, c], floors[:, c]) for c in range(network.n_classes) if c != leader}
    for k in range(1, len(bound) + 1):
        if (work_limit := work_limit - len(tokens) * len(rivals) / _CELLS_IN_A_WINDOW) < 0:
            break
        leads = {rival: standings[leader] - standings[rival] + edits.one_more() for rival, edits in rivals.items()}
        bound[k - 1] = max(bound[k - 1], min(leads.values()))
        for rival in [rival for rival in sorted(leads, key=leads.__getitem__) if leads[rival] <= 0][:3]:
            plan, fresh = rivals[rival].plan(), strongest(leader)[rival]
            tried = [_filled(words, places, plan, fresh[shift:]) for shift in range(min(_FILLINGS, len(fresh)))]
            for some in filter(None, (tried[:2], tried[2:])):
                work_limit -= len(some) * len(text)
                if (is_changed := scores(some).argmax(axis=1) != leader).any():
                    return Finding(bound, witness := some[is_changed.argmax()], edit_distance(words, witness.split()))
    return Finding(bound)
