"""Loaded weights, and the fastest way of stepping them that gives the model's own logits."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
import transformers
from torch import Tensor

from wmbench.models.attention import use_grouped_attention
from wmbench.models.buffered import BufferedStepper
from wmbench.models.packing import pack_weights
from wmbench.models.ragged import RaggedRows, RereadingRows
from wmbench.models.steppers import NativeStepper, Seq2SeqStepper, Stepper, UncachedStepper, pad
from wmbench.models.tokenizer import Ids

if TYPE_CHECKING:
    from wmbench.models.model import Model

# Real prose: on arbitrary ids, half-precision models amplify rounding beyond any tolerance.
TRIAL_TEXT = (
    "The library opened early in the morning, and the students who had been waiting outside "
    "went in to find a quiet place where they could read their books."
)


class Network:
    def __init__(self, module: Any, trial: Ids) -> None:
        self.module = module
        self.device: torch.device = module.device
        self.dtype: torch.dtype = module.dtype
        self.is_seq2seq: bool = module.config.is_encoder_decoder
        self.readable_ids: int = module.get_input_embeddings().weight.shape[0]
        self._trial = tuple(token % self.readable_ids for token in (*trial, *range(3, 25)))
        self._accepted = inspect.signature(module.forward).parameters
        # The keyword differs between versions and architectures, and a wrong one is ignored.
        names = ("cache", "past_key_values", "cache_params")
        self.cache_keyword = next((name for name in names if name in self._accepted), None)

    @classmethod
    def load(cls, model: Model) -> Network:
        def plain() -> Network:
            module = model.load_weights(_auto_class(model.config), "a language model")
            return cls(module, model.tokenizer.encode_prompt(TRIAL_TEXT))

        network = plain()
        return network if network.tune() else plain()

    def tune(self) -> bool:
        """Swap in the faster modules. False if that changed the logits, which spoils this copy."""
        expected = self._trial_logits
        try:
            pack_weights(self.module)
            use_grouped_attention(self.module)
            return self._agree(self._run_trial(self._plain_stepper), expected)
        except Exception:  # an architecture that reaches into its layers' weights
            return False

    def __call__(
        self, ids: Tensor, cache: Any = None, last_only: bool = False, **inputs: Any
    ) -> Any:
        if cache is not None:
            inputs[str(self.cache_keyword)] = cache
        if last_only and "logits_to_keep" in self._accepted:
            inputs["logits_to_keep"] = 1
        if "position_ids" not in self._accepted:
            inputs.pop("position_ids", None)
        return self.module(input_ids=ids, **inputs)

    def read(self, sequences: Sequence[Ids]) -> Tensor:
        """Logits at every position. Padding is on the right, where a causal model cannot see it."""
        ids = pad(sequences, self.device, side="right").clamp_(min=0)
        return self(ids.masked_fill_(ids >= self.readable_ids, 0), use_cache=False).logits

    @cached_property
    def stepper(self) -> type[Stepper]:
        fastest_first = (BufferedStepper, NativeStepper)
        for stepper in () if self.is_seq2seq else fastest_first:
            try:
                if self._agree(self._run_trial(stepper), self._trial_logits):
                    return stepper
            except Exception:  # this architecture keeps its state in some other way
                continue
        return self._plain_stepper

    @cached_property
    def ragged(self) -> type[RereadingRows]:
        """For mixing with other models."""
        with suppress(Exception), torch.inference_mode():  # as in `stepper`
            ids, rows = self._trial, RaggedRows(self, 2, 24)
            texts = [{0: ids[:19], 1: ids[:12]}, {0: ids[:20], 1: ids[:13]}, {1: ids[:14]}]
            logits = torch.cat([rows.logits(own) for own in texts]).float()
            if self._agree(logits, self._trial_logits):
                return RaggedRows
        return RereadingRows

    @property
    def _plain_stepper(self) -> type[Stepper]:
        return Seq2SeqStepper if self.is_seq2seq else UncachedStepper

    @cached_property
    def _trial_logits(self) -> Tensor:
        return self._run_trial(self._plain_stepper)

    @torch.inference_mode()
    def _run_trial(self, kind: type[Stepper]) -> Tensor:
        # Uneven prompts with one opening meet padding and prefix reuse; then a row is dropped.
        ids = self._trial
        stepper = kind(self, [ids[:19], ids[:12]], 3)
        logits = [stepper.first().clone()]
        logits.append(stepper.next(torch.tensor([ids[19], ids[12]], device=self.device)).clone())
        stepper.keep([1])
        logits.append(stepper.next(torch.tensor([ids[13]], device=self.device)))
        return torch.cat(logits).float()

    def _agree(self, logits: Tensor, expected: Tensor) -> bool:
        error, signal = (x - x.mean(-1, keepdim=True) for x in (logits - expected, expected))
        tolerance = 1e-3 if self.dtype == torch.float32 else 0.1
        return bool(error.norm() <= tolerance * signal.norm())


def _auto_class(config: Any) -> Any:
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    kind = type(config)
    # Some, such as Ministral 3, come only with an image encoder attached.
    if kind not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and (
        kind in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    ):
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM
