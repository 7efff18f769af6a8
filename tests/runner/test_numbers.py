"""Faults that would give a believable but wrong number."""

import json
from typing import ClassVar

import numpy as np
import pytest
import tiny
from scipy.stats import binomtest
from transformers import AutoTokenizer

import wmbench
from wmbench.data.passages import load_passages
from wmbench.watermarks.kgw import KGW

# A threshold at 1% FPR needs 99 calibration negatives.
RATES = {"metrics": ["asr"], "set": {"negatives.calibration": 100}}


def rows(result, cell):
    return [sample for sample in result.samples if sample.cell == cell]


def write_prompts(folder, prompts):
    path = folder / "prompts.jsonl"
    path.write_text("".join(json.dumps({"prompt": prompt}) + "\n" for prompt in prompts))
    return path


class Reverse(wmbench.Attack):
    """Breaks every pair of neighbours, which removes KGW."""

    def apply(self, text, ctx):
        ctx.record(given=text)
        return " " + " ".join(reversed(text.split()))


class Constant(wmbench.Attack):
    text: str

    def apply(self, text, ctx):
        return self.text


class Inert(KGW):
    def bias(self, logits, step, ctx):
        return logits


class Suffix(wmbench.Watermark):
    """Writes by itself, as a sentence-level scheme does."""

    async def generate(self, prompt, ctx, *, tokens, sampling, seed):
        text = await ctx.model().complete(prompt, tokens=tokens, sampling=sampling, seed=seed)
        return text + " STAMP"

    def score(self, text, ctx):
        details = {"payload": np.array([1, 0]), "margin": np.float32(0.5), "ratio": float("nan")}
        return wmbench.Score(9.0 * text.endswith("STAMP"), None, len(text.split()), details)


class Collector(wmbench.Attack):
    access = "corpus"
    providers: tuple[int, ...] = (0,)

    async def apply(self, text, ctx):
        ctx.record(answer=str(await ctx.ask("The people of the", self.providers, seed=5)))
        return text


class Trespasser(Collector):
    access = "text"


def test_the_prompt_is_neither_scored_nor_attacked(run, tmp_path):
    prompt = " ".join(load_passages("builtin")[0].continuation.split()[:200])
    result = run(prompts=write_prompts(tmp_path, [prompt]), tokens=20, attacks=[Reverse()])
    control, attacked = result.samples
    assert len(control.source.split()) == 20  # the tiny model's tokens are words
    assert control.scored_tokens == 19  # the first has no context
    assert attacked.details["given"] == control.source


def test_no_attack_is_credited_when_the_watermark_was_never_applied(run):
    result = run(watermarks=[Inert(), "kgw"], attacks=[Reverse()], **RATES)
    unmarked, marked = result.cell("inert/reverse"), result.cell("kgw/reverse")
    assert "unmarked" in unmarked.notes
    for name in ("asr", "asr_calibrated", "asr_conditional", "asr_gated"):
        assert unmarked.metrics[name].value is None
        assert unmarked.metrics[name].reason
    assert "unmarked" not in marked.notes
    assert marked.metrics["asr"].value == 1


def test_garbage_is_no_gated_success(run):
    garbage = {"control_tokens": "<|end|> the <|start|> of" * 9, "degenerate": " the" * 40}
    garbage["empty"] = ""
    result = run(attacks=[Constant(text=text) for text in garbage.values()], **RATES)
    for flag, cell in zip(garbage, result.cells[1:], strict=True):
        assert cell.flags[flag] == 4
        assert (cell.metrics["asr_gated"].value, cell.metrics["asr_gated"].n) == (0, 4)
        assert cell.metrics["asr"].value == (0 if flag == "empty" else 1)


@pytest.mark.parametrize("wider", ["logits", "vocabulary"])
def test_logit_width_may_differ_from_the_vocabulary(run, tmp_path, wider):
    words = tiny.word_tokenizer(256)
    if wider == "vocabulary":
        words.add_tokens([f"<extra{index}>" for index in range(64)])
    model = tiny.causal(tmp_path / "model", words, vocab_size=320 if wider == "logits" else 256)
    result = run(
        model=model,
        watermarks="kgw,unigram,ewd,dip,exp",
        attacks="wash",
        samples=2,
        set={"kgw.delta": 30, "ewd.delta": 30},
    )
    assert [sample.error for sample in result.samples] == [None] * 20
    # An id with no token would decode to nothing, and leave the text short.
    assert {len(sample.text.split()) for sample in result.samples} == {40}
    assert all(None not in negative.scores.values() for negative in result.negatives)
    for sample in rows(result, "kgw/none"):  # all green, so z = (n - n/2) / sqrt(n/4)
        assert sample.score == pytest.approx(sample.scored_tokens**0.5)
    assert all(sample.detected for sample in rows(result, "ewd/none"))


