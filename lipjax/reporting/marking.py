"""Show users' texts: no character that a terminal or a page would obey, and a witness's edits set apart."""

from collections.abc import Iterator

_LONGEST_SHOWN = 300


def plain(text: object) -> str:
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def shortened(text: str, most: int = _LONGEST_SHOWN) -> str:
    return plain(text if len(text) <= most else f"{text[: most // 2]} ... {text[-most // 2 :]}")


def edit_segments(text: str, witness: str) -> Iterator[tuple[str, str]]:
    """The stretches that are `kept`, `removed` and `added`, in order and ready to show."""
    from rapidfuzz.distance import Levenshtein

    for step in Levenshtein.opcodes(text, witness, score_hint=8):
        old, new = text[step.src_start : step.src_end], witness[step.dest_start : step.dest_end]
        parts = [("kept", old)] if step.tag == "equal" else [("removed", old), ("added", new)]
        yield from ((kind, shortened(part)) for kind, part in parts if part)
