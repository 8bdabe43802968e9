"""A PDF page's lines as PDFium reads them, with their columns and their powers."""

from __future__ import annotations

import re
from functools import partial
from typing import Any

from lmstudio_ops._inputs.pdf_letters import (
    is_close,
    is_raised,
)
from lmstudio_ops._inputs.typesetting import raised

_WIDE_GAP = 1.2  # in heights of the text, which is several spaces
_POINTS_PER_CHARACTER = 5
_LEAST_ROWS = 3
_NUMBER = re.compile(r"[0-9]+(\r\n)?[-0-9\u2212\u2013]*[0-9]")
# PDFium may take a power for a new line. This holds the break's place until the columns are found.
_NO_BREAK = "\ue000\ue000"


def text_of(text_page: Any) -> str:
    """A PDFium page's text, with spaces that keep the columns of a table that has no rules.

    Without them, a value would move left into an empty cell.
    """
    listed: str = text_page.get_text_range()
    if len(listed) == text_page.count_chars():  # else a character's place in it is not its index
        text = _NUMBER.sub(partial(_with_power, text_page), listed)
        lines = [_cells(text_page, line) for line in re.finditer(r"[^\r\n]+", text)]
        if sum(len(cells) > 1 for cells in lines) >= _LEAST_ROWS:
            return "\n".join(map(_aligned, lines)).replace(_NO_BREAK, "")
        if text != listed:
            return text.replace(_NO_BREAK, "")
    return str(text_page.get_text_bounded())  # which breaks fewer lines in formulas


def _with_power(text_page: Any, number: re.Match[str]) -> str:
    """Digits, with those at the end raised if they stand so, as a power or a note's number does."""
    _, foot, _, top = text_page.get_charbox(number.start(), loose=True)
    end = number.end()
    while end > number.start() + 1 and number.string[end - 1] != "\n":
        _, bottom, _, other_top = text_page.get_charbox(end - 1, loose=True)
        if not is_raised(bottom - foot, other_top - bottom, top - foot):
            break
        end -= 1
    if end == number.end():
        return number[0]
    base = number.string[number.start() : end]
    right = text_page.get_charbox(number.start() + len(base.rstrip()) - 1, loose=True)[2]
    if not is_close(text_page.get_charbox(end, loose=True)[0] - right, top - foot):
        return number[0]
    return base.replace("\r\n", _NO_BREAK) + raised(number.string[end : number.end()])


def _cells(text_page: Any, line: re.Match[str]) -> list[tuple[float, str]]:
    """The runs of words that wide gaps divide a line into, each with its left edge."""
    cells: list[tuple[float, str]] = []
    right = 0.0
    for word in re.compile(r"\S+").finditer(line.string, *line.span()):
        left, bottom, _, top = text_page.get_charbox(word.start(), loose=True)
        if cells and left - right <= _WIDE_GAP * (top - bottom):
            cells[-1] = cells[-1][0], f"{cells[-1][1]} {word[0]}"
        else:
            cells.append((left, word[0]))
        right = text_page.get_charbox(word.end() - 1, loose=True)[2]
    return cells


def _aligned(cells: list[tuple[float, str]]) -> str:
    if len(cells) == 1:
        return cells[0][1]
    line = ""
    for left, text in cells:
        column = min(round(left / _POINTS_PER_CHARACTER), 400)
        line = (line + "  " * bool(line)).ljust(column) + text
    return line
