"""Tell the user what does not stop a call, through the logger `lipjax`. By default that is standard error."""

import logging


def plain(text: object) -> str:
    """Escape each character that a terminal or a page might obey.

    Args:
        text: Anything that has a string.

    Returns:
        A string of printable characters.

    >>> print(plain("one\\ntwo"))
    one\\ntwo
    """
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def note(message: str) -> None:
    logging.getLogger("lipjax").warning(plain(message))
