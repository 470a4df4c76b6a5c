"""The options that every kind of training has. None means the recipe's own choice."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from lipjax.errors import LipjaxError, require_range

_LIMITS = {
    "seed": (0, 2**31 - 1),
    "epochs": (0.001, 10_000),
    "batch_size": (1, 65_536),
    "learning_rate": (1e-9, 10_000),
    "validation": (0, 0.5),
}


@dataclass(frozen=True, kw_only=True)
class CommonOptions:
    seed: int = 0
    epochs: float | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    validation: float = 0.05

    def __post_init__(self) -> None:
        self.require_ranges(_LIMITS)

    def require_ranges(self, limits: Mapping[str, tuple[float, float]]) -> None:
        for name, (least, most) in limits.items():
            if (value := getattr(self, name)) is not None:
                require_range(name, value, least, most)

    @classmethod
    def checked(cls, options: Mapping[str, Any], data: str) -> Self:
        if stray := set(options) - {field.name for field in dataclasses.fields(cls)}:
            raise LipjaxError(f"training on {data} has no option {min(stray)}; omit it")
        return cls(**options)

    def chosen(self) -> dict[str, str]:
        return {name: str(value) for name, value in vars(self).items() if value is not None}
