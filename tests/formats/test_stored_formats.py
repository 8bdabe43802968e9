"""What users stored in any released format opens, whole."""

import contextlib
import re
import sqlite3
from datetime import date
from pathlib import Path

import pytest

import lmstudio_ops as ops
from lmstudio_ops._store.schema import FORMAT
from lmstudio_ops._values import requests
from lmstudio_ops.testing import Scripted
from tests.formats import stored_work
from tests.support import until


def open_store(home):
    return contextlib.closing(sqlite3.connect(home / "store.sqlite3", isolation_level=None))


def restore(name, home, url):
    dump = Path(__file__).with_name(f"{name}.sql").read_text("utf-8")
    home.mkdir()
    with open_store(home) as db:
        db.executescript(dump.replace("SERVER_URL", url))


@pytest.fixture
def old_work(serve, home, tmp_path, monkeypatch):
    """A simulator, with a store of format 1 that holds `stored_work`."""
    sim = serve(*stored_work.MODELS, engine=Scripted(stored_work.answer, whole=True))
    restore("format_1_attachments", home, sim.url)
    monkeypatch.chdir(tmp_path)
    stored_work.write_files()
    return sim


@pytest.mark.parametrize("number", range(1, FORMAT))
def test_a_store_of_each_format_opens_and_goes_on(number, sim, connect, home):
    restore(f"format_{number}", home, sim.url)
    lm = connect()

    interrupted, failed, done = lm.tasks.list()
    assert (interrupted.status, interrupted.answer) == ("interrupted", "half ")
    assert (failed.error_type, failed.answer) == ("BadAnswerError", "not json")
    assert (done.parsed, done.stats.output_tokens) == ([1, 2], 2)
    assert [(d.status, d.model_key) for d in lm.downloads.list()] == [("completed", "acme/b")]
    assert lm.models.defaults("acme/a") == {"context_length": 512}
    session = lm.sessions.get(lm.sessions.list()[0])
    assert [(t.message, t.files) for t in session.transcript] == [
        ("one", ("plan.md",)),
        ("two", ()),
    ]

    rows = [{"text": text} for text in "xyxz"]
    batch = lm.batches.wait(lm.batches.start("row {text}", rows, model="acme/a", name="rows"))
    assert [r.answer for r in lm.batches.results(batch)] == ["row x", "row y", "row x", "ROW Z"]
    assert lm.tasks.wait(lm.tasks.resume(interrupted)).answer == "HALF DONE"
    assert lm.sessions.send(session, "three").answer == "THREE"
    assert "ship it" in sim.requests[-1].history[1].text


def test_old_work_is_moved_summed_up_and_pruned(sim, connect, home):
    restore("format_1", home, "http://attic.invalid:1234")
    lm = connect()
    moved = lm.store.move("attic.invalid:1234")
    interrupted, failed, done = lm.tasks.list(since=date(2020, 1, 1))
    (batch,) = lm.batches.list(since=date(2020, 1, 1))

    assert (batch.template, batch.quantization, moved.batches) == (None, "Q4_K_M", (batch.id,))
    assert batch.created_at.date() <= batch.finished_at.date()
    assert lm.store.usage()[0].output_tokens > batch.output_tokens > 0
    gone = lm.store.prune(older_than=date(2200, 1, 1))
    assert (set(gone.tasks), gone.batches) == ({failed.id, done.id}, (batch.id,))
    assert lm.tasks.wait(lm.tasks.resume(interrupted)).answer == "HALF DONE"


def test_no_finished_row_runs_again_even_if_files_are_worded_anew(old_work, connect, monkeypatch):
    monkeypatch.setattr(requests, "_in_fence", lambda file: f"<file>{file.text}</file>")
    lm = connect()

    for arguments in stored_work.STARTS:
        batch = lm.batches.wait(lm.batches.start(**arguments))
        assert (batch.failed, batch.done) == (0, batch.total)

    assert old_work.prompts == []


def test_finished_rows_serve_a_token_cap_that_they_do_not_reach(old_work, connect):
    lm = connect()
    for arguments in stored_work.STARTS[1:]:  # format 1 kept only a name's latest options
        batch = lm.batches.wait(lm.batches.start(**arguments | {"max_output_tokens": 3000}))
        assert batch.done == batch.total

    assert old_work.prompts == []


