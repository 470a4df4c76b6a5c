"""Warm CROWN bounds on speech networks and a transformer, beside auto_LiRPA in its own Python. Use taskset."""

import json
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import typer

from experiments.common import figure, print_machine, print_table, side_by_side
from lipjax import verifier

NETWORKS = {"mel_sq": "mel_sq_d{}_eps0.03", "mel_rect": "mel_rect_d{}_eps0.02"}
NETWORKS |= {"wave_avg_conv": "wave_avg_d{}_eps0.002", "wave_conv": "wave_d{}_eps0.002"}


HEADER = ["network", "their fastest mode", "auto_LiRPA, ms", "lipjax, ms", "times", "our bound less their best"]


def compared(
    name: str, ours: Callable[[], Any], python: Path, network: Path, *flags: str, **boxes: np.ndarray
) -> tuple[list[str], np.ndarray]:
    """A row of the table, and the peer's tightest bound for each box. `ours` gives [boxes, rows]."""
    with tempfile.TemporaryDirectory() as folder:
        file, out = Path(folder) / "boxes.npz", Path(folder) / "out.json"
        np.savez(file, **boxes)
        subprocess.run(
            [python, Path(__file__).with_name("auto_lirpa_crown.py"), network, file, out, *flags],
            check=True,
            stdout=subprocess.DEVNULL,
        )
        modes = json.loads(out.read_text())
    best = np.fmax.reduce([np.min(mode["lower"], axis=1) for mode in modes])
    ms, theirs = 1e3 * side_by_side({name: ours}, repeats=3)[name] / len(best), modes[0]["ms_per_box"]
    gain = ours().min(axis=1) - best
    return [
        name,
        modes[0]["mode"],
        *map(figure, (theirs, ms, theirs / ms)),
        f"{gain.min():+.3f} to {gain.max():+.3f}",
    ], best


def margins(graphs: list[verifier.Graph], lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    return np.concatenate([verifier.crown_bounds(g, lower[None, i], upper[None, i])[0] for i, g in enumerate(graphs)])


def row(network: Path, properties: list[Path], python: Path, *flags: str) -> list[str]:
    graph, unsafe = verifier.read_onnx(network), list(map(verifier.read_vnnlib, properties))
    lower, upper = (
        np.float32([one.cases[0][side] for one in unsafe]).reshape(-1, *graph.shapes[0][1:]) for side in (0, 1)
    )
    ours = partial(margins, [jax.device_put(verifier.followed_by(graph, one.matrix)) for one in unsafe], lower, upper)
    boxes = {"lower": lower, "upper": upper, "spec": np.float32([one.matrix for one in unsafe])}
    return compared(f"`{network.name.split('.')[0]}`", ours, python, network, *flags, **boxes)[0]


def main(instances: Path, auto_lirpa_python: Path, speech: bool = True, digits: int = 10) -> None:
    """INSTANCES holds the folders speech and vnncomp2022_24."""
    print_machine()
    rows = []
    for name, pattern in NETWORKS.items() if speech else ():
        properties = [instances / f"speech/vnnlib/{pattern.format(digit)}.vnnlib.gz" for digit in range(digits)]
        rows.append(row(instances / f"speech/onnx/{name}.onnx", properties, auto_lirpa_python))
    for network in (instances / "vnncomp2022_24/vit_2023").glob("*.onnx.gz"):
        properties = sorted(network.parent.glob(f"{network.name.split('.')[0]}_*.vnnlib.gz"))
        rows.append(row(network, properties, auto_lirpa_python, "--softmax"))
    print_table(HEADER, rows)


if __name__ == "__main__":
    typer.run(main)
