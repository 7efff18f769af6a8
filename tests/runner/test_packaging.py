"""What a user gets from the wheel, and from another package's plugins."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]

PLUGINS = '''
import wmbench
from wmbench.watermarks.kgw import KGW

class Strong(KGW):
    """A strong green list."""
    delta: float = 30

class Cut(wmbench.Attack):
    """Keep the first words."""
    words: int = 20

    def apply(self, text, ctx):
        return " " + " ".join(text.split()[: self.words])

class Words(wmbench.Metric):
    """Count the words."""

    def measure(self, pair, ctx):
        return len(pair.text.split())
'''
ENTRY_POINTS = """
[wmbench.watermarks]
very-green = outsider:Strong
[wmbench.attacks]
crop = outsider:Cut
broken = outsider:Absent
[wmbench.metrics]
word-count = outsider:Words
"""


def python(*arguments, cwd, path=()):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path))}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    # Through the source distribution, so that a file missing from either shows.
    python("-m", "build", "--no-isolation", "--outdir", folder, CHECKOUT, cwd=folder)
    (wheel,) = folder.glob("*.whl")
    target = folder / "site"
    options = ["--no-deps", "--no-index", "--no-compile", "--target", target]
    python("-m", "pip", "install", *options, wheel, cwd=folder)
    return target


@pytest.fixture
def outsider(tmp_path):
    info = tmp_path / "site" / "outsider-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: outsider\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    (info.parent / "outsider.py").write_text(PLUGINS)
    return info.parent


def test_the_wheel_runs_away_from_the_checkout(installed, small_task, tmp_path):
    script = """
import importlib, json, pkgutil, sys
import wmbench
from wmbench.data import bundled, passages
for module in pkgutil.walk_packages(wmbench.__path__, "wmbench."):
    if module.name != "wmbench.__main__":
        importlib.import_module(module.name)
wmbench.run(sys.argv[1], attacks="wash", samples=2, out="out")
files = [module.__file__ for name, module in sys.modules.items() if name.startswith("wmbench")]
print(json.dumps([files, str(bundled.tasks_folder()), len(passages.reserve())]))
"""
    done = python("-c", script, small_task, cwd=tmp_path, path=[installed])
    files, tasks, reserve = json.loads(done.stdout)
    package = installed / "wmbench"
    assert Path(tasks) == package / "tasks"
    assert reserve == len((CHECKOUT / "tasks/corpus/reserve.jsonl").read_bytes().splitlines())
    assert {Path(file).relative_to(package) for file in files} == {
        path.relative_to(CHECKOUT / "wmbench")
        for path in (CHECKOUT / "wmbench").rglob("*.py")
        if path.name != "__main__.py"
    }
    assert "wash" in (tmp_path / "out" / "report.html").read_text()
    listing = python(installed / "bin" / "wmbench", "list", "tasks", cwd=tmp_path, path=[installed])
    assert "standard:" in listing.stdout


def test_another_packages_plugins_are_listed_and_a_broken_one_is_named(outsider, tmp_path):
    done = python("-m", "wmbench", "list", "--json", cwd=tmp_path, path=[outsider])
    found = {
        (kind, entry["name"]): entry["description"]
        for kind, entries in json.loads(done.stdout).items()
        for entry in entries
    }
    assert found["watermarks", "very-green"] == "A strong green list."
    assert found["attacks", "crop"] == "Keep the first words."
    assert found["metrics", "word-count"] == "Count the words."
    assert "'broken' of outsider fails to load" in done.stderr


def test_another_packages_plugins_run_by_name(outsider, small_task, tmp_path):
    names = ["--watermarks", "very-green", "--attacks", "crop", "--metrics", "word-count"]
    options = ["--task", small_task, "--set", "crop.words=10", "--out", "out"]
    done = python("-m", "wmbench", "run", *names, *options, cwd=tmp_path, path=[outsider])
    control, cropped = json.loads((tmp_path / "out" / "results.json").read_text())["cells"]
    assert (cropped["watermark"], cropped["attack"]) == ("very-green", "crop")
    assert [cell["metrics"]["word_count"]["value"] for cell in (control, cropped)] == [40, 10]
    # Nine scored tokens, all green: z = sqrt(9).
    assert cropped["metrics"]["score"]["value"] == pytest.approx(3)
    assert "very-green/crop" in done.stdout
