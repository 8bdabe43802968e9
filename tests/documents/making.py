"""Small documents and images, made by other libraries than those that read them."""

import io

import docx
import openpyxl
import pptx
from PIL import Image
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import Table

PRICES = [["Item", "Count", "Price"], ["Lamp", "", "12.50"], ["Desk", "2", ""]]
PRICES_AS_TEXT = (
    "| Item | Count | Price |\n| --- | --- | --- |\n| Lamp |  | 12.50 |\n| Desk | 2 |  |"
)


def scan(canvas):
    canvas.drawImage(ImageReader(Image.new("RGB", (60, 80), "grey")), 0, 0, 595, 842)


def stamped(text, height=20):
    return lambda canvas: (scan(canvas), canvas.drawString(72, height, text))


def table(*, ruled):
    def draw(canvas):
        canvas.drawString(72, 780, "Before")
        style = [("GRID", (0, 0), (-1, -1), 1, "black")] if ruled else []
        drawn = Table(PRICES, 100, style=style)
        drawn.wrapOn(canvas, 400, 400)
        drawn.drawOn(canvas, 72, 700)
        canvas.drawString(72, 650, "After")

    return draw


def pdf(path, *pages, **options):
    """Each page is its text, or a function that draws on it."""
    canvas = Canvas(str(path), **options)
    for page in pages:
        if callable(page):
            page(canvas)
        else:
            for place, line in enumerate(page.splitlines()):
                canvas.drawString(72, 780 - 14 * place, line)
        canvas.showPage()
    canvas.save()
    return path


def word(path, text="Some text."):
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Acme Ltd"
    document.add_heading("Offer", 1)
    document.add_paragraph(text)
    cells = document.add_table(3, 3)
    for row, values in zip(cells.rows, PRICES, strict=True):
        for cell, value in zip(row.cells, values, strict=True):
            cell.text = value
    document.add_page_break()
    document.add_paragraph("The end.")
    document.save(path)
    return path


def slides(path):
    deck = pptx.Presentation()
    first, second = (deck.slides.add_slide(deck.slide_layouts[5]) for _ in range(2))
    first.shapes.title.text = "Offer"
    first.shapes.add_group_shape().shapes.add_textbox(0, 0, 9, 9).text = "In a group"
    first.notes_slide.notes_text_frame.text = "Say it slowly."
    cells = second.shapes.add_table(3, 3, 0, 0, 900, 900).table
    for row, values in zip(cells.rows, PRICES, strict=True):
        for cell, value in zip(row.cells, values, strict=True):
            cell.text = value
    data = CategoryChartData()
    data.categories = ["May", "June"]
    data.add_series("Sales", (3, 4))
    second.shapes.add_chart(XL_CHART_TYPE.PIE, 0, 0, 900, 900, data)
    deck.save(path)
    return path


def workbook(path):
    book = openpyxl.Workbook()
    book.active.title = "Prices"
    for row in PRICES:
        book.active.append(row)
    book.create_sheet("Empty")
    book.create_sheet("Totals").append(["Sum", 7])
    book.save(path)
    return path


def photo(format, *, orientation=None, **options):
    """40 by 20, with its left half red and its right half blue."""
    image, file = Image.new("RGB", (40, 20), "blue"), io.BytesIO()
    image.paste("red", (0, 0, 20, 20))
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    image.save(file, format, **options)
    return file.getvalue()
