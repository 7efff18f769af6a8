from wmbench.models.session import Session
from wmbench.plugins.attack import AttackContext


def apply(attack, text, rewriter, seed=0):
    """One attack on one text, outside a run."""
    session = Session({"rewriter": rewriter})
    ctx = AttackContext(session, seed, "text", None)
    return session.run(attack.apply(text, ctx)), ctx
