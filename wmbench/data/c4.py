"""C4's news articles (Raffel et al. 2020, ODC-BY), cut into prompts and human continuations."""

import os
import re
from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from typing import Any

from wmbench.data.passage import Passage
from wmbench.errors import InputError, describe

REPOSITORY = "allenai/c4"
REVISION = "1588ec454efa1a09f29cd18ddd04fe05fc8653a2"
FILE = "realnewslike/c4-validation.00000-of-00001.json.gz"
COUNT = 2000
# 22 words are about 30 tokens, and 230 words are at least 230.
_CUT = re.compile(r"\s*(\S+(?:\s+\S+){21})((?:\s+\S+){230,800})")


class C4Passages(Sequence[Passage]):
    """Fetched when first read, so that a plan can be made and shown without the hub."""

    def __len__(self) -> int:
        return COUNT

    def __getitem__(self, index: Any) -> Any:
        return self._passages[index]

    @cached_property
    def _passages(self) -> list[Passage]:
        return _fetch()


def _fetch() -> list[Passage]:
    """The first articles that are long enough. `datasets` keeps the file, 15 MB, for later runs."""
    os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")
    os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")
    from datasets import load_dataset

    try:
        articles = load_dataset(REPOSITORY, data_files=FILE, split="train", revision=REVISION)
    except Exception as error:  # the hub's client raises its own kinds for each network fault
        raise InputError(
            f"cannot get {REPOSITORY} from the hub ({describe(error)[:200]}); "
            "give a file with --prompts"
        ) from error
    cuts = ((row, _CUT.match(article["text"])) for row, article in enumerate(articles))
    passages = (Passage(cut[1], cut[2], f"{REPOSITORY}, row {row}") for row, cut in cuts if cut)
    return list(islice(passages, COUNT))
