from pydantic import Field

from wmbench.attacks.mixture import Mixture
from wmbench.plugins.attack import AttackContext


class ToBlend(Mixture):
    """Let providers take random turns of a few tokens each (Huang, Kwak and An 2024)."""

    headline = (*Mixture.headline, "block")

    block: int = Field(default=3, ge=1, le=256)
    """How many tokens a provider writes at a turn."""

    async def apply(self, text: str, ctx: AttackContext) -> str:
        return await ctx.ask(text, range(self.providers), block=self.block)