def test_the_stored_settings_rescore_a_run_and_a_conflict_is_refused(run, generator):
    result = run(set={"kgw.gamma": 0.25, "kgw.delta": 30})
    stored = wmbench.load_run(result.path)
    scheme = wmbench.watermark("kgw", **stored.manifest.watermarks["kgw"].parameters)
    found = wmbench.detect(generator, [sample.text for sample in stored.samples], watermark=scheme)
    for sample, detection in zip(stored.samples, found, strict=True):
        assert sample.score == detection.score
        # All green at a share of 1/4: z = (3n/4) / sqrt(3n/16).
        assert sample.score == pytest.approx((3 * sample.scored_tokens) ** 0.5)
    with pytest.raises(wmbench.InputError, match="holds a different run"):
        run(set={"kgw.gamma": 0.5, "kgw.delta": 30}, out=result.path)


def test_a_watermark_of_zero_strength_shows_no_quality_gap(run):
    settings = {"kgw.delta": 0, "sampling.temperature": 0.7, "sampling.top_k": 5}
    result = run(set=settings, metrics="perplexity")
    assert len({sample.source for sample in result.samples}) == 4
    for sample in result.samples:
        assert sample.source == sample.plain
        assert sample.metrics["perplexity"] == sample.metrics["perplexity_plain"]


class Fragile(KGW):
    def score(self, text, ctx):
        if text.endswith("POISON"):
            raise ArithmeticError("cannot score this")
        return super().score(text, ctx)


class Faulty(Reverse):
    """Spoils the given texts."""

    victims: ClassVar[list[str]] = []
    raises: bool = False

    def apply(self, text, ctx):
        if text in self.victims and self.raises:
            raise KeyError("no such word")
        return super().apply(text, ctx) + " POISON" * (text in self.victims)


def test_detector_failures_leave_the_denominator(run, monkeypatch):
    options = {"watermarks": [Fragile(delta=8)], "samples": 10}
    monkeypatch.setattr(Faulty, "victims", [s.source for s in run(**options).samples[2:5]])
    cell = run(attacks=[Faulty()], **options, **RATES).cell("fragile/faulty")
    assert (cell.n, cell.failed) == (7, 3)
    assert cell.errors == {"detector: ArithmeticError: cannot score this": [2, 3, 4]}
    rate, wilson = cell.metrics["asr"], binomtest(7, 7).proportion_ci(method="wilson")
    assert (rate.value, rate.n) == (1, 7)
    assert rate.low == pytest.approx(wilson.low, abs=1e-4)


def test_an_attack_that_raises_costs_one_sample_and_is_no_evasion(run, monkeypatch):
    monkeypatch.setattr(Faulty, "victims", [run(samples=10).samples[7].source])
    result = run(attacks=[Faulty(raises=True)], samples=10, **RATES)
    cell = result.cell("kgw/faulty")
    assert cell.errors == {"attack: KeyError: 'no such word'": [7]}
    assert [s.text is None for s in rows(result, "kgw/faulty")] == [i == 7 for i in range(10)]
    assert (cell.metrics["asr"].value, cell.metrics["asr"].n) == (0.9, 10)
    assert "1 in kgw/faulty (sample 7)" in " ".join(result.report().split())


def test_a_prompt_that_the_model_fails_on_costs_only_its_own_texts(run, tmp_path, monkeypatch):
    from wmbench.models.ensemble import Ensemble

    original = Ensemble.write

    async def complete(self, prompt, **options):
        if prompt == "bad":
            raise FloatingPointError("the logits are not finite")
        return await original(self, prompt, **options)

    monkeypatch.setattr(Ensemble, "write", complete)
    result = run(prompts=write_prompts(tmp_path, ["The people", "bad", "We have", "Our world"]))
    (cell,) = result.cells
    assert (cell.n, list(cell.errors.values())) == (3, [[1]])
    assert sum(negative.scores["kgw"] is None for negative in result.negatives) == 20 // 4


