"""What a document says by place, font or nesting reaches the model with the same meaning."""

import datetime

import docx
import openpyxl
import pptx
import pytest
from docx.oxml import parse_xml
from lxml import etree
from PIL import Image
from pptx.chart.data import CategoryChartData, XyChartData
from pptx.enum.chart import XL_CHART_TYPE
from reportlab.lib.utils import ImageReader
from reportlab.platypus import Paragraph

import lmstudio_ops as ops
from tests.documents import making
from tests.documents.making import PRICES_AS_TEXT, pdf, stamped
from tests.documents.test_documents_as_text import sent

MATH = 'xmlns:m="http://schemas.openxmlformats.org/officeDocument/2006/math"'
WORD = f'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main" {MATH}'
HALF_X_SQUARED = (
    "<m:oMath><m:f><m:num><m:r><m:t>1</m:t></m:r></m:num><m:den><m:r><m:t>2</m:t></m:r></m:den>"
    "</m:f><m:sSup><m:e><m:r><m:t>x</m:t></m:r></m:e><m:sup><m:r><m:t>2</m:t></m:r></m:sup>"
    "</m:sSup></m:oMath>"
)


def run(text, looks=""):
    return f'<w:r><w:rPr>{looks}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        (run("10") + "<w:r><w:noBreakHyphen/></w:r>" + run("20 mg"), "10-20 mg"),
        (run("10") + run("-6", '<w:vertAlign w:val="superscript"/>'), "10⁻⁶"),
        (run("CO") + run("2", '<w:vertAlign w:val="subscript"/>'), "CO₂"),
        ('<w:r><w:sym w:font="Symbol" w:char="F06D"/></w:r>' + run("g"), "μg"),
        (run("\uf0a3 5 m", '<w:rFonts w:ascii="Symbol"/>') + run("g"), "≤ 5 μg"),
        ('<w:r><w:sym w:font="Wingdings" w:char="F0FE"/></w:r>', "☑"),
        ('<w:r><w:sym w:font="Other" w:char="F041"/></w:r>', "[symbol]"),
        (f"<w:moveFrom>{run('B')}</w:moveFrom>{run('A')}<w:moveTo>{run('B')}</w:moveTo>", "AB"),
        (run("1") + "<w:r><w:cr/></w:r>" + run("2"), "1\n2"),
        (HALF_X_SQUARED, "(1)/(2)x^(2)"),
        (f"<m:oMathPara>{HALF_X_SQUARED * 2}</m:oMathPara>", "(1)/(2)x^(2)\n(1)/(2)x^(2)"),
        (run("≥ 5 剂量", '<w:rFonts w:ascii="Symbol"/>'), "≥ 5 剂量"),
        (run("2") + run("k+1", '<w:vertAlign w:val="superscript"/>'), "2^(k+1)"),
        (run("2") + run("nd", '<w:vertAlign w:val="superscript"/>'), "2nd"),
    ],
)
def test_a_line_of_word(lm, here, markup, text):
    document = docx.Document()
    document.element.body.insert(0, parse_xml(f"<w:p {WORD}>{markup}</w:p>"))
    document.save(here / "a.docx")

    assert sent(lm, "a.docx") == text


def test_a_list_that_its_style_numbers(lm, here):
    document = docx.Document()
    for text in ("Pay.", "Ship."):
        document.add_paragraph(text, style="List Number")
    document.save(here / "a.docx")

    assert sent(lm, "a.docx") == "1. Pay.\n\n2. Ship."


def test_a_table_or_a_text_box_in_a_cell_leaves_the_table_whole(lm, here):
    document = docx.Document(making.word(here / "a.docx"))
    table = document.tables[0]
    table.cell(1, 1).add_table(1, 1).cell(0, 0).text = "Inner"
    box = (
        f"<w:r {WORD}><w:pict><w:txbxContent><w:p>{run('Box')}</w:p></w:txbxContent></w:pict></w:r>"
    )
    table.cell(2, 0).paragraphs[0]._p.append(parse_xml(box))
    document.save(here / "a.docx")

    assert (
        "| Lamp | [Inset 1] | 12.50 |\n| Desk [Inset 2] | 2 |  |\n\n"
        "[Inset 1]\n\n| Inner |\n| --- |\n\n[Inset 2]\n\nBox\n"
    ) in sent(lm, "a.docx")


