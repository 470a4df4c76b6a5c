"""The table of text architectures. Their names appear in options and in stored models."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

from lipjax.errors import LipjaxError
from lipjax.text.lipslev.network import LipsLev
from lipjax.text.network import Network
from lipjax.text.options import TrainOptions
from lipjax.text.votes.attention import AttentionVotes
from lipjax.text.votes.modules import ModuleVotes
from lipjax.text.votes.ngrams import NgramVotes
from lipjax.text.votes.words import WordVotes

if TYPE_CHECKING:
    from lipjax.text.corpus import Corpus
    from lipjax.training.recipe import Recipe


class Architecture(NamedTuple):
    network: type[Network]
    recipe_name: str
    """Named, not imported, so that certifying does not wait for Optax."""
    drops_unknown: bool
    rarest_character: float
    """Characters with a smaller share of the training data count as unknown."""
    keeps_case: bool = False

    def recipe(self, corpus: "Corpus", options: TrainOptions) -> "Recipe":
        return resolve_name(self.recipe_name)(corpus, options)


ARCHITECTURES = {
    "vote": Architecture(NgramVotes, "lipjax.text.votes.ngram_training:ngram_recipe", False, 0.0, keeps_case=True),
    "attention": Architecture(AttentionVotes, "lipjax.text.votes.training:module_recipe", False, 0.0),
    "module": Architecture(ModuleVotes, "lipjax.text.votes.training:module_recipe", False, 0.0),
    "words": Architecture(WordVotes, "lipjax.text.votes.training:words_recipe", False, 0.0),
    # A rare character's row is hardly trained, yet it counts in the constant as much as any other.
    "lipslev": Architecture(LipsLev, "lipjax.text.lipslev.training:lipslev_recipe", True, 1e-5),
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
