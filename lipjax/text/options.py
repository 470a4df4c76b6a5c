"""The options of training. None means the recipe's own choice."""

from dataclasses import dataclass

from lipjax.errors import LipjaxError, require_range

_LIMITS = {
    "seed": (0, 2**31 - 1),
    "epochs": (0.001, 10_000),
    "batch_size": (1, 65_536),
    "learning_rate": (1e-9, 10_000),
    "validation": (0, 0.5),
    "train_k": (0.0, 1000),
    "deletion": (0.001, 0.999),
    "window": (1, 64),
    "depth": (1, 16),
    "channels": (1, 4096),
    "embedding": (1, 4096),
}
_LIPSLEV_ONLY = ("p", "depth", "channels", "embedding")


@dataclass(frozen=True)
class TrainOptions:
    arch: str = "vote"
    recipe: str = "certified"
    """`certified` trains against the sound bound. `paper` trains LipsLev as published."""
    seed: int = 0
    epochs: float | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    validation: float = 0.05
    """The share of rows held out, up to 2,000 rows."""
    train_k: float | None = None
    """The edit budget that matters most."""
    deletion: float | None = None
    """Delete each character with this chance, as `rs-del` does to the texts that it certifies."""
    window: int | None = None
    """Characters in a vote's window, or in each LipsLev convolution."""
    p: float | None = None
    depth: int | None = None
    channels: int | None = None
    embedding: int | None = None

    def __post_init__(self) -> None:
        for name, limits in _LIMITS.items():
            if (value := getattr(self, name)) is not None:
                require_range(name, value, *limits)
        if self.recipe not in ("certified", "paper"):
            raise LipjaxError(f"the recipe must be certified or paper, not {self.recipe!r}")
        lipslev_only = [name for name in _LIPSLEV_ONLY if getattr(self, name) is not None]
        lipslev_only += ["the paper's recipe"] if self.recipe == "paper" else []
        if lipslev_only and self.arch != "lipslev":
            raise LipjaxError(f"{lipslev_only[0]} applies only to the lipslev architecture; choose that or omit it")
        if self.recipe == "paper" and self.train_k is not None:
            raise LipjaxError("the paper's recipe trains against no budget; omit train_k")
