"""Run an exported text model with nothing but onnxruntime: `python serve_onnx.py MODEL.onnx < texts.json`."""

import json
import sys
import time

import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])


def answer(text: str) -> list[np.ndarray]:
    points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.int32)
    return session.run(["prediction", "margin", "radius"], {"code_points": points})


texts, start = json.load(sys.stdin), time.perf_counter()
answers = list(map(answer, texts))
seconds = time.perf_counter() - start
json.dump({"seconds": seconds, "rows": [[value.tolist() for value in row] for row in answers]}, sys.stdout)
