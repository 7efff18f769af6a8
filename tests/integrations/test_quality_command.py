import json
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from lm_eval.tasks import TaskManager

import wmbench
from wmbench.cli import main
from wmbench.integrations.lm_eval import WatermarkedLM, tasks


@pytest.fixture
def quality(generator, tmp_path):
    def quality(paths, **options):
        folders = {"out": tmp_path / "out", "cache": tmp_path / "cache"}
        usual = {"model": generator, "device": "cpu", "progress": False}
        return wmbench.quality(paths, **usual | folders | options)

    return quality


@pytest.fixture
def command(monkeypatch, capfd, tmp_path, generator):
    monkeypatch.chdir(tmp_path)
    for name in ("TRANSFORMERS_VERBOSITY", "HF_HUB_VERBOSITY"):  # main() would leave them set
        monkeypatch.setenv(name, "error")

    def command(*arguments):
        capfd.readouterr()
        usual = ["--model", generator, "--device", "cpu", "--cache", "cache"]
        monkeypatch.setattr(sys, "argv", ["wmbench", "quality", *usual, *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capfd.readouterr()

    return command


def stored(result, row):
    lines = map(json.loads, (result.path / "answers.jsonl").read_text().splitlines())
    return [line for line in lines if line["row"] == row]


def test_a_row_is_what_the_model_class_scores_in_lm_eval(quality, evaluate, task, generator):
    settings, path = {"kgw.delta": 4, "toblend.block": 2}, task(num_fewshot=2)
    result = quality(path, attacks="toblend", set=settings, samples=12, seed=5, chat=True)
    model = WatermarkedLM(
        generator, watermark="kgw", attack="toblend", set=settings, seed=5, top_k=10, device="cpu"
    )
    theirs = evaluate(model, path, limit=12, apply_chat_template=True, fewshot_as_multiturn=False)
    texts = [sample["resps"][0][0] for sample in theirs["samples"]["toy"]]
    assert [line["text"] for line in stored(result, "kgw/toblend")] == texts
    for key, figure in result.row("kgw/toblend").metrics.items():
        assert (figure.value, figure.n) == (pytest.approx(theirs["results"]["toy"][key]), 12)
    lengths = [[len(line["text"]) for line in stored(result, r)] for r in ("kgw", "plain")]
    step = result.row("kgw").metrics["letters,none"].differences["plain"]
    assert step.value == pytest.approx(np.subtract(*lengths).mean())


def test_rows_differ_only_by_their_watermark(quality, task):
    settings = ["kgw.delta=0,8", "wash.providers=1,4"]
    result = quality(task(num_fewshot=1), set=settings, attacks="all")
    texts = {row: [line["text"] for line in stored(result, row)] for row in result.records.rows}
    assert texts["kgw(delta=0)"] == texts["plain"] != texts["kgw(delta=8)"]
    assert texts["kgw(delta=8)/wash(providers=1)"] == texts["kgw(delta=8)"]
    assert result.row("kgw(delta=0)").changed.value == 0

    def score(row):
        return result.row(row).detection["kgw(delta=8)"].score

    marked, washed = score("kgw(delta=8)"), score("kgw(delta=8)/wash(providers=4)")
    assert score("plain").high < 1 < 3 < marked.low
    assert washed.high < marked.value / 2
    assert "kgw(delta=8)/toblend" in texts
    report = " ".join(str(result).split())
    assert "kgw(delta=0)'s answers do not score" in report
    assert "kgw(delta=8)'s answers do not score" not in report
    assert max(map(len, str(result).splitlines())) <= 80


def test_a_mixture_of_models_is_compared_with_itself_unwatermarked(quality, task, rewriter):
    result = quality(task(), set={"wash.models": rewriter, "kgw.delta": 0}, samples=8)
    differences = result.row("kgw/wash-models").metrics["letters,none"].differences
    assert differences["plain/wash-models"].value == 0 != differences["plain"].value
    assert "minus plain/wash-models" in str(result)


def test_repeats_are_not_counted_as_documents(quality, task):
    row = quality(task(repeats=3), samples=4, attacks="none").row("kgw")
    assert (row.calls, row.metrics["even,none"].n, row.detection["kgw"].detected.n) == (12, 4, 4)


def test_a_figure_that_is_no_mean_is_resampled(quality, task):
    path = task(metric_list=[{"metric": "letters", "aggregation": "!function scoring.longest"}])
    result = quality(path, attacks="none")
    figure = result.row("kgw").metrics["letters,none"]
    assert figure.value == sorted(len(line["text"]) for line in stored(result, "kgw"))[18]
    assert figure.low < figure.high
    assert not figure.differences


@pytest.mark.parametrize("by_size", [True, False])
def test_a_group_is_weighted_as_lm_eval_weights_it(quality, task, tmp_path, documents, by_size):
    few = tmp_path / "few.jsonl"
    few.write_text("\n".join(Path(documents).read_text().splitlines()[:4]))
    task("long")
    limits = {"until": ["\n"], "max_gen_toks": 2}
    task("short", dataset_kwargs={"data_files": {"test": str(few)}}, generation_kwargs=limits)
    (tmp_path / "other.py").write_text("raise SystemExit('a task that nobody named was loaded')")
    task("other", process_results="!function other.score")
    rule = {"metric": "letters", "weight_by_size": by_size}
    group = {"group": "both", "task": ["long", "short"], "aggregate_metric_list": [rule]}
    (tmp_path / "both.yaml").write_text(yaml.safe_dump(group))
    result = quality(tmp_path / "both.yaml", attacks="none")
    parts = [result.row("kgw", name).metrics["letters,none"].value for name in ("long", "short")]
    figure = result.row("kgw").metrics["letters,none"]
    assert figure.value == pytest.approx(np.average(parts, weights=[24, 4] if by_size else None))
    assert (figure.low < figure.value < figure.high, figure.n) == (True, 28)


def test_examples_that_may_hold_the_answer_are_pointed_out(quality, task, tmp_path):
    options = {"shots": 1, "samples": 2, "attacks": "none"}
    assert not quality(task(), **options).records.warnings
    leaky = quality(task("leaky", fewshot_split=None), out=tmp_path / "leaky", **options)
    assert "may hold its own answer" in leaky.records.warnings[0]


def test_empty_answers_are_counted_and_pointed_out(quality, task):
    result = quality(task(generation_kwargs={"until": [" "]}), samples=3, attacks="none")
    assert (result.row("kgw").empty, result.row("kgw").detection["kgw"].score.value) == (3, None)
    assert "3 of 3 plain answers are empty" in str(result)


def test_a_failed_answer_is_not_scored_as_a_wrong_one(quality, task):
    class Broken(type(wmbench.watermark("kgw"))):
        def bias(self, logits, step, ctx):
            raise ZeroDivisionError

    with pytest.raises(wmbench.RunError, match="broken failed on the prompt of document 0"):
        quality(task(), watermarks=[Broken()], attacks="none", samples=1)


@pytest.mark.parametrize("name", ["gsm8k", "xquad", "mmlu_redux"])
def test_the_example_tasks_reward_the_right_answer(quality, example, monkeypatch, name):
    (own,) = TaskManager(include_defaults=False).load(example(name))["tasks"].values()
    right = [f" {own.doc_to_target(own.eval_docs[index])}" for index in range(4)]

    async def apply(self, text, ctx):
        return next(a for i, a in enumerate(right) if own.doc_to_text(own.eval_docs[i]) in text)

    monkeypatch.setattr("wmbench.attacks.wash.WASH.apply", apply)
    result = quality(example(name), samples=4, shots=0, tokens=4)
    assert {figure.value for figure in result.row("kgw/wash").metrics.values()} == {1}
    assert all(figure.value < 0.5 for figure in result.row("plain").metrics.values())


def test_the_command_prints_a_table_and_resumes(command, task):
    arguments = (task(), "--samples", "3", "--out", "a")
    status, table, log = command(*arguments)
    assert status == 0
    assert "toy: the first 3 of 24 documents, 0-shot, at most 24 tokens" in table
    started, done = log.splitlines()
    assert started == "Asking 3 questions of 3 rows."
    assert done.endswith("9 model calls run, 0 from the cache.")
    assert json.loads(Path("a/quality.json").read_text())["settings"]["sampling"]["top_k"] == 10
    status, again, log = command(*arguments)
    assert (again, "0 model calls run" in log) == (table, True)
    status, _, log = command(*arguments, "--seed", "1")
    assert (status, "holds a different comparison" in log) == (2, True)


@pytest.fixture(scope="session")
def some_builtin_tasks():
    """Indexing all of lm-eval's tasks takes many seconds."""
    root = Path(sys.modules["lm_eval.tasks"].__file__).parent
    folders = [root / name for name in ("gsm8k", "mmlu/default", "mmlu/generative", "humaneval")]
    return TaskManager(include_path=folders, include_defaults=False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gsm8"], "unknown lm-eval task 'gsm8'; did you mean 'gsm8k'?"),
        (["MMLU"], "no token is sampled, so a watermark cannot affect the result; use its "
         "generative variant 'mmlu_generative'"),
        (["humaneval"], "runs code that the model writes"),
        (["absent.yaml"], "there is no task file"),
        (["lost.yaml"], "cannot load the task 'lost.yaml' or its data set: FileNotFoundError"),
        (["choice.yaml"], "scored by likelihood (multiple choice)"),
        (["toy.yaml", "toy.yaml,copy/toy.yaml"], "two of the tasks are called 'toy'"),
        (["toy.yaml", "--temperature", "0"], "greedy decoding hides most watermarks"),
        (["toy.yaml", "--set", "sampling.top_k=1"], "greedy decoding hides most watermarks"),
        (["toy.yaml", "--attacks", "bira"], "bira does not answer a prompt by mixing"),
        (["toy.yaml", "--set", "toblend.block=2"], "is not part of this run"),
        (["toy.yaml", "--samples", "0"], "samples must be"),
        (["toy.yaml", "--tokens", "1020"], "the prompt of document 0 in 'toy' is too long"),
        (["toy.yaml", "--shots", "99"], "cannot make the prompts of 'toy'"),
        (["toy.yaml", "--out", "toy.yaml"], "cannot write to"),
    ],
)  # fmt: skip
def test_wrong_input_gets_one_line(
    command, task, no_weights, some_builtin_tasks, monkeypatch, arguments, message
):
    monkeypatch.setattr(tasks, "_builtin", lambda: some_builtin_tasks)
    Path("copy").mkdir()
    for path in (task(), "scoring.py"):
        Path("copy", Path(path).name).write_text(Path(path).read_text())
    task("lost", dataset_kwargs={"data_files": "absent.jsonl"})
    task("choice", output_type="multiple_choice")
    status, out, log = command(*arguments)
    assert (status, out, len(log.splitlines())) == (2, "", 1)
    assert message in log
