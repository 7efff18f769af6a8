"""Coloured tokens and prefix scores, on tiny models."""

import asyncio
import json
import math
from itertools import pairwise

import pytest
import tiny
import tokenizers
import transformers

import wmbench
from wmbench.metrics.tokens_to_detect import TokensToDetect
from wmbench.models.session import Session
from wmbench.models.tokenizer import Tokenizer
from wmbench.plugins import registry
from wmbench.plugins.marker import Marker
from wmbench.runner.aggregate import aggregate
from wmbench.watermarks.kgw import KGW

MIXED = " A naïve  café, 東京 🙂👍🏽\n\nsaid <|end|> e\u0301 "


def sentencepiece():
    """As Llama's: a space is put in front, and what the vocabulary lacks is spelt in bytes."""
    pieces = [*(f"<0x{byte:02X}>" for byte in range(256)), *"▁abcdefghijklmnopqrstuvwxyz", "▁c"]
    model = tokenizers.models.BPE(
        {piece: i for i, piece in enumerate(pieces)}, [("▁", "c")], byte_fallback=True
    )
    backend, steps = tokenizers.Tokenizer(model), tokenizers.normalizers
    backend.normalizer = steps.Sequence([steps.Prepend("▁"), steps.Replace(" ", "▁")])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend)


@pytest.mark.parametrize("trim", [False, True])
def test_a_byte_level_token_ends_where_its_bytes_do(trim):
    backend = tiny.tokenizer(400)
    backend.backend_tokenizer.post_processor = tokenizers.processors.ByteLevel(trim_offsets=trim)
    tokenizer, size, expected = Tokenizer(backend), 0, []
    for piece in backend.convert_ids_to_tokens(list(tokenizer.encode(MIXED))):
        size += len(piece)  # a letter for each byte
        expected.append(len(MIXED.encode()[:size].decode(errors="ignore")))
    assert tokenizer.ends(MIXED) == expected
    assert tokenizer.ends("") == []


@pytest.mark.parametrize(
    ("backend", "expected"),
    [
        (sentencepiece, ["", "a", " c", "", "é", " ", "", "", "", "🙂", "b"]),
        (transformers.ByT5Tokenizer, ["a", " ", "c", "", "é", " ", "", "", "", "🙂", "b"]),
    ],
    ids=["sentencepiece", "no offsets"],
)
def test_a_split_character_goes_to_the_token_that_finishes_it(backend, expected):
    text = "a cé 🙂b"
    assert [text[a:b] for a, b in pairwise([0, *Tokenizer(backend()).ends(text)])] == expected


@pytest.mark.parametrize("name", registry.names(wmbench.Watermark))
def test_prefix_scores_are_those_of_the_cut_text(name, generator, encoder):
    fields = type(wmbench.watermark(name)).model_fields
    scheme = wmbench.watermark(name, **({"encoder": encoder} if "encoder" in fields else {}))
    session = Session({"generator": generator}, device="cpu", dtype="float32")
    tokenizer = session.model("generator").tokenizer
    ids = [*range(40, 65), *range(50, 58), *range(300, 312)]  # some evidence repeats
    lengths = range(1, len(ids) + 1)

    async def both():
        marker = await Marker.prepare(scheme, session)
        cut = await asyncio.gather(*(marker.detect(tokenizer.decode(ids[:n])) for n in lengths))
        return await marker.detect_prefixes(tokenizer.decode(ids), lengths), cut

    found, cut = session.run(both())
    assert [d.scored_tokens for d in found] == [d.scored_tokens for d in cut]
    assert [d.score for d in found] == pytest.approx([d.score for d in cut], abs=1e-3)
    assert len({d.score for d in cut}) > 10


class Words(KGW):
    """Its score is not its evidence's total, and it has no colours to give."""

    def score(self, text, ctx):
        return wmbench.Score(len(text.split()), None, 1)

    async def evidence(self, candidates, ctx):
        raise OSError("no evidence")


class Miscounts(KGW):
    def score_prefixes(self, text, lengths, ctx):
        return []


