"""BIRA and its kin in a run. They are known by their parameters, whatever their labels."""

from collections.abc import Collection

from wmbench.records import PluginSpec, Run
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
