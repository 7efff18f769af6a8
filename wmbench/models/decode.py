"""The one decode loop. Every row has its own prompt, settings, bias, rules and seed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from wmbench.errors import InputError
from wmbench.models.cache import Arrays
from wmbench.models.rules import Rule
from wmbench.models.sampling import draw, shaped
from wmbench.models.settings import Sampling
from wmbench.models.steppers import pad
from wmbench.models.trace import TRACE_WIDTH, Trace

if TYPE_CHECKING:
    from wmbench.models.calls import Generate
    from wmbench.models.model import Model


@torch.inference_mode()
def decode(model: Model, calls: Sequence[Generate]) -> Iterator[tuple[int, dict[int, Arrays]]]:
    """Yield, after each step, how many rows took it and the results of those that ended."""
    network = model.network
    if (highest := max(max(call.prompt) for call in calls)) >= network.readable_ids:
        raise InputError(f"the prompt holds token {highest}, which '{model.name}' cannot read")
    batch = _Batch(model, calls)
    stepper = network.stepper(network, [call.prompt for call in calls], batch.steps)
    logits = stepper.first()
    while True:
        stepped = len(batch.live)
        tokens = batch.sample(logits)
        ended = batch.ended(tokens)
        yield stepped, {batch.live[row]: batch.result(row) for row in ended}
        if len(ended) == stepped:
            return
        if ended:
            rows = _close_gaps(stepped, ended)
            batch.keep(rows)
            stepper.keep(rows)
            tokens = tokens[rows]
        logits = stepper.next(tokens.clamp(min=0))


def _close_gaps(count: int, ended: list[int]) -> list[int]:
    """The surviving rows, with the last ones moved into the gaps so that few are copied."""
    gone, size = set(ended), count - len(ended)
    spare = (row for row in range(size, count) if row not in gone)
    return [next(spare) if row in gone else row for row in range(size)]


class _Batch:
    def __init__(self, model: Model, calls: Sequence[Generate]) -> None:
        self.calls, self.device = calls, model.device
        self.live = list(range(len(calls)))
        self.steps = max(call.max_tokens for call in calls)
        self.written = 0
        self.vocabulary = model.tokenizer.size
        self.stops = _stop_tokens(model)
        self.controls = sorted(model.tokenizer.special_ids | self.stops)

        prompts = pad([() if model.network.is_seq2seq else c.prompt for c in calls], self.device)
        self.start = prompts.shape[1]
        self.history = torch.nn.functional.pad(prompts, (0, self.steps))
        self.seeds = torch.tensor([call.seed for call in calls], device=self.device)
        # Randomness comes from each row's seed alone, the same on every device and in any batch.
        # Rules are drawn from a stream of their own, so one provider equals plain marking.
        streams = [[np.random.default_rng([c.seed, s]) for c in calls] for s in (0, 1)]
        uniforms, picks = (np.stack([rng.random(self.steps) for rng in s]) for s in streams)
        self.uniforms = torch.from_numpy(uniforms).to(self.device)
        self.picks = (picks * [[len(call.rules)] for call in calls]).astype(int).tolist()
        self.offsets: Tensor | None = None

        kinds: dict[tuple[Sampling, str], tuple[int, Sampling, Rule | None]] = {}
        self.kinds = [
            [
                kinds.setdefault(
                    (c.sampling, r.identity if r else ""), (len(kinds), c.sampling, r)
                )[0]
                for r in c.rules or [None]
            ]
            for c in calls
        ]
        self.recipes = [(sampling, rule) for _, sampling, rule in kinds.values()]

        shape = (self.steps, len(calls), TRACE_WIDTH if any(c.traced for c in calls) else 0)
        self.trace_tokens = torch.empty(shape, dtype=torch.int32, device=self.device)
        self.trace_probs = torch.empty(shape, device=self.device)
        self.origins = torch.arange(len(calls), device=self.device)

    def sample(self, logits: Tensor) -> Tensor:
        logits = logits[:, : self.vocabulary]  # some models pad their output layer
        if self.offsets is None:
            self.offsets = self._offsets(logits.shape[1])
        logits = logits.to(torch.float32, copy=True).add_(self.offsets)
        self._add_rule_biases(logits)
        groups = defaultdict(list)
        for row, index in enumerate(self.live):
            groups[self.kinds[index][self.picks[index][self.written]]].append(row)
        column = self.start + self.written
        for kind, members in groups.items():
            rows = slice(None) if len(groups) == 1 else torch.tensor(members, device=self.device)
            self.history[rows, column] = self._sample_rows(logits[rows], rows, *self.recipes[kind])
        self.written += 1
        return self.history[:, column]

    def _add_rule_biases(self, logits: Tensor) -> None:
        rules = [self.calls[index].bias_rule for index in self.live]
        if not any(rules):
            return
        replies = self.history[:, self.start : self.start + self.written].tolist()
        entries = [
            (row, token, value)
            for row, (rule, reply) in enumerate(zip(rules, replies, strict=True))
            for token, value in (rule(reply) if rule else {}).items()
            if token < logits.shape[1]
        ]
        rows, tokens, values = torch.from_numpy(np.reshape(entries, (-1, 3))).to(self.device).T
        logits[rows.long(), tokens.long()] += values.float()

    def _sample_rows(
        self, logits: Tensor, rows: slice | Tensor, sampling: Sampling, rule: Rule | None
    ) -> Tensor:
        history = self.history[rows, : self.start + self.written]
        seeds = self.seeds[rows]
        written = torch.full_like(seeds, self.written)
        tokens, probs = shaped(logits, history, written, seeds, sampling, rule)
        if self.trace_probs.shape[2]:
            self._trace(self.origins[rows], tokens, probs)
        return draw(tokens, probs, self.uniforms[rows, self.written])

    def _trace(self, origins: Tensor, tokens: Tensor, probs: Tensor) -> None:
        if probs.shape[1] > TRACE_WIDTH:
            probs, order = probs.topk(TRACE_WIDTH, sorted=False)
            tokens = tokens.gather(1, order)
        spare = (0, TRACE_WIDTH - probs.shape[1])
        self.trace_tokens[self.written, origins] = torch.nn.functional.pad(tokens.int(), spare)
        self.trace_probs[self.written, origins] = torch.nn.functional.pad(probs.float(), spare)

    def _offsets(self, width: int) -> Tensor:
        """What each row's logits get at every step: its bias, and bans on control tokens."""
        offsets = np.zeros((len(self.calls), width), dtype=np.float32)
        for row, call in zip(offsets, self.calls, strict=True):
            bias = {token: value for token, value in call.bias if token < width}
            row[list(bias)] = list(bias.values())
            allowed = () if call.fixed_length else self.stops
            row[[t for t in self.controls if t < width and t not in allowed]] = -np.inf
        return torch.from_numpy(offsets).to(self.device)

    def ended(self, tokens: Tensor) -> list[int]:
        calls = [self.calls[index] for index in self.live]
        # Rows of fixed length need no look at their tokens, which would stall a GPU.
        drawn = [-1] * len(calls) if all(c.fixed_length for c in calls) else tokens.tolist()
        return [
            row
            for row, (call, token) in enumerate(zip(calls, drawn, strict=True))
            if token in self.stops or self.written == call.max_tokens
        ]

    def result(self, row: int) -> Arrays:
        tokens = self.history[row, self.start : self.start + self.written].cpu().numpy()
        if (tokens < 0).any():
            raise ValueError("the next-token probabilities are not finite or do not sum to 1")
        stopped = int(tokens[-1]) in self.stops
        length = self.written - stopped
        result = {"tokens": tokens[:length].astype(np.int32), "stopped": np.array([stopped])}
        if self.calls[index := self.live[row]].traced:
            candidates = self.trace_tokens[:length, index].cpu().numpy()
            probs = self.trace_probs[:length, index].cpu().numpy()
            result |= Trace.pack(candidates, probs, self.stops)
        return result

    def keep(self, rows: list[int]) -> None:
        assert self.offsets is not None
        self.live = [self.live[row] for row in rows]
        self.history, self.uniforms = self.history[rows], self.uniforms[rows]
        self.seeds, self.origins = self.seeds[rows], self.origins[rows]
        self.offsets = self.offsets[rows]


def _stop_tokens(model: Model) -> frozenset[int]:
    declared = model.network.module.generation_config.eos_token_id
    tokens = [*np.ravel(declared).tolist(), model.tokenizer.backend.eos_token_id]
    return frozenset(token for token in tokens if token is not None)
