"""Keeping a PDF's ruled tables, which are only words at places and lines around them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from typing import Any

from lmstudio_ops._inputs import document_text
from lmstudio_ops._inputs.pdf_letters import (
    CheckBox,
    angle,
    is_in,
    raise_powers,
    take_out,
    write_ticks,
)

_LONGEST_MARGIN_NOTE = 200  # characters


def with_ruled_tables(page: Any, boxes: Sequence[CheckBox], *, is_form: bool) -> str | None:
    """A pdfplumber page's text, with its ruled tables in Markdown. `None` if it has none.

    Args:
        is_form: Read it by position, which puts each value beside its label.
    """
    words = {"x_tolerance_ratio": 0.15, "use_text_flow": not is_form}
    with closing(page):
        letters = page.chars  # which pdfplumber goes on to read, as they are changed here
        raise_powers(letters)
        write_ticks(letters, boxes, page)
        watermark = take_out(letters, lambda letter: angle(letter) % 90 != 0)
        found = [(table, table.extract(**words)) for table in page.find_tables()]
        tables = [(table, rows) for table, rows in found if _is_grid(rows)]
        if not (tables or is_form):
            return None
        cells = [cell for table, _ in tables for cell in table.cells]
        take_out(letters, lambda letter: is_in(letter, cells))
        sideways = take_out(letters, lambda letter: angle(letter) != 0)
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


def _is_grid(rows: list[list[str | None]]) -> bool:
    """Whether it is a table, and neither a drawing nor a frame whose cells each hold many rows."""
    cells = [cell for row in rows for cell in row]
    filled = [cell for cell in cells if cell]
    if len(rows) < 2 or len(rows[0]) < 2 or 3 * len(filled) < len(cells):
        return False
    has_few_merged = 4 * cells.count(None) <= len(cells)
    return has_few_merged and max(cell.count("\n") for cell in filled) < len(rows)
