import datetime
import sys
from decimal import Decimal
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
import xlwt
from odf import table
from odf.opendocument import OpenDocumentSpreadsheet
from odf.text import P

import lmstudio_ops as ops

DAY = datetime.datetime(2024, 3, 1, 9, 30)
TABLE = [["id", "n", "at", "text"], ["007", 1, DAY, "Café, fermé"], ["8", 2.5, DAY, "two\nlines"]]
ROWS = [dict(zip(TABLE[0], cells, strict=True)) for cells in TABLE[1:]]
LAYOUTS = {
    "clean": {"Data": TABLE},
    "title": {"Data": [["Survey, March"], [], *TABLE]},
    "title right above": {"Data": [["Text"], *TABLE]},
    "empty rows": {"Data": [[], [], TABLE[0], [], TABLE[1], [" "], TABLE[2], []]},
    "empty columns": {"Data": [[], *([None, None, *cells] for cells in TABLE)]},
    "header spaces": {"Data": [[f" {name} " for name in TABLE[0]], *TABLE[1:]]},
    "empty sheets": {"Sheet1": [], "Data": TABLE, "Sheet3": [[" "]]},
}


def save(path, sheets):
    if path.suffix != ".xls":
        with pd.ExcelWriter(path, engine="odf" if path.suffix == ".ods" else "openpyxl") as book:
            for name, rows in sheets.items():
                frame = pd.DataFrame([dict(enumerate(cells)) for cells in rows], dtype=object)
                frame.to_excel(book, sheet_name=name, header=False, index=False)
        return path
    book, dated = xlwt.Workbook(), xlwt.easyxf(num_format_str="yyyy-mm-dd hh:mm")
    for name, rows in sheets.items():
        sheet = book.add_sheet(name)
        for line, cells in enumerate(rows):
            for place, cell in enumerate(cells):
                if cell is not None:
                    sheet.write(line, place, cell, *[dated] * (cell == DAY))
    book.save(path)
    return path


@pytest.fixture
def run(lm):
    def run(rows, template="{text}", **options):
        return lm.batches.wait(lm.batches.start(template, rows, model="acme/a", **options))

    return run


@pytest.fixture
def taken(lm, run):
    return lambda *arguments, **options: [
        r.row for r in lm.batches.results(run(*arguments, **options))
    ]


@pytest.mark.parametrize("suffix", [".xlsx", ".xls", ".ods"])
def test_a_workbook_as_really_saved_gives_the_rows_of_a_clean_one(taken, tmp_path, suffix):
    found = {name: taken(save(tmp_path / f"a{suffix}", LAYOUTS[name])) for name in LAYOUTS}

    assert found == dict.fromkeys(LAYOUTS, ROWS)
    assert type(found["clean"][0]["n"]) is int


def test_one_of_several_filled_sheets_must_be_named(taken, tmp_path):
    path = save(tmp_path / "a.xlsx", {"Notes": [["text"], ["a"]], "Data": TABLE})

    assert taken(path, sheet="data") == ROWS
    with pytest.raises(ops.InvalidInputError, match="several filled sheets: 'Notes', 'Data'"):
        taken(path)
    with pytest.raises(ops.InvalidInputError, match="no sheet 'Date'"):
        taken(path, sheet="Date")


