"""NeuralSAT, with settings that need no Gurobi licence. It falls back to the CPU by itself."""

import json

from lipjax.verifier.external.answers import Answer, read_answer
from lipjax.verifier.external.jobs import ExternalJob
from lipjax.verifier.external.process import find_script, run_child

TITLE = "NeuralSAT"


def locate() -> tuple[str, str]:
    return find_script(TITLE, "LIPJAX_NEURALSAT", "src/main.py")


def verify(job: ExternalJob) -> Answer:
    settings, result = job.folder / "settings.json", job.folder / "result.txt"
    # It takes gurobipy's size-limited licence for a full one, then crashes in its MIP presolver or in stabilising.
    settings.write_text(json.dumps({"use_mip_verify": False}))
    command = [*locate(), "--net", str(job.network), "--spec", str(job.property), "--timeout", str(job.seconds_left())]
    command += ["--disable_stabilize", "--setting_file", str(settings), "--verbosity", "0"]
    command += ["--result_file", str(result), "--export_cex"]
    return read_answer(TITLE, run_child(command, job.folder / "output.log", job.deadline), result, result)
