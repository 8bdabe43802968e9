"""A Word document's text, with its headers, tables, notes and accepted changes."""

from __future__ import annotations

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from lmstudio_ops._inputs import document_text
from lmstudio_ops._inputs.files import import_for
from lmstudio_ops._inputs.word_markup import Markup

_TEXT, _BREAK, _LAST_SHOWN_BREAK = "{*}t", "{*}br", "{*}lastRenderedPageBreak"
_RULES = ("word/styles.xml", "word/numbering.xml")
_WITH_TEXT = re.compile(r"word/(?!styles|numbering|theme/).*\.xml")
_IMAGE = re.compile(r"----(?:media|\.\./media|/word/media)/.*?----")
_DESCRIPTION = re.compile(r"----Image alt text---->(.*?)<", re.DOTALL)
_NOTE = re.compile(r"----((?:foot|end)note)(\d+)----")
_HEADING = re.compile(r"Heading([1-6])")


def read_word(data: bytes, path: Path) -> str:
    with import_for(path, "docx2python").docx2python(_tidied(data, path)) as document:
        body = list(_blocks(document.body_pars))
        around = {
            "Header": document.header_pars,
            "Footer": document.footer_pars,
            "Notes": document.footnotes_pars + document.endnotes_pars,
        }
        header, *after = (_part(title, tables) for title, tables in around.items())
        if not (
            header or any(after) or any(text.replace("[image]", "").strip() for text, _ in body)
        ):
            raise document_text.without_text(path)
        return document_text.joined(
            [header, *_with_pages(body, _stated_pages(data)), *after], path, "\n"
        )


def _tidied(data: bytes, path: Path) -> io.BytesIO:
    """The package without its media, in the form that docx2python reads rightly."""
    etree = import_for(path, "lxml.etree")
    parse = partial(etree.fromstring, parser=etree.XMLParser(resolve_entities=False))
    tidy = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as package, zipfile.ZipFile(tidy, "w") as copy:
        names = dict.fromkeys(package.namelist())
        styles, numbering = (parse(package.read(n)) if n in names else None for n in _RULES)
        markup = Markup(etree, styles, numbering)
        for name in names:
            if _WITH_TEXT.fullmatch(name):
                root = parse(package.read(name))
                markup.rewrite(root)
                copy.writestr(name, etree.tostring(root))
            elif name.endswith((".xml", ".rels")):
                copy.writestr(name, package.read(name))
    return tidy


def _part(title: str, tables: list[Any]) -> str:
    """A header, say. Sections repeat theirs."""
    texts = dict.fromkeys(text for text, _ in _blocks(tables) if text.strip())
    return "\n".join([f"[{title}]", *texts]).rstrip() + "\n" if texts else ""


def _blocks(tables: list[Any]) -> Iterator[tuple[str, list[Any]]]:
    """Each paragraph or table row, with the paragraphs of the cell that runs over most pages."""
    for table in tables:
        for place, row in enumerate(table):
            if not any(paragraph.lineage[1] == "tbl" for cell in row for paragraph in cell):
                yield from ((_text(each) + "\n", [each]) for cell in row for each in cell)
                continue
            cells = [" ".join(map(_text, cell)) for cell in row]
            text = document_text.table_row(cells) if place else document_text.table([cells])
            yield text + "\n" * (row is table[-1]), max(row, key=_shown_breaks)


def _text(paragraph: Any) -> str:
    text = _IMAGE.sub("[image]", "".join(paragraph.run_strings))
    text = _NOTE.sub(r"[\1 \2]", _DESCRIPTION.sub(r"[\1]", text))
    heading = _HEADING.fullmatch(paragraph.style)
    return f"{'#' * int(heading[1])} {text.lstrip()}" if heading and text.strip() else text


def _with_pages(blocks: list[tuple[str, list[Any]]], stated_pages: int) -> Iterator[str]:
    """The file has no pages, only marks of where Word last broke them, and not always all.

    They are numbered if they add up to the count that Word saved with them.
    """
    are_whole = 1 < stated_pages == 1 + sum(_shown_breaks(each) for _, each in blocks)
    page = 1
    if are_whole:
        yield "[Page 1]"
    for text, paragraphs in blocks:
        if are_whole and _shown_breaks(paragraphs):
            page += _shown_breaks(paragraphs)
            is_first = _elements(paragraphs, _TEXT, _LAST_SHOWN_BREAK)[0].tag.endswith("Break")
            yield from [f"[Page {page}]", text] if is_first else [text, f"[Page {page}]"]
            continue
        yield text
        if not are_whole and any("page" in e.values() for e in _elements(paragraphs, _BREAK)):
            yield "[Page break]"


def _shown_breaks(paragraphs: list[Any]) -> int:
    return len(_elements(paragraphs, _LAST_SHOWN_BREAK))


def _elements(paragraphs: list[Any], *tags: str) -> list[Any]:
    roots = [paragraph.elem for paragraph in paragraphs if paragraph.elem is not None]
    return [element for root in roots for element in root.iter(*tags)]


def _stated_pages(data: bytes) -> int:
    with zipfile.ZipFile(io.BytesIO(data)) as package, suppress(KeyError):
        stated = re.search(rb"<Pages>(\d+)</Pages>", package.read("docProps/app.xml"))
        return int(stated[1]) if stated else 0
    return 0
