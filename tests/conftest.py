import os
from pathlib import Path

import pytest
import tiny
import yaml

from wmbench.report.figures import catalogue


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Trained keys are shared between tests, and the user's own cache is never touched."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WMBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def generator(tmp_path_factory):
    return tiny.causal(tmp_path_factory.mktemp("generator"))


@pytest.fixture(scope="session")
def rewriter(tmp_path_factory):
    return tiny.causal(tmp_path_factory.mktemp("rewriter"), seed=1)


@pytest.fixture(scope="session")
def oracle(tmp_path_factory):
    return tiny.causal(tmp_path_factory.mktemp("oracle"), seed=2)


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return tiny.encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def t5(tmp_path_factory):
    return tiny.seq2seq(tmp_path_factory.mktemp("t5"))


@pytest.fixture(scope="session")
def tiny_task(tmp_path_factory, generator, rewriter, oracle, encoder, t5):
    """A task file on tiny models: a run of it takes about a second."""
    task = {
        "model": generator,
        "rewriter": rewriter,
        "judge": oracle,
        "device": "cpu",
        "samples": 4,
        "tokens": 80,
        "watermarks": ["kgw"],
        "attacks": ["none"],
        "set": {
            "sir": {"encoder": encoder},
            "nli": {"model": tiny.classifier(tmp_path_factory.mktemp("nli"))},
            "similarity": {"model": encoder},
            "perplexity": {"model": oracle},
            "vanilla": {"window": "whole", "max_tokens": 80},
            "sira": {"window": "whole", "max_tokens": 80},
            "dipper-standin": {"rewriter": t5, "max_tokens": 20},
            "bira-adaptive": {"window": "whole", "max_tokens": 80, "beta": -4},
            "de-mark": {"candidates": 2, "queries": 20, "words": 2, "rounds": 1},
            "water-probe": {"responses": 2000, "letters": 1, "seeds": 4},
            "bira": {"window": "whole", "max_tokens": 80, "beta": -4},
        },
    }
    path = tmp_path_factory.mktemp("task") / "tiny.yaml"
    path.write_text(yaml.safe_dump(task))
    return str(path)


@pytest.fixture(scope="session")
def public_data():
    if not os.environ.get("WMBENCH_TEST_DATA"):
        pytest.skip("WMBENCH_TEST_DATA does not name a folder of public test data")
    return Path(os.environ["WMBENCH_TEST_DATA"])


@pytest.fixture(autouse=True)
def figures(monkeypatch):
    """Drawing takes seconds, so a test draws only the figures that it names."""
    every = catalogue.FIGURES

    def choose(*names):
        monkeypatch.setattr(catalogue, "FIGURES", {name: every[name] for name in names})

    choose()
    return choose
