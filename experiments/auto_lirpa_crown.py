"""Time auto_LiRPA's CROWN in its fastest mode. Run it with a Python that has auto_LiRPA and onnx2pytorch:

    python auto_lirpa_crown.py NET.onnx BOXES.npz OUT.json

BOXES.npz holds `lower` and `upper`, [n, *input shape], and `spec`, [n, rows, outputs]. OUT.json gets `ms_per_box`,
`mode` and `lower`, the [n, rows] lower bounds of spec @ output.
"""

import argparse
import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

ROUNDS = 5
ENOUGH_SECONDS = 3.0  # A slow mode gets fewer rounds.


def measure(network: Path, boxes: Path, conv_mode: str, together: bool) -> dict[str, Any]:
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
    quirks = {"Reshape": {"fix_batch_size": True}}  # An exported Reshape often names a batch of 1.
    model = ConvertModel(onnx.load(network), experimental=True, quirks=quirks).eval()
    module = BoundedModule(model, arrays[0][:1], bound_opts={"conv_mode": conv_mode}, device=device)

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
        "mode": f"{conv_mode}, batch {size}",
        "lower": torch.cat(bounds).tolist(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("network", "boxes", "out"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    results: list[dict[str, Any]] = []
    for conv_mode in ("patches", "matrix"):
        for together in (False, True):
            try:
                results.append(measure(arguments.network, arguments.boxes, conv_mode, together))
            except Exception as error:  # A mode that does not suit the network fails anywhere inside torch.
                print(f"{conv_mode}, batch {'all' if together else 1}: {error!r:.200}", file=sys.stderr)
                continue
            print(f"{results[-1]['mode']}: {results[-1]['ms_per_box']:.3f} ms a box", file=sys.stderr)
            # Written at once: the later modes take the most memory, and the system may kill them.
            arguments.out.write_text(json.dumps(min(results, key=lambda result: result["ms_per_box"])) + "\n")
    if not results:
        sys.exit("auto_LiRPA failed in every mode")


if __name__ == "__main__":
    main()
