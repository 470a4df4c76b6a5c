"""How far votes are hardened, and the untidy texts that they train on."""

import numpy as np
import pytest

from lipjax.text import untidy
from lipjax.text.alphabet import Alphabet
from lipjax.text.votes.tuning import Trial, _hardness


@pytest.mark.parametrize(
    ("log_losses", "least", "most"),
    [
        ([0, 0.5, 0.9, 1, 1, 1], -2, -1.7),  # One word decides.
        ([0, 0.0, 0.4, 1, 1, 1], -0.7, -0.3),
        ([0, 0.1, 0.2, 0.2, 0.2, 0.2], 0, 0),
        ([0, 0.0, 0.0, 0.0, 0.9, 0.9], 1, 1),
        ([0, 0.0, 0.0, 0.0, 0.0, 0.0], 3, 3),
    ],
)
def test_votes_are_hardened_only_as_far_as_proofs_pay_for_the_loss(log_losses, least, most):
    assert least <= _hardness(lambda step: Trial(log_losses[step + 2], 0.1 * (step + 3), []), 1, -2) <= most


def test_votes_are_softened_further_while_the_loss_falls():
    assert [_hardness(lambda step: Trial(abs(step + 4), 0.1, []), 1, lowest) for lowest in (-3.5, -9)] == [-3, -4]


def test_untidy_texts_keep_their_words():
    alphabet, texts = Alphabet(tuple("ab-"), False, blank=" "), ["a b ab", "", "b", "a a"] * 50
    flat, offsets = untidy.untidied(np.random.default_rng(0), alphabet.encode(texts), alphabet, 3)
    changed = [alphabet.spelled(tokens) for tokens in np.split(flat, offsets[1:-1])]
    assert [text.strip("-§ ").split() for text in changed] == [text.split() for text in texts]
    assert {"a b ab", "a  b  ab"} <= set(changed)
    assert any("---" in text for text in changed)
