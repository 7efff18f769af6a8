"""The kinds of model call. Each says what identifies it, how it batches and how a batch runs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

from wmbench.digests import code_digest, digest
from wmbench.errors import InputError
from wmbench.lazy import np, torch
from wmbench.models.batching import length_buckets, tokens_per_pass
from wmbench.models.cache import Arrays
from wmbench.models.hardware import batch_bytes
from wmbench.models.model import Model
from wmbench.models.routing import Draft
from wmbench.models.rules import BiasRule, Rule
from wmbench.models.settings import Sampling
from wmbench.models.tokenizer import Ids
from wmbench.models.trace import TRACE_WIDTH, Completion, Trace
from wmbench.models.vocabulary import Vocabulary, vocabulary_of

if TYPE_CHECKING:
    from torch import Tensor

RECIPE = 2
"""Raise this when the same call comes to mean something else, so that old results are not used."""

Progress: TypeAlias = "Iterator[tuple[int, dict[int, Arrays]]]"
"""Tokens just processed, and the results just finished by their place in the batch."""


@dataclass(frozen=True, eq=False)
class Call(ABC):
    model: Model

    writes: ClassVar[bool] = False
    """Calls that write text gain most from a large batch, so they run after all others."""

    @property
    def models(self) -> tuple[Model, ...]:
        return (self.model,)

    @cached_property
    def key(self) -> str:
        return digest(RECIPE, type(self).__name__, self.model.identity, self.content())

    @abstractmethod
    def content(self) -> Any:
        """All that the result depends on, beside the model."""

    @property
    @abstractmethod
    def size(self) -> int:
        """About how many tokens the model reads or writes."""

    def load(self) -> object:
        return self.model.network

    @classmethod
    @abstractmethod
    def batches(cls, calls: Sequence[Self]) -> Iterator[list[Self]]: ...

    @classmethod
    @abstractmethod
    def run(cls, calls: Sequence[Self]) -> Progress: ...


@dataclass(frozen=True, eq=False)
class Generate(Call):
    prompt: Ids
    max_tokens: int
    sampling: Sampling
    seed: int
    fixed_length: bool = False
    """Hold the end token back."""
    until: tuple[str, ...] = ()
    """Stop once the text holds one of these."""
    rules: tuple[Rule | None, ...] = ()
    """One is drawn at each step, which samples the mean of their distributions."""
    block: int | None = None
    """Draw a rule only once in this many steps."""
    bias: tuple[tuple[int, float], ...] = ()
    bias_rule: BiasRule | None = None
    traced: bool = False

    writes = True

    def __post_init__(self) -> None:
        if self.max_tokens < 1 or not 0 <= self.seed < 2**63:
            raise InputError("a call needs at least 1 new token and a seed from 0 to 2**63 - 1")

    def content(self) -> Any:
        rules = [rule and rule.identity for rule in (*self.rules, self.bias_rule)]
        settings = (self.max_tokens, self.sampling.model_dump(), self.fixed_length, self.traced)
        return self.prompt, settings, self.seed, rules, self.bias, self.until, self.block

    @property
    def size(self) -> int:
        return self.max_tokens if self.fixed_length else min(self.max_tokens, len(self.prompt))

    @property
    def row_bytes(self) -> int:
        length = len(self.prompt) + self.max_tokens
        per_model = (length * m.cache_bytes_per_token + 32 * m.tokenizer.size for m in self.models)
        return sum(per_model) + 8 * TRACE_WIDTH * self.max_tokens

    @classmethod
    def batches(cls, calls: Sequence[Self]) -> Iterator[list[Self]]:
        device = calls[0].model.device
        most = 256 if device.type == "cpu" else 1024
        return length_buckets(calls, lambda call: call.row_bytes, batch_bytes(device), most)

    @classmethod
    def run(cls, calls: Sequence[Self]) -> Progress:
        from wmbench.models.decode import decode

        return decode(calls[0].model, calls)

    def completion(self, text: str, found: Arrays) -> Completion:
        completion = Completion(text)
        completion.tokens = tuple(found["tokens"].tolist())
        completion.truncated = not (self.fixed_length or found["stopped"][0])
        if self.traced and len(self.models) == 1:
            completion.traces = [Trace.unpack(self.model.tokenizer, found)]
        return completion


@dataclass(frozen=True, eq=False)
class Mix(Generate):
    """A text by several models. Its length is counted in the first one's tokens."""

    others: tuple[tuple[Model, Ids], ...] = ()
    """The further models, each with the prompt in its own tokens."""
    owners: tuple[int, ...] = ()
    """Each rule's place in `models`."""

    @property
    def models(self) -> tuple[Model, ...]:
        return self.model, *(model for model, _ in self.others)

    @property
    def prompts(self) -> list[Ids]:
        return [self.prompt, *(prompt for _, prompt in self.others)]

    @property
    def vocabularies(self) -> list[Vocabulary] | None:
        return vocabularies_of(self.models)

    def content(self) -> Any:
        others = [(model.identity, prompt) for model, prompt in self.others]
        return super().content(), others, self.owners, code_digest(Draft)

    def load(self) -> object:
        return [model.network for model in self.models]

    @classmethod
    def run(cls, calls: Sequence[Self]) -> Progress:
        from wmbench.models.mixing import mix

        return mix(calls)


def vocabularies_of(models: Sequence[Model]) -> list[Vocabulary] | None:
    """None where all have one tokenizer, and so can pass ids."""
    if all(models[0].tokenizer.agrees_with(model.tokenizer) for model in models[1:]):
        return None
    return [vocabulary_of(model.tokenizer) for model in models]


