from collections.abc import Mapping

from pydantic import Field

from wmbench.plugins.attack import Attack, AttackContext


class WASH(Attack):
    """Average the next-token distributions of several providers (Wu et al. 2026)."""

    access = "providers"
    headline = ("providers",)

    providers: int = Field(default=3, ge=1, le=64)
    """N: how many providers serve the model, each under its own key."""

    @property
    def provider_count(self) -> int:
        return self.providers

    def workload(self) -> Mapping[str, float]:
        return {"generator": 1}

    async def apply(self, text: str, ctx: AttackContext) -> str:
        # A provider drawn at random for each token samples the mean of their probabilities.
        return await ctx.ask(text, range(self.providers))
