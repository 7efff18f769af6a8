"""The model class that lm-eval calls."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Any, NoReturn

from lm_eval.api.instance import Instance
from lm_eval.api.model import LM

from wmbench.errors import InputError, validated
from wmbench.integrations.lm_eval.answering import Answer, Answerer
from wmbench.integrations.lm_eval.questions import (
    NEVER_SAMPLES,
    Decoding,
    pack_chat,
    questions_of,
)
from wmbench.integrations.lm_eval.rows import Assignments, Row, settings_of, single_row
from wmbench.models.model import Model
from wmbench.models.session import Session
from wmbench.plugins.attack import Attack
from wmbench.plugins.watermark import Watermark
from wmbench.runner.jobs import each

Location = str | PathLike[str]


class RowLM(LM):
    """One row of a comparison. Rows that share a session share their weights and calls."""

    def __init__(self, row: Row, session: Session, decoding: Decoding) -> None:
        super().__init__()
        self.answerer, self.decoding = Answerer(row, session), decoding
        self.answers: list[Answer] = []
        """Those of the latest evaluation."""

    def generate_until(self, requests: Sequence[Instance]) -> list[str]:
        questions = questions_of(requests, self.decoding)
        self.answerer.check(questions)

        async def answer() -> list[Answer]:
            await self.answerer.prepare()
            return await each(self.answerer.answer, zip(questions))

        self.answers = self.answerer.session.run(answer())
        return [answer.text for answer in self.answers]

    def loglikelihood(self, requests: Sequence[Instance]) -> NoReturn:
        raise InputError(
            f"'{requests[0].task_name}' is scored by likelihood: {NEVER_SAMPLES}; "
            "choose a task whose output_type is generate_until"
        )

    loglikelihood_rolling = loglikelihood

    def apply_chat_template(
        self, chat_history: Sequence[Mapping[str, str]], add_generation_prompt: bool = True
    ) -> str:
        return pack_chat(chat_history)

    @property
    def tokenizer_name(self) -> str:
        """Names lm-eval's cache of prompts, which here are the same for every model."""
        return "wmbench"

    def set_cache_hook(self, cache_hook: Any) -> NoReturn:
        raise InputError(
            "lm-eval's use_cache would give one model another's answers; give this model cache=DIR"
        )

    def get_model_info(self) -> dict[str, Any]:
        """lm-eval adds this to the `config` of its results."""
        row = self.answerer.row
        return {
            "wmbench": {
                "row": row.label,
                "models": [model.describe() for model in self.answerer.whole.models],
                "providers": [row.schemes[name].model_dump(mode="json") for name in row.detectors],
                "attack": row.attack and row.attack.model_dump(mode="json"),
                **self.decoding.model_dump(mode="json"),
            }
        }


class WatermarkedLM(RowLM):
    """A plain, watermarked or mixed model, for `lm_eval.simple_evaluate(model=...)`.

    `attack` is a mixture such as "wash", and `set` holds parameters: `{"wash.providers": 5}`.
    Any of `temperature`, `top_k` and `top_p` replaces all of a task's sampling settings, and
    `tokens` its limit. A watermark under greedy decoding is refused.
    """

    def __init__(
        self,
        model: Model | Location,
        *,
        watermark: Watermark | str | None = None,
        attack: Attack | str | None = None,
        set: Assignments = (),
        seed: int = 0,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        tokens: int | None = None,
        cache: Location | None = None,
        device: str | None = None,
        dtype: str | None = None,
    ) -> None:
        row = single_row(watermark, attack, settings_of(set))
        asked = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
        sampling = {name: value for name, value in asked.items() if value is not None} or None
        given = {"seed": seed, "tokens": tokens, "sampling": sampling}
        decoding = validated(Decoding, given, "WatermarkedLM")
        session = session_for(model, cache, cache is not None, device, dtype)
        super().__init__(row, session, decoding)


def session_for(
    model: Model | Location,
    cache: Location | None,
    keep_calls: bool,
    device: str | None,
    dtype: str | None,
) -> Session:
    if isinstance(model, Model):
        if device or dtype:
            raise InputError("a loaded model has its device and dtype; give them to load_model()")
        device = str(model.device)
    roles = {"generator": model if isinstance(model, Model) else fspath(model)}
    folder = None if cache is None else Path(cache).expanduser()
    return Session(roles, folder=folder, keep_calls=keep_calls, device=device, dtype=dtype)
