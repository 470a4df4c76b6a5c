"""The options of training on texts. None means the recipe's own choice."""

from dataclasses import dataclass

from lipjax.errors import LipjaxError
from lipjax.training.options import CommonOptions

_LIMITS = {
    "train_k": (0.0, 1000),
    "deletion": (0.001, 0.999),
    "window": (1, 64),
    "depth": (1, 16),
    "channels": (1, 4096),
    "embedding": (1, 4096),
}
_LIPSLEV_ONLY = ("p", "depth", "channels", "embedding")


@dataclass(frozen=True)
class TrainOptions(CommonOptions):
    arch: str = "vote"
    recipe: str = "certified"
    """`certified` trains against the sound bound. `paper` trains LipsLev as published."""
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
        super().__post_init__()
        self.require_ranges(_LIMITS)
        if self.recipe not in ("certified", "paper"):
            raise LipjaxError(f"the recipe must be certified or paper, not {self.recipe!r}")
        lipslev_only = [name for name in _LIPSLEV_ONLY if getattr(self, name) is not None]
        lipslev_only += ["the paper's recipe"] if self.recipe == "paper" else []
        if lipslev_only and self.arch != "lipslev":
            raise LipjaxError(f"{lipslev_only[0]} applies only to the lipslev architecture; choose that or omit it")
        if self.recipe == "paper" and self.train_k is not None:
            raise LipjaxError("the paper's recipe trains against no budget; omit train_k")