@dataclass(frozen=True, eq=False)
class Read(Call):
    """A statistic of the model's prediction for each token of a text but the first."""

    tokens: Ids
    statistic: Callable[..., Tensor]
    """(log-probabilities [positions, vocabulary], tokens [positions], *arguments) -> [positions]"""
    arguments: tuple[float, ...] = ()

    def content(self) -> Any:
        return self.tokens, code_digest(self.statistic), self.arguments

    @property
    def size(self) -> int:
        return len(self.tokens)

    @classmethod
    def batches(cls, calls: Sequence[Self]) -> Iterator[list[Self]]:
        device = calls[0].model.device
        # Padding changes how attention rounds, so a score would depend on the texts beside it.
        # A CPU loses little by batching equal lengths only. A GPU rounds by batch shape anyway.
        by_length = groupby(sorted(calls, key=lambda c: c.size), lambda c: c.size)
        for group in (g for _, g in by_length) if device.type == "cpu" else [calls]:
            yield from length_buckets(group, lambda c: c.size, tokens_per_pass(device))

    @classmethod
    def run(cls, calls: Sequence[Self]) -> Progress:
        model = calls[0].model
        with torch.inference_mode():
            logits = model.network.read([call.tokens[:-1] for call in calls])
            results = {}
            for index, call in enumerate(calls):
                predicted = torch.tensor(call.tokens[1:], device=model.device)
                own = logits[index, : len(predicted), : model.tokenizer.size]
                values = call.statistic(own.float().log_softmax(1), predicted, *call.arguments)
                results[index] = {"values": values.cpu().numpy()}
        yield sum(call.size for call in calls), results


@dataclass(frozen=True, eq=False)
class Choose(Call):
    """The probability that the answer to a prompt opens with each of some tokens."""

    prompt: Ids
    options: Ids

    def content(self) -> Any:
        return self.prompt, self.options

    @property
    def size(self) -> int:
        return len(self.prompt)

    @classmethod
    def batches(cls, calls: Sequence[Self]) -> Iterator[list[Self]]:
        return length_buckets(calls, lambda c: c.size, 4 * tokens_per_pass(calls[0].model.device))

    @classmethod
    def run(cls, calls: Sequence[Self]) -> Progress:
        network = calls[0].model.network
        with torch.inference_mode():
            logits = network.stepper(network, [call.prompt for call in calls], 1).first()
            probs = logits.float().softmax(1).cpu().numpy()
        results = {i: {"probs": probs[i, list(call.options)]} for i, call in enumerate(calls)}
        yield sum(call.size for call in calls), results


@dataclass(frozen=True, eq=False)
class Classify(Call):
    """The probability of each label for a pair of texts, cut if they are too long."""

    first: str
    second: str

    def content(self) -> Any:
        return self.first, self.second

    @property
    def size(self) -> int:
        return 4 + (len(self.first) + len(self.second)) // 4

    def load(self) -> object:
        return self.model.classifier

    @classmethod
    def batches(cls, calls: Sequence[Self]) -> Iterator[list[Self]]:
        return length_buckets(calls, lambda c: c.size, 2 * tokens_per_pass(calls[0].model.device))

    @classmethod
    def run(cls, calls: Sequence[Self]) -> Progress:
        model = calls[0].model
        backend = model.tokenizer.backend
        limit = min(backend.model_max_length, model.context_length or backend.model_max_length)
        pairs = [(call.first, call.second) for call in calls]
        encode = partial(backend, pairs, split_special_tokens=True, verbose=False)
        cut = [len(ids) > limit for ids in encode()["input_ids"]]
        inputs = encode(truncation=any(cut), max_length=limit if any(cut) else None, padding=True)
        with torch.inference_mode():
            logits = model.classifier(**inputs.convert_to_tensors("pt").to(model.device)).logits
        probs = logits.float().softmax(1).cpu().numpy()
        results = {i: {"probs": probs[i], "cut": np.array([cut[i]])} for i in range(len(calls))}
        yield sum(call.size for call in calls), results


@dataclass(frozen=True, eq=False)
class Embed(Call):
    """A text's unit-length embedding."""

    text: str
    recent: bool = False
    """Past the encoder's limit, keep the end of the text. Otherwise its parts are averaged."""

    def content(self) -> Any:
        return self.text, self.recent

    @property
    def size(self) -> int:
        return 2 + len(self.text) // 4

    def load(self) -> object:
        return self.model.encoder

    @classmethod
    def batches(cls, calls: Sequence[Self]) -> Iterator[list[Self]]:
        return length_buckets(calls, lambda c: c.size, 3 * tokens_per_pass(calls[0].model.device))

    @classmethod
    def run(cls, calls: Sequence[Self]) -> Progress:
        parts = [call._parts() for call in calls]
        texts = [text for own in parts for text in own]
        vectors = calls[0].model.encoder.encode(
            texts, batch_size=len(calls), normalize_embeddings=True, show_progress_bar=False
        )
        groups = np.split(vectors, np.cumsum([len(own) for own in parts[:-1]], dtype=int))
        means = [group.mean(0) for group in groups]
        results = {i: {"vector": mean / np.linalg.norm(mean)} for i, mean in enumerate(means)}
        yield sum(call.size for call in calls), results

    def _parts(self) -> list[str]:
        encoder = self.model.encoder
        limit = encoder.max_seq_length - 8  # room for special tokens, and a word cut in two
        if len(self.text.encode()) <= limit:
            return [self.text]
        spans = encoder.tokenizer(
            self.text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )["offset_mapping"]
        if len(spans) <= limit:
            return [self.text]
        if self.recent:
            return [self.text[spans[-limit][0] :]]
        parts = np.array_split(spans, -(-len(spans) // limit))
        return [self.text[part[0, 0] : part[-1, 1]] for part in parts]
