"""Runs of several watermarks whose results are given outright, not computed."""

from metrics.handmade import records

from wmbench.records import CellResult, CellSpec, Estimate, PluginSpec, Results, Run
from wmbench.records.run import write_run

MODELS = {"generator": {"id": "small/generator"}, "rewriter": {"id": "small/rewriter"}}
REWRITING = {"rewriter": "default", "window": "sentences"}


def plugin(name, headline=(), **parameters):
    return PluginSpec(name=name, parameters=parameters, code="", headline=list(headline))


def bira(beta=-2.0, q=0.5, selection="surprisal", name="bira", **more):
    parameters = REWRITING | {"beta": beta, "q": q, "selection": selection} | more
    return plugin(name, ("beta", "window"), **parameters)


def vanilla(**more):
    return plugin("vanilla", ("window",), **(REWRITING | more))


def around(value, n=8):
    return Estimate(value=value, low=value - 0.125, high=value + 0.0625, n=n)


def scene(
    folder, attacks, cells, watermarks=("kgw",), samples=(), task=None, pooled=(), **manifest
):
    """`attacks` holds specs by label, and `cells` figures or other fields by cell."""
    attacks = {"none": plugin("none")} | attacks
    schemes = {label: plugin(label.partition("(")[0]) for label in watermarks}
    base, _, negatives = records({})
    specs = [
        CellSpec(
            cell=f"{watermark}/{attack}",
            watermark=watermark,
            attack=attack,
            access="providers" if spec.name == "wash" else "text",
            detectors=[watermark],
        )
        for watermark in watermarks
        for attack, spec in attacks.items()
    ]
    results = []
    for spec in specs:
        given = {"score": around(0.5)} | cells.get(spec.cell, {})
        metrics = {name: own for name, own in given.items() if isinstance(own, Estimate)}
        fields = {name: own for name, own in given.items() if name not in metrics}
        names = {"watermark": schemes[spec.watermark].name, "attack": attacks[spec.attack].name}
        results.append(
            CellResult(cell=spec.cell, n=8, failed=0, metrics=metrics, **names, **fields)
        )
    changes = {"task": base.task | (task or {}), "models": MODELS, "cells": specs}
    changes |= {"watermarks": schemes, "attacks": attacks} | manifest
    folder.mkdir(exist_ok=True)
    results = Results(cells=results, pooled=list(pooled))
    write_run(folder, base.model_copy(update=changes), samples, negatives, results)
    return Run(folder)
