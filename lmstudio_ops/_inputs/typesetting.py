"""What a document shows by place or by font, as plain text. Without it, 10⁶ would read as 106."""

from __future__ import annotations

import string
from typing import Any

_SIGNS = "0123456789+-\u2212\u2013"
_RAISED = dict(zip(_SIGNS + "n ,", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁻ⁿ ,", strict=True))
_LOWERED = dict(zip(_SIGNS + "n ,", "₀₁₂₃₄₅₆₇₈₉₊₋₋₋ₙ ,", strict=True))
_CLEAR_AS_IT_IS = ("st", "nd", "rd", "th", "®", "™", "*")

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
_PRIVATE_PAGE = 0xF0  # Office may put this byte before such a font's codes

_MATH = "{http://schemas.openxmlformats.org/officeDocument/2006/math}"
EQUATION = f"{_MATH}oMath"
_AROUND = {"num": "({})/", "den": "({})", "sup": "^({})", "sub": "_({})", "deg": "[{}]"}
_AROUND |= {"lim": "_({}) ", "bar": "{}\u0305"}


def raised(text: str) -> str:
    return _shifted(text, _RAISED, "^")


def lowered(text: str) -> str:
    return _shifted(text, _LOWERED, "_")


def _shifted(text: str, letters: dict[str, str], sign: str) -> str:
    if set(text) <= letters.keys():
        return "".join(letters[each] for each in text)
    return text if text.strip() in _CLEAR_AS_IT_IS else f"{sign}({text})"


def is_symbol_font(font: str | None) -> bool:
    return font in _SYMBOL_FONTS


def in_symbol_font(text: str, font: str | None, *, all_codes: bool = True) -> str:
    """Without `all_codes`, the font is only for the codes in Unicode's private range."""
    letters = _SYMBOL_FONTS.get(font or "", {})
    found = []
    for character in text:
        page, code = divmod(ord(character), 256)
        if page == _PRIVATE_PAGE or (page == 0 and all_codes):
            character = chr(letters[code]) if code in letters else "[symbol]"
        found.append(character)
    return "".join(found)


def equation_text(element: Any) -> str:
    """An equation of Word or PowerPoint on one line, such as `(1)/(2)x^(2)`."""
    name = str(element.tag).rpartition("}")[2]
    if name == "t":
        return element.text or ""
    parts = [text for text in map(equation_text, element) if text]
    if name == "d":
        opening, closing = _sign(element, "begChr", "("), _sign(element, "endChr", ")")
        return opening + _sign(element, "sepChr", "|").join(parts) + closing
    if name == "f" and _sign(element, "type", "") == "noBar":  # as in a binomial coefficient
        return " above ".join(part.removesuffix("/") for part in parts)
    if name == "rad":
        return f"√({''.join(parts)})"
    if name == "acc":
        return "".join(parts) + _sign(element, "chr", "\u0302")
    if name == "nary":
        return _sign(element, "chr", "∫") + "".join(parts)
    if name in ("m", "mr", "eqArr"):  # a matrix, a row of one, and several lines
        return f"[{', '.join(parts)}]"
    return _AROUND.get(name, "{}").format("".join(parts)) if parts else ""


def _sign(element: Any, name: str, usual: str) -> str:
    stated = element.find(f"*/{_MATH}{name}")
    return usual if stated is None else str(stated.get(f"{_MATH}val", usual))
