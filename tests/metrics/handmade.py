"""Records written by hand, so that every figure can be worked out on paper."""

from wmbench.metrics.asr import ASR
from wmbench.metrics.auroc import AUROC
from wmbench.metrics.best_f1 import BestF1
from wmbench.metrics.judge import Judge
from wmbench.metrics.perplexity import Perplexity
from wmbench.metrics.similarity import Similarity
from wmbench.metrics.tpr import TPR
from wmbench.records import CellSpec, Manifest, Negative, PluginSpec, Run, Sample
from wmbench.records.run import write_run
from wmbench.runner.aggregate import aggregate

SCHEME_THRESHOLD = 4.0
CALIBRATION = [i / 50 for i in range(1, 101)]
"""0.02 to 2: the thresholds at 1, 5 and 10% FPR are 2, 1.92 and 1.82."""
HELD_OUT = [0.0] * 100
METRICS = (ASR(), TPR(), AUROC(), BestF1(), Similarity(), Perplexity(), Judge())
GOOD = {"similarity": 0.9, "judge": 4.0, "perplexity": 20.0, "perplexity_plain": 20.0}


def words(count):
    return " ".join(f"w{i}" for i in range(count))


def sample(score=0.0, source_score=8.0, *, flags=(), reasons=None, metrics=None, **fields):
    """By default, a good rewrite that evades every threshold."""
    reasons = reasons or {}
    values = {name: value for name, value in GOOD.items() if name not in reasons}
    defaults = {
        "cell": "",
        "watermark": "kgw",
        "attack": "",
        "sample": 0,
        "prompt": "A prompt",
        "plain": "Unmarked text",
        "source": words(20),
        "text": words(20).upper(),
        "scored_tokens": 100,
        "detected": None if score is None else score > SCHEME_THRESHOLD,
    }
    return Sample(
        score=score,
        source_score=source_score,
        flags=list(flags),
        metrics=values | dict.fromkeys(reasons) | (metrics or {}),
        reasons=reasons,
        **(defaults | fields),
    )


def failed(flag="error", source_score=8.0, **fields):
    """As the pipeline records an attack that produced nothing usable."""
    reasons = dict.fromkeys(GOOD, "the attack failed")
    return sample(source_score, source_score, flags=[flag], text=None, reasons=reasons, **fields)


def records(attacks, *, watermark="kgw", calibration=CALIBRATION, held_out=HELD_OUT, **manifest):
    """`attacks` holds samples by label. A label that starts with "wash" generates."""
    attacks = {"none": [sample(8.0, flags=["copy"])] * 8} | attacks
    detectors = [watermark, f"{watermark}#2"]
    cells = [
        CellSpec(
            cell=f"{watermark}/{label}",
            watermark=watermark,
            attack=label,
            access="providers" if label.startswith("wash") else "text",
            detectors=detectors if label.startswith("wash") else detectors[:1],
        )
        for label in attacks
    ]
    samples = [
        own.model_copy(update={"cell": cell.cell, "attack": cell.attack, "sample": index})
        for cell in cells
        for index, own in enumerate(attacks[cell.attack])
    ]
    # A negative is one score, or a pair with the second provider's.
    scored = [("calibration", s) for s in calibration] + [("held_out", s) for s in held_out]
    negatives = [
        Negative(
            id=index,
            kind="human",
            split=split,
            text="Human text",
            scores=dict(zip(detectors, s if isinstance(s, tuple) else (s, s), strict=True)),
        )
        for index, (split, s) in enumerate(scored)
    ]
    scheme = PluginSpec(name="kgw", parameters={"threshold": SCHEME_THRESHOLD}, code="")
    counts = {"calibration": len(calibration), "held_out": len(held_out)}
    defaults = {
        "task": {"name": "handmade", "samples": 8, "tokens": 100, "negatives": counts},
        "models": {"generator": {"id": "a/model"}},
        "data": {"source": "builtin", "human_negatives": len(scored), "generated_negatives": 0},
        "watermarks": dict.fromkeys(detectors, scheme),
        "attacks": {label: PluginSpec(name=label, parameters={}, code="") for label in attacks},
        "metrics": {},
        "versions": {},
        "fingerprints": [],
    }
    return Manifest(cells=cells, **(defaults | manifest)), samples, negatives


def result(samples, attack="vanilla", metrics=METRICS, control=None, **settings):
    attacks = {attack: samples} | ({"none": control} if control else {})
    return aggregate(*records(attacks, **settings), metrics).cells[-1]


def stored(folder, attacks, metrics=METRICS, **settings):
    made = records(attacks, **settings)
    write_run(folder, *made, aggregate(*made, metrics))
    return Run(folder)
