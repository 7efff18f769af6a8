"""lm-eval's requests, as the prompts, limits and seeds that the decode loop takes."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from lm_eval.api.instance import Instance
from lm_eval.models.utils import normalize_gen_kwargs
from pydantic import BaseModel, Field

from wmbench.digests import derive_seed
from wmbench.errors import InputError, validated
from wmbench.models.settings import Sampling
from wmbench.models.tokenizer import Ids, Tokenizer

NEVER_SAMPLES = "no token is sampled, so a watermark cannot affect the result"
_CHAT = "wmbench-chat:"
_SAMPLING = ("temperature", "top_k", "top_p")
_NEUTRAL = {"num_beams": 1, "repetition_penalty": 1, "num_return_sequences": 1, "min_p": 0}


class Decoding(BaseModel):
    """What is None is left to the task."""

    seed: int = 0
    tokens: int | None = Field(default=None, ge=1)
    sampling: Sampling | None = None


class Question(NamedTuple):
    task: str | None
    doc: int | None
    repeat: int
    """Counts the requests of one document."""
    prompt: str
    until: list[str]
    tokens: int
    sampling: Sampling
    seed: int

    @property
    def place(self) -> str:
        return f"the prompt of document {self.doc} in '{self.task}'" if self.task else "a prompt"


def questions_of(requests: Sequence[Instance], decoding: Decoding) -> list[Question]:
    """A seed depends on the request's place and not on the model, so models compare in pairs."""
    seen: Counter[tuple[str | None, int | None]] = Counter()
    questions = []
    for request in requests:
        prompt, options = request.args[0], normalize_gen_kwargs(request.args[1])
        task, doc = place = request.task_name, request.doc_id
        repeat = seen[place]
        seen[place] += 1
        until = [stop for stop in options.pop("until") if stop]
        tokens = options.pop("max_gen_toks")
        if decoding.tokens:
            options.pop("max_length", None)
        asked = _sampling(options, task)
        seed = derive_seed(decoding.seed, "request", task, doc, repeat)
        settings = (until, decoding.tokens or tokens, decoding.sampling or asked, seed)
        questions.append(Question(task, doc, repeat, prompt, *settings))
    return questions


def _sampling(options: Mapping[str, Any], task: str | None) -> Sampling:
    for name, value in options.items():
        if name not in ("do_sample", *_SAMPLING) and value not in (None, _NEUTRAL.get(name)):
            advice = "use max_gen_toks" if name == "max_length" else "remove it"
            raise InputError(
                f"'{task}' asks for {name}={value}, which wmbench's decoding lacks; "
                f"{advice} in the task's generation_kwargs"
            )
    if not options["do_sample"]:
        return Sampling(temperature=0)
    given = {name: options[name] for name in _SAMPLING if name in options}
    return validated(Sampling, given, "generation_kwargs")


def pack_chat(messages: Sequence[Mapping[str, str]]) -> str:
    """A conversation in no template yet, since each model of a mixture needs its own."""
    roles = [message["role"] for message in messages]
    if roles[roles[:1] == ["system"] :] not in (["user"], ["user", "assistant"]):
        raise InputError(
            "a chat prompt takes one user message; pass fewshot_as_multiturn=False to lm-eval"
        )
    return _CHAT + json.dumps({m["role"]: m["content"] for m in messages}, ensure_ascii=False)


def is_chat(prompt: str) -> bool:
    return prompt.startswith(_CHAT)


def encode(prompt: str, tokenizer: Tokenizer) -> Ids:
    if not is_chat(prompt):
        return tokenizer.encode_prompt(prompt)
    try:
        turns = json.loads(prompt.removeprefix(_CHAT))
    except ValueError:
        raise InputError("the task edits its prompt after the chat template; use no chat") from None
    opening = tokenizer.encode(turns.get("assistant", ""))  # the task's gen_prefix
    return tokenizer.encode_chat(turns["user"], turns.get("system")) + opening
