"""LipsLev in PyTorch: the authors' code from the user's own clone, and a tuned batched baseline."""

import contextlib
import importlib
import io
import json
import sys
import tempfile
import types
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional


def _read(reference: Path) -> tuple[dict[str, torch.Tensor], dict[str, int]]:
    with np.load(reference / "weights.npz") as file:
        state = {name: torch.from_numpy(file[name]) for name in file}
    return state, json.loads((reference / "alphabet.json").read_bytes())


class Authors:
    """Calls the functions of LIONS-EPFL/LipsLev as its `verify.py` does."""

    def __init__(self, clone: Path, reference: Path) -> None:
        sys.path.insert(0, str(clone))
        sys.modules.setdefault("datasets", types.ModuleType("datasets"))  # Only their downloader needs it.
        self._functions = importlib.import_module("verification")
        state, self._rows = _read(reference)
        channels, embedding, window = state["conv0.weight"].shape
        self._model = importlib.import_module("models").ConvLipsModel(
            len(state["emb.weight"]), embedding, channels, len(state["C.weight"]), window, n_layers=1, p=2, reduce="sum"
        )
        self._model.load_state_dict(state)

    def run(self, function: str, texts: Sequence[str], labels: Sequence[int], pad: int) -> None:
        rows = [{"text": text, "label": int(label)} for text, label in zip(texts, labels, strict=True)]
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
            getattr(self._functions, function)(self._model, self._rows, rows, "cpu", output_folder=folder, pad=pad)


class BatchedTorch:
    """The published radius with every norm computed once, texts sorted by length and vectorised tokenising."""

    def __init__(self, reference: Path, device: str = "cpu") -> None:
        state, rows = _read(reference)
        embedding, kernel, head = (state[f"{name}.weight"].to(device) for name in ("emb", "conv0", "C"))
        spread, head_gap = torch.cdist(embedding, embedding).amax(dim=1), torch.cdist(head, head)
        self._embedding, self._spread = embedding / spread.max(), spread / spread.max()
        self._head, self._head_gap = head / head_gap.max(), head_gap / head_gap.max()
        kernel = kernel / torch.linalg.matrix_norm(kernel.permute(2, 0, 1), 2).sum()
        # A channels-last 2-D convolution reads the embeddings as they lie, and beats conv1d.
        self._kernel = kernel[:, :, None].contiguous(memory_format=torch.channels_last)
        self._lookup = np.array([rows.get(chr(point).lower(), 0) for point in range(sys.maxunicode + 1)])

    def _encode(self, text: str) -> torch.Tensor:
        tokens = self._lookup[np.frombuffer(text.encode("utf-32-le"), "<u4")]
        return torch.from_numpy(tokens[tokens > 0])

    @torch.inference_mode()
    def radii(self, texts: Sequence[str], batch_size: int) -> np.ndarray:
        order, radii = np.argsort([len(text) for text in texts]), np.empty(len(texts))
        for start in range(0, len(texts), batch_size):
            rows = order[start : start + batch_size]
            tokens = torch.nn.utils.rnn.pad_sequence([self._encode(texts[row]) for row in rows], batch_first=True)
            tokens = tokens.to(self._head.device)
            tokens = functional.pad(tokens, (0, 8 - tokens.shape[1] % 8))  # Fewer shapes for oneDNN to prepare.
            vectors = functional.embedding(tokens, self._embedding).transpose(1, 2)[:, :, None]
            hidden = functional.conv2d(vectors, self._kernel, padding=(0, self._kernel.shape[-1] - 1))
            logits = hidden.relu_().sum(dim=(2, 3)) @ self._head.T
            top, leader = logits.max(dim=1, keepdim=True)
            constant = self._head_gap[leader[:, 0]] * self._spread[tokens].amax(dim=1, keepdim=True)
            radii[rows] = ((top - logits) / constant).scatter_(1, leader, torch.inf).amin(dim=1).floor().cpu().numpy()
        return radii
