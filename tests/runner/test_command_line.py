import io
import json
import os
import subprocess
import sys

import pytest

from wmbench.attacks.wash import WASH


def test_a_run_prints_tables_on_stdout_and_only_its_progress_on_stderr(small_task, tmp_path):
    options = ["--watermarks", "KGW,unigram", "--attacks", "bira,wash", "--metrics", "all"]
    done = subprocess.run(
        [sys.executable, "-m", "wmbench", "run", "--task", small_task, "--samples", "2", *options],
        cwd=tmp_path,
        env={name: value for name, value in os.environ.items() if "VERBOSITY" not in name},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    (folder,) = (tmp_path / "runs").iterdir()
    assert "AUROC" in done.stdout
    assert f"Files are in runs/{folder.name}" in done.stdout
    assert max(map(len, done.stdout.splitlines())) <= 80

    estimate, _, rest = done.stderr.partition("  0% Preparing\n")
    *progress, last = rest.strip("\n").splitlines()
    assert estimate.startswith("Task small: 2 x 3 cells")
    assert last.startswith("Done in")
    # A long line wraps where it names a model.
    assert [line for line in progress if line[3] != "%" and not line.startswith(os.sep)] == []
    prepared = {line.partition("Preparing: ")[2] for line in progress} - {""}
    assert prepared == {"bira"}


def test_help_list_and_report_import_no_torch(run):
    script = """
import sys
from wmbench.cli import app
for arguments in (["--help"], ["run", "--help"], ["list"], ["report", sys.argv[1]]):
    app(arguments, standalone_mode=False)
sys.exit(" ".join({"torch", "transformers"} & set(sys.modules)) or 0)
"""
    done = subprocess.run([sys.executable, "-c", script, run().path], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert b"AUROC" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--watermarks kwg", "did you mean 'kgw'?"),
        ("--attacks bira,wahs", "did you mean 'wash'?"),
        ("--metrics aurok", "did you mean 'auroc'?"),
        ("--task quik", "did you mean 'quick'?"),
        ("--task typo.yaml", "did you mean 'samples'?"),
        ("--task absent.yaml", "no task file 'absent.yaml'"),
        ("--set kgw.gama=0.25", "did you mean 'gamma'?"),
        ("--set kwg.gamma=0.25", "did you mean 'kgw'?"),
        ("--set sampling.temprature=1", "did you mean 'temperature'?"),
        ("--set kgw.gamma=2", "kgw.gamma: input should be less than 1"),
        ("--set kgw.delta=nan", "kgw.delta: input should be a finite number"),
        ("--set kgw.gamma", "NAME.PARAM=VALUE"),
        ("--set kgw.key=1 --set kgw.key=2", "set twice"),
        ("--set bira.beta=-2", "not part of this run"),
        ("--samples 0", "task.samples"),
        ("--samples 2 --prompts long.jsonl", "'long.jsonl' has 1"),
        ("--prompts absent.jsonl", "cannot read the prompts file absent.jsonl"),
        ("--prompts long.jsonl", "long.jsonl, line 1, is too long"),
        ("--model nobody/nothing", "model 'nobody/nothing' not found"),
        ("--attacks vanilla --rewriter nobody/nothing", "model 'nobody/nothing' not found"),
        ("--device cdua", "did you mean 'cuda'?"),
        ("--out typo.yaml", "cannot write to 'typo.yaml'"),
    ],
)
def test_wrong_input_gets_one_line_before_any_weights_load(
    command, small_task, loads, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    (tmp_path / "typo.yaml").write_text("sample: 4")
    (tmp_path / "long.jsonl").write_text(json.dumps({"prompt": " the" * 1000}))
    status, out, err = command("run", "--task", small_task, *arguments.split())
    assert (status, out, err.count("\n"), loads) == (2, "", 1, [])
    assert message in err
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(("failures", "status"), [(1, 0), (4, 1)])
def test_the_status_is_1_only_when_a_whole_cell_fails(
    command, small_task, monkeypatch, failures, status
):
    left = list(range(failures))

    def apply(self, text, ctx):
        if left:
            left.pop()
            raise ValueError("out of order")
        return text

    monkeypatch.setattr(WASH, "apply", apply)
    outcome = command("run", "--task", small_task, "--attacks", "wash")
    assert outcome.status == status
    assert f"{failures} in kgw/wash" in " ".join(outcome.out.split())


def test_an_interrupted_run_says_how_to_resume(command, small_task, monkeypatch):
    def apply(self, text, ctx):
        raise KeyboardInterrupt

    monkeypatch.setattr(WASH, "apply", apply)
    status, out, err = command("run", "--task", small_task, "--attacks", "wash")
    assert (status, out) == (1, "")
    assert err.endswith("repeat the command to resume.\n")


def test_an_unusable_cache_is_one_line(command, small_task):
    status, _, err = command("run", "--task", small_task, "--cache", small_task)
    assert (status, err.count("\n")) == (1, 1)
    assert "--cache" in err


def test_a_dry_run_loads_and_writes_nothing(command, small_task, loads, tmp_path):
    status, out, _ = command("run", "--task", small_task, "--set", "kgw.delta=1,2", "--dry-run")
    assert (status, loads, list(tmp_path.iterdir())) == (0, [], [])
    assert "Watermarks: kgw(delta=1), kgw(delta=2)\n" in out
    assert "Estimate: about" in out


def test_list_gives_parameters_and_defaults(command):
    listed = json.loads(command("list", "--json").out)
    assert list(listed) == ["watermarks", "attacks", "metrics", "tasks"]
    attacks = {entry["name"]: entry["parameters"] for entry in listed["attacks"]}
    assert attacks["wash"]["providers"]["default"] == 3
    assert "providers=3" in command("list", "attacks").out
    assert "did you mean 'attacks'?" in command("list", "atacks").err


def test_report_prints_what_the_run_wrote(command, run):
    folder = run().path
    assert command("report", folder, "--format", "md") == (
        0,
        (folder / "leaderboard.md").read_text(),
        "",
    )


def test_a_name_outside_the_terminals_encoding_is_escaped(command, small_task, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", screen := io.TextIOWrapper(io.BytesIO(), encoding="ascii"))
        assert command("run", "--task", small_task, "--out", "café").status == 0
    screen.flush()
    assert rb"Files are in caf\xe9" in screen.buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "not a finished run"), ("{", "is damaged"), ('{"format": 2}', "has format 2")],
)
def test_report_refuses_what_it_cannot_read(command, tmp_path, content, message):
    if content:
        (tmp_path / "manifest.json").write_text(content)
    status, _, err = command("report", tmp_path)
    assert (status, err.count("\n")) == (2, 1)
    assert message in err
