"""What a document shows by place or by font, as plain text. Without it, 10⁶ would read as 106."""

from __future__ import annotations

import string
from typing import Any

_RAISED = str.maketrans("0123456789+-\u2212", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻")
_LOWERED = str.maketrans("0123456789+-\u2212", "₀₁₂₃₄₅₆₇₈₉₊₋₋")

# These fonts have their own letters at the places of the Latin ones.
_GREEK = "αβχδεφγηιϕκλμνοπθρστυϖωξψζΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ"
_SAME_IN_SYMBOL = string.digits + " !#%&()*+,-./:;<=>?[]_{|}"
_SYMBOL_FONTS = {
    "Symbol": str.maketrans(
        _SAME_IN_SYMBOL
        + string.ascii_letters
        + "\xa3\xa5\xac\xad\xae\xaf°±\xb3\xb4\xb7\xb8\xb9\xbb",
        _SAME_IN_SYMBOL + _GREEK + "≤∞←↑→↓°±≥\u00d7•÷≠≈",
    ),
    "Wingdings": str.maketrans(" oq\xa8\xe0\xfb\xfc\xfd\xfe", " ☐☐☐→✗✓☒☑"),
    "Wingdings 2": str.maketrans(" \xa3OPRST", " ☐✗✓☑☒☒"),
}
_PRIVATE_SYMBOLS = 0xF000  # Office may add this to such a font's codes

_MATH = "{http://schemas.openxmlformats.org/officeDocument/2006/math}"
EQUATION = f"{_MATH}oMath"
_AROUND = {"num": "({})/", "den": "({})", "sup": "^({})", "sub": "_({})", "deg": "[{}]"}


def raised(text: str) -> str:
    return text.translate(_RAISED)


def lowered(text: str) -> str:
    return text.translate(_LOWERED)


def is_symbol_font(font: str | None) -> bool:
    return font in _SYMBOL_FONTS


def in_symbol_font(text: str, font: str | None) -> str:
    letters = _SYMBOL_FONTS.get(font or "", {})
    found = []
    for character in text:
        code = ord(character)
        letter = letters.get(code - _PRIVATE_SYMBOLS) or letters.get(code)
        found.append(chr(letter) if letter else "[symbol]")
    return "".join(found)


def equation_text(element: Any) -> str:
    """An equation of Word or PowerPoint on one line, such as `(1)/(2)x^(2)`."""
    name = str(element.tag).removeprefix(_MATH)
    if name == "t":
        return element.text or ""
    parts = [text for text in map(equation_text, element) if text]
    if name == "d":
        opening, closing = _sign(element, "begChr", "("), _sign(element, "endChr", ")")
        return opening + _sign(element, "sepChr", "|").join(parts) + closing
    if name == "rad":
        return f"√({''.join(parts)})"
    if name == "nary":
        return _sign(element, "chr", "∫") + "".join(parts)
    if name in ("m", "mr", "eqArr"):  # a matrix, a row of one, and several lines
        return f"[{', '.join(parts)}]"
    return _AROUND.get(name, "{}").format("".join(parts)) if parts else ""


def _sign(element: Any, name: str, usual: str) -> str:
    stated = element.find(f"*/{_MATH}{name}")
    return usual if stated is None else str(stated.get(f"{_MATH}val", usual))
