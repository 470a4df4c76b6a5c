"""The one exception that a user's mistake raises."""

from importlib import import_module
from numbers import Integral
from typing import Any


class LipjaxError(ValueError):
    """Bad input. The message is one line that names the cause and, where there is one, the mend.

    >>> import lipjax
    >>> lipjax.load("nowhere")
    Traceback (most recent call last):
    lipjax.errors.LipjaxError: nowhere: no such model; give a model folder, news or news-lipslev
    """


class ClassifierError(LipjaxError):
    """The user's own classifier has failed. The input is sound, so a run can go on later."""


def require_range(name: str, value: float, least: float, most: float) -> None:
    """Refuse an option outside its stated limits, and a fraction where both limits are integers."""
    if isinstance(least, int) and isinstance(most, int) and not isinstance(value, Integral):
        raise LipjaxError(f"{name} must be a whole number, not {value!r}")
    if not least <= value <= most:
        raise LipjaxError(f"{name} must be between {least:,} and {most:,}, not {value}")


def import_extra(module: str, extra: str) -> Any:
    """Import what only some features need, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise LipjaxError(f'this needs {error.name or module}; run: pip install "lipjax[{extra}]"') from error
