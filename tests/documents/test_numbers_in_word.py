"""Headings, clauses and list items have the numbers that Word shows."""

import docx
import pytest
from docx.oxml import parse_xml

from tests.documents.test_documents_as_text import sent
from tests.documents.test_what_layout_says import WORD, run

AGAIN = '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="1"/></w:lvlOverride>'


def level(depth, form, pattern, start=1, more=""):
    return (
        f'<w:lvl w:ilvl="{depth}"><w:start w:val="{start}"/><w:numFmt w:val="{form}"/>{more}'
        f'<w:lvlText w:val="{pattern}"/></w:lvl>'
    )


CLAUSES = [
    level(0, "decimal", "%1.", more='<w:pStyle w:val="Heading1"/>'),
    level(1, "decimal", "%1.%2", more='<w:pStyle w:val="Heading2"/>'),
    level(2, "lowerLetter", "(%3)"),
]


def with_lists(levels):
    """A document whose lists 91, 92 and 93 have these levels. The last begins anew."""
    document = docx.Document()
    numbering = document.part.numbering_part.element
    definition = f'<w:abstractNum {WORD} w:abstractNumId="90">{"".join(levels)}</w:abstractNum>'
    numbering.insert(0, parse_xml(definition))
    for number, more in ((91, ""), (92, ""), (93, AGAIN)):
        use = f'<w:num {WORD} w:numId="{number}"><w:abstractNumId w:val="90"/>{more}</w:num>'
        numbering.append(parse_xml(use))
    return document


def add_item(document, depth, number=91, more="", text=None):
    place = f'<w:numPr><w:ilvl w:val="{depth}"/><w:numId w:val="{number}"/></w:numPr>'
    item = f"<w:p {WORD}><w:pPr>{place}{more}</w:pPr>{text or run('x')}</w:p>"
    document.element.body.insert(-1, parse_xml(item))


def lines(lm, here, document):
    document.save(here / "a.docx")
    return [line.strip() for line in sent(lm, "a.docx").split("\n\n")]


@pytest.mark.parametrize(
    ("levels", "items", "labels"),
    [
        (CLAUSES, [[0], [1], [2], [2], [1], [2], [0], [1]], "1. 1.1 (a) (b) 1.2 (a) 2. 2.1"),
        (CLAUSES, [[0], [0, 92], [0, 93], [0, 93]], "1. 2. 1. 2."),
        (CLAUSES, [[1], [0]], "1.1 2."),
        ([level(0, "upperLetter", "%1", start=26)], [[0], [0]], "Z AA"),
        ([level(0, "bullet", "\uf0b7")], [[0]], "-"),
        ([level(0, "cardinalText", "§%1", start=0)], [[0], [0]], "§0 §1"),
        (
            [level(0, "upperRoman", "%1", 4), level(1, "decimalZero", "%1.%2", more="<w:isLgl/>")],
            [[0], [1]],
            "IV 4.01",
        ),
        (
            [CLAUSES[0], level(1, "decimal", "R%2", more='<w:lvlRestart w:val="0"/>')],
            [[0], [1], [0], [1]],
            "1. R1 2. R2",
        ),
    ],
)
def test_a_list(lm, here, levels, items, labels):
    document = with_lists(levels)
    for item in items:
        add_item(document, *item)

    assert lines(lm, here, document) == [f"{label} x" for label in labels.split()]


def test_headings_that_their_styles_number(lm, here):
    document = with_lists(CLAUSES)
    for name in ("Heading 1", "Heading 2"):
        document.styles[name].element.pPr.get_or_add_numPr().get_or_add_numId().val = 91
    for text, depth in (("Scope", 1), ("Price", 1), ("Delay", 2), ("Annex", 1)):
        heading = document.add_heading(text, depth)
    heading._p.pPr.get_or_add_numPr().get_or_add_numId().val = 0

    assert lines(lm, here, document) == ["# 1. Scope", "# 2. Price", "## 2.1 Delay", "# Annex"]


def test_a_deleted_clause_is_not_counted(lm, here):
    document = with_lists(CLAUSES)
    add_item(document, 0, more="<w:rPr><w:del/></w:rPr>", text=f"<w:del>{run('Gone')}</w:del>")
    add_item(document, 0)

    assert lines(lm, here, document) == ["1. x"]


def test_a_clause_that_begins_a_page_is_on_that_page(lm, here):
    document = with_lists(CLAUSES)
    add_item(document, 0)
    add_item(document, 0, text=f"<w:r><w:lastRenderedPageBreak/></w:r>{run('y')}")
    [about] = [p for p in document.part.package.iter_parts() if p.partname.endswith("app.xml")]
    about._blob = about.blob.replace(b"<Pages>1<", b"<Pages>2<")

    assert lines(lm, here, document) == ["[Page 1]\n1. x", "[Page 2]\n2. y"]
