"""Prompts and tasks as people type and save them."""

import pytest

from wmbench import InputError
from wmbench.data.passages import load_passages
from wmbench.runner.plan import make_plan
from wmbench.runner.task import load_task


@pytest.fixture
def saved(tmp_path):
    def saved(content, name="file"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(tmp_path / name)

    return saved


@pytest.mark.parametrize(
    "content",
    [
        '{"prompt": "Café\u2028x", "natural_text": " b "}\n{"prompt": "c", "natural_text": null}',
        '\ufeff{"prompt": "Café\u2028x", "natural_text": " b "}\r\n\r\n{"prompt": "c"}\r\n',
        '{"Natural Text": " b ", "PROMPT": "Caf\\u00e9\\u2028x", "id": 1}\n{"prompt": "c"}\n',
    ],
    ids=["plain", "windows", "other-spelling"],
)
def test_prompts_are_read_exactly(saved, content):
    found = [(passage.prompt, passage.continuation) for passage in load_passages(saved(content))]
    assert found == [("Café\u2028x", " b "), ("c", None)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no prompts"),
        ('{"prompt": "a"}\n\n{"prompt": "b",}', "line 3, is not JSON"),
        ('[{"prompt": "a"}]', "line 1: expected one object"),
        ('{"text": "a"}', "'prompt' is missing or empty; its fields: text"),
        ('{"prompt": " "}', "'prompt' is missing or empty"),
        ('{"prompt": 5}', "must be text, not int"),
        ('{"prompt": "a", "Prompt": "b"}', "both 'prompt' and 'Prompt'"),
        ('{"prompt": "\\ud83d"}', "surrogate"),
        ('{"prompt": "café"}'.encode("cp1252"), "save it as UTF-8"),
        ('{"prompt": "a"}'.encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_wrong_prompts_file_is_refused_with_its_cause(saved, content, message):
    with pytest.raises(InputError, match=message):
        load_passages(saved(content))


def test_flags_override_the_task_which_overrides_its_base(saved):
    task = saved("base: standard\nsamples: 3\ntokens: 9\nset: {kgw: {key: 1, delta: 3}}", "a.yaml")
    plan = make_plan(task, {"watermarks": "kgw"}, ["kgw.delta=5"], tokens=7, seed=None)
    assert (plan.task.name, plan.task.samples, plan.task.tokens) == ("a", 3, 7)
    assert plan.task.negatives.held_out == 500
    assert (plan.watermarks["kgw"].key, plan.watermarks["kgw"].delta) == (1, 5)


def test_a_name_in_another_case_adds_to_the_base_tasks_settings(saved):
    upper, lower = (load_task(saved(f"set: {{{name}: {{q: 0.1}}}}")) for name in ("BIRA", "bira"))
    assert upper.set == lower.set
    assert upper.set["bira"] == load_task("quick").set["bira"] | {"q": 0.1}


def test_a_task_is_read_as_it_is_typed(saved):
    lines = ["\ufeffname: 2025", "description:", "watermarks: KGW, exp", "sampling:", "# top_k: 5"]
    plan = make_plan(saved("\r\n".join([*lines, "set: {kgw: {gamma: '0.25'}}"])), {}, ())
    assert (plan.task.name, list(plan.watermarks)) == ("2025", ["kgw", "exp"])
    assert plan.watermarks["kgw"].gamma == 0.25


def test_a_task_may_list_rows_with_their_own_parameters(saved):
    task = saved("watermarks:\n- kgw: {key: 1, delta: 1}\n- kgw: {key: 2, delta: 4}\n- exp")
    labels = ["kgw(key=1,delta=1)", "kgw(key=2,delta=4)", "exp"]
    assert list(make_plan(task, {}, ()).watermarks) == labels


def test_a_tasks_prompts_are_found_beside_it(saved):
    saved('{"prompt": "beside"}', "mine.jsonl")
    plan = make_plan(saved("prompts: mine.jsonl\nsamples: 1"), {}, ())
    assert [passage.prompt for passage in plan.prompts] == ["beside"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "must hold settings"),
        ("samples: 1\nseed: 2\nsamples: 3", "line 3 sets 'samples' again"),
        ("sampling:\n\ttop_k: 5", "not valid YAML.*line 2"),
        ("sampling: {top-k: 5}", "did you mean 'top_k'"),
        ("base: standart", "did you mean 'standard'"),
        ("attacks:", "task.attacks"),
        ("watermarks: [{kgw: {kye: 1}}]", "did you mean 'key'"),
        ("set: {kgw: {key: []}}", "empty list"),
        ("set: {kgw: {key: 1}, KGW: {key: 2}}", "twice"),
        ("set: {sampling: {top_k: 5}}", "belongs at the top level"),
        ("set: {perplexity: {model: [a, b]}}", "a metric takes one value"),
    ],
)
def test_a_wrong_task_is_refused_with_its_cause(saved, content, message):
    with pytest.raises(InputError, match=message):
        make_plan(saved(content), {}, ())
