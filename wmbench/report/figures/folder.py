"""A run's `figures` folder. Drawing is slow, so what is already there and current is kept."""

import hashlib
import json
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from wmbench.digests import digest
from wmbench.lazy import np
from wmbench.models.cache import CallCache
from wmbench.records import Run
from wmbench.records.run import write_file
from wmbench.report.figures.catalogue import Gallery, gallery_of

FOLDER = "figures"
INDEX = ".drawn.json"
"""The files that were written here, each with a digest of its content and of what it shows."""


def write_figures(run: Run, cache: Path | None = None) -> Gallery:
    """With a `cache` folder, figures that were drawn for another copy of the run are reused."""
    folder, gallery = run.path / FOLDER, gallery_of(run)
    with gallery.guarded(f"The figures could not be written to {FOLDER}/"):
        index, recipe = _read_index(folder), _recipe(gallery)
        old = {path.name: path.read_bytes() for path in folder.glob("*") if path.name in index}
        if old and _index(old, recipe) == index:
            gallery.files = old
            return gallery
        _draw(gallery, recipe, cache)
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


def _draw(gallery: Gallery, recipe: str, folder: Path | None) -> None:
    with closing(CallCache(folder)) as cache:
        if stored := cache.get(recipe):
            gallery.files = {Path(name).name: stored[name].tobytes() for name in sorted(stored)}
            return
        gallery.draw("svg", "pdf")
        if gallery.files and not gallery.problems:
            files = {name: np.frombuffer(data, np.uint8) for name, data in gallery.files.items()}
            cache.put({recipe: files})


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
