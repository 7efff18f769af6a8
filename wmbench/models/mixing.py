"""Decoding with several models. At each step, a model runs on the rows that drew it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from wmbench.models.cache import Arrays
from wmbench.models.decode import banned_tokens, random_streams, stop_tokens, stops_text
from wmbench.models.routing import MAX_DISCARDS, MAX_SPAN, Draft, Drawn, whole_characters
from wmbench.models.sampling import draw, likeliest, shaped
from wmbench.models.steppers import pad
from wmbench.models.trace import TRACE_WIDTH, Trace

if TYPE_CHECKING:
    from wmbench.models.calls import Mix
    from wmbench.models.model import Model


@torch.inference_mode()
def mix(calls: Sequence[Mix]) -> Iterator[tuple[int, dict[int, Arrays]]]:
    """The calls have the same models. Yields as `decode` does."""
    rows = {index: _Row(call) for index, call in enumerate(calls)}
    writers = [_Writer(model, place, calls) for place, model in enumerate(calls[0].models)]
    while rows:
        drew = defaultdict(list)
        for index, row in rows.items():
            row.provider = row.draft.next_provider(row.picks.random())
            drew[row.call.owners[row.provider]].append(index)
        for place, indices in drew.items():
            writers[place].step({index: rows[index] for index in indices})
        stepped, ended = len(rows), [index for index, row in rows.items() if row.has_ended()]
        yield stepped * len(writers), {index: rows.pop(index).result() for index in ended}


class _Row:
    def __init__(self, call: Mix) -> None:
        self.call, self.provider = call, 0
        self.draft = Draft(len(call.models), call.owners, call.vocabularies, call.block)
        self.uniforms, self.picks = random_streams(call.seed)

    def has_ended(self) -> bool:
        draft, call = self.draft, self.call
        if draft.discards_in_a_row >= MAX_DISCARDS:
            raise ValueError(f"{MAX_DISCARDS} spans in a row were not text that every model has")
        if stops_text(call.model, draft.ids[0], call.until, MAX_SPAN):
            draft.stopped = True
        return draft.stopped or len(draft.ids[0]) >= call.max_tokens

    def result(self) -> Arrays:
        draft, call = self.draft, self.call
        tokens = draft.ids[0][: call.max_tokens]
        if call.vocabularies:
            tokens = tokens[: whole_characters([call.vocabularies[0].pieces[t] for t in tokens])]
        result = {
            "tokens": np.array(tokens, np.int32),
            "stopped": np.array([draft.stopped]),
            "drawn": np.array([drawn.token for drawn in draft.committed], np.int32),
            "providers": np.array([drawn.provider for drawn in draft.committed], np.int32),
            "spans": np.array([draft.routed, draft.discarded]),
        }
        if call.traced and draft.committed:
            packed = []
            for place, run in groupby(draft.committed, lambda d: call.owners[d.provider]):
                candidates, probs = map(np.stack, zip(*(d.trace for d in run), strict=True))
                packed.append(Trace.pack(candidates, probs, stop_tokens(call.models[place])))
            result |= {name: np.concatenate([part[name] for part in packed]) for name in packed[0]}
        return result


class _Writer:
    """One model, with its cache of every row."""

    def __init__(self, model: Model, place: int, calls: Sequence[Mix]) -> None:
        self.model, self.place, self.stops = model, place, stop_tokens(model)
        capacity = max(len(call.prompts[place]) + call.max_tokens for call in calls) + MAX_SPAN
        self.cache = model.network.ragged(model.network, len(calls), capacity)
        self.banned = {
            fixed: torch.tensor(banned_tokens(model, fixed), dtype=torch.long, device=model.device)
            for fixed in (False, True)
        }

    def step(self, rows: dict[int, _Row]) -> None:
        texts = {
            i: [*r.call.prompts[self.place], *r.draft.response(self.place)] for i, r in rows.items()
        }
        self.model.check_fits(max(map(len, texts.values())), 1, "the text")
        logits = self.cache.logits(texts)[:, : self.model.tokenizer.size].float()
        history, members = pad(list(texts.values()), self.model.device), list(rows.values())
        groups = defaultdict(list)
        for place, row in enumerate(members):
            rule = row.call.rules[row.provider]
            groups[row.call.sampling, row.call.fixed_length, rule and rule.identity].append(place)
        for places in groups.values():
            self._sample([members[place] for place in places], logits[places], history[places])

    def _sample(self, rows: list[_Row], logits: Tensor, history: Tensor) -> None:
        def column(values: list[float] | list[int], dtype: torch.dtype) -> Tensor:
            return torch.tensor(values, dtype=dtype, device=logits.device)

        call, banned = rows[0].call, self.banned[rows[0].call.fixed_length]
        logits.index_fill_(1, banned[banned < logits.shape[1]], -torch.inf)
        written = column([len(row.draft.response(self.place)) for row in rows], torch.long)
        seeds = column([row.call.seed for row in rows], torch.long)
        rule = call.rules[rows[0].provider]
        tokens, probs = shaped(logits, history, written, seeds, call.sampling, rule)
        drawn = draw(tokens, probs, column([row.uniforms.random() for row in rows], torch.float64))
        traces = zip(*(x.cpu().numpy() for x in likeliest(tokens, probs, TRACE_WIDTH)), strict=True)
        for row, token, trace in zip(rows, drawn.tolist(), traces, strict=True):
            if token < 0:
                raise ValueError("the next-token probabilities are not finite or do not sum to 1")
            if token in self.stops:
                row.draft.close_span()
                row.draft.stopped = True
            else:
                row.draft.add(Drawn(token, row.provider, trace))
