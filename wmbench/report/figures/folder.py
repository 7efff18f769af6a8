"""A run's `figures` folder. Drawing is slow, so what is already there and current is kept."""

import hashlib
import json
from importlib.metadata import version
from pathlib import Path

from wmbench.digests import digest
from wmbench.records import Run
from wmbench.records.run import write_file
from wmbench.report.figures.catalogue import Gallery, gallery_of

FOLDER = "figures"
INDEX = ".drawn.json"
"""The files that were written here, each with a digest of its content and of what it shows."""


def write_figures(run: Run) -> Gallery:
    folder, gallery = run.path / FOLDER, gallery_of(run)
    with gallery.guarded(f"The figures could not be written to {FOLDER}/"):
        index, recipe = _read_index(folder), _recipe(gallery)
        old = {path.name: path.read_bytes() for path in folder.glob("*") if path.name in index}
        if old and _index(old, recipe) == index:
            gallery.files = old
            return gallery
        gallery.draw("svg", "pdf")
        for name in old.keys() - gallery.files.keys():
            (folder / name).unlink()
        if gallery.files or index:
            folder.mkdir(exist_ok=True)
            # First, so that no file is ever unlisted. After a failure, the next write tries again.
            index = _index(gallery.files, "incomplete" if gallery.problems else recipe)
            write_file(folder / INDEX, [json.dumps(index, indent=1), "\n"])
        for name, content in gallery.files.items():
            write_file(folder / name, content)
    return gallery


def _recipe(gallery: Gallery) -> str:
    code = [path.read_text("utf-8") for path in sorted(Path(__file__).parent.rglob("*.py"))]
    return digest(repr(gallery.charts), code, version("matplotlib"))


def _index(files: dict[str, bytes], recipe: str) -> dict[str, str]:
    return {name: digest(recipe, hashlib.sha256(files[name]).hexdigest()) for name in sorted(files)}


def _read_index(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / INDEX).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
