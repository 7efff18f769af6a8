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
PASSAGES, STEPS, BATCH = 1000, 1500, 64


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
    typical = (wholes @ wholes.T).median()
    related = BATCH // 4  # random pairs are rarely similar, so some are a text and its opening

    def loss(batch: np.ndarray) -> Tensor:
        left = wholes[batch[0]]
        right = torch.cat([openings[batch[0, :related]], wholes[batch[1, related:]]])
        y = transform(weights, torch.cat([left, right]))
        wanted = (20 * ((left * right).sum(1) - typical)).tanh()
        agreement = (torch.cosine_similarity(y[:BATCH], y[BATCH:]) - wanted).abs().mean()
        balance = y.mean(0).square().sum() + y.mean(1).square().sum()
        return agreement + 0.1 * balance + (0.05 - y.abs()).relu().mean()

    fit(layers, loss, rng.integers(PASSAGES, size=(STEPS, 2, BATCH)))
    return {name: weight.numpy() for name, weight in weights.items()}


async def _training_embeddings(encoder: ModelClient) -> tuple[Tensor, Tensor]:
    """Passages of 10 to 80 words and their openings: the same for every key, so embedded once."""
    rng = np.random.default_rng(0)
    texts = [(passage.continuation or "").split() for passage in reserve()]
    spans = [
        texts[index % len(texts)][start : start + length]
        for index, (start, length) in enumerate(rng.integers((0, 10), (150, 81), (PASSAGES, 2)))
    ]
    spans += [span[: len(span) * 2 // 3] for span in spans]
    vectors = await asyncio.gather(*(encoder.embed(" ".join(span)) for span in spans))
    wholes, openings = torch.from_numpy(np.stack(vectors)).float().chunk(2)
    return wholes, openings