@pytest.mark.parametrize("suffix", [".xlsx", ".xls", ".ods", ".parquet"])
def test_a_damaged_file_says_so(taken, tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    pd.DataFrame(ROWS).to_parquet(path) if suffix == ".parquet" else save(path, LAYOUTS["clean"])
    for content in (path.read_bytes()[:700], b"", b"id,text\n1,a\n"):
        path.write_bytes(content)
        with pytest.raises(ops.InvalidInputError, match="cannot be read as"):
            taken(path)


def test_a_formula_is_its_saved_result_and_never_a_blank(lm, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "calculated.xlsx") as calculated:
        sheet = calculated.add_worksheet()
        sheet.write_row(0, 0, ["a", "text"])
        sheet.write(1, 0, "one")
        sheet.write_formula(1, 1, "=UPPER(A2)", None, "ONE")
    book = openpyxl.Workbook()
    for name, cell in (("Plain", "one"), ("Sums", "=UPPER(A2)")):
        sheet = book.create_sheet(name)
        sheet.append(["a", "text"]), sheet.append(["one", cell])
    book.save(tmp_path / "never.xlsx")

    def first_prompt(name, **options):
        return lm.batches.plan("{text}", tmp_path / name, model="acme/a", **options).first_prompt

    assert first_prompt("calculated.xlsx") == "ONE"
    assert first_prompt("never.xlsx", sheet="Plain") == "one"
    with pytest.raises(ops.InvalidInputError, match="cell B2 of the sheet 'Sums'"):
        first_prompt("never.xlsx", sheet="Sums")
    with pytest.raises(ops.InvalidInputError, match="cell B2 of the sheet 'Sums'"):
        lm.chat("Sum up.", model="acme/a", files=tmp_path / "never.xlsx")


def test_without_the_extra_the_error_names_it(lm, run, tmp_path, monkeypatch):
    path = save(tmp_path / "a.xlsx", LAYOUTS["clean"])
    for module in ("python_calamine", "pyarrow"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ops.UnsupportedError, match=r"lmstudio-ops\[files\]"):
        run(path)
    with pytest.raises(ops.UnsupportedError, match=r"lmstudio-ops\[files\]"):
        lm.batches.export(run(["a"]), tmp_path / "b.parquet")
    with pytest.raises(ops.UnsupportedError, match=r"lmstudio-ops\[files\]"):
        lm.batches.start("{text}", ["a"], model="acme/a", output=tmp_path / "c.parquet")


def test_text_stays_text_in_a_workbook(lm, run, taken, tmp_path):
    texts = ["007", "=1+1", "{=A1}", "http://a.example", "1e5", " a ", "<r>a & b</r>", "_x000D_"]
    row = {"id": 1234567890123456789, "n": 3, "price": Decimal("1.10"), "at": DAY, "ok": True}
    row["zoned"] = DAY.replace(tzinfo=datetime.UTC)
    path = lm.batches.export(run([row | {"text": text} for text in texts]), tmp_path / "a.xlsx")

    _, *lines = openpyxl.load_workbook(path).active.iter_rows()
    written = ["1234567890123456789", 3, 1.1, DAY, True, "2024-03-01T09:30:00+00:00", "007", "007"]
    assert [cell.value for cell in lines[0]] == [*written, None]
    assert {cells[6].data_type for cells in lines} == {"s"}
    assert [each["text"] for each in taken(path)] == texts


def test_what_excel_cannot_hold_is_an_error_and_leaves_the_old_file(lm, run, tmp_path):
    (tmp_path / "out").mkdir()
    path = tmp_path / "out" / "a.xlsx"
    path.write_bytes(b"old")
    with pytest.raises(ops.InvalidInputError, match=r"Row 1, column 'long', has 32,768.*32,767"):
        lm.batches.export(run([{"text": "a", "long": "😀" * 16_384}]), path)
    with pytest.raises(ops.InvalidInputError, match=r"16,387 columns.*16,384"):
        lm.batches.export(run([{"text": "a"} | dict.fromkeys(range(16_384), 1)]), path)

    assert [(each, each.read_bytes()) for each in path.parent.iterdir()] == [(path, b"old")]


def test_parquet_keeps_types_both_ways(lm, run, tmp_path):
    given = pd.DataFrame(ROWS).assign(
        size=pd.Categorical(["s", "l"]),
        price=[Decimal("1.10"), None],
        blob=[b"\xff", None],
        zoned=pd.to_datetime([DAY, None]).tz_localize("Europe/Paris"),
        tags=[["a"], []],
    )
    given.to_parquet(tmp_path / "in.parquet")
    batch = run(tmp_path / "in.parquet")
    frame = ops.to_frame(lm.batches.results(batch))
    written = pd.read_parquet(lm.batches.export(batch, tmp_path / "out.parquet"))

    pd.testing.assert_frame_equal(frame[given.columns], given)
    pd.testing.assert_frame_equal(written[given.columns], pd.read_parquet(tmp_path / "in.parquet"))
    assert written["answer"].tolist() == ["CAFÉ, FERMÉ", "TWO\nLINES"]


def test_a_column_of_mixed_kinds_is_text_in_parquet(lm, run, tmp_path):
    rows = [{"text": "a", "x": 1, "big": 2**70, "at": DAY.date(), "empty": {}}]
    rows.append({"text": "b", "x": "one", "big": 1, "at": DAY, "empty": {}})
    frame = pd.read_parquet(lm.batches.export(run(rows), tmp_path / "a.parquet"))

    assert frame.iloc[:, 1:5].to_numpy().tolist() == [
        ["1", str(2**70), "2024-03-01", "{}"],
        ["one", "1", DAY.isoformat(), "{}"],
    ]


def test_a_parquet_column_has_a_type_that_suits_all_its_rows(lm, run, tmp_path, monkeypatch):
    monkeypatch.setattr("lmstudio_ops._inputs.parquet._CHUNK_ROWS", 1)
    times = pd.to_datetime(["2024-01-01", "2024-07-01"]).tz_localize("Europe/Paris")
    rows = [{"text": "a", "at": times[0], "n": 2**60 + 1, "x": 1}]
    rows.append({"text": "b", "at": times[1], "n": 0.5, "x": 0.5})
    frame = pd.read_parquet(lm.batches.export(run(rows), tmp_path / "a.parquet"))

    assert frame["at"].tolist() == list(times)
    assert (frame["n"].tolist(), frame["x"].tolist()) == ([str(2**60 + 1), "0.5"], [1, 0.5])


def test_the_0_that_stands_for_a_formulas_result_is_not_taken_for_one(taken, tmp_path):
    def saved(*results):
        with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
            sheet = book.add_worksheet()
            sheet.write(0, 0, "text")
            for line, result in enumerate(results, 1):
                sheet.write_formula(line, 0, "=B1", None, result)
        return tmp_path / "a.xlsx"

    assert taken(saved(0, 5)) == [{"text": 0}, {"text": 5}]
    with pytest.raises(ops.InvalidInputError, match=r"cell A2 .* no saved result"):
        taken(saved(0, 0))


def test_a_blank_cell_leaves_its_column_its_type(lm, run, tmp_path):
    path = save(tmp_path / "a.xlsx", {"Data": [["text", "age"], ["a", 30], ["b", None]]})
    written = lm.batches.export(run(path), tmp_path / "a.parquet")

    assert pq.read_table(written)["age"].to_pylist() == [30, None]


def test_numbers_from_parquet_keep_their_types_and_their_digits(lm, run, tmp_path):
    columns = {"text": ([0.1], "float32"), "none": ([None], "int16"), "id": ([2**63], "uint64")}
    given = pa.table({name: pa.array(*column) for name, column in columns.items()})
    pq.write_table(given, tmp_path / "a.parquet")
    batch = run(tmp_path / "a.parquet")
    written = pq.read_table(lm.batches.export(batch, tmp_path / "b.parquet"))

    assert [result.answer for result in lm.batches.results(batch)] == ["0.1"]
    assert written.select(list(columns)) == given


def test_the_parts_of_a_category_are_kept(lm, run, tmp_path):
    batch = run(pd.DataFrame({"text": pd.Categorical(["word " * 50])}), split=20)
    written = pq.read_table(lm.batches.export(batch, tmp_path / "a.parquet"))

    assert "".join(written["text"].to_pylist()) == "word " * 50
    assert "".join(ops.to_frame(lm.batches.results(batch))["text"]) == "word " * 50


def test_a_gap_in_one_column_moves_no_answer(lm, run, tmp_path):
    frame = pd.DataFrame({"text": ["a", None, "c"]})
    frame.to_csv(tmp_path / "a.csv", index=False)

    for rows in (tmp_path / "a.csv", frame["text"], ["a", None, "c"]):
        results = [(result.status, result.output) for result in lm.batches.results(run(rows))]
        assert results == [("done", "A"), ("skipped", None), ("done", "C")]


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([Path("p"), Path("q")]),
        pd.MultiIndex.from_arrays([[1, 1], [2, 3]], names=["key", "key"]),
    ],
)
def test_an_index_of_paths_or_with_a_name_twice_comes_back(lm, run, index):
    frame = ops.to_frame(lm.batches.results(run(pd.DataFrame({"text": ["a", "b"]}, index))))

    assert frame.index.identical(index)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Fast\n\nGreat\n\nText\n\nToo slow\n", "the template's fields are on line 5"),
        ("太好了,谢谢\n不好,退货\n", "If each line is one text, put text above them"),
    ],
)
def test_a_list_that_could_be_a_table_loses_no_line(taken, tmp_path, text, cause):
    path = tmp_path / "a.txt"
    path.write_text(text, "utf-8")
    with pytest.raises(ops.InvalidInputError, match=cause):
        taken(path)

    path.write_text("text\n" + text, "utf-8")
    assert [row["text"] for row in taken(path)] == list(filter(None, text.splitlines()))


