"""Families of attacks in a run. They are known by their parameters, whatever their labels."""

import re
from collections.abc import Collection

from wmbench.records import PluginSpec, Run
from wmbench.records.schema import CONTROL
from wmbench.report.captions import setting


def biased(run: Run) -> dict[str, PluginSpec]:
    return {
        label: spec
        for label, spec in run.manifest.attacks.items()
        if all(isinstance(spec.parameters.get(name), int | float) for name in ("beta", "q"))
    }


def families(
    specs: dict[str, PluginSpec], but: str, naming: Collection[str]
) -> dict[str, list[str]]:
    """The labels of attacks that differ only in one parameter, by what sets them apart."""
    found: dict[str, list[str]] = {}
    for label, spec in specs.items():
        kin = [other.parameters for other in specs.values() if other.name == spec.name]
        settings = [
            f"{name} {setting(value)}"
            for name, value in spec.parameters.items()
            if name != but and (name in naming or any(own.get(name) != value for own in kin))
        ]
        found.setdefault(", ".join([spec.name, *settings]), []).append(label)
    return found


def mixtures(run: Run) -> dict[str, dict[int, str]]:
    """Attacks that differ only in their number of providers, by that number.

    One provider is the control, which is that provider's own text.
    """
    lines: dict[str, dict[int, str]] = {}
    for label, spec in run.manifest.attacks.items():
        if isinstance(count := spec.parameters.get("providers"), int):
            name = re.sub(r"\(providers=\d+\)|(?<=\()providers=\d+,", "", label)
            lines.setdefault(f"{name}*", {1: CONTROL})[count] = label
    swept = any(len(line) > 2 for line in lines.values())
    return {name: dict(sorted(line.items())) for name, line in lines.items() if swept}
