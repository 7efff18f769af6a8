import pytest

from wmbench.report.figures import catalogue


@pytest.fixture(autouse=True)
def figures(monkeypatch):
    """Drawing takes seconds, so a test draws only the figures that it names."""
    every = catalogue.FIGURES

    def choose(*names):
        monkeypatch.setattr(catalogue, "FIGURES", {name: every[name] for name in names})

    choose()
    return choose
