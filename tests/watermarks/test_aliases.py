from importlib.metadata import EntryPoint, EntryPoints

import pytest

import wmbench
from wmbench.errors import InputError
from wmbench.plugins import registry
from wmbench.runner.plan import make_plan


def test_aar_is_exp():
    assert wmbench.watermark("AAR", context=2) == wmbench.watermark("exp", context=2)
    assert wmbench.watermark("aar").name == "exp"


@pytest.mark.parametrize("chosen", ["aar", "exp", "aar,exp", "all,aar"])
def test_a_run_has_one_row_under_the_real_name(chosen):
    plan = make_plan("quick", {"watermarks": chosen}, ["aar.context=2"])
    assert plan.watermarks["exp"].context == 2
    assert [scheme.name for scheme in plan.watermarks.values()].count("exp") == 1
    assert "aar" not in plan.task.model_dump_json()


def test_a_task_file_may_use_an_alias(tmp_path):
    task = tmp_path / "task.yaml"
    task.write_text("watermarks: [aar, {aar: {context: 2}}]\nset: {aar: {key: 7}}")
    found = make_plan(task, {}, []).watermarks
    assert {label: scheme.key for label, scheme in found.items()} == {
        "exp(context=4)": 7,
        "exp(context=2)": 7,
    }


def test_setting_a_parameter_under_both_names_is_refused():
    with pytest.raises(InputError, match="set twice"):
        make_plan("quick", {}, ["aar.context=2", "exp.context=3"])


def test_an_alias_never_hides_a_plugin(monkeypatch):
    points = [
        EntryPoint("kgw", "exp", "wmbench.aliases"),
        EntryPoint("Soft_Red", "kgw", "wmbench.aliases"),
        EntryPoint("kgw", "wmbench.watermarks.kgw:KGW", "wmbench.watermarks"),
    ]
    monkeypatch.setattr(registry, "entry_points", lambda: EntryPoints(points))
    monkeypatch.setattr(registry, "_aliases", registry._aliases.__wrapped__)
    assert [registry.normalise(name) for name in ("KGW", "soft-red")] == ["kgw", "kgw"]