def test_slides_keep_equations_powers_and_the_axes_of_charts(lm, here):
    deck = pptx.Presentation()
    shapes = deck.slides.add_slide(deck.slide_layouts[6]).shapes
    box = shapes.add_textbox(0, 0, 9, 9)
    paragraph = box.text_frame.paragraphs[0]
    for text, baseline in (("10", "0"), ("6", "30000"), (" or ", "0")):
        added = paragraph.add_run()
        added.text = text
        added.font._element.set("baseline", baseline)
    paragraph._p.append(etree.fromstring(f'<m xmlns="urn:newer" {MATH}>{HALF_X_SQUARED}</m>'))
    either = etree.fromstring('<AlternateContent xmlns="urn:either"><Choice/></AlternateContent>')
    box._element.addprevious(either)
    either[0].append(box._element)
    either[0].append(etree.Element(box._element.tag.removesuffix("sp") + "contentPart"))  # ink
    points, days = XyChartData(), CategoryChartData()
    points.add_series("Load").add_data_point(11, 22)
    days.categories = [datetime.date(2024, 1, 31)]
    days.add_series("Sales", [3])
    shapes.add_chart(XL_CHART_TYPE.XY_SCATTER, 0, 0, 9, 9, points)
    shapes.add_chart(XL_CHART_TYPE.LINE, 0, 0, 9, 9, days)
    deck.save(here / "a.pptx")

    assert sent(lm, "a.pptx") == (
        "[Slide 1]\n10⁶ or (1)/(2)x^(2)\n[Chart]\n| x | Load |\n| --- | --- |\n| 11 | 22.0 |\n"
        "[Chart]\n|  | Sales |\n| --- | --- |\n| 2024-01-31 | 3.0 |"
    )


def test_a_workbook_shows_its_errors(lm, here):
    book = openpyxl.Workbook()
    book.active.append(["Margin", "#DIV/0!"])
    book.save(here / "a.xlsx")

    assert "| Margin | #DIV/0! |" in sent(lm, "a.xlsx")


@pytest.mark.parametrize("ruled", [False, True])
def test_a_power_in_a_pdf(lm, here, ruled):
    def draw(canvas):
        text = "2 x 10<super rise=4 size=7>-6</super> of 10<super rise=4 size=7>12</super> in 2024"
        line = Paragraph(text)
        line.wrapOn(canvas, 400, 50)
        line.drawOn(canvas, 72, 600)
        if ruled:
            making.table(ruled=True)(canvas)

    text = sent(lm, pdf(here / "a.pdf", draw))

    assert "2 x 10⁻⁶ of 10¹² in 2024" in " ".join(text.split())


def test_a_watermark_and_a_note_in_the_margin_stay_out_of_a_table(lm, here):
    def draw(canvas):
        making.table(ruled=True)(canvas)
        for text, x, angle in (("London", 30, 90), ("DRAFT 2024", 150, 30)):
            canvas.saveState()
            canvas.translate(x, 700)
            canvas.rotate(angle)
            canvas.drawString(0, 0, text)
            canvas.restoreState()

    text = sent(lm, pdf(here / "a.pdf", draw))

    assert text == f"[Page 1]\nBefore\n\n{PRICES_AS_TEXT}\n\nAfter\nLondon\nDRAFT 2024"


def test_smaller_numbers_in_the_next_cell_are_no_power(lm, here):
    def draw(canvas):
        for x in (72, 172):
            for y in (680, 660):
                canvas.rect(x, y, 100, 20)
        for height, year, value in ((685, "2023", "120"), (665, "2024", "-15")):
            canvas.setFontSize(12)
            canvas.drawString(75, height, year)
            canvas.setFontSize(9)
            canvas.drawString(175, height + 3, value)

    assert "| 2024 | -15 |" in sent(lm, pdf(here / "a.pdf", draw))


@pytest.mark.parametrize("turn", [0, 90, 180, 270])
def test_a_forms_boxes_say_which_are_ticked(lm, here, turn):
    def form(canvas):
        canvas.setPageRotation(turn)
        canvas.translate(300, 300)
        canvas.rotate(turn)
        for height, label in ((100, "Smoker"), (50, "Diabetic")):
            canvas.drawString(30, height - 4, label)
            x, y = canvas.absolutePosition(10, height)
            canvas.acroForm.checkbox(checked=label == "Smoker", name=label, x=x - 10, y=y - 10)

    assert sent(lm, pdf(here / "a.pdf", form)) == "[Page 1]\n[x] Smoker\n[ ] Diabetic"


def scan_in_a_scaled_group(canvas):
    canvas.beginForm("group", 0, 0, 1, 1)
    canvas.drawImage(ImageReader(Image.new("RGB", (60, 80), "grey")), 0, 0, 1, 1)
    canvas.endForm()
    canvas.drawString(72, 20, "Scanned with an app")
    canvas.scale(595, 842)
    canvas.doForm("group")


@pytest.mark.parametrize(
    "page",
    [
        stamped("2"),
        stamped("Case 1:21-cv-01234 Document 12 Filed 01/02/21 Page 2 of 3 PageID #: 45", 820),
        scan_in_a_scaled_group,
    ],
)
def test_one_scan_with_text_in_its_margins_is_a_scan(lm, here, page):
    with pytest.raises(ops.UnsupportedError, match="Page 2 of"):
        sent(lm, pdf(here / "a.pdf", "Contract", page, "Signed"))
