"""Folders and globs as rows and attachments, the paths that a model sees, and bad files."""

import csv
import re
import shutil
import sys
from pathlib import Path

import pytest

import lmstudio_ops as ops
from tests.documents import making

TREE = ["a/__init__.py", "a/z.md", "a.md", "b/__init__.py", "b/deep/c.md"]
HIDDEN = [".env", ".git/config", "a/~$open.docx", "b/Thumbs.db"]


def write(folder, *names, text="same"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.fixture
def docs(here):
    return write(here / "docs", *TREE, *HIDDEN)


def names_in(answer):
    return re.findall(r'^File "(.*)":', answer, re.MULTILINE)


def run(lm, rows, template="Go.", **options):
    batch = lm.batches.start(template, rows, **{"model": "m", "name": "n"} | options)
    return list(lm.batches.results(lm.batches.wait(batch)))


GIVEN = {
    "docs": TREE,
    "docs/**/*.md": ["docs/a/z.md", "docs/a.md", "docs/b/deep/c.md"],
    "docs/*/__init__.py": ["docs/a/__init__.py", "docs/b/__init__.py"],
    "docs/b/**": ["docs/b/__init__.py", "docs/b/deep/c.md"],
    "docs/.e*": ["docs/.env"],
}


@pytest.mark.parametrize("given", GIVEN)
def test_a_folder_or_a_glob_is_its_files_in_order(docs, sim, connect_each, given):
    lm = connect_each()
    results = run(lm, given, temperature=0)

    assert [result.row for result in results] == [{"files": name} for name in GIVEN[given]]
    assert [names_in(result.answer) for result in results] == [[name] for name in GIVEN[given]]
    assert names_in(lm.chat("Go.", model="m", files=given).answer) == GIVEN[given]


def test_paths_are_seen_from_the_working_folder_or_from_the_one_that_holds_them(lm, docs, tmp_path):
    outside = write(tmp_path / "private" / "project", *TREE)
    for folder, start in ((docs, "docs/"), (outside, "")):
        paths = sorted(folder.glob("*/__init__.py"))
        expected = [f"{start}a/__init__.py", f"{start}b/__init__.py"]
        assert names_in(lm.chat("Go.", model="m", files=paths).answer) == expected
        for rows in (paths, iter(paths)):
            results = run(lm, rows, name=None)
            assert [names_in(result.answer)[0] for result in results] == expected
            assert [result.row["files"] for result in results] == expected


def test_an_export_has_the_path_as_plain_text(lm, docs):
    run(lm, docs)
    with lm.batches.export("n", "out.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["files"] for row in csv.DictReader(file)] == TREE
    with pytest.raises(ops.InvalidInputError, match="attached to the batch"):
        lm.batches.export("n", docs / "a.md", format="csv")


def test_nothing_runs_again_from_another_folder_or_after_a_move(sim, lm, docs, monkeypatch):
    run(lm, [docs / name for name in TREE])
    monkeypatch.chdir(docs / "b")
    run(lm, [docs / name for name in TREE])
    monkeypatch.chdir(docs.parent)
    results = run(lm, shutil.move(docs, docs.with_name("moved")))

    assert len(sim.prompts) == len(TREE)
    assert [names_in(result.answer) for result in results] == [[f"docs/{name}"] for name in TREE]


def test_equal_files_keep_their_own_answers_as_others_come_and_go(sim, lm, here):
    folder = write(here / "p", "b/__init__.py", "d/__init__.py")
    run(lm, folder, temperature=0)
    write(folder, "a/__init__.py", "c/__init__.py")
    shutil.rmtree(folder / "b")
    results = run(lm, folder, temperature=0)

    assert [names_in(result.answer)[0] for result in results] == [r.row["files"] for r in results]
    assert len(sim.prompts) == 4


def test_a_file_that_cannot_be_read_fails_its_own_row_and_runs_once_mended(sim, lm, here):
    folder = write(here / "docs", "z.txt")
    for number in range(12):
        (folder / f"{number:02}.pdf").write_bytes(b"%PDF-1.7 and no more")
    plan = lm.batches.plan("Go.", folder, model="m", name="n")
    assert (plan.to_run, "12 of 13" in plan.warnings[0]) == (1, True)
    *bad, good = run(lm, folder)

    assert (good.status, lm.batches.status("n").failures) == ("done", {"InvalidInputError": 12})
    assert all(f"{each.row['files']} is damaged" in each.error for each in bad)
    assert lm.batches.wait(lm.batches.retry_failed("n")).failed == 12

    making.pdf(folder / "03.pdf", "Mended")
    results = run(lm, folder)
    assert ("Mended" in results[3].answer, lm.batches.status("n").failed) == (True, 11)
    assert len(sim.prompts) == 2


def test_a_missing_file_fails_its_row_unless_all_are_missing(lm, docs):
    rows = [{"files": "docs/a.md"}, {"files": "docs/gone.md"}]
    assert [result.status for result in run(lm, rows)] == ["done", "failed"]

    with pytest.raises(ops.InvalidInputError, match=r"no file.*only data"):
        run(lm, [{"files": "3"}, {"files": "7"}])
    assert lm.batches.status("n").done == 1


def test_scans_and_photos_fail_only_on_the_model_that_cannot_see(sim, lm, here):
    making.pdf(here / "a.pdf", "Typed", making.scan)
    (here / "b.png").write_bytes(making.photo("PNG"))
    making.word(here / "c.docx")
    for _ in range(2):
        results = run(lm, here, model=["m", "eyes"])
        assert [result.status for result in results] == ["failed", "done"] * 2 + ["done"] * 2
        assert "Page 2 of a.pdf is a scan" in results[0].error

    assert len(sim.prompts) == 4


def test_starting_again_converts_only_what_has_changed(sim, lm, connect, here, monkeypatch):
    folder = write(here / "docs", "a.txt")
    making.pdf(folder / "b.pdf", "Old")
    making.word(folder / "c.docx")
    shared = making.slides(here / "shared.pptx")
    (folder / "d.bmp").write_bytes(making.photo("BMP"))
    run(lm, folder, model="eyes", files=shared, sample=1)
    making.pdf(folder / "b.pdf", "New")
    for library in ("docx2python", "pptx", "PIL.ImageOps"):
        monkeypatch.setitem(sys.modules, library, None)
    results = run(connect(), folder, "Another question.", model="eyes", files=shared)

    assert [result.status for result in results] == ["done"] * 4
    assert ("New" in results[1].answer, "Acme Ltd" in results[2].answer) == (True, True)


def test_deleting_the_batch_takes_the_converted_text_with_it(lm, here, home):
    making.pdf(here / "a.pdf", "Zanzibar")
    run(lm, here)
    lm.batches.delete("n")

    assert not any(b"Zanzibar" in file.read_bytes() for file in home.glob("store.*"))


def test_links_that_lead_out_of_the_folder_are_not_read(sim, lm, docs, tmp_path):
    secret = write(tmp_path / "secret", "key.txt", text="hunter2")
    (docs / "file.txt").symlink_to(secret / "key.txt")
    (docs / "folder").symlink_to(secret)
    (docs / "hidden.txt").symlink_to(docs / ".env")
    (docs / "loop").symlink_to(docs)
    (docs / "inside.md").symlink_to(docs / "a.md")
    failed = [result for result in run(lm, docs) if result.error]

    assert [each.row["files"] for each in failed] == ["file.txt", "folder", "hidden.txt"]
    assert all("is a link" in each.error for each in failed)
    with pytest.raises(ops.InvalidInputError, match="is a link"):
        lm.chat("Go.", model="m", files="docs/*.txt")
    assert "hunter2" not in "".join(sim.prompts)


def test_allowed_folders_hold_for_a_folder(lm, docs):
    with pytest.raises(ops.InvalidInputError, match="outside the folders"):
        run(lm, docs, allowed_folders=[docs / "a"])


@pytest.mark.parametrize(
    ("given", "cause"), [("empty", "no file in"), ("*.csv", "No file matches")]
)
def test_nothing_to_read_is_an_error(lm, here, given, cause):
    write(here / "empty", ".hidden")
    with pytest.raises(ops.InvalidInputError, match=cause):
        run(lm, given)


def test_a_name_with_brackets_is_no_glob(lm, here):
    write(here, "[a] plan.md", "[b]/x.md")

    assert names_in(lm.chat("Go.", model="m", files=["[a] plan.md", "[b]"]).answer) == [
        "[a] plan.md",
        "x.md",
    ]


def test_strings_that_are_all_paths_get_a_warning(lm, docs, caplog):
    paths = [str(path) for path in Path("docs").glob("**/*.md")]
    (warning,) = lm.batches.plan("Sum up {text}", paths, model="m").warnings
    run(lm, paths, "Sum up {text}")

    assert ("only the names" in warning, caplog.messages) == (True, [warning])
    assert lm.batches.plan("Sum up {text}", [*paths, "Hello"], model="m").warnings == ()


def test_two_folders_with_one_name_in_each_are_told_apart(lm, here):
    for year in ("2023", "2024"):
        (here / year).mkdir()
        (here / year / "report.txt").write_text("Fine.")

    answer = lm.chat("Go.", model="m", files=["2023", "2024"]).answer

    assert '"2023/report.txt"' in answer
    assert '"2024/report.txt"' in answer


def test_an_export_as_rows_attaches_no_namesake(lm, here):
    (here / "manual").mkdir()
    (here / "manual/README.md").write_text("The one meant.")
    (here / "README.md").write_text("A namesake.")
    first = lm.batches.wait(lm.batches.start("Go.", "manual", model="m"))
    with pytest.raises(ops.InvalidInputError, match=r"in which 'README\.md' was .*manual"):
        lm.batches.start("Again.", lm.batches.export(first, "out.csv"), model="m")

    rows = lm.batches.export(first, "manual/out.csv")
    again = lm.batches.wait(lm.batches.start("Again.", rows, model="m"))

    (result,) = lm.batches.results(again)
    assert "The one meant." in result.answer


def test_an_image_among_paths_of_documents_fails_alone(lm, here):
    (here / "a.txt").write_text("Text.")
    (here / "b.png").write_bytes(making.photo("PNG"))
    batch = lm.batches.wait(lm.batches.start("Go.", [here / "a.txt", here / "b.png"], model="m"))

    assert [result.status for result in lm.batches.results(batch)] == ["done", "failed"]
