import sys
from itertools import count
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml

import wmbench
from wmbench.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(scope="session")
def small_task(tiny_task, tmp_path_factory):
    """The tiny task with one cheap metric and few negatives."""
    task = yaml.safe_load(Path(tiny_task).read_text())
    task |= {"tokens": 40, "metrics": ["auroc"], "negatives": {"calibration": 10, "held_out": 10}}
    task["set"]["kgw"] = {"delta": 8}
    path = tmp_path_factory.mktemp("task") / "small.yaml"
    path.write_text(yaml.safe_dump(task))
    return str(path)


@pytest.fixture
def run(small_task, tmp_path):
    """Each call writes a new folder. The calls of one test share a cache that starts empty."""
    numbers = count()

    def run(task=small_task, **options):
        folders = {"out": tmp_path / f"run{next(numbers)}", "cache": tmp_path / "cache"}
        return wmbench.run(task, **{"progress": False} | folders | options)

    return run


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """The command line, in this process and in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WMBENCH_CACHE", str(tmp_path / "cache"))
    for name in ("TRANSFORMERS_VERBOSITY", "HF_HUB_VERBOSITY"):  # main() would leave them set
        monkeypatch.setenv(name, "error")

    def command(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["wmbench", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Outcome(stop.value.code, *capsys.readouterr())

    return command


@pytest.fixture
def loads(monkeypatch):
    """The folders from which transformers loads weights during the test."""
    from transformers import PreTrainedModel

    folders, original = [], PreTrainedModel.from_pretrained.__func__

    def from_pretrained(cls, folder, *arguments, **options):
        folders.append(str(folder))
        return original(cls, folder, *arguments, **options)

    monkeypatch.setattr(PreTrainedModel, "from_pretrained", classmethod(from_pretrained))
    return folders
