"""Tiny models, small enough to enumerate."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from flax import nnx

from lipjax.data.labels import Classes, with_names
from lipjax.text.alphabet import Alphabet
from lipjax.text.hashed_words import SPACES, HashedWords
from lipjax.text.lipslev.layers import Layers
from lipjax.text.lipslev.network import LipsLev
from lipjax.text.lipslev.weights import LipsLevWeights
from lipjax.text.model import TextModel
from lipjax.text.votes.contests import contest_of
from lipjax.text.votes.flags import FlagVotes
from lipjax.text.votes.ngrams import NgramVotes
from lipjax.text.votes.panel import Panel, WordPanel
from lipjax.text.votes.windows import WindowVotes
from lipjax.text.votes.word_pairs import WordPairVotes

NORMS = [1, 2, np.inf]
# What breaks a tokeniser that lowers, normalises, trims or counts UTF-16 units. Some are in no alphabet.
AWKWARD = "İΣς\u0301😀\0 Zi"


def wrap(network, characters, drops_unknown):
    alphabet = Alphabet.ignoring_case(list(characters), drops_unknown)
    return TextModel(network, alphabet, with_names(range(network.n_classes), None))


def folding(model):
    """The same network, with white space as its pad and with characters that are dropped."""
    alphabet = replace(model.alphabet, blank=" \n", ignored="\u200b\u0301\r")
    return TextModel(model.network, alphabet, model.class_table)


def raw_lipslev(rng, n_characters, depth, window, channels=3, n_classes=3, signs=False):
    def draw(*shape):
        return rng.choice([-1.0, 1.0], shape) if signs else rng.normal(size=shape).astype(np.float32).astype(float)

    head = draw(n_classes, channels)
    head[1] = -head[0]
    kernels = [draw(window, 2 if layer == 0 else channels, channels) for layer in range(depth)]
    return draw(n_characters, 2), kernels, head


def lipslev(seed, p=2, depth=1, window=2, characters="abc", **shape):
    weights = raw_lipslev(np.random.default_rng(seed), len(characters), depth, window, **shape)
    return wrap(LipsLevWeights(*weights, p).classifier(), characters, drops_unknown=True)


def from_tables(tables, head, characters, kernels=(), p=2):
    """A LipsLev model from its first layer's rows, taps x characters x channels."""
    tables = np.pad(np.asarray(tables, float), ((0, 0), (1, 0), (0, 0)))
    kernels = np.reshape(kernels, (-1, len(tables), tables.shape[2], tables.shape[2]))
    network = LipsLev(Layers(tables, kernels, np.asarray(head, float)), np.ones(tables.shape[1]), p)
    return wrap(network, characters, drops_unknown=True)


def ngram_votes(seed, width=3, characters="abc", n_classes=3, spread=24, lean=16, **reading):
    """Random tables that lean towards one class."""
    rng, contest = np.random.default_rng(seed), contest_of(n_classes)
    standings = contest.standings(np.eye(contest.n_channels), seed % n_classes)
    towards = np.sign(standings[:, seed % n_classes] - standings.mean(axis=1))
    scores = rng.integers(-spread, spread + 1, (256, contest.n_channels)) + lean * towards
    bands = np.clip(rng.integers(-4, 5, (512, contest.n_channels)) + 3 * towards, -4, 4)
    network = NgramVotes(scores.astype(np.int8), bands.astype(np.int8), width, n_classes, **reading)
    return wrap(network, characters, drops_unknown=False)


class ListedVotes(WindowVotes):
    """Any window function, as a list of every window's votes."""

    def __init__(self, votes):
        super().__init__(votes.ndim - 1, votes.shape[-1])
        self.listed = nnx.Variable(jnp.asarray(votes, jnp.int32))

    def cast(self, taps):
        return jnp.moveaxis(self.listed[...][tuple(taps)], -1, 1)

    def to_stored(self):
        raise NotImplementedError

    @classmethod
    def from_stored(cls, settings, arrays, n_tokens):
        raise NotImplementedError


def listed_votes(seed, width=3, characters="abc", n_classes=3, spread=20, lean=16):
    votes = 16 + np.random.default_rng(seed).integers(-spread, spread + 1, [len(characters) + 2] * width + [n_classes])
    votes[..., seed % n_classes] += lean
    return wrap(ListedVotes(votes), characters, drops_unknown=False)


def hostile_votes(seed, width=2, characters="ab", n_classes=2):
    """All-or-nothing votes, far outside the allowed range. An unknown character wins a window for class 1."""
    n_tokens = len(characters) + 2
    winners = np.random.default_rng(seed).choice(
        n_classes, [n_tokens] * width, p=[0.8] + [0.2 / (n_classes - 1)] * (n_classes - 1)
    )
    winners[(np.indices(winners.shape) == n_tokens - 1).any(axis=0)] = 1
    votes = np.where(np.eye(n_classes, dtype=bool)[winners], 1000, -1000)
    return wrap(ListedVotes(votes), characters, drops_unknown=False)


def random_text(rng, characters, length):
    return "".join(characters[index] for index in rng.integers(len(characters), size=length))


