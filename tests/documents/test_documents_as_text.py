"""What a model is sent of a PDF, a Word file, slides and a workbook."""

import io
import re
import sys
import zipfile

import pytest
from PIL import Image

import lmstudio_ops as ops
from lmstudio_ops.testing import SimModel
from tests.documents import making
from tests.documents.making import PRICES_AS_TEXT, pdf, scan, stamped


def sent(lm, path, model="m", **options):
    answer = lm.chat("Go.", model=model, files=path, **options).answer
    return re.search(r"```\n(.*)\n```", answer, re.DOTALL)[1]


def rewritten(path, change):
    with zipfile.ZipFile(path) as package:
        members = {name: package.read(name) for name in package.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as package:
        for name, data in members.items():
            package.writestr(name, data)
    return path


def replacing(*changes):
    def change(members):
        for name, old, new in changes:
            assert old in members[name]
            members[name] = members[name].replace(old, new)

    return change


def test_a_pdf_has_its_page_numbers(lm, here):
    path = pdf(here / "a.pdf", "Café\nsecond line", "", "Third")

    assert sent(lm, path) == "[Page 1]\nCafé\nsecond line\n\n[Page 2]\n\n\n[Page 3]\nThird"


def test_a_ruled_table_keeps_its_empty_cells(lm, here):
    path = pdf(here / "a.pdf", making.table(ruled=True))

    assert sent(lm, path) == f"[Page 1]\nBefore\n\n{PRICES_AS_TEXT}\n\nAfter"


def test_a_table_without_rules_keeps_its_columns(lm, here):
    _, _, header, lamp, desk, _ = sent(lm, pdf(here / "a", making.table(ruled=False))).splitlines()

    assert (lamp.index("12.50"), desk.index("2")) == (header.index("Price"), header.index("Count"))


def test_what_was_typed_into_a_form_stands_by_its_label(lm, here):
    def form(canvas):
        for height, label, value in ((700, "Firm:", "Acme"), (600, "Town:", "Leeds")):
            canvas.drawString(72, height + 4, label)
            canvas.acroForm.textfield(value, name=label, x=130, y=height, height=16, fontSize=12)

    assert sent(lm, pdf(here / "a.pdf", form)) == "[Page 1]\nFirm: Acme\nTown: Leeds"


def test_word_has_its_header_headings_and_tables(lm, here):
    text = sent(lm, making.word(here / "a.docx"))

    assert text.startswith(f"[Header]\nAcme Ltd\n\n# Offer\n\nSome text.\n\n{PRICES_AS_TEXT}")
    assert text.endswith("[Page break]\nThe end.")


def test_word_reads_as_with_its_changes_accepted(lm, here):
    changed = (
        b"<w:del><w:r><w:delText>Old</w:delText></w:r></w:del>"
        b"<w:ins><w:r><w:t>New</w:t></w:r></w:ins>"
        b"<w:sdt><w:sdtContent><w:r><w:t>Field</w:t></w:r></w:sdtContent></w:sdt>"
    )
    change = replacing(("word/document.xml", b"<w:r><w:t>Some text.</w:t></w:r>", changed))

    assert "\nNewField\n" in sent(lm, rewritten(making.word(here / "a.docx"), change))


@pytest.mark.parametrize(("stated", "are_numbered"), [(2, True), (3, False)])
def test_words_pages_are_numbered_only_where_its_marks_add_up(lm, here, stated, are_numbered):
    change = replacing(
        ("word/document.xml", b"<w:t>The end.", b"<w:lastRenderedPageBreak/><w:t>The end."),
        ("docProps/app.xml", b"<Pages>1<", b"<Pages>%d<" % stated),
    )
    text = sent(lm, rewritten(making.word(here / "a.docx"), change))

    assert text.endswith("[Page 2]\nThe end.") == ("[Page 1]" in text) == are_numbered


def test_slides_have_their_numbers_groups_tables_charts_and_notes(lm, here):
    assert sent(lm, making.slides(here / "a.pptx")) == (
        "[Slide 1]\nOffer\nIn a group\n[Notes]\nSay it slowly.\n\n"
        f"[Slide 2]\n{PRICES_AS_TEXT}\n[Chart]\n"
        "|  | Sales |\n| --- | --- |\n| May | 3.0 |\n| June | 4.0 |"
    )


def test_a_workbook_has_every_filled_sheet(lm, here):
    assert sent(lm, making.workbook(here / "a.xlsx")) == (
        f"[Sheet Prices]\n{PRICES_AS_TEXT}\n\n[Sheet Totals]\n| Sum | 7 |\n| --- | --- |"
    )


@pytest.mark.parametrize("name", ["page.html", "notes.pdf", "BMW.txt"])
def test_text_is_sent_as_it_is_whatever_its_name(lm, here, name):
    (here / name).write_text("BMW <p>Hello</p>")

    assert sent(lm, name) == "BMW <p>Hello</p>"


def test_a_vision_model_gets_the_scanned_pages_large_enough_to_read(sim, lm, here):
    text = sent(lm, pdf(here / "a.pdf", "Typed", scan, "More", scan), "eyes")

    request = sim.requests[-1]
    assert [Image.open(io.BytesIO(each)).height for each in request.history[-1].images] == [
        1600
    ] * 2
    assert request.raw["llm.prediction.vision.userMaxImageDimensionPixels"]["value"] == 1600
    assert "Typed\n\n[Page 2 is a scan, and is attached as an image]\n\n[Page 3]" in text


def test_any_other_model_gets_an_error_that_names_them(sim, lm, here):
    with pytest.raises(ops.UnsupportedError, match=r"Pages 2, 4 of a\.pdf are scans"):
        sent(lm, pdf(here / "a.pdf", "Typed", scan, "More", scan))

    assert sim.prompts == []


def test_scans_with_a_stamp_are_scans_and_a_cover_is_not(lm, here):
    with pytest.raises(ops.UnsupportedError, match="Pages 1, 2 of"):
        sent(lm, pdf(here / "a.pdf", stamped("ACME-0001"), stamped("ACME-0002")))

    text = sent(lm, pdf(here / "b.pdf", stamped("Annual report", height=500), "Text", "More"))
    assert text.startswith("[Page 1]\n[image]\nAnnual report")


def test_scans_never_go_by_the_route_that_would_shrink_them(serve, connect, here):
    sim = serve(SimModel("eyes", vision=True, reasoning=("off", "high")))
    lm, path = connect(), pdf(here / "a.pdf", scan)
    lm.chat("Go.", model="eyes", files=path, reasoning="off")
    assert sim.requests[-1].route == "sdk"

    with pytest.raises(ops.UnsupportedError, match="shrink"):
        lm.chat("Go.", model="eyes", files=path, reasoning="high")


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])
    return path


