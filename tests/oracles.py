"""Plain, slow references that share no logic with lipjax."""

import numpy as np


def neighbours(text, characters):
    """Every string within one edit, made on the raw string."""
    found = {text}
    for place in range(len(text) + 1):
        head, tail = text[:place], text[place:]
        found.add(head + tail[1:])
        for character in characters:
            found.update((head + character + tail, head + character + tail[1:]))
    return found


def balls(text, characters, max_k):
    """The strings within 1, 2, ... max_k edits."""
    ball = frontier = {text}
    for _ in range(max_k):
        frontier = set().union(*(neighbours(one, characters) for one in frontier)) - ball
        ball = ball | frontier
        yield sorted(ball)


def margins(logits, leader):
    return logits[:, leader] - np.delete(logits, leader, axis=1).max(axis=1)


def worst_margins(model, text, characters, max_k):
    """The predicted class's least margin within 1 to max_k edits, by the ordinary forward pass."""
    leader = model.predict([text])[0]
    return np.array([margins(model.logits(ball), leader).min() for ball in balls(text, characters, max_k)])


def diameter(rows, p):
    return max(np.linalg.norm(a - b, p) for a in rows for b in rows)


def convolve_and_pool(vectors, kernels):
    """Float64 convolutions with full zero padding and ReLU. Kernels are taps x inputs x outputs."""
    for kernel in kernels:
        taps = len(kernel)
        padded = np.pad(vectors, ((taps - 1, taps - 1), (0, 0)))
        windows = [np.einsum("ti,tio->o", padded[i : i + taps], kernel) for i in range(len(padded) - taps + 1)]
        vectors = np.maximum(np.reshape(windows, (-1, kernel.shape[2])), 0)
    return vectors.sum(axis=0)


def paper_logits(embedding, kernels, head, p, tokens):
    """The paper's forward pass. Row 0 of `embedding` is the zero row."""
    dual = {1: np.inf, 2: 2, np.inf: 1}[p]
    kernels = [kernel / sum(np.linalg.norm(tap.T, p) for tap in kernel) for kernel in kernels]
    pooled = convolve_and_pool(embedding[np.array(tokens, int)] / diameter(embedding, p), kernels)
    return head @ pooled / diameter(head, dual)


def levenshtein(first, second):
    row = list(range(len(second) + 1))
    for i, a in enumerate(first, 1):
        above, row = row, [i]
        for j, b in enumerate(second, 1):
            row.append(min(above[j] + 1, row[-1] + 1, above[j - 1] + (a != b)))
    return row[-1]


def check_witnesses(model, texts, result):
    for text, leader, radius, witness, distance in zip(
        texts, result.prediction, result.radius, result.witness, result.witness_distance, strict=True
    ):
        assert (witness is None) == (distance is None)
        if witness is not None:
            assert radius < levenshtein(text, witness) == distance <= result.max_k
            assert model.predict([witness])[0] != leader
