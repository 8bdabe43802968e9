"""Rewriting what docx2python would drop or misread in a Word file, as markup that it reads."""

from __future__ import annotations

import copy
from typing import Any

from lmstudio_ops._inputs import typesetting

_RELATIONSHIPS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
_MOST_BASE_STYLES = 20


class Markup:
    """Rewrites the parts of one document.

    Args:
        etree: lxml's module.
        styles: The root of the document's styles, if it has any.
    """

    def __init__(self, etree: Any, styles: Any) -> None:
        self._etree = etree
        found = () if styles is None else styles.iterfind("{*}style")
        self._styles = {_value(style, "styleId"): style for style in found}

    def rewrite(self, root: Any) -> None:
        for row in list(root.iterfind(".//{*}tr/{*}trPr/{*}del/../..")):
            row.getparent().remove(row)
        # Word keeps each text box twice, once for older programs.
        self._etree.strip_elements(root, "{*}Fallback", "{*}del", "{*}moveFrom")
        for run in list(root.iter("{*}r")):
            style = self._styles.get(_value(run.find("{*}rPr/{*}rStyle")))
            _spell_out(run, style)
        for equation in list(root.iter(typesetting.EQUATION)):
            text, after = typesetting.equation_text(equation), equation.getnext()
            if after is not None and after.tag == equation.tag:
                text += "\n"
            equation.getparent().replace(equation, _run(root, text))
        for style in root.iter("{*}pStyle"):
            self._number_by_style(style)
        _move_out_of_cells(root)
        # Some other programs leave out a namespace that they do not use.
        names = {"r": _RELATIONSHIPS} | {k: v for k, v in root.nsmap.items() if k}
        self._etree.cleanup_namespaces(root, top_nsmap=names, keep_ns_prefixes=list(names))

    def _number_by_style(self, style_name: Any) -> None:
        properties = style_name.getparent()
        numbering = properties.find("{*}numPr")
        if numbering is None:
            name = _value(style_name) or ""
            # docx2python would show the section 2.1 as "1)".
            numbering = None if name.startswith("Heading") else self._numbering_of(name)
            if numbering is None:
                return
            properties.append(numbering)
        if _value(numbering.find("{*}numId")) == "0":  # which turns the style's numbers off
            properties.remove(numbering)
        elif numbering.find("{*}ilvl") is None:
            level = {_beside(numbering, "val"): "0"}
            numbering.append(numbering.makeelement(_beside(numbering, "ilvl"), level))

    def _numbering_of(self, name: str | None) -> Any:
        for _ in range(_MOST_BASE_STYLES):
            style = self._styles.get(name)
            if style is None:
                break
            numbering = style.find("{*}pPr/{*}numPr")
            if numbering is not None:
                return copy.deepcopy(numbering)
            name = _value(style.find("{*}basedOn"))
        return None


def _spell_out(run: Any, style: Any) -> None:
    """Put into a run's text what only its font or its place shows."""
    font = _value(run.find("{*}rPr/{*}rFonts"), "ascii")
    place = _value(run.find("{*}rPr/{*}vertAlign"))
    if place is None and style is not None:
        place = _value(style.find("{*}rPr/{*}vertAlign"))
    for each in run.iterchildren("{*}t", "{*}sym", "{*}noBreakHyphen", "{*}cr", "{*}ptab"):
        name, text = each.tag.rpartition("}")[2], each.text or ""
        if name == "sym":
            letter = chr(int(_value(each, "char") or "0", 16))
            text = typesetting.in_symbol_font(letter, _value(each, "font"))
        elif name != "t":
            text = {"noBreakHyphen": "-", "cr": "\n", "ptab": "\t"}[name]
        elif typesetting.is_symbol_font(font):
            text = typesetting.in_symbol_font(text, font)
        if place == "superscript":
            text = typesetting.raised(text)
        elif place == "subscript":
            text = typesetting.lowered(text)
        each.tag, each.text = _beside(each, "t"), text


def _move_out_of_cells(root: Any) -> None:
    """A table or a text box in a cell would end the table there, so it goes after the table."""
    last_after: dict[Any, Any] = {}
    moved = 0
    for inner in list(root.iter("{*}tbl", "{*}txbxContent")):
        outer = next(inner.iterancestors("{*}tbl"), None)
        if outer is None:
            continue
        moved += 1
        mark = f"[Inset {moved}]"
        holder = next(inner.iterancestors("{*}p", "{*}tc"))
        if holder.tag.endswith("}p"):
            holder.append(_run(outer, f" {mark}"))
        else:
            inner.addprevious(_paragraph(outer, mark))
        heading = _paragraph(outer, mark)
        last_after.get(outer, outer).addnext(heading)
        heading.addnext(inner)
        last_after[outer] = inner


def _paragraph(near: Any, text: str) -> Any:
    paragraph = near.makeelement(_beside(near, "p"))
    paragraph.append(_run(near, text))
    return paragraph


def _run(near: Any, text: str) -> Any:
    run = near.makeelement(_beside(near, "r"))
    run.append(near.makeelement(_beside(near, "t")))
    run[0].text = text
    return run


def _value(element: Any, attribute: str = "val") -> str | None:
    return None if element is None else element.get(_beside(element, attribute))


def _beside(element: Any, name: str) -> str:
    """A name in the element's namespace, of which strict files have another than the usual."""
    return f"{element.tag.rpartition('}')[0]}}}{name}"
