"""A Hugging Face tokeniser, confined to one word at a time so that an edit cannot reach further."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from lipjax.data.packed import read_unpacked
from lipjax.data.texts import Texts
from lipjax.errors import LipjaxError, import_extra
from lipjax.text.alphabet import MAX_TOKENS, Tokens, offsets_of

SLOTS = 4
"""Each word is its first so many tokens, filled up with PAD."""
_LONGEST_WORD = 64
_MOST_BYTES = 2**27


@dataclass(frozen=True)
class Words:
    """It stands where an alphabet does. Words end at ASCII white space, which no version of Unicode moves."""

    definition: str
    """The tokeniser's JSON."""
    blank = ""

    def __post_init__(self) -> None:
        self._tokeniser  # noqa: B018

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Words":
        content = read_unpacked(Path(path), _MOST_BYTES)
        try:
            return cls(content.decode("utf-8-sig"))
        except ValueError as error:
            raise LipjaxError(f"{path}: {error}") from error

    @cached_property
    def _tokeniser(self) -> Any:
        tokenizers = import_extra("tokenizers", "tokenizers")
        try:
            stated = json.loads(self.definition)
            if is_random := [name for name in ("dropout", "alpha") if stated["model"].get(name)]:
                raise LipjaxError(f"its {is_random[0]} makes a word's tokens random, so no bound holds; set it to null")
            # Padding would tie a word's tokens to the other words of its batch.
            tokeniser = tokenizers.Tokenizer.from_str(json.dumps(stated | {"padding": None, "truncation": None}))
            tokeniser = tokeniser.compile() if hasattr(tokeniser, "compile") else tokeniser  # From tokenizers 1.0 on.
        except LipjaxError:
            raise
        except Exception as error:  # The library raises plain exceptions.
            raise LipjaxError(f"is not a tokenizer.json file of Hugging Face tokenizers ({error!r:.100})") from error
        return tokeniser

    @cached_property
    def size(self) -> int:
        return min(max(self._tokeniser.get_vocab().values(), default=0) + 2, MAX_TOKENS)

    def _slots(self, words: list[bytes]) -> np.ndarray:
        # The space marks the start of a word for byte-level and SentencePiece vocabularies.
        shown = [" " + word[:_LONGEST_WORD].decode(errors="ignore") for word in words]
        try:
            encoded = self._tokeniser.encode_batch(shown, add_special_tokens=False)
        except Exception as error:
            raise LipjaxError(f"the tokeniser fails on a word ({error}); give it an unknown token") from error
        ids = np.array([[*list(word.ids)[:SLOTS], *[-1] * SLOTS][:SLOTS] for word in encoded], int).reshape(-1, SLOTS)
        return np.where(ids < 0, 0, ids % (self.size - 1) + 1).astype(np.uint16)

    def encode(self, texts: Texts) -> Tokens:
        listed = texts if isinstance(texts, Sequence) else texts.to_pylist()
        split = [text.encode(errors="replace").split() for text in listed]
        words = list(chain.from_iterable(split))
        places = {word: place for place, word in enumerate(dict.fromkeys(words))}
        flat = self._slots(list(places))[np.fromiter(map(places.__getitem__, words), int, len(words))].ravel()
        return Tokens(flat, offsets_of(SLOTS * np.fromiter(map(len, split), np.int64, len(split))))

    encode_for_training = encode

    def places(self, text: str) -> tuple[np.ndarray, np.ndarray]:
        spans = np.reshape([word.span() for word in re.finditer(r"\S+", text, re.ASCII)], (-1, 2)).astype(int)
        return np.repeat(spans[:, 0], SLOTS), np.repeat(spans[:, 1], SLOTS)

    def as_characters(self) -> NoReturn:
        raise LipjaxError("this needs a model that reads characters; for one of words, use the method lipschitz")

    def to_json(self) -> dict[str, object]:
        return {"tokenizer": self.definition}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Words":
        return cls(stored["tokenizer"])
