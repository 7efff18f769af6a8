"""A handle on one model. Its weights load when a call needs them, and not before."""

from __future__ import annotations

import gc
from functools import cached_property
from typing import TYPE_CHECKING, Any

from wmbench.digests import digest
from wmbench.errors import InputError
from wmbench.lazy import torch, transformers
from wmbench.models.hardware import pick_device, pick_dtype, require_memory, return_free_memory
from wmbench.models.hub import locate
from wmbench.models.tokenizer import Tokenizer

if TYPE_CHECKING:
    from wmbench.models.network import Network

LOADED_FORMS = ("network", "encoder", "classifier")
WORTH_COUNTING = 1e9


class Model:
    """A language model or text encoder, by hub id, `id@revision` or folder."""

    def __init__(
        self, name: str, *, dtype: str | torch.dtype | None = None, device: str | None = None
    ) -> None:
        self.name = name
        self.checkpoint = locate(name)
        self.config = self.checkpoint.load(transformers.AutoConfig.from_pretrained, "configuration")
        self.device = pick_device(device)
        self.dtype = pick_dtype(dtype, self.config.dtype, self.device)

    def __repr__(self) -> str:
        return f"Model({self.name!r}, dtype={self.dtype}, device='{self.device}')"

    @cached_property
    def tokenizer(self) -> Tokenizer:
        files = self.checkpoint.tokenizer or self.checkpoint
        backend = files.load(transformers.AutoTokenizer.from_pretrained, "tokenizer")
        tokenizer = Tokenizer(backend)
        if tokenizer.size <= len(tokenizer.special_ids):  # what transformers makes from no files
            raise InputError(f"model '{self.name}' has no tokenizer files")
        return tokenizer

    @cached_property
    def network(self) -> Network:
        from wmbench.models.network import Network

        return Network.load(self)

    @cached_property
    def encoder(self) -> Any:
        from sentence_transformers import SentenceTransformer

        from wmbench.models.packing import pack_weights

        options = {"device": str(self.device), "model_kwargs": {"dtype": self.dtype}}
        encoder = self.checkpoint.load(SentenceTransformer, "weights", **options).eval()
        pack_weights(encoder)
        return encoder

    @cached_property
    def classifier(self) -> Any:
        from wmbench.models.packing import pack_weights

        module = self.load_weights(transformers.AutoModelForSequenceClassification, "a classifier")
        pack_weights(module)
        return module

    def load_weights(self, auto: Any, kind: str) -> Any:
        module, report = self.checkpoint.load(
            auto.from_pretrained, "weights", dtype=self.dtype, output_loading_info=True
        )
        if missing := sorted(report["missing_keys"]):  # they would be left random
            raise InputError(f"'{self.name}' is not {kind}: it lacks {missing[0]}")
        return module.to(self.device).eval().requires_grad_(False)

    @property
    def is_loaded(self) -> bool:
        return any(form in vars(self) for form in LOADED_FORMS)

    def release(self) -> None:
        """Free the weights. They load again if needed."""
        if self.is_loaded:
            for form in LOADED_FORMS:
                vars(self).pop(form, None)
            gc.collect()
            torch.cuda.empty_cache()
            return_free_memory()

    def describe(self) -> dict[str, str]:
        return {
            "id": self.name,
            "revision": self.checkpoint.revision,
            "dtype": str(self.dtype).removeprefix("torch."),
            "device": self.device.type,
        }

    def summary(self) -> str:
        size, placed = self.parameters * self.dtype.itemsize / 1e9, self.describe()
        return f"about {size:.1f} GB in {placed['dtype']} on {self.device}"

    @cached_property
    def identity(self) -> str:
        """All that decides this model's answers. The revision covers tokenizer and template."""
        return digest(self.checkpoint.revision, str(self.dtype), self.device.type)

    @cached_property
    def context_length(self) -> int | None:
        return self._setting("max_position_embeddings") or None

    @cached_property
    def parameters(self) -> int:
        """For estimates of time and memory. A small model's count is rough."""
        width, layers = self._setting("hidden_size"), self._setting("num_hidden_layers")
        inner = self._setting("d_ff") or self._setting("intermediate_size") or 4 * width
        stacks = 2 if self.config.is_encoder_decoder else 1
        per_layer = width * (3 * width + int(2.5 * inner))
        rough = max(1, stacks * layers * per_layer + self._setting("vocab_size") * width)
        if rough < WORTH_COUNTING:
            return rough
        with torch.device("meta"):
            return transformers.AutoModel.from_config(self.config).num_parameters()

    def check_memory(self) -> None:
        require_memory(
            self.name, self.parameters, self.dtype, self.device, "choose a smaller model"
        )

    @cached_property
    def cache_bytes_per_token(self) -> int:
        heads = self._setting("num_attention_heads") or 1
        head_width = self._setting("head_dim") or self._setting("hidden_size") // heads
        width = (self._setting("num_key_value_heads") or heads) * head_width
        return 2 * self._setting("num_hidden_layers") * width * self.dtype.itemsize

    def check_fits(self, prompt: int, new: int, what: str = "the prompt") -> None:
        if self.context_length and prompt + new > self.context_length:
            raise InputError(
                f"{what} is too long: its {prompt} tokens and {new} new ones exceed "
                f"the {self.context_length}-token context of '{self.name}'"
            )

    def _setting(self, name: str) -> int:
        value = getattr(self.config.get_text_config(), name, 0)
        return max(value, 0) if isinstance(value, int) else 0
