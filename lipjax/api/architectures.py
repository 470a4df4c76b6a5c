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
    from lipjax.training.recipe import Recipe, Trials


class Architecture(NamedTuple):
    network: type[Network]
    recipe_name: str
    """Named, not imported, so that certifying does not wait for Optax."""
    folds: bool = True
    """Whether its alphabet has the free changes."""
    tunes: bool = False
    """Whether its recipe comes from trials on validation rows."""

    def recipe(
        self, corpus: "Corpus", options: TrainOptions, validation: "Corpus | None", trials: "Trials"
    ) -> "Recipe":
        return resolve_name(self.recipe_name)(corpus, options, *(validation, trials) * self.tunes)


ARCHITECTURES = {
    "vote": Architecture(NgramVotes, "lipjax.text.votes.tuning:tuned_recipe", tunes=True),
    "attention": Architecture(AttentionVotes, "lipjax.text.votes.training:module_recipe"),
    "module": Architecture(ModuleVotes, "lipjax.text.votes.training:module_recipe"),
    "words": Architecture(WordVotes, "lipjax.text.votes.training:words_recipe", folds=False),
    "lipslev": Architecture(LipsLev, "lipjax.text.lipslev.training:lipslev_recipe", folds=False),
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
