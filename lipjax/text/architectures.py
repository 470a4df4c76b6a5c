"""The table of text architectures. Their names appear in options and in stored models."""

from typing import NamedTuple

from lipjax.errors import LipjaxError
from lipjax.text.lipslev.network import LipsLev
from lipjax.text.network import Network
from lipjax.text.votes.attention import AttentionVotes
from lipjax.text.votes.modules import ModuleVotes
from lipjax.text.votes.ngrams import NgramVotes
from lipjax.text.votes.words import WordVotes


class Architecture(NamedTuple):
    """What only training needs is named, not imported, so that certifying does not wait for Optax or Unicode's data."""

    network: type[Network]
    recipe: str
    """A function of a corpus, the options, any validation rows and the trials."""
    alphabet: str = "lipjax.text.folding:folding_alphabet"
    """A function of a census and the options."""


_VOTES, _LIPSLEV = "lipjax.text.votes.training", "lipjax.text.lipslev.training"
ARCHITECTURES = {
    "vote": Architecture(NgramVotes, "lipjax.text.votes.tuning:tuned_recipe"),
    "attention": Architecture(AttentionVotes, f"{_VOTES}:module_recipe"),
    "module": Architecture(ModuleVotes, f"{_VOTES}:module_recipe"),
    "words": Architecture(WordVotes, f"{_VOTES}:words_recipe", f"{_VOTES}:words_alphabet"),
    "lipslev": Architecture(LipsLev, f"{_LIPSLEV}:lipslev_recipe", f"{_LIPSLEV}:lipslev_alphabet"),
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
