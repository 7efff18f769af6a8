"""Task quality through lm-eval."""

import os

# Before datasets is imported: it would report even the reading of a local file to its makers.
os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")

from wmbench.integrations.lm_eval.model import WatermarkedLM

__all__ = ["WatermarkedLM"]
