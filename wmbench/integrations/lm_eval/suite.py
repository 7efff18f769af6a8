"""Loaded tasks, which ask every model the same questions."""

from __future__ import annotations

import logging
import random
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from io import StringIO
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.api.model import LM
from lm_eval.defaults import DEFAULT_OTHER_SEED, DEFAULT_RANDOM_SEED
from lm_eval.evaluator import evaluate

from wmbench.errors import InputError, RunError, describe
from wmbench.integrations.lm_eval.questions import NEVER_SAMPLES, pack_chat
from wmbench.integrations.lm_eval.tasks import GENERATIVE, load_tasks
from wmbench.lazy import np


class Suite:
    def __init__(
        self,
        names: Sequence[str],
        samples: int | None,
        shots: int | None,
        chat: bool,
        unsafe_code: bool,
    ) -> None:
        self.tasks: dict[str, Any] = {}
        with self._repeatably():
            self._loaded = load_tasks(names, unsafe_code)
        self.tasks, self.groups = self._loaded["tasks"], self._loaded["groups"]
        self._options = {"limit": samples, "apply_chat_template": chat}
        self._unsafe_code = unsafe_code
        self.requests: list[Instance] = []
        self.sizes: dict[str, int] = {}
        self.warnings: list[str] = []
        for name, task in self.tasks.items():
            if shots and task.config.num_fewshot == 0:
                raise InputError(f"'{name}' sets num_fewshot to 0, so it takes no examples")
            wanted = task.config.num_fewshot if shots is None else shots
            task.set_config("num_fewshot", wanted or 0)
        with self._repeatably():
            for name, task in self.tasks.items():
                self._add_requests(name, task)
        with self._repeatably():
            for name, task in self.tasks.items():
                self.sizes[name] = len(task.eval_docs)
                if _may_see_its_answer(task):
                    self.warnings.append(
                        f"'{name}' draws its examples from the documents it scores, so a prompt "
                        "may hold its own answer; set fewshot_split and test_split."
                    )

    def _add_requests(self, name: str, task: Any) -> None:
        def template(messages: Any, **_: Any) -> str:
            return pack_chat(messages)

        chat = template if self._options["apply_chat_template"] else None
        try:
            task.build_all_requests(chat_template=chat, **self._options)
        except Exception as error:
            raise InputError(f"cannot make the prompts of '{name}': {describe(error)}") from error
        if any(request.request_type != GENERATIVE for request in task.instances):
            raise InputError(
                f"'{name}' asks for likelihoods, where {NEVER_SAMPLES}; choose a task that only "
                "generates, such as squad_completion for SQuAD"
            )
        self.requests += [request for request in task.instances for _ in range(request.repeats)]

    def score(self, model: LM) -> dict[str, Any]:
        """lm-eval's results, with its samples."""
        options = {"bootstrap_iters": 0, "confirm_run_unsafe_code": self._unsafe_code}
        try:
            with self._repeatably():
                return evaluate(lm=model, task_dict=self._loaded, **options, **self._options)
        except (InputError, RunError):
            raise
        except Exception as error:
            raise RunError(f"lm-eval cannot score the answers: {describe(error)}") from error

    @contextmanager
    def _repeatably(self) -> Iterator[None]:
        """Under lm-eval's default seeds, so that the prompts are those of its own runs."""
        states = random.getstate(), np.random.get_state()
        random.seed(DEFAULT_RANDOM_SEED)
        np.random.seed(DEFAULT_OTHER_SEED)
        for task in self.tasks.values():
            task.set_fewshot_seed(DEFAULT_OTHER_SEED)
        try:
            with quietly():
                yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])


@contextmanager
def quietly() -> Iterator[None]:
    """lm-eval's progress bars have no switch, and tasks print."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with redirect_stdout(StringIO()), redirect_stderr(StringIO()), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)


def _may_see_its_answer(task: Any) -> bool:
    """lm-eval keeps a document out of its own examples only if these two splits are named alike."""
    if not task.config.num_fewshot or not hasattr(task, "sampler"):
        return False
    return task.fewshot_cfg.split != task.config.test_split and (
        task.instances[0].doc in task.sampler.df
    )
