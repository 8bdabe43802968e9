"""Rewriting what docx2python would drop or misread in a Word file, as markup that it reads."""

from __future__ import annotations

from typing import Any

from lmstudio_ops._inputs import typesetting
from lmstudio_ops._inputs.word_elements import beside, by_id, new_paragraph, new_run, value
from lmstudio_ops._inputs.word_numbers import Numbers

_RELATIONSHIPS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


class Markup:
    """Rewrites the parts of one document.

    Args:
        etree: lxml's module.
        styles: The root of the document's styles, if it has any.
        numbering: That of its list definitions.
    """

    def __init__(self, etree: Any, styles: Any, numbering: Any) -> None:
        self._etree = etree
        self._styles = by_id(styles, "style", "styleId")
        self._numbers = Numbers(numbering, self._styles)

    def rewrite(self, root: Any) -> None:
        for row in list(root.iterfind(".//{*}tr/{*}trPr/{*}del/../..")):
            row.getparent().remove(row)
        # A paragraph whose end is deleted or moved has no number of its own.
        for mark in ("del", "moveFrom"):
            for properties in root.findall(".//{*}p/{*}pPr/{*}rPr/{*}" + mark + "/../.."):
                properties.getparent().remove(properties)
        # Word keeps each text box twice, once for older programs.
        self._etree.strip_elements(root, "{*}Fallback", "{*}del", "{*}moveFrom")
        for run in list(root.iter("{*}r")):
            style = self._styles.get(value(run.find("{*}rPr/{*}rStyle")))
            _spell_out(run, style)
        for equation in list(root.iter(typesetting.EQUATION)):
            text, after = typesetting.equation_text(equation), equation.getnext()
            if after is not None and after.tag == equation.tag:
                text += "\n"
            equation.getparent().replace(equation, new_run(root, text))
        self._numbers.write_out(root)
        _move_out_of_cells(root)
        # Some other programs leave out a namespace that they do not use.
        names = {"r": _RELATIONSHIPS} | {k: v for k, v in root.nsmap.items() if k}
        self._etree.cleanup_namespaces(root, top_nsmap=names, keep_ns_prefixes=list(names))


def _spell_out(run: Any, style: Any) -> None:
    """Put into a run's text what only its font or its place shows."""
    font = value(run.find("{*}rPr/{*}rFonts"), "ascii")
    place = value(run.find("{*}rPr/{*}vertAlign"))
    if place is None and style is not None:
        place = value(style.find("{*}rPr/{*}vertAlign"))
    for each in run.iterchildren("{*}t", "{*}sym", "{*}noBreakHyphen", "{*}cr", "{*}ptab"):
        name, text = each.tag.rpartition("}")[2], each.text or ""
        if name == "sym":
            letter = chr(int(value(each, "char") or "0", 16))
            text = typesetting.in_symbol_font(letter, value(each, "font"))
        elif name != "t":
            text = {"noBreakHyphen": "-", "cr": "\n", "ptab": "\t"}[name]
        elif typesetting.is_symbol_font(font):
            text = typesetting.in_symbol_font(text, font)
        if place == "superscript":
            text = typesetting.raised(text)
        elif place == "subscript":
            text = typesetting.lowered(text)
        each.tag, each.text = beside(each, "t"), text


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
            holder.append(new_run(outer, f" {mark}"))
        else:
            inner.addprevious(new_paragraph(outer, mark))
        heading = new_paragraph(outer, mark)
        last_after.get(outer, outer).addnext(heading)
        heading.addnext(inner)
        last_after[outer] = inner
