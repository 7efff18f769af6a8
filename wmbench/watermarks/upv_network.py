"""UPV's generator network and its training. Editing this file retrains every UPV key."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wmbench.data.passages import reserve
from wmbench.lazy import np, torch
from wmbench.watermarks.networks import Weights, fit, generator, initial, linear

if TYPE_CHECKING:
    from torch import Tensor

    from wmbench.models.cache import Arrays
    from wmbench.models.tokenizer import Tokenizer

WIDTH, DEPTH = 64, 6
SQUARES, EPOCHS, BATCHES = 1000, 100, 16


def greenness(weights: Weights, contexts: Tensor, tokens: Tensor) -> Tensor:
    """[rows, width], [rows, candidates] -> [rows, candidates]; positive is green."""
    first = weights["shared0.weight"]
    # Most ids occur many times in a batch, and the shared layers see one id at a time.
    ids, places = torch.cat([contexts, tokens], 1).unique(return_inverse=True)
    bits = ids[:, None] >> torch.arange(first.shape[1], device=ids.device) & 1
    x = linear(weights, "shared0", 2 * bits.to(first.dtype) - 1)
    for layer in range(1, DEPTH):
        x = linear(weights, f"shared{layer}", x.relu())
    past, candidates = x[places].split([contexts.shape[1], tokens.shape[1]], 1)
    joined = torch.cat([past.flatten(1)[:, None].expand(-1, tokens.shape[1], -1), candidates], 2)
    return linear(weights, "output", linear(weights, "joint", joined).relu())[..., 0]


def train(key: int, width: int, gamma: float, tokenizer: Tokenizer) -> Arrays:
    rng = generator(key)
    sizes = {f"shared{layer}": (WIDTH, WIDTH) for layer in range(DEPTH)}
    sizes["shared0"] = ((tokenizer.size - 1).bit_length(), WIDTH)
    weights = initial(sizes | {"joint": ((width + 1) * WIDTH, WIDTH), "output": (WIDTH, 1)}, rng)

    # Two random contexts share two random tokens, with opposite colours. If a token is seen in
    # one context only, the network learns its colour alone and the scheme decays into Unigram.
    contexts = torch.from_numpy(rng.integers(tokenizer.size, size=(SQUARES, 2, width)))
    tokens = torch.from_numpy(rng.integers(tokenizer.size, size=(SQUARES, 1, 2))).expand(-1, 2, -1)

    def loss(batch: np.ndarray) -> Tensor:
        found = greenness(weights, contexts[batch].flatten(0, 1), tokens[batch].flatten(0, 1))
        labels = torch.eye(2).repeat(len(batch), 1)
        return torch.nn.functional.binary_cross_entropy_with_logits(found, labels)

    epochs = (np.array_split(rng.permutation(SQUARES), BATCHES) for _ in range(EPOCHS))
    fit(weights, loss, (batch for epoch in epochs for batch in epoch))

    # Real text uses a small corner of the ids, so the green share is set there.
    texts = [torch.tensor(tokenizer.encode(p.continuation or "")) for p in reserve()]
    human = torch.cat([text.unfold(0, width + 1, 1).unique(dim=0) for text in texts])
    found = greenness(weights, human[:, :width], human[:, width:])
    weights["output.bias"] -= found.quantile(1 - gamma)
    return {name: weight.numpy() for name, weight in weights.items()}
