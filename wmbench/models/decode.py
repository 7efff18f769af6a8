"""The decode loop of one model. Every row has its own prompt, settings, bias, rules and seed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from wmbench.errors import InputError
from wmbench.models.batching import shared_opening
from wmbench.models.cache import Arrays
from wmbench.models.rules import Rule
from wmbench.models.sampling import draw, likeliest, shaped
from wmbench.models.settings import Sampling
from wmbench.models.steppers import pad
from wmbench.models.trace import TRACE_WIDTH, Trace

if TYPE_CHECKING:
    from wmbench.models.calls import Generate
    from wmbench.models.model import Model


@torch.inference_mode()
def decode(model: Model, calls: Sequence[Generate]) -> Iterator[tuple[int, dict[int, Arrays]]]:
    """Yield, after each step, how many tokens it took and the results of the rows that ended."""
    network = model.network
    if (highest := max(max(call.prompt) for call in calls)) >= network.readable_ids:
        raise InputError(f"the prompt holds token {highest}, which '{model.name}' cannot read")
    batch = _Batch(model, calls)
    stepper = network.stepper(network, [call.prompt for call in calls], batch.steps)
    logits = stepper.first()
    prompts = {call.prompt for call in calls}
    yield sum(map(len, prompts)) - (len(prompts) - 1) * len(shared_opening(prompts)), {}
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
        self.model, self.stops = model, stop_tokens(model)
        self.stopped: set[int] = set()

        prompts = pad([() if model.network.is_seq2seq else c.prompt for c in calls], self.device)
        self.start = prompts.shape[1]
        self.history = torch.nn.functional.pad(prompts, (0, self.steps))
        self.seeds = torch.tensor([call.seed for call in calls], device=self.device)
        streams = [random_streams(call.seed) for call in calls]
        uniforms, picks = (np.stack([s[i].random(self.steps) for s in streams]) for i in (0, 1))
        self.uniforms = torch.from_numpy(uniforms).to(self.device)
        blocks = np.array([[call.block or 1] for call in calls])
        picks = np.take_along_axis(picks, np.arange(self.steps) // blocks * blocks, 1)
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
            place = (self.written, self.origins[rows])
            self.trace_tokens[place], self.trace_probs[place] = likeliest(
                tokens, probs, TRACE_WIDTH
            )
        return draw(tokens, probs, self.uniforms[rows, self.written])

    def _offsets(self, width: int) -> Tensor:
        """What each row's logits get at every step: its bias, and bans on control tokens."""
        offsets = np.zeros((len(self.calls), width), dtype=np.float32)
        banned = {fixed: banned_tokens(self.model, fixed) for fixed in (False, True)}
        for row, call in zip(offsets, self.calls, strict=True):
            bias = {token: value for token, value in call.bias if token < width}
            row[list(bias)] = list(bias.values())
            row[[t for t in banned[call.fixed_length] if t < width]] = -np.inf
        return torch.from_numpy(offsets).to(self.device)

    def ended(self, tokens: Tensor) -> list[int]:
        calls = [self.calls[index] for index in self.live]
        # Rows of fixed length need no look at their tokens, which would stall a GPU.
        drawn = [-1] * len(calls) if all(c.fixed_length for c in calls) else tokens.tolist()
        self.stopped = {row for row, token in enumerate(drawn) if token in self.stops}
        if any(call.until for call in calls):
            replies = self.history[:, self.start : self.start + self.written].clamp(min=0).tolist()
            for row, (call, reply) in enumerate(zip(calls, replies, strict=True)):
                if stops_text(self.model, reply, call.until, 1):
                    self.stopped.add(row)
        return [r for r, c in enumerate(calls) if r in self.stopped or self.written == c.max_tokens]

    def result(self, row: int) -> Arrays:
        tokens = self.history[row, self.start : self.start + self.written].cpu().numpy()
        if (tokens < 0).any():
            raise ValueError("the next-token probabilities are not finite or do not sum to 1")
        stopped, length = row in self.stopped, self.written - (int(tokens[-1]) in self.stops)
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


def random_streams(seed: int) -> list[np.random.Generator]:
    """For tokens, and for providers: apart, so that one provider equals plain marking.

    A row's randomness comes from its seed alone, the same on every device and in any batch.
    """
    return [np.random.default_rng([seed, stream]) for stream in (0, 1)]


def stops_text(model: Model, reply: Sequence[int], until: Sequence[str], new: int) -> bool:
    """Whether one of the strings ends within the last `new` tokens."""
    if not until:
        return False
    reach = new + max(len(stop.encode()) for stop in until)
    tail = model.tokenizer.decode_continuation(reply[-reach:])
    return any(stop in tail for stop in until)


def banned_tokens(model: Model, fixed_length: bool) -> list[int]:
    controls, stops = model.tokenizer.special_ids, stop_tokens(model)
    return sorted(controls | stops if fixed_length else controls - stops)


def stop_tokens(model: Model) -> frozenset[int]:
    declared = model.network.module.generation_config.eos_token_id
    tokens = [*np.ravel(declared).tolist(), model.tokenizer.backend.eos_token_id]
    return frozenset(token for token in tokens if token is not None)
