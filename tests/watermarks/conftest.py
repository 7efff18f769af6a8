import asyncio
import functools

import numpy as np
import pytest
import torch

import wmbench
from wmbench.models.rules import Step
from wmbench.models.sampling import distribution
from wmbench.models.session import Session
from wmbench.models.settings import Sampling
from wmbench.plugins.marker import Marker


class Reference:
    """The keyed hash in Python's own integers, sharing no code with the package."""

    MODULUS, GOLDEN = 2**64, 0x9E3779B97F4A7C15

    def mix(self, x):
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % self.MODULUS
        x = (x ^ x >> 27) * 0x94D049BB133111EB % self.MODULUS
        return x ^ x >> 31

    def step(self, state, value):
        return self.mix((state + self.GOLDEN * (int(value) + 1)) % self.MODULUS)

    def hash(self, key, context, token, stream=0):
        seed = functools.reduce(self.step, [key, stream, *context], 0)
        return self.step(self.mix(seed ^ self.GOLDEN), token)

    def uniform(self, key, context, token, stream=0):
        return ((self.hash(key, context, token, stream) >> 12) + 0.5) / 2**52

    def slot(self, key, token):
        return self.hash(key, [], token, stream=5) % 300

    def uniforms(self, key, width, tokens, repeats=False, stream=0):
        """By position, for the tokens of a text that count."""
        found, seen = {}, set()
        for end in range(width, len(tokens)):
            *context, token = gram = tuple(tokens[end - width : end + 1])
            if repeats or gram not in seen:
                found[end] = self.uniform(key, context, token, stream)
            seen.add(gram)
        return found


class Bench:
    """One prepared scheme, with plain calls for its rule and its detector."""

    def __init__(self, scheme, session):
        self.scheme, self.session = scheme, session
        self.marker = session.run(Marker.prepare(scheme, session))
        self.tokenizer = self.marker.ctx.tokenizer

    def step(self, history, *, width, written=0, seeds=0, device="cpu", **sampling):
        history = torch.as_tensor(history, dtype=torch.int64, device=device)
        tokens = torch.arange(width, device=device).expand(len(history), width)
        written, seeds = (
            torch.as_tensor(x, dtype=torch.int64, device=device).expand(len(history))
            for x in (written, seeds)
        )
        return Step(tokens, history, written, seeds, Sampling(**sampling))

    def probabilities(self, logits, history, **settings):
        """[rows, vocabulary]: what the sampler draws from."""
        logits = torch.atleast_2d(torch.as_tensor(logits)).expand(len(history), -1).clone()
        step = self.step(history, width=logits.shape[1], device=logits.device, **settings)
        tokens, probs = distribution(logits, step, self.marker)
        return torch.zeros_like(logits).scatter_add_(1, tokens, probs).cpu().numpy()

    def evidence(self, tokens, alternatives=()):
        others = np.tile(np.array(alternatives, dtype=np.int64), (len(tokens), 1))
        candidates = np.column_stack([tokens, others])
        return self.session.run(self.scheme.evidence(candidates, self.marker.ctx))

    def detect(self, *texts):
        return self._all(map(self.marker.detect, texts))

    def score(self, tokens):
        text = self.tokenizer.decode_continuation(tokens)
        assert self.tokenizer.encode(text) == tuple(tokens)
        return self.detect(text)[0]

    def write(self, *prompts, tokens=200, seed=0, **sampling):
        settings = {"tokens": tokens, "sampling": Sampling(**sampling), "seed": seed}
        return self._all(self.marker.write(prompt, **settings) for prompt in prompts)

    def _all(self, jobs):
        async def gathered():
            return await asyncio.gather(*jobs)

        return self.session.run(gathered())


@pytest.fixture(scope="session")
def reference():
    return Reference()


@pytest.fixture(scope="session")
def prepare():
    return Bench


@pytest.fixture(scope="session")
def tiny_model(generator):
    return wmbench.load_model(generator, device="cpu")


@pytest.fixture(scope="session")
def bench_of(tiny_model, encoder):
    """A scheme by name, on the tiny models. Each has a new session, so no call is remembered."""
    tiny_encoder = wmbench.load_model(encoder, device="cpu")

    def build(name, model=tiny_model, **parameters):
        if "encoder" in type(wmbench.watermark(name)).model_fields:
            parameters["encoder"] = encoder
        session = Session({"generator": model, "encoder": tiny_encoder}, device="cpu")
        return Bench(wmbench.watermark(name, **parameters), session)

    return build
