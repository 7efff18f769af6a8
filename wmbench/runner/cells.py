"""Each watermark under each attack, with the providers that the attack asks for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from wmbench.errors import InputError
from wmbench.plugins.attack import Attack, Outline, Provider
from wmbench.plugins.watermark import Watermark
from wmbench.records import CellSpec


class Detector(NamedTuple):
    scheme: Watermark
    model: str = "generator"


def make_cells(
    watermarks: Mapping[str, Watermark],
    attacks: Mapping[str, Attack],
    further_schemes: Mapping[str, Watermark],
) -> tuple[dict[str, Detector], list[CellSpec]]:
    detectors, cells = {label: Detector(scheme) for label, scheme in watermarks.items()}, []
    for label, own in watermarks.items():
        for attack_label, attack in attacks.items():
            if list(attack.lineup[:1]) != [Provider()]:
                raise InputError(f"{attack.name}'s lineup must start with Provider()")
            schemes = [further_schemes[p.scheme] if p.scheme else own for p in attack.lineup]
            reason = _obstacle(schemes, attack)
            labels = [label] if reason else [_label(label, p) for p in attack.lineup]
            for name, scheme, provider in zip(labels, schemes, attack.lineup, strict=False):
                keyed = scheme.model_copy(update={"key": (own.key + provider.key) % 2**64})
                detectors.setdefault(name, Detector(keyed, provider.model))
            cells.append(
                CellSpec(
                    cell=f"{label}/{attack_label}",
                    watermark=label,
                    attack=attack_label,
                    access=attack.access,
                    detectors=labels,
                    reason=reason,
                )
            )
    return detectors, cells


def _label(watermark: str, provider: Provider) -> str:
    """`kgw#2:dip@gpt2` is, in KGW's row, DIP on GPT-2 under the second key."""
    key = f"#{provider.key + 1}" if provider.key else ""
    scheme = f":{provider.scheme}" if provider.scheme else ""
    return watermark + key + scheme + f"@{provider.model}" * (provider.model != "generator")


def _obstacle(schemes: Sequence[Watermark], attack: Attack) -> str | None:
    for scheme in schemes:
        if attack.access == "providers" and not scheme.is_token_level:
            return f"{scheme.name} has no next-token distribution for {attack.name} to use"
    return attack.obstacle(outline(schemes[0]))


def outline(scheme: Watermark) -> Outline:
    """A scheme has such a list if it has a `bias`, green tokens to count and a whole `context`."""
    width = getattr(scheme, "context", None)
    biased = type(scheme).bias is not Watermark.bias and scheme.mean_threshold(1) is not None
    return Outline(scheme.name, width if biased and isinstance(width, int) else None)