def written(path, data):
    path.write_bytes(data)
    return path


def old_office(stream):
    return b"\xd0\xcf\x11\xe0" + bytes(500) + f"{stream}\0".encode("utf-16-le")


def swollen(members):
    members["word/big.xml"] = bytes(129 * 2**20)


REFUSED = {
    "is encrypted": [
        lambda at: pdf(at / "a.pdf", "Secret", encrypt="password"),
        lambda at: written(at / "a.docx", old_office("EncryptedPackage")),
    ],
    "is damaged": [
        lambda at: cut_short(pdf(at / "a.pdf", "Text")),
        lambda at: cut_short(making.word(at / "a.docx")),
        lambda at: cut_short(making.slides(at / "a.pptx")),
        lambda at: cut_short(making.workbook(at / "a.xlsx")),
        lambda at: rewritten(making.word(at / "a.docx"), lambda m: m.pop("word/document.xml")),
        lambda at: written(at / "a.pdf", b""),
    ],
    "Save it as .docx": [lambda at: written(at / "a.doc", old_office("WordDocument"))],
    "only blank pages": [lambda at: pdf(at / "a.pdf", "")],
    "5,001 pages, and the limit is 5,000": [lambda at: pdf(at / "a.pdf", *[""] * 5001)],
    "201 scanned pages, and the limit is 200": [lambda at: pdf(at / "a.pdf", *[scan] * 201)],
    "limit is 128 MiB": [lambda at: rewritten(making.word(at / "a.docx"), swollen)],
}


@pytest.mark.parametrize(
    ("cause", "make"), [(cause, make) for cause, makers in REFUSED.items() for make in makers]
)
def test_a_file_that_cannot_be_read_says_why(lm, here, cause, make):
    path = make(here)
    with pytest.raises(ops.InvalidInputError, match=cause) as caught:
        sent(lm, path, "eyes")

    assert path.name in str(caught.value)


def test_without_the_extra_the_error_names_it_also_for_a_batch(lm, here, monkeypatch):
    pdf(here / "a.pdf", "Text")
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    with pytest.raises(ops.UnsupportedError, match=r"extra \[files\]"):
        sent(lm, "a.pdf")
    with pytest.raises(ops.UnsupportedError, match=r"extra \[files\]"):
        lm.batches.start("Go.", here, model="m")
