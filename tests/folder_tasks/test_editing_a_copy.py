"""Edits go to a private copy, and come back as a patch that git takes."""

import os
import random
import subprocess

import pytest

import lmstudio_ops as ops
from lmstudio_ops._folder_tasks import copies
from tests.folder_tasks.acting import (
    FIX,
    acting,
    apply,
    contents,
    git,
    make,
    model,
    read,
    write,
)


def edit(path, old, new):
    return "edit_file", {"path": path, "old_text": old, "new_text": new}


def delete(path):
    return "delete_file", {"path": path}


@pytest.mark.parametrize("repository", [None, ".", ".."])
def test_the_patch_applies_in_the_folder_and_nothing_else_changes_it(work, project, repository):
    if repository:
        git(project / repository, "init")
    before = contents(project)
    task = work(FIX, write("lib/new.py"), delete("docs/notes.md"), read("calc.py"), edit=True)

    assert contents(project) == before
    assert "a + b" in task.tool_calls[-1].result
    assert [(c.path, c.change, c.added_lines, c.removed_lines) for c in task.changes] == [
        ("calc.py", "changed", 1, 1),
        ("docs/notes.md", "deleted", 0, 1),
        ("lib/new.py", "added", 1, 0),
    ]
    apply(project, task.patch)
    del before["docs/notes.md"]
    fixed = before["calc.py"].replace(b"-", b"+")
    assert contents(project) == before | {"calc.py": fixed, "lib/new.py": b"new\n"}


@pytest.mark.parametrize("seed", range(5))
def test_any_edits_give_a_patch_that_makes_the_same_files(work, tmp_path, seed):
    draw = random.Random(seed)
    names = ["a b.txt", "é/ü.txt", "it's.txt", "-x", "a/b/c.txt", "dev/null", "#1 (2).md"]
    names += ['q"\\.txt'] if os.name != "nt" else []
    lines = ["", "one\n", "two", "-- a\n", "++ b\n", "\\ c\n", "@@\n", "é\u2028\f\n", "\n", "\0"]

    def text():
        return "".join(draw.choices(lines, k=draw.randrange(8)))

    files = {name: text().replace("\0", "") for name in draw.sample(names, 4)}
    folder = make(tmp_path / "in", files)
    calls = []
    for name in draw.choices(names, k=10):
        if name in files and draw.random() < 0.4:
            calls.append(delete(name))
            del files[name]
        else:
            files[name] = text()
            calls.append(write(name, files[name]))
    apply(folder, work(*calls, folder=folder, edit=True).patch)

    assert contents(folder) == {name: text.encode() for name, text in files.items()}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_a_file_keeps_its_encoding_line_ends_and_mode(work, project, encoding):
    make(project, {"a.txt": "café\r\ntwo\r\nthree\r\n".encode(encoding)})
    (project / "a.txt").chmod(0o755)
    mode = (project / "a.txt").stat().st_mode
    apply(project, work(edit("a.txt", "café\ntwo", "thé\n2"), edit=True).patch)

    assert (project / "a.txt").read_bytes() == "thé\r\n2\r\nthree\r\n".encode(encoding)
    assert (project / "a.txt").stat().st_mode == mode


def test_nothing_hidden_ignored_or_outside_is_written(work, project, home):
    names = [".git/hooks/pre-commit", ".env", "build/a", "new.key", "../a", "../../base/calc.py"]
    names += [str(project.parent / "a"), "node_modules/a", "", "docs", "calc.py/a", "a\nb"]
    before = contents(project.parent)
    task = work(*map(write, names), delete(".env"), delete("docs"), edit=True)

    assert all(call.failed for call in task.tool_calls)
    assert (task.patch, contents(project.parent)) == ("", before)
    assert str(home) not in "".join(call.result for call in task.tool_calls)


@pytest.mark.not_under_wine
def test_nothing_is_written_through_a_link_that_leads_out(work, project):
    make(project.parent, {"other/a.txt": "mine"})
    (project / "out").symlink_to("../other")
    (project / "same.py").symlink_to("calc.py")
    task = work(write("out/a.txt"), write("out"), delete("same.py"), write("same.py"), edit=True)

    assert [call.failed for call in task.tool_calls] == [True, True, True, False]
    assert [change.path for change in task.changes] == ["calc.py"]


def test_an_edit_that_is_not_exact_says_why_and_one_that_is_undone_leaves_nothing(work):
    undo = edit("calc.py", "a + b", "a - b")
    task = work(edit("calc.py", "a", "x"), edit("calc.py", "2\t", "x"), FIX, undo, edit=True)

    assert "3 times" in task.tool_calls[0].result
    assert "is not in calc.py" in task.tool_calls[1].result
    assert (task.patch, task.changes) == ("", ())


def test_the_copy_is_of_the_start_and_goes_with_the_task(serve, connect, project, home):
    sim = serve(model(), engine=acting(read("calc.py"), FIX))
    lm = connect()
    sim.hold_loads()
    task = lm.tasks.start("Go.", model="acme/a", folder=project, edit=True)
    (project / "calc.py").write_text("later")
    sim.release()

    assert "a - b" in lm.tasks.wait(task).tool_calls[0].result
    (base,) = home.glob("copies/*/base")
    assert contents(base).keys() == {"calc.py", "test_calc.py", "docs/notes.md"}
    lm.tasks.delete(task)
    assert contents(home / "copies") == {}


def test_a_folder_past_the_limit_is_refused_and_leaves_no_copy(lm, project, home):
    os.truncate(project / "calc.py", copies.MAX_COPY_BYTES)
    with pytest.raises(ops.InvalidInputError, match="the limit is 2,147,483,648"):
        lm.tasks.start("Go.", model="acme/a", folder=project, edit=True)
    assert (lm.tasks.list(), contents(home / "copies")) == ([], {})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_an_edit_that_begins_with_a_line_break_keeps_the_files_form(work, tmp_path, encoding):
    folder = make(tmp_path / "other", {"a.py": "\ufeffx = 1\r\ny = 2\r\n".encode(encoding)})
    apply(folder, work(edit("a.py", "\ny = 2", "\ny = 3"), folder=folder, edit=True).patch)

    assert contents(folder) == {"a.py": "\ufeffx = 1\r\ny = 3\r\n".encode(encoding)}


@pytest.mark.parametrize("seed", range(12))
def test_the_files_are_those_that_git_would_add(work, tmp_path, seed):
    lines = "* */ *.py *.log data data/ data/* data/** /src src/**/ **/b a.py data/a.py b/ ?.log"
    names = ["a.py", "a.log", "会議\u3000メモ.txt", "b/a.py"]
    files = {
        f"{folder}{name}": "x" for folder in ("", "src/", "data/", "src/data/") for name in names
    }
    choose = random.Random(seed).choice
    rules = [
        ["*", "!*/", "!*.py"],
        ["data/**", "!data/a.py"],
        *([choose(["", "!"]) + choose(lines.split()) for _ in range(5)] for _ in range(12)),
    ]
    files |= {".gitignore": "\n".join(rules[seed]), "src/.gitignore": "\n".join(rules[-1][:2])}
    folder = make(tmp_path / "other", files)
    git(folder, "init")
    added = subprocess.check_output(["git", "ls-files", "-zo", "--exclude-standard"], cwd=folder)

    listed = work(("list_files", {}), folder=folder).tool_calls[0].result
    wanted = {name for name in added.decode().split("\0") if name and ".gitignore" not in name}
    assert set(listed.split("\n")) == (wanted or {"There are no files."})
