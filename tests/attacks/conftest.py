from types import SimpleNamespace

import pytest

import wmbench
from wmbench.models.client import ModelClient
from wmbench.models.trace import Completion


@pytest.fixture
def attacked(tiny_task, tmp_path_factory):
    """Run attacks on tiny models; gives the samples of each cell."""

    def run(attacks, **options):
        folder = tmp_path_factory.mktemp("run")
        options = {"metrics": ["auroc"], "progress": False, **options}
        result = wmbench.run(tiny_task, attacks=attacks, out=folder, cache=folder / "c", **options)
        cells = {c.cell: [s for s in result.samples if s.cell == c.cell] for c in result.cells}
        return SimpleNamespace(cells=cells, manifest=result.manifest, result=result)

    return run


@pytest.fixture
def script(monkeypatch):
    """Replace the rewriter's replies with `reply(message, beta)`; gives the calls it saw."""

    def install(reply, truncated=False):
        calls = []

        async def chat(self, message, *, bias=None, **settings):
            beta = min((bias or {}).values(), default=0.0)
            calls.append(SimpleNamespace(message=message, bias=bias, beta=beta, **settings))
            completion = Completion(reply(message, beta))
            completion.tokens, completion.truncated = self.tokenizer.encode(completion), truncated
            return completion

        monkeypatch.setattr(ModelClient, "chat", chat)
        return calls

    return install
