"""The table of text architectures. Their names appear in options and in stored models."""

from typing import NamedTuple

from lipjax.errors import LipjaxError
from lipjax.text.lipslev.network import LipsLev
from lipjax.text.network import Network
from lipjax.text.votes.attention import AttentionVotes
from lipjax.text.votes.flags import FlagVotes
from lipjax.text.votes.modules import ModuleVotes
from lipjax.text.votes.ngrams import NgramVotes
from lipjax.text.votes.panel import Panel, WordPanel
from lipjax.text.votes.word_pairs import WordPairVotes
from lipjax.text.votes.words import WordVotes


class Architecture(NamedTuple):
    """What only training needs is named, not imported, so that certifying does not wait for Optax or Unicode's data."""

    network: type[Network]
    recipe: str
    """A function of a corpus, the options, any validation rows and the trials."""
    alphabet: str = "lipjax.text.folding:folding_alphabet"
    """A function of a census and the options."""
    panel: type[Panel] = Panel
    """What holds one such network for each of several labels."""


_FOLDING, _TUNED = "lipjax.text.folding", "lipjax.text.votes.tuning:tuned_recipe"
_VOTES, _LIPSLEV = "lipjax.text.votes.training", "lipjax.text.lipslev.training"
ARCHITECTURES = {
    "vote": Architecture(NgramVotes, _TUNED),
    "attention": Architecture(AttentionVotes, f"{_VOTES}:module_recipe"),
    "module": Architecture(ModuleVotes, f"{_VOTES}:module_recipe"),
    "words": Architecture(WordVotes, f"{_VOTES}:words_recipe", f"{_VOTES}:words_alphabet"),
    "lipslev": Architecture(LipsLev, f"{_LIPSLEV}:lipslev_recipe", f"{_LIPSLEV}:lipslev_alphabet"),
    "flag": Architecture(FlagVotes, "lipjax.text.votes.flag_training:flag_recipe", f"{_FOLDING}:flag_alphabet"),
    "word-pairs": Architecture(WordPairVotes, _TUNED, f"{_FOLDING}:word_alphabet", WordPanel),
    "labels": Architecture(Panel, ""),
    "word-labels": Architecture(WordPanel, ""),
}


def architecture(name: str) -> Architecture:
    if name not in ARCHITECTURES:
        raise LipjaxError(f"unknown architecture {name!r}; choose one of {', '.join(ARCHITECTURES)}")
    return ARCHITECTURES[name]


def name_of(network: Network) -> str:
    for name, entry in ARCHITECTURES.items():
        if type(network) is entry.network:
            return name
    raise LipjaxError(f"{type(network).__name__} is not an architecture that a model folder can hold")
