"""The numbers that Word shows before headings, clauses and list items.

A file has only the rules for them, and docx2python would show the clause 2.1 as "1)".
"""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Any

import attrs

from lmstudio_ops._inputs.word_elements import by_id, new_run, value

_LEVELS = 9
_MOST_BASE_STYLES = 20
_LARGEST_IN_LETTERS = 3999
_LONGEST_PATTERN = 200


@attrs.frozen
class _Level:
    """How one level of a list is numbered."""

    form: str = "bullet"
    pattern: str = ""  # such as "%1.%2", with the counts of the first two levels
    start: int = 0
    restarts_after: int = _LEVELS  # so many of the top levels
    is_all_digits: bool = False
    style: str | None = None


@attrs.frozen
class _List:
    """A list. Those with one definition go on counting where the other left off."""

    definition: Any
    levels: list[_Level]
    restarted: set[int]  # the levels that count anew where this list begins


class Numbers:
    """Writes the numbers of one document into its paragraphs.

    Args:
        numbering: The root of the document's list definitions, if it has any.
        styles: Its styles, by id.
    """

    def __init__(self, numbering: Any, styles: dict[str | None, Any]) -> None:
        self._styles = styles
        self._uses = by_id(numbering, "num", "numId")
        self._definitions = by_id(numbering, "abstractNum", "abstractNumId")

    def write_out(self, root: Any) -> None:
        """Number the paragraphs of one part, such as the body or a header."""
        lists: dict[str | None, _List] = {}
        counts: dict[Any, dict[int, int]] = defaultdict(dict)
        for properties in root.findall(".//{*}p/{*}pPr"):
            list_id, depth, style = self._place_of(properties)
            for own in properties.findall("{*}numPr"):
                properties.remove(own)
            if list_id not in self._uses:  # as 0 is, which turns a style's numbers off
                continue
            if list_id not in lists:
                lists[list_id] = self._list(list_id)
            found = lists[list_id]
            if depth is None:
                styles = [level.style for level in found.levels]
                depth = styles.index(style) if style and style in styles else 0
            _count(found, depth, counts[found.definition])
            label = _label(found.levels, depth, counts[found.definition])
            if label:
                _put_first(properties, "\t" * depth + label + " ")

    def _place_of(self, properties: Any) -> tuple[str | None, int | None, str | None]:
        """A paragraph's list, its level if that is stated, and the style that gave the list."""
        depth = style_id = None
        base = value(properties.find("{*}pStyle"))
        for _ in range(_MOST_BASE_STYLES):
            if properties is not None:
                depth = depth or value(properties.find("{*}numPr/{*}ilvl"))
                list_id = value(properties.find("{*}numPr/{*}numId"))
                if list_id is not None:
                    stated = min(max(int(depth), 0), _LEVELS - 1) if depth else None
                    return list_id, stated, style_id
            style_id, style = base, self._styles.get(base)
            if style is None:
                break
            properties, base = style.find("{*}pPr"), value(style.find("{*}basedOn"))
        return None, None, None

    def _list(self, list_id: str | None) -> _List:
        definition = self._definition(list_id)
        link = None if definition is None else value(definition.find("{*}numStyleLink"))
        if link and link in self._styles:
            definition = self._definition(value(self._styles[link].find(".//{*}numId")))
        defined = by_id(definition, "lvl", "ilvl")
        overrides = by_id(self._uses[list_id], "lvlOverride", "ilvl")
        levels, restarted = [], set()
        for depth in range(_LEVELS):
            element, start = defined.get(str(depth)), None
            override = overrides.get(str(depth))
            if override is not None:
                element = next(override.iterfind("{*}lvl"), element)
                start = value(override.find("{*}startOverride"))
            level = _level(element)
            if start:
                level = attrs.evolve(level, start=int(start))
                restarted.add(depth)
            levels.append(level)
        return _List(definition, levels, restarted)

    def _definition(self, list_id: str | None) -> Any:
        use = self._uses.get(list_id)
        return None if use is None else self._definitions.get(value(use.find("{*}abstractNumId")))


def _level(element: Any) -> _Level:
    if element is None:
        return _Level()
    legal = element.find("{*}isLgl")
    return _Level(
        form=value(element.find(".//{*}numFmt")) or "decimal",
        pattern=(value(element.find("{*}lvlText")) or "")[:_LONGEST_PATTERN],
        start=int(value(element.find("{*}start")) or 0),
        restarts_after=int(value(element.find("{*}lvlRestart")) or _LEVELS),
        is_all_digits=legal is not None and value(legal) not in ("0", "false", "off"),
        style=value(element.find("{*}pStyle")),
    )


def _count(found: _List, depth: int, counts: dict[int, int]) -> None:
    """Count one more paragraph at this depth."""
    for place, level in enumerate(found.levels):
        if place < depth:
            counts.setdefault(place, level.start)
        elif place > depth:
            if depth < level.restarts_after:
                counts.pop(place, None)
        elif place in counts and place not in found.restarted:
            counts[place] += 1
        else:
            counts[place] = level.start
    found.restarted.discard(depth)


def _label(levels: list[_Level], depth: int, counts: dict[int, int]) -> str:
    own = levels[depth]
    if own.form == "bullet":
        return "-"

    def shown(match: re.Match[str]) -> str:
        place = int(match[1]) - 1
        form = levels[place].form
        if own.is_all_digits and form != "decimalZero":
            form = "decimal"
        return _in_form(counts.get(place, levels[place].start), form)

    return re.sub(r"%([1-9])", shown, own.pattern).strip()


def _in_form(number: int, form: str) -> str:
    """A form that is not named here, such as numbers in words, is given in digits."""
    from docx2python.numbering_formats import lower_roman

    if form in ("none", "bullet"):
        return ""
    if form.endswith(("Letter", "Roman")) and 0 < number <= _LARGEST_IN_LETTERS:
        laps, place = divmod(number - 1, 26)
        text = chr(ord("a") + place) * (laps + 1) if "Letter" in form else lower_roman(number)
        return text.upper() if form.startswith("upper") else text
    return f"{number:02}" if form == "decimalZero" else str(number)


def _put_first(properties: Any, text: str) -> None:
    """Begin a paragraph with the text, but after the mark of a page that begins there."""
    run = new_run(properties, text)
    first = next(properties.getparent().iter("{*}t", "{*}lastRenderedPageBreak"), None)
    if first is not None and first.tag.endswith("Break"):
        run.insert(0, first)
    properties.addnext(run)
