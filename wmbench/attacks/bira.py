from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field

from wmbench.attacks.calibration import Mode, calibrate_beta
from wmbench.attacks.rewriters import known_settings
from wmbench.attacks.rewriting import Part
from wmbench.attacks.surprisal import surprisal_of
from wmbench.attacks.vanilla import Vanilla
from wmbench.lazy import np
from wmbench.models.trace import Completion
from wmbench.plugins.attack import AttackContext
from wmbench.plugins.base import ModelAccess
from wmbench.text import has_few_distinct, repeats_phrases

Steering = Callable[[float], dict[str, Any]]


class BIRA(Vanilla):
    """Paraphrase with a bias against the source's surprising tokens (Hwang et al. 2026)."""

    headline = ("beta", "window", "attempts")
    model_access: ClassVar[ModelAccess] = "bias"

    beta: Annotated[float, Field(le=0)] | Literal["auto"] | None = None
    """The bias. `auto` calibrates it; left out, it is the rewriter's known value, else `auto`."""
    q: float = Field(default=0.5, ge=0, le=1)
    """Tokens whose surprisal reaches this quantile are suppressed."""
    selection: Literal["surprisal", "random"] = "surprisal"
    """`random` is the control: as many of the source's tokens, drawn uniformly."""
    lr: float = Field(default=0.125, ge=0)
    """How much weaker the bias is after each degenerate attempt."""
    rho: float = Field(default=0.25, ge=0, le=1)
    """An attempt is degenerate if a smaller share of its last 450 tokens is distinct."""
    attempts: int = Field(default=20, ge=1)
    """The most attempts at one window."""
    calibration: Mode = "quality"
    """`quality`: the strongest beta that keeps the meaning. `paper`: the first that degenerates."""
    calibration_texts: int = Field(default=50, ge=1, le=300)
    """How many held-out texts calibration rewrites at each beta."""

    def workload(self) -> Mapping[str, float]:
        return {self.rewriter: 3.4}

    async def prepare(self, ctx: AttackContext) -> Self:
        attack = await super().prepare(ctx)
        if isinstance(self.beta, float):
            return attack
        known = known_settings(ctx.model(self.rewriter))
        if self.beta is None and known and known.window == attack.window:
            return attack.model_copy(update={"beta": known.beta})
        # The control must differ from BIRA in its choice of tokens alone, so it shares its beta.
        trial = {"attempts": 1, "selection": "surprisal"}
        beta = await calibrate_beta(
            lambda beta: attack.model_copy(update={"beta": beta, **trial}),
            self.calibration,
            self.calibration_texts,
            ctx,
        )
        return attack.model_copy(update={"beta": beta})

    async def apply(self, text: str, ctx: AttackContext) -> str:
        suppressed = await self.suppressed(text, ctx)
        steering = await self.steering(text, suppressed, ctx)
        tried: dict[int, list[float]] = {}

        async def rewrite(part: Part) -> Completion:
            assert isinstance(self.beta, float), "prepare() settles beta"
            for attempt in range(self.attempts):
                beta = min(0.0, self.beta + attempt * self.lr)
                tried.setdefault(part.number, []).append(beta)
                reply = await self.paraphrase(ctx, part, attempt, **steering(beta))
                if not self._is_degenerate(reply):
                    break
                ctx.retried = True
            else:
                ctx.flag("degenerate")
            return reply

        output = await self.rewrite_windows(text, ctx, self.wording, rewrite)
        ctx.record(
            suppressed=sorted(suppressed),
            beta=max((betas[-1] for betas in tried.values()), default=self.beta),
            attempts=[len(tried[number]) for number in sorted(tried)],
        )
        if ctx.model(self.rewriter).is_remote:
            ctx.record(bias_dropped=max((reply.bias_dropped for reply in ctx.kept), default=0))
        return output

    async def suppressed(self, text: str, ctx: AttackContext) -> list[int]:
        """The rewriter's ids, most surprising first: a server may take only so many."""
        model = ctx.model(self.rewriter)
        if not len(surprisal := await surprisal_of(text, model)):
            return []
        tokens, special = model.tokenizer.encode(text), model.tokenizer.special_ids
        order = np.argsort(-surprisal, kind="stable")
        order = order[surprisal[order] >= np.quantile(surprisal, self.q)]
        chosen = [
            t for t in dict.fromkeys(tokens[place + 1] for place in order) if t not in special
        ]
        if self.selection == "surprisal":
            return chosen
        draws = np.random.default_rng(ctx.seed("selection"))
        return draws.permutation(sorted(set(tokens) - special))[: len(chosen)].tolist()

    async def steering(self, text: str, suppressed: list[int], ctx: AttackContext) -> Steering:
        """From beta to the arguments of `chat` that bias the reply."""
        return lambda beta: {"bias": dict.fromkeys(suppressed, beta)}

    def _is_degenerate(self, reply: Completion) -> bool:
        # A short cap hides a loop from the paper's ratio, so windows are checked for phrases too.
        looping = self.window == "sentences" and repeats_phrases(reply)
        return looping or has_few_distinct(reply.tokens, self.rho)
