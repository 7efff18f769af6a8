"""Calls for what some providers would write next: the mean of their distributions."""

from __future__ import annotations

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from wmbench.lazy import np
from wmbench.models.batching import length_buckets
from wmbench.models.cache import Arrays
from wmbench.models.calls import Call, Progress
from wmbench.models.hardware import batch_bytes
from wmbench.models.model import Model
from wmbench.models.rules import Rule
from wmbench.models.settings import Sampling
from wmbench.models.tokenizer import Ids

if TYPE_CHECKING:
    from wmbench.models.predicting import Prediction


class Reading(NamedTuple):
    """One model's context, and the providers on that model."""

    model: Model
    prompt: Ids
    reply: Ids
    shares: tuple[tuple[Rule | None, float], ...]
    """Each rule, with its weight in the mean. None is unwatermarked."""

    @property
    def ids(self) -> Ids:
        return self.prompt + self.reply


@dataclass(frozen=True, eq=False)
class NextToken(Call):
    """End tokens are held back, as in the run's texts. Equal contexts share a forward pass."""

    readings: tuple[Reading, ...]
    sampling: Sampling
    seed: int
    responses: int = 1
    """For a rule that chooses once per response: how many responses the mean is over."""
    growing: bool = False
    """The next call will be for this text and one more token, so keep what was read."""

    @property
    def models(self) -> tuple[Model, ...]:
        return tuple(reading.model for reading in self.readings)

    def content(self) -> Any:
        readings = [
            (model.identity, prompt, reply, [(rule and rule.identity, w) for rule, w in shares])
            for model, prompt, reply, shares in self.readings
        ]
        return readings, self.sampling.model_dump(), self.seed, self.responses

    @property
    def size(self) -> int:
        return sum(1 if self.growing else max(1, len(own.reply)) for own in self.readings)

    @property
    def row_bytes(self) -> int:
        return sum(
            2 * len(own.ids) * own.model.cache_bytes_per_token + 16 * own.model.tokenizer.size
            for own in self.readings
        )

    def load(self) -> object:
        return [model.network for model in self.models]

    @classmethod
    def batches(cls, calls: Sequence[Self]) -> Iterator[list[Self]]:
        budget = batch_bytes(calls[0].model.device)
        for growing in (False, True):
            alike = defaultdict(list)
            for call in calls:
                if call.growing == growing:
                    alike[tuple(reading.ids for reading in call.readings)].append(call)
            for groups in length_buckets(alike.values(), lambda g: g[0].row_bytes, budget, 256):
                yield [call for group in groups for call in group]

    @classmethod
    def run(cls, calls: Sequence[Self]) -> Progress:
        from wmbench.models.predicting import predict

        results = [call.result(found) for call, found in zip(calls, predict(calls), strict=True)]
        yield sum(call.size for call in calls), dict(enumerate(results))

    @abstractmethod
    def result(self, found: Prediction) -> Arrays:
        """What is kept: a whole distribution for each call would swell the cache."""


@dataclass(frozen=True, eq=False)
class Likeliest(NextToken):
    """The likeliest tokens in falling order, and one token drawn from all the others."""

    count: int = 20

    def content(self) -> Any:
        return super().content(), self.count

    def result(self, found: Prediction) -> Arrays:
        probs = found.marked()
        tokens = np.flatnonzero(probs)
        if len(tokens) > self.count:
            tokens = tokens[np.argpartition(-probs[tokens], self.count)[: self.count]]
        tokens = tokens[np.lexsort((tokens, -probs[tokens]))]
        result = {"tokens": tokens.astype(np.int32), "probs": probs[tokens].astype(np.float32)}
        probs[tokens] = 0
        rest, rng = probs.sum(), np.random.default_rng([self.seed, len(self.readings[0].reply)])
        other = rng.choice(len(probs), p=probs / rest) if rest else -1
        more = {"rest": rest, "other": other, "by_response": found.by_response}
        return result | {name: np.array([value]) for name, value in more.items()}


@dataclass(frozen=True, eq=False)
class Gap(NextToken):
    """How far the mean lies from that of the same models without their watermarks."""

    def result(self, found: Prediction) -> Arrays:
        apart = np.abs(found.marked() - found.unmarked())
        return {"gaps": np.array([apart.max(), apart.sum() / 2])}
