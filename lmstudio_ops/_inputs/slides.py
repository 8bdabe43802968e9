"""A PowerPoint file's text, slide by slide, with its tables, charts and notes."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from datetime import date, timedelta
from itertools import zip_longest
from pathlib import Path
from typing import Any

from lmstudio_ops._inputs import document_text, typesetting
from lmstudio_ops._inputs.files import import_for

_DRAWING = "http://schemas.openxmlformats.org/drawingml/2006/main"


def read_slides(data: bytes, path: Path) -> str:
    pptx = import_for(path, "pptx")
    slides = pptx.Presentation(io.BytesIO(data)).slides
    document_text.check_pages(len(slides), path, "slides")
    texts = [document_text.joined(_on_slide(pptx, slide), path, "\n") for slide in slides]
    if not any(text.replace("[image]", "").strip() for text in texts):
        raise document_text.without_text(path)
    return document_text.joined((f"[Slide {n}]\n{text}" for n, text in enumerate(texts, 1)), path)


def _on_slide(pptx: Any, slide: Any) -> Iterator[str]:
    _rewrite(pptx, slide.element)
    title = slide.shapes.title
    yield from _in_shapes(sorted(slide.shapes, key=lambda shape: shape != title))
    for link in slide.part.rels.values():
        if link.reltype.endswith("/diagramData"):  # SmartArt
            diagram = pptx.oxml.parse_xml(link.target_part.blob)
            yield from (run.text or "" for run in diagram.iter("{*}t") if len(run) == 0)
    notes = slide.notes_slide.notes_text_frame if slide.has_notes_slide else None
    if notes is not None and notes.text.strip():
        _rewrite(pptx, slide.notes_slide.element)
        yield f"[Notes]\n{notes.text}"


def _rewrite(pptx: Any, root: Any) -> None:
    """Put what python-pptx would drop or misread into shapes and runs of plain text."""
    for newer in list(root.iterfind(".//{*}AlternateContent/{*}Choice")):  # as an equation's box is
        for shape in list(newer):
            newer.getparent().addprevious(shape)
    for ink in list(root.iter("{*}contentPart")):
        ink.getparent().remove(ink)
    for equation in list(root.iterfind(".//{*}p/{*}m")):
        run = pptx.oxml.parse_xml(f'<r xmlns="{_DRAWING}"><t/></r>')
        run[0].text = "".join(map(typesetting.equation_text, equation))
        equation.getparent().replace(equation, run)
    for text in root.iterfind(".//{*}r/{*}rPr/../{*}t"):
        looks = text.getparent().find("{*}rPr")
        for font in looks.iterchildren("{*}latin", "{*}sym"):
            name, is_for_all = font.get("typeface"), font.tag.endswith("latin")
            if typesetting.is_symbol_font(name):
                text.text = typesetting.in_symbol_font(text.text or "", name, all_codes=is_for_all)
        height = float(looks.get("baseline", "0").rstrip("%"))
        if height:
            shifted = typesetting.raised if height > 0 else typesetting.lowered
            text.text = shifted(text.text or "")


def _in_shapes(shapes: Any) -> Iterator[str]:
    for shape in shapes:
        if hasattr(shape, "shapes"):
            yield from _in_shapes(shape.shapes)
        elif shape.has_text_frame:
            yield shape.text_frame.text.replace("\v", "\n")
        elif getattr(shape, "has_table", False):
            yield document_text.table(
                [[cell.text for cell in row.cells] for row in shape.table.rows]
            )
        elif getattr(shape, "has_chart", False):
            yield from _in_chart(shape.chart)
        elif hasattr(type(shape), "image"):
            yield "[image]"


def _in_chart(chart: Any) -> Iterator[str]:
    yield "[Chart]"
    if chart.has_title and chart.chart_title.has_text_frame:
        yield chart.chart_title.text_frame.text
    try:
        for plot in chart.plots:
            if any(hasattr(series, "iter_values") for series in plot.series):
                yield from map(_points, plot.series)
                continue
            values = zip_longest(_categories(plot), *(series.values for series in plot.series))
            yield document_text.table([["", *(series.name for series in plot.series)], *values])
    except (ValueError, NotImplementedError):
        yield "[Its kind cannot be read as numbers.]"


def _points(series: Any) -> str:
    """A series of a scatter or bubble chart, which has x values of its own."""
    places = series._element.xpath("c:xVal//c:pt")
    across = {int(place.get("idx")): place.findtext("{*}v") for place in places}
    rows = [[across.get(number, number + 1), y] for number, y in enumerate(series.values)]
    sizes = series._element.xpath("c:bubbleSize//c:v/text()")
    if sizes and len(sizes) == len(rows):
        rows = [[*row, size] for row, size in zip(rows, sizes, strict=True)]
        return document_text.table([["x", series.name, "size"], *rows])
    return document_text.table([["x", series.name], *rows])


def _categories(plot: Any) -> list[Any]:
    """The labels along the axis. Dates are stored as counts of days."""
    categories = list(plot.categories)
    shown_as = "".join(plot._element.xpath("c:ser[1]/c:cat//c:formatCode/text()"))
    if not re.search("yy|mmm|d+.?.m|m.?.d", shown_as.lower()):
        return categories
    is_from_1904 = plot._element.xpath("/*/c:date1904[not(@val = '0' or @val = 'false')]")
    first = date(1904, 1, 1) if is_from_1904 else date(1899, 12, 30)
    return [days and first + timedelta(float(days)) for days in categories]
