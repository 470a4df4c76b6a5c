"""Time auto_LiRPA's CROWN in its fastest mode. Run it with a Python that has auto_LiRPA and onnx2pytorch:

    python auto_lirpa_crown.py NET.onnx BOXES.npz OUT.json

BOXES.npz holds `lower` and `upper`, [n, *input shape], and `spec`, [n, rows, outputs]. For each mode, the fastest
first, OUT.json gets `ms_per_box`, `mode` and `lower`, the [n, rows] lower bounds of spec @ output. NET may also be
the .npz file of weights that `transformer.py` writes.
"""

import argparse
import gzip
import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

ROUNDS = 5
ENOUGH_SECONDS = 3.0  # A slow mode gets fewer rounds.


def transformer(weights: Path) -> Any:
    import numpy as np
    import torch

    class Transformer(torch.nn.Module):
        def __init__(self, file: Any) -> None:
            super().__init__()
            self.heads = int(file["heads"])
            for name in ("query", "key", "value", "mixed", "hidden", "back", "margin"):
                layer = torch.nn.Linear(*file[f"{name}_kernel"].shape)
                layer.weight.data, layer.bias.data = (
                    torch.tensor(file[f"{name}_kernel"].T),
                    torch.tensor(file[f"{name}_bias"]),
                )
                self.add_module(name, layer)

        def forward(self, x: Any) -> Any:
            shape = (x.shape[0], x.shape[1], self.heads, -1)
            query, key, value = (own(x).reshape(shape).transpose(1, 2) for own in (self.query, self.key, self.value))
            chances = torch.softmax(query @ key.transpose(2, 3), dim=-1)
            x = x + self.mixed((chances @ value).transpose(1, 2).reshape(x.shape))
            return self.margin((x + self.back(torch.relu(self.hidden(x)))).mean(dim=1))

    with np.load(weights) as file:
        return Transformer(file)


def measure(network: Path, boxes: Path, options: dict[str, Any], together: bool) -> dict[str, Any]:
    # Imported here, so that the project's own Python can import this file without them.
    import numpy as np
    import onnx
    import torch  # type: ignore[import-not-found, unused-ignore]
    from auto_LiRPA import BoundedModule, BoundedTensor, PerturbationLpNorm  # type: ignore[import-not-found]
    from onnx2pytorch import ConvertModel  # type: ignore[import-not-found]

    device = "cuda" if torch.cuda.is_available() else "cpu"
    with np.load(boxes) as file:
        arrays = [torch.tensor(file[name], dtype=torch.float32, device=device) for name in ("lower", "upper", "spec")]
    count = len(arrays[0])
    size = count if together else 1
    batches = list(zip(*(array.split(size) for array in arrays), strict=True))
    # An exported Reshape often names a batch of 1. A transformer's computes its shape, which the quirk would break.
    quirks = {} if "mul" in options else {"Reshape": {"fix_batch_size": True}}
    is_onnx, opener = network.suffix != ".npz", gzip.open if network.suffix == ".gz" else open
    model = (
        ConvertModel(onnx.load(opener(network, "rb")), experimental=True, quirks=quirks)
        if is_onnx
        else transformer(network)
    )
    module = BoundedModule(model.eval(), arrays[0][:1], bound_opts=dict(options), device=device)

    def bound(lower: Any, upper: Any, spec: Any) -> Any:
        box = BoundedTensor((lower + upper) / 2, PerturbationLpNorm(norm=np.inf, x_L=lower, x_U=upper))
        with torch.no_grad():
            return module.compute_bounds(x=(box,), C=spec, method="CROWN", bound_upper=False)[0].cpu()

    for _ in range(2):  # TorchScript profiles a function's first call and compiles it on the second.
        bound(*batches[0])
    seconds: list[float] = []
    while len(seconds) < ROUNDS and sum(seconds) < ENOUGH_SECONDS:
        start = time.perf_counter()
        bounds = [bound(*batch) for batch in batches]
        seconds.append(time.perf_counter() - start)
    return {
        "ms_per_box": 1000 * statistics.median(seconds) / count,
        "mode": f"{options['conv_mode']}, batch {size}",
        "lower": torch.cat(bounds).tolist(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("network", "boxes", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--softmax", action="store_true", help="Try its two planes for a product, and no patches.")
    arguments = parser.parse_args()
    modes = [{"conv_mode": "patches"}, {"conv_mode": "matrix"}]
    if arguments.softmax:
        modes = [modes[1] | {"fixed_reducemax_index": True, "mul": {"middle": middle}} for middle in (False, True)]
    results: list[dict[str, Any]] = []
    for options in modes:
        for together in (False, True):
            try:
                results.append(measure(arguments.network, arguments.boxes, options, together))
            except Exception as error:  # A mode that does not suit the network fails anywhere inside torch.
                print(f"{options}, batch {'all' if together else 1}: {error!r:.200}", file=sys.stderr)
                continue
            print(f"{results[-1]['mode']}: {results[-1]['ms_per_box']:.3f} ms a box", file=sys.stderr)
            # Written at once: the later modes take the most memory, and the system may kill them.
            arguments.out.write_text(json.dumps(sorted(results, key=lambda result: result["ms_per_box"])) + "\n")
    if not results:
        sys.exit("auto_LiRPA failed in every mode")


if __name__ == "__main__":
    main()
