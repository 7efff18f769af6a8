"""Texts in a fixed-width font, with each token on its colour."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import groupby

from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font

from wmbench.report.figures.chart import Chart
from wmbench.report.figures.paint.sheet import Sheet, note_lines, wrapped
from wmbench.report.figures.paint.style import LINE, MARGIN, PAGE_WIDTH
from wmbench.report.tokens import FILLS, KEY, UNDERLINE, Token

FONT, FONT_SIZE = "DejaVu Sans Mono", 7.0
CELL = FONT_SIZE * 1233 / 2048
"""The font's advance."""
ROW = 11.5
WIDTH = PAGE_WIDTH - 2 * MARGIN
COLUMNS = int(WIDTH / CELL)
MOST_LINES = 24

Line = list[tuple[str, int]]
"""Characters, each with its token's index."""
Box = tuple[list[tuple[float, float]], str]
"""Its corners and its colour."""


def page(chart: Chart) -> Figure:
    headings = [wrapped(passage.heading, WIDTH, weight="bold") for passage in chart.passages]
    texts = [_lines(passage.tokens) for passage in chart.passages]
    notes = [KEY, *chart.notes]
    if any(len(lines) > MOST_LINES for lines in texts):
        notes.append(f"Only the first {MOST_LINES} lines are shown; the counts are of all.")
    texts = [lines[:MOST_LINES] for lines in texts]
    footnote = note_lines(notes, PAGE_WIDTH)
    height = LINE * sum(map(len, [*headings, footnote])) + sum(ROW * len(t) + 10 for t in texts)
    sheet, y = Sheet(PAGE_WIDTH, height + 2 * MARGIN), MARGIN
    boxes: list[Box] = []
    for passage, heading, lines in zip(chart.passages, headings, texts, strict=True):
        sheet.write(MARGIN, y, heading, weight="bold")
        y += LINE * len(heading) + 3
        for line in lines:
            sheet.write(MARGIN, y, ["".join(c for c, _ in line)], family=FONT, size=FONT_SIZE)
            boxes += _boxes(line, passage.tokens, y)
            y += ROW
        y += 7
    corners, fills = [box for box, _ in boxes], [fill for _, fill in boxes]
    colours = PolyCollection(corners, facecolors=fills, linewidths=0, transform=sheet.transform)
    sheet.figure.add_artist(colours)
    sheet.footnote(footnote)
    return sheet.figure


def _lines(tokens: Sequence[Token]) -> list[Line]:
    known = get_font(findfont(FONT)).get_charmap()

    def shown(character: str) -> str:
        """One cell wide, or the colours would slip from under their tokens."""
        if character.isspace():
            return "\N{PILCROW SIGN}" if character == "\n" else " "
        simple = unicodedata.bidirectional(character) not in ("R", "AL", "AN", "NSM")
        drawable = simple and character.isprintable() and ord(character) in known
        return character if drawable else "\N{WHITE SQUARE}"

    cells = [
        (character, index)
        for index, token in enumerate(tokens)
        # A token that is only a part of a character still has a colour.
        for character in [*map(shown, token.text)] or ["\N{MIDDLE DOT}"]
    ]
    lines: list[Line] = [[]]
    for word in re.finditer(rf" ?[^ ]{{1,{COLUMNS - 1}}}| ", "".join(c for c, _ in cells)):
        if len(lines[-1]) + len(word[0]) > COLUMNS:
            lines.append([])
        lines[-1] += cells[word.start() : word.end()]
    return lines


def _boxes(line: Line, tokens: Sequence[Token], y: float) -> Iterator[Box]:
    x = MARGIN
    for index, own in groupby(line, lambda cell: cell[1]):
        width, mark = CELL * len(list(own)), tokens[index].mark
        left, right = x + 0.3, x + width - 0.3
        layers = [(y + 0.5, FILLS[mark])] if mark in FILLS else []
        for top, fill in layers + [(y + 9.2, UNDERLINE)] * (mark == "g"):
            yield [(left, top), (right, top), (right, y + 10.3), (left, y + 10.3)], fill
        x += width
