import pytest
import tiny
import transformers

from wmbench.metrics.nli import NLI
from wmbench.models.session import Session
from wmbench.plugins.metric import MetricContext, Pair


def measure(model, source, text):
    session = Session({}, dtype="float32")
    pair = Pair("", source, text, "", generated=False)
    return session.run(NLI(model=model).measure(pair, MetricContext(session, [])))


@pytest.mark.parametrize("place", [0, 2])
def test_both_directions_use_the_label_that_the_configuration_names(tmp_path, place):
    labels = ["neutral", "contradiction"]
    labels.insert(place, "ENTAILMENT")
    folder = tiny.classifier(tmp_path, labels)
    reference = transformers.pipeline("text-classification", folder, top_k=None, device="cpu")

    def entails(premise, hypothesis):
        found = reference({"text": premise, "text_pair": hypothesis})
        return next(entry["score"] for entry in found if entry["label"] == "ENTAILMENT")

    source, text = "we want peace in the world", "the people need work"
    forward, backward = entails(source, text), entails(text, source)
    assert abs(forward - backward) > 1e-3
    expected = {"nli_forward": forward, "nli_backward": backward, "nli": min(forward, backward)}
    assert measure(folder, source, text) == pytest.approx(expected | {"nli_truncated": 0}, abs=1e-4)


@pytest.mark.parametrize(("length", "cut"), [(16, False), (17, True)])
def test_a_pair_past_the_models_limit_is_counted(tmp_path, length, cut):
    folder = tiny.classifier(tmp_path, ["entailment", "other"])
    source, text = " ".join(["peace"] * 16), " ".join(["work"] * length)
    assert measure(folder, source, text)["nli_truncated"] == cut


def test_a_model_without_an_entailment_label_is_invalid(tmp_path):
    metric = NLI(model=tiny.classifier(tmp_path, ["LABEL_0", "LABEL_1"]))
    check = metric.check(MetricContext(Session({}), []))
    assert (check.valid, "label_0, label_1" in check.summary) == (False, True)
