import numpy as np
import pytest
import torch

from wmbench.watermarks import keyed

# key, context, token, seed, hash, uniform
PINNED = [
    (0, [], 0, 0xA706DD2F4D197E6F, 0x08D3094B2C6CB273, 0.034470158),
    (15485863, [464], 3290, 0x124D76145C7422AC, 0x80B14B2726FEB413, 0.502705285),
    (42, [1, 2, 3, 4], 50256, 0x306EA50146F17AC3, 0x6A4CE507330C7FC4, 0.415235819),
    (42, [4, 3, 2, 1], 50256, 0x69E1BB0D621195E9, 0x48C85D2DFE56ED00, 0.284307312),
    (2**64 - 1, [151935], 128255, 0x78AE5E2A45ADC640, 0xE045E1013A788E56, 0.876066268),
]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]


@pytest.fixture(params=["numpy", *DEVICES])
def integers(request):
    def build(values):
        array = np.array(values, dtype=np.uint64).view(np.int64)
        return array if request.param == "numpy" else torch.from_numpy(array).to(request.param)

    return build


@pytest.mark.parametrize(("key", "context", "token", "seed", "hashed", "uniform"), PINNED)
def test_pinned_values(integers, key, context, token, seed, hashed, uniform):
    found_seed = keyed.seeds(key, integers([context]))
    found = keyed.hashes(found_seed, integers([[token]]))
    assert found_seed.item() % 2**64 == seed
    assert found.item() % 2**64 == hashed
    assert keyed.uniform(found).item() == pytest.approx(uniform, abs=1e-9)


def test_the_reference_of_these_tests_gives_the_pinned_values(reference):
    for key, context, token, _, hashed, _ in PINNED:
        assert reference.hash(key, context, token) == hashed


def test_pinned_green_count(integers):
    hashed = keyed.hashes(keyed.seeds(15485863, integers([[464]])), integers([range(50257)]))
    assert keyed.is_below(hashed, 0.5).sum() == 25144


def test_uniform_never_reaches_0_or_1(integers):
    assert keyed.uniform(integers([0, 2**64 - 1])).tolist() == [2**-53, 1 - 2**-53]


def test_ranks_compare_as_unsigned_numbers(integers):
    hashed = integers([2**63, 0, 2**64 - 1, 2**63 - 1])
    assert keyed.rank(hashed).argsort().tolist() == [1, 3, 0, 2]


@pytest.mark.parametrize("share", [0.1, 0.25, 0.5, 0.9])
def test_green_ends_exactly_at_the_share(integers, share):
    edge = int(share * 2**52)
    hashes = [(top << 12) + low for top in range(edge - 2, edge + 3) for low in (0, 4095)]
    expected = [((hashed >> 12) + 0.5) / 2**52 < share for hashed in hashes]
    assert keyed.is_below(integers(hashes), share).tolist() == expected


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("width", [0, 1, 3])
def test_a_step_over_a_large_vocabulary_hashes_each_row(bench_of, reference, device, width):
    # Five rows of this size take more than one of the blocks that a CPU hashes at a time.
    history = np.random.default_rng(0).integers(50257, size=(5, 3)).tolist()
    step = bench_of("kgw").step(history, width=50257, device=device)
    found = keyed.over_step(42, width, step, lambda hashed: hashed)
    for row, tokens in enumerate(history):
        for token in (0, 777, 50256):
            expected = reference.hash(42, tokens[3 - width :], token)
            assert found[row, token].item() % 2**64 == expected
