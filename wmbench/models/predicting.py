"""Works out a batch of `NextToken` calls, with the same shaping as the decode loop."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from wmbench.errors import InputError
from wmbench.models.calls import vocabularies_of
from wmbench.models.decode import banned_tokens
from wmbench.models.growing import grown_logits
from wmbench.models.rules import Rule, Step
from wmbench.models.sampling import ban_repeats, distribution, shaped
from wmbench.models.tokenizer import Ids
from wmbench.models.vocabulary import Vocabulary

if TYPE_CHECKING:
    from wmbench.models.model import Model
    from wmbench.models.next_token import NextToken, Reading

ELEMENTS_AT_ONCE = 2**22


@torch.inference_mode()
def predict(calls: Sequence[NextToken]) -> Iterator[Prediction]:
    logits = []
    for place, model in enumerate(calls[0].models):
        contexts = list(dict.fromkeys(call.readings[place].ids for call in calls))
        own = logits_after(model, contexts, calls[0].growing)[:, : model.tokenizer.size].float()
        own[:, [t for t in banned_tokens(model, True) if t < own.shape[1]]] = -torch.inf
        logits.append(dict(zip(contexts, own, strict=True)))
    for call in calls:
        yield Prediction(call, [own[r.ids] for own, r in zip(logits, call.readings, strict=True)])


def logits_after(model: Model, contexts: Sequence[Ids], growing: bool) -> Tensor:
    network = model.network
    if (highest := max(map(max, contexts))) >= network.readable_ids:
        raise InputError(f"the context holds token {highest}, which '{model.name}' cannot read")
    if growing:
        return grown_logits(network, contexts)
    return network.stepper(network, contexts, 1).first()


@dataclass
class Prediction:
    """Distributions by token id; where tokenizers differ, by a number for each byte string."""

    call: NextToken
    logits: Sequence[Tensor]
    """For each of the call's readings."""
    by_response: bool = False
    """Whether a rule has been found to choose once per response."""

    def marked(self) -> np.ndarray:
        return self._mean(self.call.readings)

    def unmarked(self) -> np.ndarray:
        readings = self.call.readings
        return self._mean(
            [r._replace(shares=((None, sum(w for _, w in r.shares)),)) for r in readings]
        )

    @torch.inference_mode()
    def _mean(self, readings: Sequence[Reading]) -> np.ndarray:
        vocabularies = vocabularies_of(self.call.models)
        numbers = _byte_numbers(tuple(vocabularies)) if vocabularies else None
        size = max(map(np.max, numbers)) + 1 if numbers else self.call.model.tokenizer.size
        total = np.zeros(size)
        for place, (reading, logits) in enumerate(zip(readings, self.logits, strict=True)):
            for rule, weight in reading.shares:
                ids, probs = (x.cpu().numpy().ravel() for x in self._one(reading, logits, rule))
                total += weight * np.bincount(numbers[place][ids] if numbers else ids, probs, size)
        if not abs(total.sum() - 1) < 1e-2:
            raise ValueError("the next-token probabilities are not finite or do not sum to 1")
        return total / total.sum()

    def _one(self, reading: Reading, logits: Tensor, rule: Rule | None) -> tuple[Tensor, Tensor]:
        """One provider's candidates and their probabilities."""
        call, device = self.call, logits.device
        history = torch.tensor([reading.ids], device=device)
        written = torch.tensor([len(reading.reply)], device=device)
        unreadable = written.as_subclass(_Unreadable)
        try:
            return shaped(logits[None].clone(), history, written, unreadable, call.sampling, rule)
        except _SeedsAreRead:
            assert rule is not None
            self.by_response = True
        drawn = np.random.default_rng(call.seed).integers(2**52, size=call.responses)
        seeds, tokens = torch.from_numpy(drawn).to(device), torch.arange(len(logits), device=device)
        step = Step(tokens[None], history, written, seeds, call.sampling)
        return tokens, _over_responses(logits[None].clone(), step, rule)


class _SeedsAreRead(Exception):
    pass


class _Unreadable(Tensor):
    """Stands in for the seeds. A rule that gets by with it is the same for every response."""

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> Any:
        raise _SeedsAreRead


def _over_responses(logits: Tensor, step: Step, rule: Rule) -> Tensor:
    """Each token's mean probability over `step.seeds`. All else in `step` is of one row."""
    if step.sampling.no_repeat_ngram:
        ban_repeats(logits, step.history, step.sampling.no_repeat_ngram)
    tokens, k = step.tokens[0], step.sampling.kept
    if k and k < len(tokens) and rule.max_bias is not None:
        # No other token can be lifted into the top k, unless the rule lowers those that are in it.
        kth = logits[0].topk(k).values[-1]
        near = tokens[logits[0] >= kth - rule.max_bias]
        mean, lowest = _mean_among(near, logits, step, rule)
        if lowest >= kth:
            return mean
    return _mean_among(tokens, logits, step, rule)[0]


def _mean_among(tokens: Tensor, logits: Tensor, step: Step, rule: Rule) -> tuple[Tensor, float]:
    """With these candidates only; and the lowest biased logit that was in any top k."""
    total, lowest = torch.zeros_like(logits[0]), torch.inf
    for seeds in step.seeds.split(max(1, ELEMENTS_AT_ONCE // len(tokens))):
        rows = len(seeds)
        history, written = step.history.expand(rows, -1), step.written.expand(rows)
        own = Step(tokens.expand(rows, -1), history, written, seeds, step.sampling)
        biased = rule.bias(logits[:, tokens].repeat(rows, 1), own)
        if (k := step.sampling.kept) and k <= len(tokens):
            biased, columns = biased.topk(k)
            own, lowest = replace(own, tokens=tokens[columns]), min(lowest, biased.min().item())
        kept, probs = distribution(biased, own, None)
        probs = rule.reweight(probs, replace(own, tokens=kept))
        total.index_add_(0, kept.flatten(), probs.flatten())
    return total / len(step.seeds), lowest


@lru_cache(maxsize=8)
def _byte_numbers(vocabularies: tuple[Vocabulary, ...]) -> list[np.ndarray]:
    """For each vocabulary, by id: a number that is equal for tokens of the same bytes."""
    known: dict[bytes, int] = {b"": 0}
    return [
        np.array(
            [known.setdefault(own.bytes_of([id]), len(known)) for id in range(own.tokenizer.size)]
        )
        for own in vocabularies
    ]
