"""A run's folder: reading it, and writing it so that no file is ever half there."""

import json
import os
import tempfile
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from wmbench.errors import InputError, describe, unknown
from wmbench.records.schema import (
    FORMAT,
    CellResult,
    Colours,
    Manifest,
    Negative,
    Record,
    Results,
    Sample,
    Timings,
)

Stored = TypeVar("Stored", bound=Record)


class Run:
    """A finished run. Its samples and negatives are read when first asked for."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.manifest = read_document(self.path / "manifest.json", Manifest)
        results = read_document(self.path / "results.json", Results)
        self.cells, self.pooled = results.cells, results.pooled

    @cached_property
    def samples(self) -> list[Sample]:
        samples = _read_lines(self.path / "samples.jsonl", Sample)
        colours = {}
        for sample in samples:
            if "source_colours" in sample.model_fields_set:
                colours[_source_of(sample)] = sample.source_colours
            sample.source_colours = colours.get(_source_of(sample))
        return samples

    @cached_property
    def negatives(self) -> list[Negative]:
        return _read_lines(self.path / "negatives.jsonl", Negative)

    @cached_property
    def seconds(self) -> dict[str, float]:
        """A sample's model time, by cell, where it was measured."""
        path = self.path / "timings.json"
        return read_document(path, Timings).seconds if path.exists() else {}

    def cell(self, name: str) -> CellResult:
        """A cell by its name, such as "kgw/bira"."""
        cells = {cell.cell: cell for cell in self.cells}
        if name not in cells:
            raise unknown("cell", name, cells)
        return cells[name]

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"


def make_folder(folder: Path) -> None:
    """Found unwritable only at the end, it would cost the wait."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write to '{folder}': {error.strerror}") from error


def write_run(
    path: Path,
    manifest: Manifest,
    samples: Sequence[Sample],
    negatives: Sequence[Negative],
    results: Results,
    timings: Timings | None = None,
) -> None:
    # The results go first and come back last, so that old ones never sit beside new samples.
    (path / "results.json").unlink(missing_ok=True)
    write_file(path / "manifest.json", [manifest.model_dump_json(indent=1), "\n"])
    write_file(path / "samples.jsonl", _sample_lines(samples))
    write_file(path / "negatives.jsonl", map(_line, negatives))
    write_file(path / "timings.json", [(timings or Timings()).model_dump_json(indent=1), "\n"])
    write_file(path / "results.json", [results.model_dump_json(indent=1), "\n"])


def write_file(path: Path, content: Iterable[str] | bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with partial.open("wb") as file:
            file.writelines([content] if isinstance(content, bytes) else map(str.encode, content))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def as_plain_data(value: Any) -> Any:
    """Details may hold arrays; found only at writing, they would cost the run."""
    return value.tolist() if hasattr(value, "tolist") else repr(value)


def _line(record: Record, exclude: set[str] | None = None) -> str:
    # ASCII, because some readers break lines at U+2028 and its like.
    return json.dumps(record.model_dump(mode="json", exclude=exclude), separators=(",", ":")) + "\n"


def _sample_lines(samples: Sequence[Sample]) -> Iterator[str]:
    """A watermark's cells share their sources, so a source's colours are written once."""
    written: dict[Hashable, Colours | None] = {}
    for sample in samples:
        source, colours = _source_of(sample), sample.source_colours
        known = colours is not None and written.get(source) == colours
        written[source] = colours
        yield _line(sample, {"source_colours"} if known else None)


def _source_of(sample: Sample) -> Hashable:
    return sample.watermark, sample.sample, sample.source, sample.source_score


def read_document(path: Path, schema: type[Stored]) -> Stored:
    try:
        content = json.loads(path.read_bytes())
        if content["format"] == FORMAT:
            return schema.model_validate(content)
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"'{path.parent}' is not a finished run: it has no {path.name}") from None
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged: {describe(error)[:200]}") from error
    raise InputError(f"{path} has format {content['format']}; this wmbench reads format {FORMAT}")


def _read_lines(path: Path, schema: type[Stored]) -> list[Stored]:
    records = []
    for number, line in enumerate(path.read_bytes().splitlines(), start=1):
        try:
            records.append(schema.model_validate_json(line))
        except ValueError as error:
            raise InputError(
                f"{path}, line {number}, is damaged: {describe(error)[:200]}"
            ) from error
    return records