def save_merged(path, rows, spans, top=0, left=0):
    """`spans` has the height and width of each merged cell, by its row and column."""
    if path.suffix == ".xlsx":
        with xlsxwriter.Workbook(path) as book:
            sheet = book.add_worksheet()
            for (line, place), (height, width) in spans.items():
                first, column = top + line, left + place
                sheet.merge_range(first, column, first + height - 1, column + width - 1, "")
            for line, cells in enumerate(rows, top):
                sheet.write_row(line, left, cells)
        return path
    book, sheet = OpenDocumentSpreadsheet(), table.Table(name="Data")
    book.spreadsheet.addElement(table.Table(name="Empty"))
    book.spreadsheet.addElement(sheet)
    if top:
        sheet.addElement(table.TableRow(numberrowsrepeated=top))
        sheet.lastChild.addElement(table.TableCell())
    for line, cells in enumerate(rows):
        sheet.addElement(row := table.TableRow())
        if left:
            row.addElement(table.TableCell(numbercolumnsrepeated=left))
        for place, text in enumerate(cells):
            row.addElement(
                table.TableCell(valuetype="string") if text else table.CoveredTableCell()
            )
            if text:
                row.lastChild.addElement(P(text=text))
            for name, span in zip(("rows", "columns"), spans.get((line, place), ()), strict=False):
                row.lastChild.setAttribute(f"number{name}spanned", span)
    book.save(path)
    return path


