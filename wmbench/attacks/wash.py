from wmbench.attacks.mixture import Mixture
from wmbench.plugins.attack import AttackContext


class WASH(Mixture):
    """Average the next-token distributions of several providers (Wu et al. 2026)."""

    async def apply(self, text: str, ctx: AttackContext) -> str:
        # A provider drawn at random for each token samples the mean of their probabilities.
        return await ctx.ask(text, range(self.providers))