def test_thresholds_are_set_and_checked_on_different_texts(run, tmp_path, generator):
    twice = [passage for passage in load_passages("builtin")[:12] for _ in range(2)]
    lines = [json.dumps({"prompt": p.prompt, "natural_text": p.continuation}) for p in twice]
    (path := tmp_path / "twice.jsonl").write_text("\n".join(lines))
    negatives = run(prompts=path).negatives
    assert len({negative.text for negative in negatives}) == 20
    for split in ("calibration", "held_out"):
        kinds = [negative.kind for negative in negatives if negative.split == split]
        assert kinds == ["human"] * 6 + ["unwatermarked"] * 4
    words = AutoTokenizer.from_pretrained(generator)
    assert {len(words.encode(n.text)) for n in negatives if n.kind == "unwatermarked"} == {40}


def test_a_negative_that_greedy_decoding_repeats_counts_once(run, tmp_path):
    prompts = write_prompts(tmp_path, ["The people", "We have", "Our world"])
    result = run(prompts=prompts, set={"sampling.temperature": 0})
    assert sum(negative.scores["kgw"] is not None for negative in result.negatives) == 3


def test_a_sweep_makes_a_row_for_each_combination(run, generator):
    result = run(attacks="wash", set=["kgw.delta=0,30", "wash.providers=1,2"], samples=2)
    assert [cell.cell for cell in result.cells] == [
        f"kgw(delta={delta})/{attack}"
        for delta in (0, 30)
        for attack in ("none", "wash(providers=1)", "wash(providers=2)")
    ]
    assert {(s.watermark, s.attack) for s in result.samples} == {("kgw", "none"), ("kgw", "wash")}
    assert [s.detected for s in result.samples if s.attack == "none"] == [False, False, True, True]
    for sample in rows(result, "kgw(delta=30)/wash(providers=2)"):
        schemes = [KGW(key=KGW().key + provider) for provider in (0, 1)]
        scores = [wmbench.detect(generator, [sample.text], watermark=s)[0].score for s in schemes]
        assert sample.details["provider_scores"] == scores
        assert sample.score == scores[0]


def test_wash_on_a_scheme_that_writes_by_itself_is_a_cell_with_a_reason(run):
    result = run(watermarks=[Suffix()], attacks="wash")
    cell = result.cell("suffix/wash")
    assert "no next-token distribution" in cell.reason
    assert (cell.n, cell.failed, cell.metrics) == (0, 0, {})
    assert [sample.detected for sample in result.samples] == [True] * 4


def test_arrays_in_a_detectors_details_are_stored_as_json(run):
    line = (run(watermarks=[Suffix()]).path / "samples.jsonl").read_text().splitlines()[0]
    expected = {"payload": [1, 0], "margin": 0.5, "ratio": None, "calls": 0}
    assert json.loads(line)["details"] == expected


@pytest.mark.parametrize("scheme", [KGW(delta=8), Suffix()], ids=["rule", "own-generation"])
def test_a_corpus_attack_gets_watermarked_answers(run, generator, scheme):
    result = run(watermarks=[scheme], attacks=[Collector()], samples=1)
    answer = result.samples[-1].details["answer"]
    assert wmbench.detect(generator, [answer], watermark=scheme)[0].detected


@pytest.mark.parametrize(
    ("attack", "message"),
    [
        (Trespasser(), "cannot query a provider"),
        (Collector(providers=(0, 1)), "can mix providers"),
        (Collector(providers=(1,)), "no provider 1"),
    ],
)
def test_an_attack_has_only_the_access_that_it_declares(run, attack, message):
    sample = run(attacks=[attack], samples=1).samples[-1]
    assert message in sample.error
    assert "answer" not in sample.details


def test_a_query_before_there_is_a_victim_says_where_to_make_it(run):
    class Early(Collector):
        async def prepare(self, ctx):
            await ctx.ask("The people", [0])

    with pytest.raises(wmbench.RunError, match=r"query it in apply\(\)"):
        run(attacks=[Early()])