class Halve(wmbench.Attack):
    def apply(self, text, ctx):
        return " ".join(text.split()[::2])


class Crash(wmbench.Attack):
    def apply(self, text, ctx):
        raise OSError("down")


@pytest.fixture(scope="module")
def start(tiny_task, tmp_path_factory):
    def start(watermarks, attacks, metrics):
        return wmbench.run(
            tiny_task,
            watermarks=watermarks,
            attacks=attacks,
            metrics=metrics,
            tokens=60,
            set={"negatives.calibration": 99, "negatives.held_out": 5},
            out=tmp_path_factory.mktemp("run"),
            progress=False,
        )

    return start


@pytest.fixture(scope="module")
def run(start):
    schemes = [KGW(delta=8), "exp", Words(), Miscounts()]
    return start(schemes, [Halve(), Crash(), "wash"], [TokensToDetect(), "tpr"])


def of(run, watermark):
    return [sample for sample in run.samples if sample.watermark == watermark]


def z(marks):
    green, red = marks.count("g"), marks.count("r")
    return (green - red) / math.sqrt(green + red)


def test_colours_reproduce_the_score_and_tile_the_text(run):
    for sample in of(run, "kgw"):
        assert z(sample.source_colours.marks) == pytest.approx(sample.source_score)
        if sample.attack == "crash":
            assert sample.text_colours is None
            continue
        ends, marks = sample.text_colours.ends, sample.text_colours.marks
        assert z(marks) == pytest.approx(sample.score)
        assert [sample.text[a:b].strip() for a, b in pairwise([0, *ends])] == sample.text.split()
        assert len(marks) == len(ends)


@pytest.mark.parametrize("watermark", ["exp", "words"])
def test_a_scheme_without_colours_keeps_its_samples(run, watermark):
    assert {(s.source_colours, s.text_colours) for s in of(run, watermark)} == {(None, None)}
    assert all(sample.score is not None for sample in of(run, watermark))


def test_a_sources_colours_are_written_once(run):
    lines = map(json.loads, (run.path / "samples.jsonl").read_text().splitlines())
    cells = {
        line["cell"] for line in lines if line["watermark"] == "kgw" and "source_colours" in line
    }
    assert cells == {"kgw/none"}


def test_the_last_prefix_has_the_texts_score_under_every_provider(run):
    for sample in of(run, "kgw") + of(run, "exp"):
        last = [scores[-1] for scores in sample.prefixes.scores.values()]
        assert last == pytest.approx(sample.details.get("provider_scores", [sample.score]), 1e-4)
        assert sample.prefixes.lengths[-1] == (30 if sample.attack == "halve" else 60)
    for name in ("tpr@1%", "tpr@5%", "tpr_any@5%"):
        figures = run.cell("kgw/wash").metrics
        assert figures[f"{name}:60"] == figures[name]


def test_any_scheme_is_scored_by_cutting_the_text(run):
    for record in (of(run, "words")[0].prefixes, run.negatives[0].prefixes):
        assert record.scores["words"][:20] == record.lengths[:20] == list(range(1, 21))


def test_faulty_prefix_scores_cost_only_their_figures(run):
    cell = run.cell("miscounts/none")
    assert (cell.n, cell.failed) == (4, 0)
    assert "a Score for each prefix" in cell.metrics["tokens_to_detect"].reason


def test_tokens_to_detect_follow_from_the_records_and_grow_under_dilution(run):
    again = aggregate(run.manifest, run.samples, run.negatives, [TokensToDetect()])
    for cell, stored in zip(again.cells, run.cells, strict=True):
        assert cell.metrics.items() <= stored.metrics.items()
    clean, crashed, washed = (
        run.cell(f"kgw/{attack}").metrics["tokens_to_detect"].value
        for attack in ("none", "crash", "wash")
    )
    assert 6 < clean == crashed < 20  # nearly all green: z is the root of the length
    assert washed is None or washed > clean


def test_prefixes_are_stored_only_when_asked_for(start):
    plain = start(["kgw"], [], ["tpr"])
    assert {record.prefixes for record in [*plain.samples, *plain.negatives]} == {None}
