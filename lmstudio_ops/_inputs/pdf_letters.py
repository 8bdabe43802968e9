"""Changing the letters that pdfplumber has found on a page, before it makes words of them."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from lmstudio_ops._inputs.typesetting import raised

Letter: TypeAlias = dict[str, Any]

_SIGN_OR_DIGIT = re.compile(r"[-0-9\u2212\u2013]")
_TICK_FONT = re.compile(r"dingbat|zadb|wingding|symbol", re.IGNORECASE)


class CheckBox(NamedTuple):
    """A box of a form, with its edges from the page's lower left corner."""

    is_ticked: bool
    left: float
    bottom: float
    right: float
    top: float


def raise_powers(letters: list[Letter]) -> None:
    base, right = None, 0.0
    for letter in letters:
        if not _SIGN_OR_DIGIT.fullmatch(letter["text"]):
            base = None
        elif (
            base
            and is_close(letter["x0"] - right, base["height"])
            and is_raised(letter["y0"] - base["y0"], letter["height"], base["height"])
        ):
            letter.update(text=raised(letter["text"]), top=base["top"], bottom=base["bottom"])
        else:
            base = letter
        right = letter["x1"]


def is_close(gap: float, height: float) -> bool:
    return abs(gap) < 0.2 * height


def is_raised(rise: float, height: float, usual_height: float) -> bool:
    return height < 0.9 * usual_height and 0.2 * usual_height < rise < usual_height


def write_ticks(letters: list[Letter], boxes: Sequence[CheckBox], page: Any) -> None:
    """Put a mark in place of each box, on the line of the text that is nearest to it."""
    places = [_as_shown(box, page) for box in boxes]
    take_out(letters, lambda letter: _is_tick(letter) and is_in(letter, places))
    for box, edges in zip(boxes, places, strict=True):
        left, top, right, bottom = edges
        level = [letter for letter in letters if letter["top"] < bottom and letter["bottom"] > top]
        mark: Letter = {"top": top, "bottom": bottom, "doctop": top, "size": bottom - top}
        mark |= min(level, key=lambda letter: abs(letter["x0"] - left), default={})
        if any(is_in(letter, [edges]) for letter in level):  # a button with its label on it
            left, right = left - (right - left) / 4, left - 2
        mark |= {"x0": left, "x1": right, "upright": True, "matrix": (1, 0, 0, 1, 0, 0)}
        letters.append(mark | {"text": "[x]" if box.is_ticked else "[ ]"})


def take_out(letters: list[Letter], is_wanted: Callable[[Letter], bool]) -> str:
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


def angle(letter: Letter) -> int:
    """In degrees, to the nearest ten, since the text of a scan is a little askew."""
    across, up = letter["matrix"][:2]
    return round(math.degrees(math.atan2(up, across)) / 10) * 10


def is_in(part: Letter, cells: Sequence[tuple[float, ...]]) -> bool:
    x, y = (part["x0"] + part["x1"]) / 2, (part["top"] + part["bottom"]) / 2
    return any(left <= x < right and top <= y < bottom for left, top, right, bottom in cells)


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


def _follows(letter: Letter, last: Letter) -> bool:
    """Whether it begins about where the last one ends, as within a word."""
    width = last.get("adv", 0) * math.hypot(*last["matrix"][:2])
    return bool(math.dist(letter["matrix"][4:], last["matrix"][4:]) <= 1.3 * width)
