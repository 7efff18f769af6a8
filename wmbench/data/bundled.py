"""The tasks and the corpus that ship with the package."""

from pathlib import Path


def tasks_folder() -> Path:
    package = Path(__file__).resolve().parent.parent
    # A wheel holds tasks/ inside the package; a checkout keeps it at the top level.
    return package / "tasks" if (package / "tasks").is_dir() else package.parent / "tasks"


def corpus_file(name: str) -> Path:
    return tasks_folder() / "corpus" / f"{name}.jsonl"
