from . import lipschitz, reporting, verifier
from .api import attack, certify, export, load, train
from .audio.certificates import AudioResult
from .audio.model import AudioModel, import_onnx
from .audio.options import AudioOptions
from .data.opening import labelled_clips
from .engines import BatchCertifier
from .errors import LipjaxError
from .reporting.reports import report
from .reporting.summaries import Summary
from .runs.calls import run, stream
from .runs.cluster import join_cluster
from .runs.instances import run_instances
from .runtime.caches import enable_compilation_cache
from .runtime.profiling import inspect_kernel, profile
from .store.model import Model
from .text.audits import audit
from .text.estimator import TextClassifier
from .text.explanations import Explanation, explain
from .text.guarded import GuardedModel, guard
from .text.kernels import lipschitz_constant, margin_bound
from .text.model import TextModel
from .text.options import TrainOptions
from .text.paper import import_weights, paper_radius
from .text.result import Result
from .text.soft import SoftVotes, certified_loss
from .text.sways import sway_curve
from .text.threats import TextThreat
from .text.wrapped import wrap
from .verifier.verification import Verification, verify, verify_instances

__version__: str
__all__ = [
    "AudioModel", "AudioOptions", "AudioResult", "BatchCertifier", "Explanation", "GuardedModel", "LipjaxError",
    "Model", "Result", "SoftVotes", "Summary", "TextClassifier", "TextModel", "TextThreat", "TrainOptions",
    "Verification", "attack", "audit", "certified_loss", "certify", "enable_compilation_cache", "explain", "export",
    "guard", "import_onnx", "import_weights", "inspect_kernel", "join_cluster", "labelled_clips", "lipschitz",
    "lipschitz_constant", "load", "margin_bound", "paper_radius", "profile", "report", "reporting", "run",
    "run_instances", "stream", "sway_curve", "train", "verifier", "verify", "verify_instances", "wrap",
]  # fmt: skip
