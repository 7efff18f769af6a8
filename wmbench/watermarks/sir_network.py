"""SIR's transform network and its training. Editing this file retrains every SIR key."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from wmbench.data.passages import reserve
from wmbench.lazy import np, torch
from wmbench.watermarks.networks import Weights, fit, generator, initial, linear

if TYPE_CHECKING:
    from torch import Tensor

    from wmbench.models.cache import Arrays
    from wmbench.models.client import ModelClient

SLOTS, WIDTH = 300, 500
PASSAGES, STEPS, BATCH = 900, 300, 120
SHORTEST, LONGEST = 10, 200
"""In words: a context is as long as the text so far."""
OPENING_EVERY = 3
"""Random pairs are rarely similar, so one passage in this many also gives its opening."""
LENGTH_GROUPS = 3
"""Embeddings shift with a text's length, so short and long ones are balanced apart."""
SLOPE = 6.0
"""How fast green lists converge as meanings do."""


def transform(weights: Weights, embeddings: Tensor) -> Tensor:
    x = linear(weights, "input", embeddings - weights["centre"])
    for block in ("block1", "block2"):
        x = x + linear(weights, block, x).relu()
    return linear(weights, "output", x)


async def train(key: int, encoder: ModelClient) -> Arrays:
    wholes, openings = await _training_embeddings(encoder)
    rng = generator(key)
    sizes = {"input": (wholes.shape[1], WIDTH), "output": (WIDTH, SLOTS)}
    layers = initial(sizes | {"block1": (WIDTH, WIDTH), "block2": (WIDTH, WIDTH)}, rng)
    weights = layers | {"centre": wholes.mean(0)}

    def loss(batch: np.ndarray) -> Tensor:
        by_length = np.sort(batch)
        x = torch.cat([wholes[by_length], openings[by_length[::4] // OPENING_EVERY]])
        # Only signs make the green list. Outputs with a mean of 0 can still be 85% positive.
        y = _centred(transform(weights, x))
        signs = (2 * y / y.std(1, keepdim=True)).tanh()
        # The paper's target, +1 above the median cosine and -1 below, leaves only a few green
        # lists, which unrelated texts then share. This one is near 0 for unrelated texts.
        wanted = (SLOPE * _cosines(x - weights["centre"])).tanh()
        imbalance = signs[:BATCH].view(LENGTH_GROUPS, -1, SLOTS).mean(1)
        return (_cosines(signs) - wanted).square().mean() + imbalance.square().mean()

    fit(layers, loss, rng.integers(PASSAGES, size=(STEPS, BATCH)))
    # A slot that is mostly green would move every human text's score off 0.
    y = transform(weights, wholes)
    for _ in range(10):  # each shift moves the row means, so it takes a few rounds
        shift = _centred(y).quantile(0.5, dim=0)
        y -= shift
        weights["output.bias"] -= shift
    return {name: weight.numpy() for name, weight in weights.items()}


def _centred(outputs: Tensor) -> Tensor:
    return outputs - outputs.mean(1, keepdim=True)


def _cosines(rows: Tensor) -> Tensor:
    units = torch.nn.functional.normalize(rows)
    return units @ units.T


async def _training_embeddings(encoder: ModelClient) -> tuple[Tensor, Tensor]:
    """Passages, shortest first, and openings: the same for every key, so embedded once."""
    rng = np.random.default_rng(0)
    texts = [(passage.continuation or "").split() for passage in reserve()]
    spans = []
    for index, length in enumerate(np.geomspace(SHORTEST, LONGEST, PASSAGES).round().astype(int)):
        words = texts[index % len(texts)]
        start = rng.integers(len(words) - length + 1)
        spans.append(words[start : start + length])
    spans += [span[: len(span) * 2 // 3] for span in spans[::OPENING_EVERY]]
    vectors = await asyncio.gather(*(encoder.embed(" ".join(span), recent=True) for span in spans))
    stacked = torch.from_numpy(np.stack(vectors)).float()
    return stacked[:PASSAGES], stacked[PASSAGES:]
