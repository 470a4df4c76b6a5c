from . import lipschitz, reporting, verifier
from .api import attack, certify, export, load, train
from .audio.certificates import AudioResult
from .audio.model import AudioModel, import_onnx
from .audio.options import AudioOptions
from .data.opening import labelled_clips
from .errors import LipjaxError
from .reporting.reports import report
from .reporting.summaries import Summary
from .runs.calls import run, stream
from .runs.cluster import join_cluster
from .runs.instances import run_instances
from .runtime.caches import enable_compilation_cache
from .runtime.profiling import inspect_kernel, profile
from .store.model import Model
from .text.kernels import lipschitz_constant, margin_bound
from .text.model import TextModel
from .text.options import TrainOptions
from .text.paper import import_weights, paper_radius
from .text.result import Result
from .text.soft import SoftVotes, certified_loss
from .text.threats import TextThreat
from .verifier.verification import Verification, verify, verify_instances

__version__: str
__all__ = [
    "AudioModel", "AudioOptions", "AudioResult", "LipjaxError", "Model", "Result", "SoftVotes", "Summary", "TextModel",
    "TextThreat", "TrainOptions", "Verification", "attack", "certified_loss", "certify", "enable_compilation_cache",
    "export", "import_onnx", "import_weights", "inspect_kernel", "join_cluster", "labelled_clips",
    "lipschitz", "lipschitz_constant", "load", "margin_bound", "paper_radius", "profile", "report", "reporting",
    "run", "run_instances", "stream", "train", "verifier", "verify", "verify_instances",
]  # fmt: skip