def test_unfinished_work_keeps_its_attachments_and_options(old_work, connect):
    lm = connect()
    lm.tasks.wait(lm.tasks.resume(lm.tasks.list()[0], tools=[stored_work.stock]))
    lm.sessions.send(lm.sessions.list()[0], "first")
    task_options = {"tools": [stored_work.stock], "system_prompt": "Be brief.", "stop": ["END"]}
    images = {"model": "acme/a", "images": ["dot.png"]}
    lm.chat("cancelled", files=["fenced.md", "empty.md"], **task_options, **images)
    lm.chat("first", files=["fenced.md"], temperature=0.5, **images)

    sent = [(request.history, request.settings) for request in old_work.requests]
    assert sent[:2] == sent[2:]


def test_a_detached_answer_that_the_class_rejects_is_counted_as_failed(old_work, connect):
    batch = connect().batches.status("tags")

    assert (batch.done, batch.failed) == (1, 1)


def test_a_failed_task_s_error_has_its_text(sim, connect, home):
    restore("format_1", home, sim.url)
    lm = connect()
    with pytest.raises(ops.JobFailedError) as caught:
        lm.tasks.wait(lm.tasks.list(status="failed")[0])

    assert caught.value.__cause__.answer == "not json"


def test_a_migrated_store_has_the_tables_of_a_new_one(sim, connect, home, tmp_path):
    def layout(folder):
        connect(home=folder).tasks.list()
        with open_store(folder) as db:
            parts = db.execute("SELECT type, name, sql FROM sqlite_master WHERE sql IS NOT NULL")
            return {
                name: db.execute(f"PRAGMA table_info({name})").fetchall()
                if kind == "table"
                else re.sub(r"\s+", " ", sql)
                for kind, name, sql in parts.fetchall()
            }

    restore("format_1", home, sim.url)
    assert layout(home) == layout(tmp_path / "new")


def test_a_store_is_not_migrated_under_an_older_process(sim, connect, home, python):
    restore("format_1", home, sim.url)
    (home / "owners").mkdir()
    code = """
        import filelock, os
        with filelock.FileLock(f"{sys.argv[1]}/{os.getpid()}-old.lock"):
            print(os.getpid())
            input()
    """
    older = python(code, home / "owners")
    pid, lm = older.stdout.readline().strip(), connect()

    with pytest.raises(ops.StoreError, match=f"older version.*pid {pid}"):
        lm.tasks.list()
    older.communicate("\n")
    assert len(lm.tasks.list()) == 3


def test_an_older_worker_is_relieved_of_its_work_and_a_new_one_goes_on(sim, connect, home, python):
    restore("format_1", home, sim.url)
    (home / "owners").mkdir()
    # As the released worker does, it stays while it owns work or its attempt is the present one.
    code = """
        import filelock, os, sqlite3
        me = f"{os.getpid()}-old"
        db = sqlite3.connect(f"{sys.argv[1]}/store.sqlite3", isolation_level=None, timeout=60)
        with filelock.FileLock(f"{sys.argv[1]}/owners/{me}.lock"):
            db.execute("UPDATE servers SET worker = ?", [me])
            unfinished = "batch IS NULL AND finished IS NULL"
            db.execute(f"UPDATE tasks SET owner = ?, detached = 1 WHERE {unfinished}", [me])
            ours = f"SELECT 1 FROM tasks WHERE {unfinished} AND owner = ?"
            (running,) = db.execute(f"SELECT id, attempt FROM tasks WHERE {unfinished} LIMIT 1")
            current = "SELECT 1 FROM tasks WHERE id = ? AND attempt = ?"
            print("working")
            while db.execute(ours, [me]).fetchall() or db.execute(current, running).fetchall():
                time.sleep(0.01)
            db.execute("UPDATE servers SET worker = NULL WHERE server = ?", [sys.argv[2]])
            time.sleep(0.3)
    """
    assert python(code, home, sim.url).stdout.readline() == "working\n"
    connect().sessions.list()

    until(lambda: sim.prompts == ["half done"])