@pytest.mark.parametrize("name", ["a.xlsx", "a.ods"])
@pytest.mark.parametrize(("top", "left"), [(0, 0), (2, 3)])
def test_merged_cells_read_as_they_are_shown(taken, tmp_path, name, top, left):
    cells = [["region", "Feedback"], [None, "text", "mark"], ["North", "a", "A"], [None, "b", "B"]]
    spans = {(0, 0): (2, 1), (0, 1): (1, 2), (2, 0): (3, 1)}
    path = save_merged(tmp_path / name, cells, spans, top, left)

    for template in ("{text}", "{region}", "{region}: {text}"):
        assert taken(path, template) == [
            {"region": "North", "text": "a", "mark": "A"},
            {"region": "North", "text": "b", "mark": "B"},
        ]
    with pytest.raises(ops.InvalidInputError, match="has several rows"):
        taken(path, "{feedback}")


@pytest.mark.parametrize("name", ["a.xlsx", "a.ods"])
def test_a_name_over_several_columns_is_no_field(taken, tmp_path, name):
    cells = [["id", "Feedback"], [None, "text", "mark"], ["x", "a", "A"]]
    path = save_merged(tmp_path / name, cells, {(0, 1): (1, 2)})

    with pytest.raises(ops.InvalidInputError, match="over several columns: 'text', 'mark'"):
        taken(path, "{feedback}")


def test_a_column_that_is_only_widened_by_merging_is_one_column(taken, tmp_path):
    cells = [["text", None, "id"], ["a", None, "x"]]
    path = save_merged(tmp_path / "a.xlsx", cells, {(0, 0): (1, 2), (1, 0): (1, 2)})

    assert [(row["text"], row["id"]) for row in taken(path)] == [("a", "x")]
