"""Show users' texts: no character that a terminal or a page would obey, and a witness's edits set apart."""

from collections.abc import Iterator
from typing import Any

from lipjax.notes import plain

_MOST_WORDS_MARKED = 80


def shortened(text: str, most: int = 300) -> str:
    """A text that is safe to show, with its middle left out if it is long.

    Args:
        text: Any string.
        most: The characters of it to keep.

    Returns:
        A string of printable characters.

    >>> shortened("abcdefgh", 4)
    'ab ... gh'
    """
    return plain(text if len(text) <= most else f"{text[: most // 2]} ... {text[-most // 2 :]}")


def vote_segments(explanation: Any) -> Iterator[tuple[str, float, int]]:
    """Cut an explained text at its words. Of a long text, only the strongest words and their surroundings are kept.

    Args:
        explanation: From `explain`.

    Returns:
        The stretches in order and ready to show, each with its votes and a level from -2 to 2 for its colour.

    >>> import lipjax
    >>> [(part, level) for part, _, level in vote_segments(lipjax.explain(lipjax.load("news"), [" striker"])[0])]
    [(' ', 0), ('striker', 2)]
    """
    words, done = sorted(explanation.words, key=lambda word: -abs(word.votes))[:_MOST_WORDS_MARKED], 0
    for start, end, votes in sorted(words):
        level = sum(abs(votes) > share * abs(words[0].votes) for share in (0.1, 0.5))
        yield from [(shortened(explanation.text[done:start], 60), 0.0, 0)] * (done < start)
        yield shortened(explanation.text[start : (done := end)], 60), votes, level if votes > 0 else -level
    yield from [(shortened(explanation.text[done:], 60), 0.0, 0)] * (done < len(explanation.text))


def edit_segments(text: str, witness: str, threat: str = "") -> Iterator[tuple[str, str]]:
    """Set a witness against its text.

    Args:
        text: The original.
        witness: The edited text.
        threat: A result's. If it starts with `word`, whole words are compared.

    Returns:
        The stretches that are `kept`, `removed` and `added`, in order and ready to show.

    >>> list(edit_segments("cat", "cut"))
    [('kept', 'c'), ('removed', 'a'), ('added', 'u'), ('kept', 't')]
    """
    from rapidfuzz.distance import Levenshtein

    before, after = (
        [f"{word} " for word in one.split()] if threat.startswith("word") else one for one in (text, witness)
    )
    for step in Levenshtein.opcodes(before, after, score_hint=8):
        old, new = "".join(before[step.src_start : step.src_end]), "".join(after[step.dest_start : step.dest_end])
        parts = [("kept", old)] if step.tag == "equal" else [("removed", old), ("added", new)]
        yield from ((kind, shortened(part)) for kind, part in parts if part)