def topics(rng, count):
    """Texts about one of three topics, with labels."""
    words = {
        "fruit": ["apple", "pear", "plum", "mango", "cherry"],
        "tools": ["hammer", "wrench", "drill", "saw", "chisel"],
        "birds": ["robin", "eagle", "finch", "owl", "swift"],
    }
    labels = [list(words)[index % 3] for index in range(count)]
    return [" ".join(rng.choice([*words[label], "the", "and"], 12)) for label in labels], labels


def tokeniser(model, **parts):
    """The JSON of a Hugging Face tokeniser."""
    blank = dict.fromkeys(("truncation", "padding", "normalizer", "pre_tokenizer", "post_processor", "decoder"))
    return {"version": "1.0", "added_tokens": [], **blank, **parts, "model": model}


def _numbered(*tokens):
    return {token: index for index, token in enumerate(tokens)}


def _word_pieces(*tokens, **parts):
    model = {"type": "WordPiece", "vocab": _numbered("?", *tokens), "unk_token": "?"}
    model |= {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    return tokeniser(model, pre_tokenizer={"type": "Whitespace"}, **parts)


TOKENISERS = {
    "bpe": tokeniser(
        {
            "type": "BPE",
            "vocab": _numbered("a", "b", "ab", "ba", "aba"),
            "merges": [["a", "b"], ["b", "a"], ["ab", "a"]],
        }
    ),
    "word pieces": _word_pieces("a", "b", "aa", "ab", "ba", "aba", "##a", "##b", normalizer={"type": "Lowercase"}),
}
TOPIC_TOKENISER = _word_pieces(
    *sorted({word for text in topics(np.random.default_rng(0), 30)[0] for word in text.split()})
)


class Convolution(nnx.Module):
    def __init__(self, n_tokens, n_classes, width, rngs):
        self.embed = nnx.Embed(n_tokens, 8, rngs=rngs)
        self.hidden, self.head = nnx.Linear(8 * width, 32, rngs=rngs), nnx.Linear(32, n_classes, rngs=rngs)

    def __call__(self, tokens):
        return self.head(nnx.relu(self.hidden(self.embed(tokens).ravel())))


def _shifted(first, last, start):
    return {point: start + point - ord(first) for point in range(ord(first), ord(last) + 1)}


DISGUISES = {
    "case": str.swapcase,
    "look-alikes": lambda text: text.translate(str.maketrans("aceijopsxyABEHIKMNOPTX", "асеіјорѕхуАВЕНІКМΝΟРТХ")),
    "full width": lambda text: text.translate(_shifted("!", "~", 0xFF01) | {32: 0x3000}),
    "mathematical": lambda text: text.translate(_shifted("a", "z", 0x1D41A) | _shifted("0", "9", 0x1D7D8)),
    "accents": lambda text: text.translate(str.maketrans("aeilnoACE", "àêíłñøÅÇÉ")),
    "combining accents": lambda text: text.replace("e", "e\u0301\u0336").replace("a", "a\u0308"),
    "invisible": lambda text: "\ufeff\u202e" + "\u200b\xad".join(text) + "\U000e0041\ufe0f",
    "white space": lambda text: text.replace(" t", "\r\nt").replace(" a", "\ta").replace(" ", "\xa0"),
    "ends": lambda text: "\n\t  " + text + " " * 200 + "\r\n",
}


def flag(seed, characters="ab.", stretch=4, orders=3, threshold=600):
    """All-or-nothing votes in a table so small that n-grams share rows. The last character is not read."""
    tables = (255 * (np.random.default_rng(seed).random((orders, 16)) < 0.6)).astype(np.uint8) * (np.arange(16) > 0)
    reads_as = np.array([*range(len(characters)), 0, 0], np.uint16)
    return folding(wrap(FlagVotes(tables, reads_as, stretch, threshold, 1), characters, drops_unknown=False))


def word_pairs(seed, n_classes=2, common=("a", "b", "ab", "ba", "abab", "ababa", "ababab"), lean=40):
    """Full scores, and bands at either end or in the middle."""
    rng, contest = np.random.default_rng(seed), contest_of(n_classes)
    standings = contest.standings(np.eye(contest.n_channels), seed % n_classes)
    towards = np.sign(standings[:, seed % n_classes] - standings.mean(axis=1))
    scores = np.clip(rng.choice([-80, 80], (256, contest.n_channels)) + lean * towards, -127, 127)
    bands = rng.choice([-4, 0, 4, 4], (256, contest.n_channels)) * np.where(towards < 0, -1, 1)
    network = WordPairVotes(scores.astype(np.int8), bands.astype(np.int8), 2, n_classes)
    words = HashedWords(Alphabet(("aA", "bB"), False, SPACES, "\u200b\u2800."), common)
    return TextModel(network, words, with_names(range(n_classes), None))


def panel(*models):
    labels = tuple("xyzw"[: len(models)])
    network = (WordPanel if models[0].threat.unit == "word" else Panel)([model.network for model in models])
    return TextModel(network, models[0].alphabet, Classes(labels, labels, is_multi_label=True))
