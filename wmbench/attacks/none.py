from wmbench.plugins.attack import Attack, AttackContext


class NoAttack(Attack):
    """Leave the text as it is. This control is in every run."""

    def apply(self, text: str, ctx: AttackContext) -> str:
        return text
