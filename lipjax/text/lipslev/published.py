"""What reproduces the LipsLev paper: its authors' weight files and its formula, which is no certificate."""

from collections.abc import Mapping

import numpy as np

from lipjax.errors import LipjaxError
from lipjax.lipschitz import dual
from lipjax.text.alphabet import PAD, Alphabet, Tokens
from lipjax.text.lipslev.network import LipsLev
from lipjax.text.lipslev.weights import LipsLevWeights


def published_radius(network: LipsLev, tokens: Tokens) -> np.ndarray:
    """floor(margin / constant) with the per-sentence constant of the paper. Normalised kernels count as 1."""
    logits = network.batch_logits(tokens)
    leader = logits.argmax(axis=1)
    present = network.batch_present(tokens)
    present[:, PAD] = True
    spread = (present * np.asarray(network.spreads[...], np.float64)).max(axis=1)
    head = np.asarray(network.head[...], np.float64)
    head_gap = np.linalg.norm(head[:, None] - head[None], ord=dual(network.p), axis=-1)
    constant = head_gap[leader] * spread[:, None]
    ratio = (logits.max(axis=1, keepdims=True) - logits) / np.where(constant > 0, constant, np.inf)
    ratio[np.arange(len(leader)), leader] = np.inf
    return np.floor(ratio.min(axis=1)).astype(np.int64)


def from_state_dict(state: Mapping[str, np.ndarray], rows: object, p: float) -> tuple[LipsLev, Alphabet]:
    """The classifier in a PyTorch state dict of the authors' `ConvLipsModel`. `rows` maps characters to rows."""
    names = ["emb.weight", *(f"conv{layer}.weight" for layer in range(max(len(state) - 2, 1))), "C.weight"]
    if set(state) != set(names):
        raise LipjaxError(f"expected emb.weight, conv0.weight, ... and C.weight, but found {', '.join(state)}")
    for name in names:
        rank = 3 if name.startswith("conv") else 2
        if state[name].dtype.kind not in "fiu" or state[name].ndim != rank or state[name].size == 0:
            raise LipjaxError(f"{name} must be numbers with {rank} axes, not {state[name].dtype} {state[name].shape}")
        if not np.isfinite(state[name]).all():
            raise LipjaxError(f"{name} holds NaN or infinity; export weights from a run that converged")
    embedding, *kernels, head = (state[name] for name in names)
    channels, _, window = kernels[0].shape
    expected = [(channels, embedding.shape[1], window)] + [(channels, channels, window)] * (len(kernels) - 1)
    if [kernel.shape for kernel in kernels] != expected or head.shape[1] != channels:
        shapes = ", ".join(f"{name} {state[name].shape}" for name in names)
        raise LipjaxError(f"the shapes do not fit together; convolutions are out x in x tap: {shapes}")
    if embedding[PAD].any():
        raise LipjaxError("row 0 of emb.weight must be zero, since it stands for padding")

    if not isinstance(rows, dict) or not rows:
        raise LipjaxError('the alphabet must map characters to rows, as in {"a": 1, "b": 2}')
    for character, row in rows.items():
        if len(character) != 1 or type(row) is not int or not 0 < row < len(embedding):
            raise LipjaxError(
                f"the alphabet maps {character!r} to {row!r}; it needs single characters "
                f"and rows from 1 to {len(embedding) - 1}"
            )
    # The authors lower each character before looking it up, so a capital's own row is never read.
    characters = sorted((character for character in rows if character.lower() == character), key=rows.__getitem__)
    if not characters:
        raise LipjaxError("the alphabet has only capitals, but the authors' tokeniser lowers every character")
    weights = LipsLevWeights(embedding[1:], [kernel.transpose(2, 1, 0) for kernel in kernels], head, p)
    # Normalise over all rows, as the authors do, then keep the rows that a character reaches.
    whole = weights.classifier()
    kept = np.array([PAD, *(rows[character] for character in characters)])
    layers = whole.raw_layers()._replace(tables=whole.tables[...][:, kept])
    return LipsLev(layers, whole.spreads[...][kept], p), Alphabet.ignoring_case(characters, drops_unknown=True)
