"""Warm CROWN bounds on the speech networks, beside auto_LiRPA in its own Python. Pin it with taskset."""

import json
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import jax
import numpy as np
import typer

from experiments.common import figure, print_machine, print_table, side_by_side
from lipjax import verifier

NETWORKS = {"mel_sq": "mel_sq_d{}_eps0.03", "mel_rect": "mel_rect_d{}_eps0.02"}
NETWORKS |= {"wave_avg_conv": "wave_avg_d{}_eps0.002", "wave_conv": "wave_d{}_eps0.002"}


def margins(graphs: list[verifier.Graph], lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    return np.concatenate([verifier.crown_bounds(g, lower[None, i], upper[None, i])[0] for i, g in enumerate(graphs)])


def main(speech_instances: Path, auto_lirpa_python: Path, digits: int = 10) -> None:
    print_machine()
    rows = []
    for name, pattern in NETWORKS.items():
        network = speech_instances / f"onnx/{name}.onnx"
        graph = verifier.read_onnx(network)
        unsafe = [
            verifier.read_vnnlib(speech_instances / f"vnnlib/{pattern.format(d)}.vnnlib.gz") for d in range(digits)
        ]
        lower, upper = (
            np.float32([one.cases[0][side] for one in unsafe]).reshape(-1, *graph.shapes[0][1:]) for side in (0, 1)
        )
        with tempfile.TemporaryDirectory() as folder:
            boxes, out = Path(folder) / "boxes.npz", Path(folder) / "out.json"
            np.savez(boxes, lower=lower, upper=upper, spec=np.float32([one.matrix for one in unsafe]))
            script = Path(__file__).with_name("auto_lirpa_crown.py")
            subprocess.run([auto_lirpa_python, script, network, boxes, out], check=True, capture_output=True)
            theirs = json.loads(out.read_text())
        ours = partial(
            margins, [jax.device_put(verifier.followed_by(graph, one.matrix)) for one in unsafe], lower, upper
        )
        ms = 1e3 * side_by_side({name: ours}, repeats=9)[name] / digits
        gain = ours().min(axis=1) - np.min(theirs["lower"], axis=1)
        speeds = map(figure, (theirs["ms_per_box"], ms, theirs["ms_per_box"] / ms))
        rows.append([f"`{name}`", theirs["mode"], *speeds, f"{gain.min():+.3f} to {gain.max():+.3f}"])
    print_table(["network", "their best mode", "auto_LiRPA, ms", "lipjax, ms", "times", "our bound less theirs"], rows)


if __name__ == "__main__":
    typer.run(main)
