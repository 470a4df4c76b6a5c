"""The options of training on speech. None means the recipe's own choice."""

from dataclasses import dataclass

from lipjax.errors import LipjaxError, require_range
from lipjax.training.options import CommonOptions

AUDIO_ARCHITECTURES = ("spectrogram", "waveform")
OBJECTIVES = ("crown-ibp", "mtl-ibp", "ibp", "pgd", "plain")
MAX_EPSILON = 0.5


@dataclass(frozen=True)
class AudioOptions(CommonOptions):
    """The options of `train` for clips. None means the recipe's own choice.

    Args:
        seed: The same seed gives the same model. `epochs`, `batch_size` and `learning_rate` are as for texts.
        validation: The share of the clips to hold out, unless an archive has its own.
        arch: `spectrogram` or `waveform`.
        epsilon: The noise to train against, as a share of each clip's peak.
        domain: `waveform`, or `features` to put the box on the scaled log-mel features.
        objective: `crown-ibp`, `mtl-ibp`, `ibp`, `pgd` or `plain`.
        seconds: Clips are padded or cut to this.
        channels: Of the network's convolutions.

    >>> AudioOptions(epsilon=0.01).objective
    'crown-ibp'
    """

    arch: str = "spectrogram"
    epsilon: float = 0.005
    domain: str = "waveform"
    objective: str = "crown-ibp"
    seconds: float = 1.0
    channels: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("epsilon", self.epsilon, 0, MAX_EPSILON)
        require_range("seconds", self.seconds, 0.1, 30)
        require_range("channels", 1 if self.channels is None else self.channels, 1, 1024)
        if self.arch not in AUDIO_ARCHITECTURES:
            raise LipjaxError(f"the architecture for audio must be spectrogram or waveform, not {self.arch!r}")
        if self.objective not in OBJECTIVES:
            raise LipjaxError(f"unknown objective {self.objective!r}; choose one of {', '.join(OBJECTIVES)}")
