"""Decide one text under word edits, from the floors of its words' bands.

Whatever word comes beside one of the text's, their pair votes at least that word's floor, and two new words vote -1 at
least. No floor is above 0, so no deletion does worse than a substitution does by this count.
"""

from collections.abc import Sequence
from functools import cache, partial
from itertools import cycle, islice
from typing import Any

import numpy as np

from lipjax.text.baselines.charmer import POSITIONS, charmer, forward_scorer
from lipjax.text.classifiers import Scores, handicapped
from lipjax.text.edits import Finding, edit_distance
from lipjax.text.hashed_words import HashedWords, Spelling
from lipjax.text.votes.word_pairs import WordPairVotes

# The words that an attack types, the sets of words that fill a plan, and the rivals that get a plan at each budget.
TYPED_WORDS, _FILLINGS, _RIVALS = 12, 24, 3
# What a cell of the search's table costs, in characters of a forward pass.
_CELL_WORK = 10
Plan = list[tuple[int, int, int]]
"""Each entry puts a number of new words between two of the text's tokens, and removes those between them."""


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


class WordSearch:
    """`scores` is the ordinary forward pass, which alone confirms a witness. The leader loses the `handicap`."""

    def __init__(self, network: Any, alphabet: Any, scores: Scores, handicap: float = 0) -> None:
        self._network: WordPairVotes = network
        self._alphabet: HashedWords = alphabet
        self._handicap, self._strongest = handicap, cache(self._strongest_words)
        self._scores_for = partial(handicapped, scores, handicap=handicap)

    def _strongest_words(self, leader: int) -> list[list[str]]:
        """For each rival, the common words that do the most for it."""
        network, common = self._network, self._alphabet.common
        tokens = self._alphabet.encode(common)
        is_word, floors = np.flatnonzero(tokens.lengths), network.pairs(tokens.flat, leader)[1]
        alone = network.batch_logits(tokens)[is_word]
        # Among equal floors, those that also win the rival's other duels, and then the commonest.
        ranks = (np.lexsort((-alone[:, rival], floors[:, rival])) for rival in range(network.n_classes))
        return [[common[row] for row in is_word[rank[: _FILLINGS * TYPED_WORDS]]] for rank in ranks]

    def attack(self, text: str, leader: int, max_k: int, positions: int = POSITIONS) -> Finding:
        """Each word is one character to Charmer, which may type the strongest few for each rival."""
        count = -(-TYPED_WORDS // (self._network.n_classes - 1))
        typed = [word for rival, own in enumerate(self._strongest(leader)) if rival != leader for word in own[:count]]
        spelling = Spelling([*(words := text.split()), *typed])

        def scores(coded: list[str]) -> np.ndarray:
            return self._scores_for(leader)(list(map(spelling.decoded, coded)))

        search = partial(forward_scorer, scores), scores, spelling.coded(words)
        found = charmer(*search, leader, spelling.coded(typed), max_k, positions)
        witness = None if found is None else spelling.decoded(found)
        return Finding(np.full(max_k, -np.inf), witness, edit_distance(words, (witness or "").split()))

    def _worst_edits(self, tokens: np.ndarray, leader: int) -> dict[int, WorstEdits]:
        votes, floors = self._network.pairs(tokens, leader)
        _, first, counts = np.unique(tokens << 32 | np.roll(tokens, -1), return_index=True, return_counts=True)
        # A repeated pair may fall with its first copy if it helps the leader, and may stay if it does not.
        credited = np.zeros_like(votes)
        credited[first] = np.where(counts[:, None] > 1, np.maximum(votes[first], 0), votes[first])
        return {c: WorstEdits(credited[:, c], floors[:, c]) for c in range(self._network.n_classes) if c != leader}

    def _planned(self, text: str, logits: np.ndarray, one_pass: np.ndarray, work: float) -> Finding:
        words, leader, bound = text.split(), int(logits.argmax()), one_pass.copy()
        each = self._alphabet.encode(words)
        places = np.r_[0, np.flatnonzero(each.lengths) + 1]
        rivals = self._worst_edits(np.pad(each.flat, 1).astype(np.int64), leader)
        standings = self._network.standings(self._alphabet.encode([text]), logits[None])[0]
        standings[leader] -= self._handicap
        for k in range(1, len(bound) + 1):
            if (work := work - _CELL_WORK * len(places) * len(rivals)) < 0:
                break
            leads = {rival: standings[leader] - standings[rival] + own.one_more() for rival, own in rivals.items()}
            bound[k - 1] = max(bound[k - 1], min(leads.values()))
            for rival in [rival for rival in sorted(leads, key=leads.__getitem__) if leads[rival] <= 0][:_RIVALS]:
                plan, fresh = rivals[rival].plan(), self._strongest(leader)[rival]
                shifts = range(min(_FILLINGS, len(fresh)))
                for some in (own for own in (shifts[:2], shifts[2:]) if 0 < len(own) * len(text + " ") <= work):
                    tried, work = (
                        [_filled(words, places, plan, fresh[at:]) for at in some],
                        work - len(some) * len(text),
                    )
                    if (is_changed := self._scores_for(leader)(tried).argmax(axis=1) != leader).any():
                        witness = tried[is_changed.argmax()]
                        return Finding(bound, witness, edit_distance(words, witness.split()))
        return Finding(bound)

    def decide(self, text: str, logits: np.ndarray, one_pass: np.ndarray, work_limit: float) -> Finding:
        """Where the planned edits leave a gap, a greedy attack tries to close it."""
        bound, witness, distance = found = self._planned(text, logits, one_pass, work_limit / 2)
        unbroken = len(bound) if distance is None else distance - 1
        work = unbroken * (2 * len(text.split()) + POSITIONS * TYPED_WORDS) * len(text)
        if unbroken and bound[unbroken - 1] <= 0 and work <= work_limit / 2:
            _, witness, distance = self.attack(text, int(logits.argmax()), unbroken)
        return found if witness is None else Finding(bound, witness, distance)
