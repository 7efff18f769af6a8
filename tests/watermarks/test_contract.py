"""What the harness does with a scheme's answers, and with its trained weights."""

import math

import numpy as np
import pytest

from wmbench.errors import RunError
from wmbench.models.session import Session
from wmbench.plugins.watermark import Evidence, Score, Watermark, WatermarkContext


@pytest.fixture
def detect_with(prepare, tiny_model):
    def detect(answer):
        class Scripted(Watermark):
            def score(self, text, ctx):
                return answer

        return prepare(Scripted(), Session({"generator": tiny_model})).detect(" the")[0]

    return detect


@pytest.mark.parametrize("answer", [5.0, Score(math.nan, 0.5, 9), Score(1.0, 1.5, 9)])
def test_an_impossible_answer_is_an_error_and_no_evasion(detect_with, answer):
    with pytest.raises(ValueError, match="scripted"):
        detect_with(answer)


def test_detection_needs_a_score_above_the_threshold_and_a_scored_token(detect_with):
    assert detect_with(Score(4.001, None, 9)).detected
    assert not detect_with(Score(4.0, None, 9)).detected
    assert not detect_with(Score(9.0, 0.0, 0)).detected


def test_a_candidate_counts_unless_the_text_has_already_given_that_evidence():
    rng = np.random.default_rng(0)
    units, scorable = rng.integers(-15, 15, (40, 6)), rng.random(40) < 0.7
    expected = [
        [scorable[i] and unit not in units[:i, 0][scorable[:i]] for unit in row]
        for i, row in enumerate(units)
    ]
    assert Evidence(np.zeros(units.shape), scorable, units).counted().tolist() == expected


def test_weights_are_trained_once_for_each_input(tmp_path):
    session, values = Session({}, folder=tmp_path), iter([1.0, 2.0])

    def train():
        return {"weight": np.array([next(values)])}

    contexts = [WatermarkContext(session) for _ in range(3)]
    found = [session.run(c.trained(train, key)) for c, key in zip(contexts, "aba", strict=True)]
    assert [weights["weight"][0] for weights in found] == [1, 2, 1]
    first, other, again = (ctx.weight_digests for ctx in contexts)
    assert first == again != other


def test_a_damaged_key_is_reported_and_not_retrained(tmp_path):
    session = Session({}, folder=tmp_path)

    def train():
        return {"weight": np.ones(9)}

    session.run(WatermarkContext(session).trained(train))
    (path,) = (tmp_path / "keys").iterdir()
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(RunError, match="damaged"):
        session.run(WatermarkContext(session).trained(train))
