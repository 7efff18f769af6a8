import json
import os
from pathlib import Path

import pytest
import tiny
import yaml

from wmbench.data.passages import reserve

os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"

SCORING = """
def score(doc, results):
    words = results[0].split()
    return {"even": float(len(words[0]) % 2 == 0) if words else 0.0, "letters": len(results[0])}

def longest(values):
    return sorted(values)[len(values) * 3 // 4]
"""


@pytest.fixture(scope="session", autouse=True)
def private_data_cache(tmp_path_factory):
    import datasets

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path_factory.mktemp("datasets"))
        patch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
        yield


@pytest.fixture(scope="session")
def documents(tmp_path_factory):
    path = tmp_path_factory.mktemp("documents") / "documents.jsonl"
    texts = (" ".join(p.continuation.split()[:10]) for p in reserve()[:24])
    path.write_text("".join(json.dumps({"text": text, "target": "yes"}) + "\n" for text in texts))
    return str(path)


@pytest.fixture
def task(tmp_path, documents):
    """Writes a task file whose metrics vary even with a random model's answers."""
    (tmp_path / "scoring.py").write_text(SCORING)

    def task(name="toy", **changes):
        config = {
            "task": name,
            "dataset_path": "json",
            "dataset_kwargs": {"data_files": {"test": documents}},
            "test_split": "test",
            "fewshot_split": "test",
            "output_type": "generate_until",
            "doc_to_text": "{{text}}",
            "doc_to_target": "{{target}}",
            "process_results": "!function scoring.score",
            "generation_kwargs": {"until": ["\n"], "max_gen_toks": 24, "do_sample": False},
            "metric_list": [
                {"metric": "even", "aggregation": "mean"},
                {"metric": "letters", "aggregation": "mean"},
            ],
        } | changes
        for metric in config["metric_list"]:
            metric["higher_is_better"] = True
        lines = yaml.safe_dump(config).splitlines()
        text = "\n".join(line.replace("'", "") if "!function" in line else line for line in lines)
        (path := tmp_path / f"{name}.yaml").write_text(text)
        return str(path)

    return task


@pytest.fixture
def example(public_data, monkeypatch):
    """The task files that the docs point to. Their data is named from the working folder."""
    monkeypatch.chdir(public_data)
    return lambda name: str(Path(__file__).parent / "tasks" / f"{name}.yaml")


@pytest.fixture(scope="session")
def byte_model(tmp_path_factory):
    return tiny.causal(tmp_path_factory.mktemp("bytes"), tiny.tokenizer())


@pytest.fixture(scope="session")
def piece_model(tmp_path_factory):
    """With a start token before each prompt, and a chat template of its own."""
    words = tiny.sentencepiece_tokenizer()
    words.bos_token, words.add_bos_token = "<|start|>", True
    words.chat_template = "<|start|>{% for m in messages %}[{{ m.content }}]{% endfor %}="
    return tiny.causal(tmp_path_factory.mktemp("pieces"), words, seed=3)


@pytest.fixture
def evaluate(monkeypatch):
    """`simple_evaluate`, less its slow survey of the machine and of every built-in task."""
    from lm_eval import evaluator
    from lm_eval.tasks import TaskManager

    monkeypatch.setattr(evaluator, "add_env_info", lambda results: None)
    monkeypatch.setattr(evaluator, "get_git_commit_hash", lambda: None)

    def evaluate(model, path, **options):
        manager = TaskManager(include_defaults=False)
        return evaluator.simple_evaluate(
            model=model, tasks=[path], task_manager=manager, bootstrap_iters=0, **options
        )

    return evaluate


@pytest.fixture
def answers(evaluate):
    def answers(model, path, **options):
        (samples,) = evaluate(model, path, **options)["samples"].values()
        return [text for sample in samples for text in sample["resps"][0]]

    return answers


@pytest.fixture
def no_weights(monkeypatch):
    from wmbench.models.model import Model

    monkeypatch.setattr(Model, "load_weights", lambda *_: pytest.fail("weights were loaded"))
