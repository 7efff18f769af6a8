"""Every fast path must give the logits of transformers' own forward pass on the row alone."""

import pytest
import tiny
import torch
import transformers

import wmbench
from wmbench.models.buffered import BufferedStepper
from wmbench.models.packing import PackedLinear
from wmbench.models.steppers import NativeStepper, UncachedStepper

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]
ATTENTION_MODELS = {
    "llama": {},
    "gpt2": {},
    "qwen2": {},
    "qwen3": {"head_dim": 8},
    "opt": {"ffn_dim": 64, "word_embed_proj_dim": 32, "init_std": 0.2},
    "gpt_neox": {},
    "phi3": {},
    "mistral": {"sliding_window": 6},
    "gemma2": {"head_dim": 8, "sliding_window": 6},
}
OTHER_MODELS = {
    "bloom": {},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "num_layers": 2, "window_size": 6},
    "mixtral": {"num_local_experts": 4},
    "mamba": {"state_size": 4},
    "rwkv": {"attention_hidden_size": 32},
}
OPENING = tuple(range(40, 52))
UNEVEN = [(7,), (5, 9, 11), tuple(range(100, 130)), (5, 9, 11), (0, 0, 8)]
SHARED_OPENING = [(*OPENING, 7, 8), (*OPENING, *range(60, 75)), (*OPENING, 7, 9), (*OPENING, 3)]


def check_against_reference(folder, network, kind, prompts, steps=9):
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder).eval()
    rows = [list(prompt) for prompt in prompts]
    with torch.inference_mode():
        stepper = kind(network, prompts, steps + 1)
        logits = stepper.first()
        for step in range(steps):
            expected = torch.stack([reference(torch.tensor([row])).logits[0, -1] for row in rows])
            torch.testing.assert_close(logits.cpu(), expected, atol=1e-3, rtol=1e-3)
            if step in (2, 4, 6):  # the first row ends, and the last takes its place
                kept = [len(rows) - 1, *range(1, len(rows) - 1)]
                stepper.keep(kept)
                rows = [rows[index] for index in kept]
            tokens = [20 + 3 * step + index for index in range(len(rows))]
            rows = [[*row, token] for row, token in zip(rows, tokens, strict=True)]
            logits = stepper.next(torch.tensor(tokens, device=network.device))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("architecture", ATTENTION_MODELS | OTHER_MODELS)
def test_the_chosen_stepper_gives_the_models_own_logits(architecture, device, tmp_path):
    settings = (ATTENTION_MODELS | OTHER_MODELS)[architecture]
    folder = tiny.causal(tmp_path, tiny.tokenizer(), architecture, **settings)
    network = wmbench.load_model(folder, device=device).network
    for prompts in (UNEVEN, SHARED_OPENING):
        check_against_reference(folder, network, network.stepper, prompts)
    if architecture in ATTENTION_MODELS:
        assert issubclass(network.stepper, BufferedStepper)


@pytest.mark.parametrize("kind", [NativeStepper, UncachedStepper])
def test_the_fallbacks_give_them_too(generator, kind):
    network = wmbench.load_model(generator, device="cpu").network
    check_against_reference(generator, network, kind, UNEVEN)


def test_a_speed_up_that_changes_the_logits_is_dropped(generator, monkeypatch):
    forward = PackedLinear.forward
    monkeypatch.setattr(PackedLinear, "forward", lambda self, x: 1.1 * forward(self, x))
    network = wmbench.load_model(generator, device="cpu").network
    check_against_reference(generator, network, network.stepper, UNEVEN)


@pytest.mark.parametrize("device", DEVICES)
def test_an_encoder_decoder_gives_its_own_logits(tmp_path, device):
    folder = tiny.seq2seq(tmp_path)
    network = wmbench.load_model(folder, device=device).network
    reference = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder).eval()
    with torch.inference_mode():
        stepper = network.stepper(network, UNEVEN, 2)
        stepper.first()
        stepper.keep([2, 1])
        logits = stepper.next(torch.tensor([30, 31], device=device)).cpu()
        for found, prompt, token in zip(logits, (UNEVEN[2], UNEVEN[1]), (30, 31), strict=True):
            output = reference(torch.tensor([prompt]), decoder_input_ids=torch.tensor([[1, token]]))
            torch.testing.assert_close(found, output.logits[0, -1], atol=1e-3, rtol=1e-3)


def test_a_float32_checkpoint_is_not_rounded_unasked(generator):
    assert wmbench.load_model(generator).dtype == torch.float32
    assert wmbench.load_model(generator, dtype="bfloat16").network.dtype == torch.bfloat16


def test_an_encoder_is_refused_as_a_generator_instead_of_getting_a_random_head(encoder):
    with pytest.raises(wmbench.InputError, match="is not a language model"):
        wmbench.generate(encoder, ["the people"], tokens=3)
