"""A page laid out by measuring, in points from its top left. Layout engines would draw it twice."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Affine2D

from wmbench.report.figures.paint.style import LINE, MARGIN, MUTED, SIZE, SMALL
from wmbench.report.summary import one_line


class Sheet:
    def __init__(self, width: float, height: float) -> None:
        self.width, self.height = width, height
        self.figure = Figure(figsize=(width / 72, height / 72))
        flip = Affine2D().scale(1 / width, -1 / height).translate(0, 1)
        self.transform = flip + self.figure.transFigure

    def write(self, x: float, y: float, lines: Sequence[str], **style: Any) -> None:
        """`y` is the top of the first line."""
        for index, line in enumerate(lines):
            self.figure.text(x, y + SIZE + index * LINE, line, transform=self.transform, **style)

    def axes(self, x: float, y: float, width: float, height: float) -> Axes:
        left, bottom = x / self.width, 1 - (y + height) / self.height
        return self.figure.add_axes((left, bottom, width / self.width, height / self.height))

    def footnote(self, lines: Sequence[str]) -> None:
        top = self.height - MARGIN - LINE * len(lines)
        self.write(MARGIN, top, lines, size=SMALL, color=MUTED)


def note_lines(notes: Sequence[str], page_width: float) -> list[str]:
    return [line for note in notes for line in wrapped(note, page_width - 2 * MARGIN, SMALL)]


def text_width(text: str, size: float = SIZE, weight: str = "normal") -> float:
    return size * sum(_advance(character, weight) for character in text)


@cache
def _advance(character: str, weight: str) -> float:
    def width(text: str) -> float:
        font = FontProperties(family="DejaVu Sans", size=1, weight=weight)
        return text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]

    return width(f"|{character}|") - width("||")  # alone, only its ink would be measured


def wrapped(text: str, width: float, size: float = SIZE, weight: str = "normal") -> list[str]:
    """Broken after a space or a label's punctuation where possible. Nothing is cut off."""
    lines = [""]
    for word in re.findall(r"[^ ,(/]*[ ,(/]+|[^ ,(/]+", one_line(text)):
        for part in [word] if text_width(word.rstrip(), size, weight) <= width else word:
            if lines[-1] and text_width(lines[-1] + part.rstrip(), size, weight) > width:
                lines.append("")
            lines[-1] += part
    return [line.strip() for line in lines]
