"""UPV's and SIR's recipes, with a real tokenizer and encoder, on text that training never saw."""

import asyncio
import itertools

import numpy as np
import pytest
import torch

import wmbench
from wmbench.data.passages import load_passages
from wmbench.models.session import Session

pytestmark = pytest.mark.hub

GENERATOR = "HuggingFaceTB/SmolLM2-135M-Instruct"
KEYS = (15485863, 7)
# Model-written. Each has ten words, which is one chunk.
PARAPHRASES = [
    (
        "We must cut taxes so that working families keep more.",
        "Lower tax bills would leave employed households with extra money.",
    ),
    (
        "Our soldiers fought bravely to defend freedom in distant lands.",
        "American troops showed courage protecting liberty in wars far overseas.",
    ),
    (
        "Every child deserves a good school and a skilled teacher.",
        "All children should get quality education from well trained instructors.",
    ),
    (
        "Medical care has become too expensive for many older people.",
        "Lots of seniors can no longer afford their health treatment.",
    ),
    (
        "The country should rely far less on imported crude oil.",
        "Our nation needs to reduce its dependence on foreign petroleum.",
    ),
    (
        "Farmers are suffering because the price of wheat has collapsed.",
        "A crash in grain prices is badly hurting the growers.",
    ),
    (
        "Police need more help to fight violent crime in cities.",
        "Law enforcement requires extra support against urban violence and criminals.",
    ),
    (
        "Both powers agreed to reduce their stockpiles of nuclear weapons.",
        "The two superpowers struck a deal shrinking their atomic arsenals.",
    ),
    (
        "Pollution from factories is poisoning our rivers and our air.",
        "Industrial waste keeps contaminating the water and atmosphere around us.",
    ),
    (
        "The senate will vote on the proposed bill next week.",
        "Senators are due to decide on the draft law soon.",
    ),
]


@pytest.fixture(scope="module")
def session():
    return Session({"generator": GENERATOR}, device="cpu")


@pytest.fixture(scope="module")
def held_out():
    return [passage.continuation for passage in load_passages("builtin")]


@pytest.fixture(scope="module")
def upv(session, prepare):
    return [prepare(wmbench.watermark("upv", key=key), session) for key in KEYS]


@pytest.fixture(scope="module")
def upv_colours(upv, held_out):
    """For each key, the colours of the distinct pairs of each text."""

    def colours(bench, text):
        found = bench.evidence(bench.tokenizer.encode(text))
        return found.values[found.counted()]

    return [[colours(bench, text) for text in held_out[:150]] for bench in upv]


def test_upv_makes_half_of_held_out_text_green(upv_colours):
    for texts in upv_colours:
        assert np.concatenate(texts).mean() == pytest.approx(0.5, abs=0.03)


def test_upv_keys_agree_on_about_half_of_the_pairs(upv_colours):
    first, second = map(np.concatenate, upv_colours)
    assert (first == second).mean() == pytest.approx(0.5, abs=0.05)


def test_upv_green_sets_depend_on_the_context(upv, held_out):
    # Unrelated sets agree on half of the tokens; one set for all contexts would be Unigram.
    for bench in upv:
        ids, counts = np.unique(bench.tokenizer.encode(" ".join(held_out[:50])), return_counts=True)
        common = ids[np.argsort(-counts)[:300]]
        green = bench.evidence(common[:101], alternatives=common).values[1:, 1:]
        assert mean_agreement(green) < 0.6
        assert green.any(1).all() and not green.all(1).any()


@pytest.fixture(scope="module")
def sir(session, prepare):
    return [prepare(wmbench.watermark("sir", key=key), session) for key in KEYS]


def green_slots(bench, contexts, reference):
    """[contexts, 300]: the colour of one token from each slot, after each whole context."""
    owners = {reference.slot(bench.scheme.key, token): token for token in range(5000)}
    assert len(owners) == 300

    def candidates(context):
        tokens = bench.tokenizer.encode(f"{context} and then")
        return np.column_stack([tokens, np.tile(list(owners.values()), (len(tokens), 1))])

    async def colours(context):
        scheme = bench.scheme.model_copy(update={"chunk": len(context.split())})
        return (await scheme.evidence(candidates(context), bench.marker.ctx)).values[-1, 1:]

    async def gathered():
        return await asyncio.gather(*map(colours, contexts))

    return np.stack(bench.session.run(gathered()))


def mean_agreement(green):
    return np.mean([(a == b).mean() for a, b in itertools.combinations(green, 2)])


def test_sir_is_balanced_in_each_context_and_each_slot(sir, held_out, reference):
    lengths = itertools.cycle(range(10, 160, 20))
    contexts = [" ".join(text.split()[: next(lengths)]) for text in held_out[:240]]
    for bench in sir:
        green = green_slots(bench, contexts, reference)
        # Fair coins give a standard deviation of 0.029 in a context and of 0.032 in a slot.
        assert np.abs(green.mean(1) - 0.5).max() < 0.1
        assert np.abs(green.mean(0) - 0.5).max() < 0.15
        assert mean_agreement(green) == pytest.approx(0.5, abs=0.03)


def test_sir_colours_paraphrases_alike_and_other_texts_not(sir, reference):
    for bench in sir:
        first, second = (
            green_slots(bench, side, reference) for side in zip(*PARAPHRASES, strict=True)
        )
        agreement = (first[:, None] == second).mean(2)
        related = np.eye(len(agreement), dtype=bool)
        assert agreement[related].mean() > agreement[~related].mean() + 0.2


def test_sir_scores_of_human_text_centre_on_zero(sir, held_out):
    texts = [" ".join(text.split()[:59]) for text in held_out[240:540]]
    for bench in sir:
        # A quarter of the threshold. Scores spread by 0.16, so the standard error is 0.01.
        assert abs(np.mean([found.score for found in bench.detect(*texts)])) < 0.05


def test_sir_generator_and_detector_agree_on_real_tokens(sir, held_out):
    bench = sir[0]
    opening = " Naïve  readers—in 東京, say—don't\n\n\tpay $5.50; they're 🙂 wise. "
    tokens = bench.tokenizer.encode(opening + " ".join(held_out[0].split()[:30]))
    alternatives = np.arange(600)
    found = bench.evidence(tokens, alternatives=alternatives)
    assert found.scorable.any() and not found.scorable.all()
    for position in range(len(tokens)):
        step = bench.step([[11, 12, *tokens[:position]]], width=600, written=position)
        added = bench.marker.bias(torch.zeros(1, 600), step)[0].numpy()
        signs = 2.0 * found.values[position, 1:] - 1
        assert (added == signs * found.scorable[position]).all()
