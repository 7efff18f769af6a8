"""From logits to a token. The order is: bans and logit bias, the rule's bias, temperature, top-k,
top-p, the rule's reweighting, the draw."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from wmbench.models.rules import Rule, Step
from wmbench.models.settings import Sampling

NUCLEUS_GUESS = 128
SHORTLIST_FACTOR = 4
DRAW_BLOCK = 256


def ban_repeats(logits: Tensor, history: Tensor, size: int) -> None:
    """Rule out, in place, each token that would complete an n-gram already in its row."""
    if history.shape[1] < size:
        return
    ngrams = history.unfold(1, size, 1)
    repeats = (ngrams[:, :, :-1] == ngrams[:, -1:, 1:]).all(2) & (ngrams[:, :, 0] >= 0)
    last = ngrams[:, :, -1]
    penalty = torch.where(repeats & (last < logits.shape[1]), -torch.inf, 0.0)
    logits.scatter_add_(1, last.clamp(0, logits.shape[1] - 1), penalty)


def shaped(
    logits: Tensor,
    history: Tensor,
    written: Tensor,
    seeds: Tensor,
    sampling: Sampling,
    rule: Rule | None,
) -> tuple[Tensor, Tensor]:
    """`distribution` for rows that have the whole vocabulary's logits. Bans change `logits`."""
    if sampling.no_repeat_ngram:
        ban_repeats(logits, history, sampling.no_repeat_ngram)
    everything = torch.arange(logits.shape[1], device=logits.device).expand_as(logits)
    return distribution(logits, Step(everything, history, written, seeds, sampling), rule)


def distribution(logits: Tensor, step: Step, rule: Rule | None) -> tuple[Tensor, Tensor]:
    """The candidates and the probabilities that are sampled from, each [rows, candidates]."""
    sampling = step.sampling
    tokens = step.tokens
    if sampling.kept and sampling.kept < logits.shape[1]:
        logits, tokens = _top_k(logits, step, rule, sampling.kept)
    elif rule:
        logits = rule.bias(logits, step)
    if sampling.temperature not in (0, 1):
        logits = logits / sampling.temperature
    probs = logits.softmax(1)
    if sampling.top_p is not None and sampling.top_p < 1:
        probs, order = _nucleus(probs, sampling, NUCLEUS_GUESS)
        tokens = tokens.gather(1, order)
    return tokens, rule.reweight(probs, replace(step, tokens=tokens)) if rule else probs


def draw(tokens: Tensor, probs: Tensor, uniform: Tensor) -> Tensor:
    """Invert the cumulative sum. Gives -1 for a row that is no distribution."""
    rows, width = probs.shape
    if width <= DRAW_BLOCK:
        chosen, _, total = _invert(probs, uniform[:, None])
    else:  # first a block, then a token in it: summing is far cheaper than accumulating
        if spare := -width % DRAW_BLOCK:
            probs = pad(probs, (0, spare))
        blocks = probs.reshape(rows, -1, DRAW_BLOCK)
        block, within, total = _invert(blocks.sum(2), uniform[:, None])
        own = blocks.gather(1, block[:, :, None].expand(-1, 1, DRAW_BLOCK))[:, 0]
        chosen = (block * DRAW_BLOCK + _invert(own, within)[0]).clamp_(max=width - 1)
    return tokens.gather(1, chosen).masked_fill_(~((total - 1).abs() < 1e-2), -1)[:, 0]


def likeliest(tokens: Tensor, probs: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """Exactly `width` candidates of each row, in any order."""
    if probs.shape[1] > width:
        probs, order = probs.topk(width, sorted=False)
        tokens = tokens.gather(1, order)
    spare = (0, width - probs.shape[1])
    return pad(tokens.int(), spare), pad(probs.float(), spare)


def _invert(masses: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The entry that `uniform` falls in, how far into it, and the total mass."""
    cumulative = masses.cumsum(1, dtype=torch.float64)
    total = cumulative[:, -1:]
    target = uniform * total
    chosen = torch.searchsorted(cumulative, target, right=True).clamp_(max=masses.shape[1] - 1)
    above = (cumulative.gather(1, chosen) - target) / masses.gather(1, chosen)
    return chosen, (1 - above).clamp_(0, 1 - 1e-12), total


def _top_k(logits: Tensor, step: Step, rule: Rule | None, k: int) -> tuple[Tensor, Tensor]:
    """The k best after the rule's bias, found by biasing a shortlist where that is provably so."""
    if rule is None:
        return logits.topk(k)
    if rule.max_bias is None:
        return rule.bias(logits, step).topk(k)
    width = k if rule.max_bias == 0 else SHORTLIST_FACTOR * k + 16
    shortlist, tokens = logits.topk(min(width, logits.shape[1]))
    ceiling = shortlist[:, -1:] + rule.max_bias
    best, order = rule.bias(shortlist, replace(step, tokens=tokens)).topk(k)
    tokens = tokens.gather(1, order)
    unsure = best[:, -1:] < ceiling
    if unsure.any():
        exact, exact_tokens = rule.bias(logits, step).topk(k)
        return torch.where(unsure, exact, best), torch.where(unsure, exact_tokens, tokens)
    return best, tokens


def _nucleus(probs: Tensor, sampling: Sampling, width: int) -> tuple[Tensor, Tensor]:
    """The fewest tokens that reach top-p. Sorts only as far as each row needs."""
    assert sampling.top_p is not None
    top, order = probs.topk(min(width, probs.shape[1]))
    cumulative = top.cumsum(1)
    top = top * (cumulative - top < sampling.top_p)
    top /= top.sum(1, keepdim=True)
    if width < probs.shape[1] and (short := cumulative[:, -1] < sampling.top_p).any():
        wide, wide_order = _nucleus(probs[short], sampling, width * 16)
        top, order = (pad(x, (0, wide.shape[1] - width)) for x in (top, order))
        top[short], order[short] = wide, wide_order
    return top, order
