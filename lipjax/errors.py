"""The one exception that a user's mistake raises."""


class LipjaxError(ValueError):
    """Bad input. The message is one line that names the cause and, where there is one, the mend."""


def require_range(name: str, value: float, least: float, most: float) -> None:
    """Refuse an option outside its stated limits. NaN is outside any limits."""
    if not least <= value <= most:
        raise LipjaxError(f"{name} must be between {least:,} and {most:,}, not {value}")
