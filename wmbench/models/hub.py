"""Finds a model's files, in a folder or on the Hugging Face hub, and pins their version."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from wmbench.digests import digest
from wmbench.errors import InputError, describe


@dataclass(frozen=True)
class Checkpoint:
    location: str
    commit: str | None
    """The hub revision; None for a folder."""
    tokenizer: "Checkpoint | None" = None
    """Where its tokenizer is, if it has none of its own."""

    @cached_property
    def revision(self) -> str:
        """The commit, or a digest of the folder's files: new weights never meet old results."""
        if self.tokenizer:
            return f"{replace(self, tokenizer=None).revision}+{self.tokenizer.revision}"
        if self.commit:
            return self.commit
        contents = []  # a sentence encoder keeps its last layers in subfolders
        folder = Path(self.location)
        for path in sorted(
            [*folder.iterdir(), *folder.glob("*_Pooling/*"), *folder.glob("*_Dense/*")]
        ):
            if path.is_file():
                with path.open("rb") as file:
                    contents.append((path.name, hashlib.file_digest(file, "sha256").hexdigest()))
        return digest(contents)

    def load(self, loader: Any, what: str, **options: Any) -> Any:
        try:
            with _quietly():
                return loader(
                    self.location, revision=self.commit, trust_remote_code=False, **options
                )
        except (OSError, ValueError) as error:
            cause = describe(error)[:300]
            raise InputError(f"cannot load the {what} of '{self.location}': {cause}") from error


def locate(name: str) -> Checkpoint:
    """Resolve a folder, a hub id or `id@revision`. A copy already downloaded needs no network.

    `weights+tokenizer` takes the two from different places.
    """
    folder = Path(name).expanduser()
    if (folder / "config.json").is_file():
        return Checkpoint(str(folder), None)
    if folder.exists():
        raise InputError(f"'{name}' is not a model folder: it holds no config.json")
    if "+" in name:
        weights, _, tokenizer = name.rpartition("+")
        return replace(locate(weights), tokenizer=locate(tokenizer))

    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    repo, _, revision = name.partition("@")
    try:
        config = try_to_load_from_cache(repo, "config.json", revision=revision or None)
        if not isinstance(config, str):
            with _quietly():
                config = hf_hub_download(repo, "config.json", revision=revision or None)
    except errors.GatedRepoError as error:
        raise InputError(
            f"model '{name}' is gated: accept its terms on huggingface.co and run `hf auth login`"
        ) from error
    except (OSError, errors.HFValidationError, errors.EntryNotFoundError) as error:
        raise InputError(
            f"model '{name}' not found: it is not a folder, and the hub does not have it, "
            f"refuses it or cannot be reached{_nearest_downloaded(repo)}"
        ) from error
    return Checkpoint(repo, Path(config).parent.name)


def _nearest_downloaded(repo: str) -> str:
    from difflib import get_close_matches

    from huggingface_hub import constants

    folders = Path(constants.HF_HUB_CACHE).glob("models--*/snapshots")
    known = [f.parent.name.removeprefix("models--").replace("--", "/") for f in folders]
    nearest = get_close_matches(repo, [name for name in known if name != repo], n=1, cutoff=0.65)
    return f"; did you mean '{nearest[0]}'?" if nearest else ""


@contextmanager
def _quietly() -> Iterator[None]:
    """Without the libraries' advice and progress bars; the caller's settings come back after."""
    from transformers.utils import logging as library

    bars, muted = library.is_progress_bar_enabled(), logging.root.manager.disable
    library.disable_progress_bar()
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(muted)
        if bars:
            library.enable_progress_bar()
