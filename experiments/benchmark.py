"""Each kernel's rate on the backend at hand, its share of the measured hardware limit, and a peer beside it.

The limit is the time that the kernel's useful arithmetic or its least memory traffic would take, whichever is longer.
Give the LipsLev authors' weights, with torch installed, for the text peer.
"""

import math
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import typer

import lipjax
from experiments.common import figure, print_machine, print_table, read_texts, side_by_side
from lipjax import verifier


class Kernel(NamedTuple):
    name: str
    call: Callable[[], Any]
    rows: int
    flops: float
    bytes: float
    peer: tuple[str, Callable[[], Any]] | None = None


def waiting(function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    return lambda: jax.block_until_ready(function(*arguments))


def hardware_limits() -> tuple[float, float]:
    """Float32 operations a second in a large product, and bytes a second in a long dot product."""
    size = 2048 if jax.default_backend() == "cpu" else 8192
    square, long = jnp.ones((size, size)), jnp.ones(16 * size * size)
    calls = {
        "product": waiting(jax.jit(partial(jnp.matmul, precision="highest")), square, square),
        "read": waiting(jax.jit(jnp.vdot), long, long + 1),
    }
    seconds = side_by_side(calls, repeats=5)
    return 2 * size**3 / seconds["product"], 2 * long.nbytes / seconds["read"]


def text_kernels(texts: list[str], reference: Path | None) -> list[Kernel]:
    characters, peer = sum(map(len, texts)), None
    models = {"LipsLev, `news-lipslev`": lipjax.load("news-lipslev")}
    if reference:
        from experiments.lipslev_peers import BatchedTorch

        device = "cpu" if jax.default_backend() == "cpu" else "cuda"
        peer = (
            "PyTorch LipsLev",
            partial(BatchedTorch(reference, device).radii, texts, 16 if device == "cpu" else 2048),
        )
        models["LipsLev, authors' weights"] = lipjax.import_weights(
            reference / "weights.npz", reference / "alphabet.json"
        )
    # Their tables fit the caches, so memory sets no limit, and votes are look-ups with next to no arithmetic.
    kernels = [Kernel("votes, `news`", partial(lipjax.certify, lipjax.load("news"), texts), len(texts), 0, 0, peer)]
    for name, model in models.items():
        taps, _, channels = model.network.tables.shape
        work = characters * (taps + 2) * channels, 0
        kernels.append(Kernel(name, partial(lipjax.certify, model, texts), len(texts), *work, peer))
    return kernels


def products(graph: verifier.Graph) -> float:
    """The operations of one forward pass's convolutions and dense layers."""
    pairs = zip(graph.weights, graph.shapes[1:], strict=True)
    return sum(2 * math.prod(shape) * weight[0].size for (weight, *_), shape in pairs if weight is not None)


def in_onnxruntime(speech: lipjax.AudioModel, rows: np.ndarray) -> tuple[str, Callable[[], Any]]:
    import onnx
    import onnxruntime

    with tempfile.TemporaryDirectory() as folder:
        model = onnx.load(lipjax.export(speech, rows[:1], folder, epsilon=0.005).with_name("network.onnx"))
    shape = [axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim]
    for end in (*model.graph.input, *model.graph.output):
        end.type.tensor_type.shape.dim[0].dim_param = "batch"
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Or its idle threads slow the next call.
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return "onnxruntime", partial(session.run, None, {"input": rows.reshape(-1, *shape[1:])})


def speech_kernels(count: int) -> list[Kernel]:
    clips = np.random.default_rng(0).uniform(-1, 1, (count, 8000)).astype(np.float32)
    model = lipjax.train(clips[:10], range(10), epsilon=0.005, objective="plain", epochs=1)
    network = model.network
    body, features = network.body, np.asarray(network.front.graph(clips))
    boxes, few = (features - 0.01, features + 0.01), (features[:8] - 0.01, features[:8] + 0.01)
    forward = partial(model.logits, clips), count, count * products(network.graph), clips.nbytes
    return [
        Kernel("speech, `model.logits`", *forward, in_onnxruntime(model, clips)),
        Kernel(
            "interval bounds",
            waiting(verifier.interval_bounds, body, *boxes),
            count,
            2 * count * products(body),
            2 * features.nbytes,
        ),
        Kernel("CROWN", waiting(verifier.crown_bounds, body, *few), 8, 8 * crown_operations(body), 2 * few[0].nbytes),
    ]


def crown_operations(body: verifier.Graph) -> float:
    """Both bounds of each output through the network, and of each second-layer neuron through its patch."""
    first, second = (weight for weight, *_ in body.weights if weight is not None and weight.ndim == 4)
    n_neurons = math.prod(body.shapes[3])
    return 2 * body.n_outputs * products(body) + 2 * n_neurons * 2 * second.shape[-1] * first.size


def main(test_file: Path, reference: Path | None = None) -> None:
    print_machine()
    most_flops, most_bytes = hardware_limits()
    print(f"Limits: {figure(most_flops / 1e9)} GFLOP/s in float32, and {figure(most_bytes / 1e9)} GB/s from memory.\n")
    scale = 1 if jax.default_backend() == "cpu" else 16
    kernels = text_kernels(read_texts(test_file)[0] * 4 * scale, reference) + speech_kernels(1024 * scale)

    def row(kernel: Kernel) -> list[str]:
        name, call, count, flops, traffic, peer = kernel
        seconds = side_by_side({"ours": call} | dict([peer] if peer else []), repeats=3)
        least, limit = max((flops / most_flops, "arithmetic"), (traffic / most_bytes, "memory"))
        beside = ["none", "", ""]
        if peer:
            beside = [peer[0], f"{count / seconds[peer[0]]:,.0f}", figure(seconds[peer[0]] / seconds["ours"])]
        share = f"{figure(100 * least / seconds['ours'])} % of {limit}" if least else "none applies"
        return [name, f"{count / seconds['ours']:,.0f}", share, *beside]

    header = ["kernel", "rows a second", "share of the limit", "peer", "its rows a second", "times"]
    print_table(header, map(row, kernels))


if __name__ == "__main__":
    typer.run(main)
