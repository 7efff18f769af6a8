"""Small networks trained from a key. They are dictionaries of weights, seeded without touching
torch's global generator, and run in float64 so that generator and detector agree on every sign."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, TypeAlias

from wmbench.lazy import np, torch
from wmbench.watermarks import keyed

if TYPE_CHECKING:
    from torch import Tensor

    from wmbench.models.cache import Arrays

Weights: TypeAlias = "dict[str, Tensor]"


def generator(key: int) -> np.random.Generator:
    return np.random.default_rng(keyed.root(key, keyed.Stream.TRAINING) % 2**64)


def initial(sizes: Mapping[str, tuple[int, int]], rng: np.random.Generator) -> Weights:
    """He initialisation for layers of (inputs, outputs)."""
    weights = {}
    for name, (inputs, outputs) in sizes.items():
        matrix = rng.normal(0, (2 / inputs) ** 0.5, (outputs, inputs))
        weights[f"{name}.weight"] = torch.tensor(matrix, dtype=torch.float32)
        weights[f"{name}.bias"] = torch.zeros(outputs)
    return weights


def linear(weights: Weights, name: str, x: Tensor) -> Tensor:
    return torch.nn.functional.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])


def fit(
    weights: Weights, loss: Callable[[np.ndarray], Tensor], batches: Iterable[np.ndarray]
) -> None:
    optimiser = torch.optim.Adam([w.requires_grad_() for w in weights.values()], 1e-3, fused=True)
    with torch.enable_grad():
        for batch in batches:
            optimiser.zero_grad()
            loss(batch).backward()
            optimiser.step()
    for weight in weights.values():
        weight.requires_grad_(False)


class Trained:
    def __init__(self, stored: Arrays) -> None:
        self._stored = stored
        self._placed: dict[torch.device, Weights] = {}

    def on(self, device: torch.device) -> Weights:
        if device not in self._placed:
            self._placed[device] = {
                name: torch.tensor(array, dtype=torch.float64, device=device)
                for name, array in self._stored.items()
            }
        return self._placed[device]
