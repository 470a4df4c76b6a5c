"""What can turn texts into tokens."""

from lipjax.text.alphabet import Alphabet
from lipjax.text.hashed_words import HashedWords
from lipjax.text.words import Words

Reader = Alphabet | Words | HashedWords
