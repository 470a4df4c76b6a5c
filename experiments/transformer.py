"""Train a small Flax transformer on SST-2, and certify it against any change of one word's embedding within a radius.

A sentence is certified if its margin keeps its sign in one box for each of its words. Pin it with taskset.
"""

import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import typer
from flax import nnx

from experiments.common import figure, print_machine, print_table, read_texts
from experiments.crown_speed import HEADER, compared
from lipjax import verifier

LENGTH, WIDTH, HEADS, WORDS, BATCH = 16, 32, 2, 8000, 128
PAD, UNKNOWN = 0, 1
LAYERS = ("query", "key", "value", "mixed", "hidden", "back", "margin")


class Transformer(nnx.Module):
    """One block without normalisation. Calling it takes one sentence's embeddings to the lead of the positive class."""

    def __init__(self, rngs: nnx.Rngs) -> None:
        self.words, self.places = nnx.Embed(WORDS + 2, WIDTH, rngs=rngs), nnx.Embed(LENGTH, WIDTH, rngs=rngs)
        self.query, self.key, self.value, self.mixed = (nnx.Linear(WIDTH, WIDTH, rngs=rngs) for _ in range(4))
        self.hidden, self.back = nnx.Linear(WIDTH, 2 * WIDTH, rngs=rngs), nnx.Linear(2 * WIDTH, WIDTH, rngs=rngs)
        self.margin = nnx.Linear(WIDTH, 1, rngs=rngs)

    def embedded(self, tokens: Any) -> jax.Array:
        return self.words(tokens) + self.places(jnp.broadcast_to(jnp.arange(LENGTH), tokens.shape))

    def __call__(self, x: jax.Array) -> jax.Array:
        query, key, value = (layer(x).reshape(LENGTH, HEADS, -1) for layer in (self.query, self.key, self.value))
        chances = nnx.softmax(jnp.einsum("qhd,khd->hqk", query, key))
        x += self.mixed(jnp.einsum("hqk,khd->qhd", chances, value).reshape(x.shape))
        return self.margin((x + self.back(nnx.relu(self.hidden(x)))).mean(axis=0))


def sentences(path: Path) -> tuple[list[list[str]], np.ndarray]:
    """Those that the model reads whole, and the sign of each one's class."""
    texts, labels = read_texts(path)
    kept = [row for row, text in enumerate(texts) if len(text.split()) <= LENGTH]
    return [texts[row].lower().split() for row in kept], np.float32(2 * labels[kept] - 1)


def as_tokens(rows: list[list[str]], numbers: dict[str, int]) -> np.ndarray:
    return np.int32([[numbers.get(word, UNKNOWN) for word in row] + [PAD] * (LENGTH - len(row)) for row in rows])


def trained(tokens: np.ndarray, signs: np.ndarray, steps: int) -> Transformer:
    model, rng = Transformer(nnx.Rngs(0)), np.random.default_rng(0)
    optimiser = nnx.Optimizer(model, optax.adamw(optax.cosine_decay_schedule(3e-3, steps)), wrt=nnx.Param)

    @nnx.jit
    def step(model: Transformer, optimiser: nnx.Optimizer, tokens: Any, signs: Any) -> None:
        def loss(model: Transformer) -> jax.Array:
            return nnx.softplus(-signs * jax.vmap(model)(model.embedded(tokens))[:, 0]).mean()

        optimiser.update(model, nnx.grad(loss)(model))

    for rows in rng.integers(len(tokens), size=(steps, BATCH)):
        step(model, optimiser, tokens[rows], signs[rows])
    return model


def main(sst2: Path, auto_lirpa_python: Path, radius: float = 0.05, count: int = 8, steps: int = 1000) -> None:
    """SST2 holds train.parquet and test.parquet. Both libraries bound the first COUNT test sentences that fit."""
    print_machine()
    (rows, signs), (test_rows, test_signs) = (sentences(sst2 / f"{part}.parquet") for part in ("train", "test"))
    common = Counter(word for row in rows for word in row).most_common(WORDS)
    numbers = {word: number for number, (word, _) in enumerate(common, UNKNOWN + 1)}
    model, tokens = trained(as_tokens(rows, numbers), signs, steps), as_tokens(test_rows, numbers)
    embedded, graph = np.asarray(model.embedded(tokens)), verifier.from_function(model, np.zeros((LENGTH, WIDTH)))
    is_right = test_signs * graph(embedded)[:, 0] > 0

    sentence, place = np.nonzero(tokens[:count] != PAD)
    reach = np.float32(radius * np.eye(LENGTH)[place, :, None])
    lower, upper, sign = embedded[sentence] - reach, embedded[sentence] + reach, test_signs[sentence, None]

    def ours() -> np.ndarray:
        low, high = verifier.crown_bounds(graph, lower, upper)
        return np.where(sign > 0, low, -high)

    with tempfile.TemporaryDirectory() as folder:
        weights = {f"{x}_{part}": getattr(getattr(model, x), part)[...] for x in LAYERS for part in ("kernel", "bias")}
        np.savez(file := Path(folder, "weights.npz"), heads=HEADS, **weights)
        boxes = {"lower": lower, "upper": upper, "spec": sign[:, None]}
        row, theirs = compared("SST-2", ours, auto_lirpa_python, file, "--softmax", **boxes)
    print_table(HEADER, [row])
    certified = [count - len(set(sentence[~(least.ravel() > 0)])) for least in (ours(), theirs)]
    counts = [len(tokens), figure(100 * is_right.mean()), count, len(sentence), is_right[:count].sum(), *certified]
    print_table(["sentences", "% right", "bounded", "boxes", "right", "lipjax certifies", "auto_LiRPA"], [counts])


if __name__ == "__main__":
    typer.run(main)
