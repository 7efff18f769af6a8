"""Schemes that, averaged over keys, leave the model's distribution as it is."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING

from wmbench.models.rules import Step
from wmbench.plugins.watermark import WatermarkContext
from wmbench.watermarks.counting import ContextHashed

if TYPE_CHECKING:
    from torch import Tensor


class DistortionFree(ContextHashed):
    detector_parameters = frozenset({"threshold"})

    count_repeats: bool = False
    """Mark and count a repeated context again, as the papers do. P-values are then nominal."""

    def reweight(self, probs: Tensor, step: Step, ctx: WatermarkContext) -> Tensor:
        usable = step.has_context(self.context)
        if not self.count_repeats:  # the same seed would force the same choice, and a loop
            usable = usable & step.context_is_new(self.context)
        return self.marked(probs, step).where(usable, probs)

    @abstractmethod
    def marked(self, probs: Tensor, step: Step) -> Tensor: ...
