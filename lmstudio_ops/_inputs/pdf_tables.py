"""Keeping a PDF's tables, which are only words at places and lines around them."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from lmstudio_ops._inputs import document_text
from lmstudio_ops._inputs.typesetting import raised

_WIDE_GAP = 1.2  # in heights of the text, which is several spaces
_POINTS_PER_CHARACTER = 5
_LEAST_ROWS = 3
_LONGEST_MARGIN_NOTE = 200  # characters
# PDFium may take a power for a new line. Its place is held until the columns are found.
_NUMBER, _NO_BREAK = re.compile(r"[0-9]+(\r\n)?[-0-9\u2212\u2013]*[0-9]"), "\ue000\ue000"
_SIGN_OR_DIGIT = re.compile(r"[-0-9\u2212\u2013]")
_TICK_FONT = re.compile(r"dingbat|zadb|wingding|symbol", re.IGNORECASE)
Letter: TypeAlias = dict[str, Any]


class CheckBox(NamedTuple):
    """A box of a form, with its edges from the page's lower left corner."""

    is_ticked: bool
    left: float
    bottom: float
    right: float
    top: float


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
        if not _is_raised(bottom - foot, other_top - bottom, top - foot):
            break
        end -= 1
    if end == number.end():
        return number[0]
    base = number.string[number.start() : end]
    right = text_page.get_charbox(number.start() + len(base.rstrip()) - 1, loose=True)[2]
    if not _is_close(text_page.get_charbox(end, loose=True)[0] - right, top - foot):
        return number[0]
    return base.replace("\r\n", _NO_BREAK) + raised(number.string[end : number.end()])


def _is_close(gap: float, height: float) -> bool:
    return abs(gap) < 0.2 * height


def _is_raised(rise: float, height: float, usual_height: float) -> bool:
    return height < 0.9 * usual_height and 0.2 * usual_height < rise < usual_height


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


def with_ruled_tables(page: Any, boxes: Sequence[CheckBox], *, is_form: bool) -> str | None:
    """A pdfplumber page's text, with its ruled tables in Markdown. `None` if it has none.

    Args:
        is_form: Read it by position, which puts each value beside its label.
    """
    words = {"x_tolerance_ratio": 0.15, "use_text_flow": not is_form}
    with closing(page):
        letters = page.chars  # which pdfplumber goes on to read, as they are changed here
        _raise_powers(letters)
        _write_ticks(letters, boxes, page)
        watermark = _take_out(letters, lambda letter: _angle(letter) % 90 != 0)
        found = [(table, table.extract(**words)) for table in page.find_tables()]
        tables = [(table, rows) for table, rows in found if _is_grid(rows)]
        if not (tables or is_form):
            return None
        cells = [cell for table, _ in tables for cell in table.cells]
        _take_out(letters, lambda letter: _is_in(letter, cells))
        sideways = _take_out(letters, lambda letter: _angle(letter) != 0)
        if len(sideways) > max(len(letters), _LONGEST_MARGIN_NOTE):  # the whole page is turned
            return None
        lines = page.extract_text_lines(**words)
        blocks = [(line["top"], line["text"]) for line in lines]
        for table, rows in tables:
            top = table.bbox[1]
            place = next((n for n, block in enumerate(blocks) if block[0] > top), len(blocks))
            blocks.insert(place, (top, f"\n{document_text.table(rows)}\n"))
    text = "\n".join([*(text for _, text in blocks), sideways, watermark]).strip()
    return None if "(cid:" in text else text  # it has met letters that it cannot name


def _raise_powers(letters: list[Letter]) -> None:
    base, right = None, 0.0
    for letter in letters:
        if not _SIGN_OR_DIGIT.fullmatch(letter["text"]):
            base = None
        elif (
            base
            and _is_close(letter["x0"] - right, base["height"])
            and _is_raised(letter["y0"] - base["y0"], letter["height"], base["height"])
        ):
            letter.update(text=raised(letter["text"]), top=base["top"], bottom=base["bottom"])
        else:
            base = letter
        right = letter["x1"]


def _write_ticks(letters: list[Letter], boxes: Sequence[CheckBox], page: Any) -> None:
    """Put a mark in place of each box, on the line of the text that is nearest to it."""
    places = [_as_shown(box, page) for box in boxes]
    _take_out(letters, lambda letter: _is_tick(letter) and _is_in(letter, places))
    for box, edges in zip(boxes, places, strict=True):
        left, top, right, bottom = edges
        level = [letter for letter in letters if letter["top"] < bottom and letter["bottom"] > top]
        mark: Letter = {"top": top, "bottom": bottom, "doctop": top, "size": bottom - top}
        mark |= min(level, key=lambda letter: abs(letter["x0"] - left), default={})
        if any(_is_in(letter, [edges]) for letter in level):  # a button with its label on it
            left, right = left - (right - left) / 4, left - 2
        mark |= {"x0": left, "x1": right, "upright": True, "matrix": (1, 0, 0, 1, 0, 0)}
        letters.append(mark | {"text": "[x]" if box.is_ticked else "[ ]"})


def _as_shown(box: CheckBox, page: Any) -> tuple[float, float, float, float]:
    """Its left, top, right and bottom from the upper left corner, once the page is turned."""
    width, height = page.width, page.height
    return {
        90: (box.bottom, box.left, box.top, box.right),
        180: (width - box.right, box.bottom, width - box.left, box.top),
        270: (width - box.top, height - box.right, width - box.bottom, height - box.left),
    }.get(page.rotation, (box.left, height - box.top, box.right, height - box.bottom))


def _is_tick(letter: Letter) -> bool:
    return bool(_TICK_FONT.search(letter["fontname"]))


def _take_out(letters: list[Letter], is_wanted: Callable[[Letter], bool]) -> str:
    """Remove some letters, and give them in the order in which they were written."""
    kept, text = [], ""
    last: Letter | None = None
    for letter in letters:
        if is_wanted(letter):
            if last and not _follows(letter, last):
                text += " "
            text += letter["text"]
            last = letter
        else:
            kept.append(letter)
    letters[:] = kept
    return " ".join(text.split())


def _follows(letter: Letter, last: Letter) -> bool:
    """Whether it begins about where the last one ends, as within a word."""
    width = last.get("adv", 0) * math.hypot(*last["matrix"][:2])
    return bool(math.dist(letter["matrix"][4:], last["matrix"][4:]) <= 1.3 * width)


def _angle(letter: Letter) -> int:
    """In degrees, to the nearest ten, since the text of a scan is a little askew."""
    across, up = letter["matrix"][:2]
    return round(math.degrees(math.atan2(up, across)) / 10) * 10


def _is_grid(rows: list[list[str | None]]) -> bool:
    """Whether it is a table, and neither a drawing nor a frame whose cells each hold many rows."""
    cells = [cell for row in rows for cell in row]
    filled = [cell for cell in cells if cell]
    if len(rows) < 2 or len(rows[0]) < 2 or 3 * len(filled) < len(cells):
        return False
    has_few_merged = 4 * cells.count(None) <= len(cells)
    return has_few_merged and max(cell.count("\n") for cell in filled) < len(rows)


def _is_in(part: Letter, cells: Sequence[tuple[float, ...]]) -> bool:
    x, y = (part["x0"] + part["x1"]) / 2, (part["top"] + part["bottom"]) / 2
    return any(left <= x < right and top <= y < bottom for left, top, right, bottom in cells)
