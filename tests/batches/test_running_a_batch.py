import asyncio
import json
import re
import sqlite3
import threading
from contextlib import closing

import attrs
import pytest

import lmstudio_ops as ops
from lmstudio_ops.testing import Answer, Scripted, SimModel
from tests.support import until, words

ROWS = [f"row {n}" for n in range(30)]


def answers(lm, batch):
    return [result.answer for result in lm.batches.results(batch)]


def picky(prompt):
    if "bad" in prompt:
        raise RuntimeError("the engine fell over")
    return prompt.upper()


def test_the_verbs_of_a_batch(sim, connect_each, tmp_path):
    lm = connect_each()
    started = lm.batches.start("Say {text}", ROWS, model="acme/a", name="n")
    assert (started.name, started.total) == ("n", 30)
    seen = list(lm.batches.watch(started))
    assert [each.done for each in seen] == sorted(each.done for each in seen)
    batch = lm.batches.wait("n")
    assert batch == seen[-1] == lm.batches.status(started.id) == lm.batches.list()[0]
    assert (batch.status, batch.done, batch.failed) == ("done", 30, 0)
    results = list(lm.batches.results(batch))
    assert [(r.index, r.row, r.answer, r.model, r.host) for r in results] == [
        (n, {"text": row}, f"SAY ROW {n}", "acme/a", sim.url) for n, row in enumerate(ROWS)
    ]
    assert list(lm.batches.results(batch, first=28)) == results[28:]
    assert lm.batches.export(batch, tmp_path / "a.jsonl").read_text().count("\n") == 30
    assert (sim.loads, len(sim.prompts)) == (["acme/a"], 30)
    assert sim.peak_active <= 4
    lm.batches.delete(batch)
    assert lm.batches.list() == []


@pytest.mark.parametrize("verb", ["status", "wait", "cancel", "retry_failed", "delete"])
def test_an_unknown_batch_is_not_found(lm, verb):
    for name in ("nothing", "b_12"):
        with pytest.raises(ops.NotFoundError, match="no batch"):
            getattr(lm.batches, verb)(name)


def test_delete_refuses_a_running_batch_and_leaves_no_text(sim, lm, home):
    sim.hold()
    batch = lm.batches.start("{text}", ["very private"], model="acme/a")
    with pytest.raises(ops.BusyError):
        lm.batches.delete(batch)
    sim.release()
    lm.batches.delete(lm.batches.wait(batch))
    assert not any(b"private" in path.read_bytes().lower() for path in home.glob("store*"))


def test_results_can_be_read_while_it_runs(serve, connect):
    gate = threading.Event()
    sim = serve(SimModel("acme/a", parallel=1), script=lambda p: p if p != "b" else gate.wait() * p)
    lm = connect()
    batch = lm.batches.start("{text}", ["a", "b", "c"], model="acme/a")
    try:
        until(lambda: "b" in sim.prompts)
        results = [(r.status, r.answer) for r in lm.batches.results(batch)]
        now = lm.batches.status(batch)
    finally:
        gate.set()
    assert results == [("done", "a"), ("running", ""), ("queued", "")]
    assert (now.phase, now.done) == ("answering", 1)
    assert now.rows_per_second > 0 < now.eta_seconds


def test_results_keep_their_order_across_pages(sim, lm):
    sim.hold()
    batch = lm.batches.start("{text}", (f"n {n}" for n in range(4500)), model="acme/a")
    assert [r.row["text"] for r in lm.batches.results(batch)] == [f"n {n}" for n in range(4500)]


def test_a_bad_row_fails_alone_and_can_be_retried(serve, connect_each):
    sim = serve(script=picky)
    lm = connect_each()
    rows = ["a", "bad", words(5000), " ", "z"]
    batch = lm.batches.wait(lm.batches.start("{text}", rows, model="acme/a"))
    assert (batch.status, batch.done, batch.failed) == ("done", 2, 2)
    kinds = [None, "ServerError", "ContextOverflowError", None, None]
    assert [r.error_type for r in lm.batches.results(batch)] == kinds
    batch = lm.batches.wait(lm.batches.retry_failed(batch))
    assert (batch.done, batch.failed) == (2, 2)
    assert sim.prompts.count("bad") == 6  # three times in each run, to rule out the server


def test_rows_that_were_too_long_run_when_given_more_context(sim, lm):
    lm.models.load("acme/a")
    rows, options = ["a", words(3000)], {"model": "acme/a", "name": "n"}
    assert lm.batches.wait(lm.batches.start("{text}", rows, **options)).failed == 1
    again = lm.batches.start("{text}", rows, **options, context_length=8192, reload=True)
    assert lm.batches.wait(again).done == 2
    assert sim.prompts.count("a") == 1


@pytest.mark.parametrize("blanks", [0, 12])
def test_it_stops_when_the_first_rows_all_fail_and_goes_on_if_told_to(serve, connect, blanks):
    sim = serve(SimModel("acme/a", parallel=1), script=picky)
    lm = connect()
    rows = [""] * blanks + [f"bad {n}" for n in range(15)] + ROWS
    with pytest.raises(ops.JobFailedError, match=r"first 10 rows all failed.*fell over") as caught:
        lm.batches.wait(lm.batches.start("{text}", rows, model="acme/a", name="n"))
    assert (caught.value.value.status, caught.value.value.failed) == ("failed", 10)
    assert not set(sim.prompts) & set(ROWS)
    with pytest.raises(ops.JobFailedError, match="first 10 rows"):
        lm.batches.wait(lm.batches.retry_failed("n"))
    assert lm.batches.wait(lm.batches.start("{text}", rows, model="acme/a", name="n")).done == 30


def test_every_row_runs_on_each_model_with_one_load_each(serve, connect):
    models = [SimModel(f"acme/{n}", size_bytes=4 * 10**9, tokens_per_second=900) for n in "abc"]
    sim = serve(*models, memory_bytes=6 * 10**9)
    lm, keys = connect(), ["acme/c", "acme/a", "acme/b"]
    batch = lm.batches.wait(lm.batches.start("{text}", ROWS, model=keys))
    assert sim.loads == keys
    assert [(s.model, s.done, s.failed) for s in batch.summary] == [(k, 30, 0) for k in keys]
    assert all(s.tokens_per_second > 0 and s.time_to_first_token_seconds for s in batch.summary)
    order = [(r.index, r.model) for r in lm.batches.results(batch)]
    assert order == [(n, key) for n in range(30) for key in keys]


def test_a_model_that_cannot_load_does_not_stop_the_others(serve, connect):
    serve(SimModel("acme/x", load_error="no such runtime"), SimModel("acme/a"))
    lm = connect()
    with pytest.raises(ops.JobFailedError, match="no such runtime") as caught:
        lm.batches.wait(lm.batches.start("{text}", ROWS, model=["acme/x", "acme/a"]))
    assert [(s.done, s.failed) for s in caught.value.value.summary] == [(0, 0), (30, 0)]


@pytest.mark.parametrize(
    ("model", "error"),
    [
        ([], ops.InvalidInputError),
        (["acme/a", "b"], ops.NotFoundError),
        (["acme/a", "acme/e"], ops.InvalidInputError),
    ],
)
def test_the_models_are_checked_first(lm, model, error):
    with pytest.raises(error):
        lm.batches.start("{text}", ROWS, model=model)
    assert lm.batches.list() == []


def test_an_outage_fails_no_row(sim, lm):
    sim.hold()
    batch = lm.batches.start("{text}", ROWS, model="acme/a")
    until(lambda: sim.held == 4)
    sim.stop()
    until(lambda: lm.batches.status(batch).phase == "waiting for the server")
    sim.release()
    sim.start()
    assert answers(lm, lm.batches.wait(batch)) == [row.upper() for row in ROWS]


@pytest.mark.not_under_wine
def test_a_schema_gives_objects(serve, connect):
    @attrs.frozen
    class Label:
        label: str

    serve(script=lambda prompt: json.dumps({"label": prompt}))
    lm = connect()
    batch = lm.batches.wait(lm.batches.start("{text}", ["a", "b"], model="acme/a", schema=Label))
    assert [r.parsed for r in lm.batches.results(batch)] == [Label("a"), Label("b")]


def test_tools_run_and_another_client_must_bring_them(serve, connect):
    def script(request):
        if request.tool_results:
            return str(request.tool_results[0])
        return Answer(tool_calls=[("double", {"n": int(request.prompt)})])

    def double(n: int) -> int:
        """Double a number."""
        return 2 * n

    sim = serve(engine=Scripted(script, whole=True))
    first, second = connect(), connect()
    sim.hold_loads()
    batch = first.batches.start("{text}", ["1", "4"], model="acme/a", tools=[double])
    first.batches.cancel(batch)
    sim.release()
    with pytest.raises(ops.InvalidInputError, match="tools="):
        second.batches.retry_failed(batch)
    second.batches.wait(second.batches.retry_failed(batch, tools=[double]))
    assert answers(second, batch) == ["2", "8"]
    with pytest.raises(ops.InvalidInputError, match="detach"):
        first.batches.start("{text}", ["1"], model="acme/a", tools=[double], detach=True)


def test_the_bar_shows_done_failed_and_rate(serve, connect, capsys):
    serve(SimModel("acme/a", parallel=1, tokens_per_second=50), script=picky)
    lm = connect()
    lm.batches.wait(lm.batches.start("{text}", [*ROWS, "bad"], model="acme/a"), progress=True)
    assert re.search(r"30/31 done, 1 failed, [\d.]+/(s|min)", capsys.readouterr().err)


@pytest.mark.parametrize("error", [KeyError("mine"), OSError("mine"), sqlite3.Error("mine")])
def test_a_generators_own_error_reaches_the_caller(sim, connect_each, error):
    def rows():
        yield "a"
        raise error

    lm = connect_each()
    with pytest.raises(type(error)) as caught:
        lm.batches.start("{text}", rows(), model="acme/a")
    assert caught.value is error
    assert (lm.batches.list(), sim.prompts) == ([], [])


def cursor(database):
    database.row_factory = sqlite3.Row
    return database.execute("SELECT 'a' AS text UNION SELECT 'b'")


def test_rows_are_read_on_the_callers_thread(lm):
    with closing(sqlite3.connect(":memory:")) as database:
        batch = lm.batches.start("{text}", cursor(database), model="acme/a")
    assert answers(lm, lm.batches.wait(batch)) == ["A", "B"]


def test_the_async_face_reads_them_on_its_own(sim):
    async def main():
        async with ops.AsyncClient() as lm:
            with closing(sqlite3.connect(":memory:")) as database:
                batch = await lm.batches.start("{text}", cursor(database), model="acme/a")
            return await lm.batches.wait(batch)

    assert asyncio.run(main()).done == 2


def test_one_batch_feeds_the_next(lm):
    first = lm.batches.wait(lm.batches.start("{text}", ["a", "b"], model="acme/a"))
    rows = (result.answer for result in lm.batches.results(first))
    second = lm.batches.wait(lm.batches.start("{text}!", rows, model="acme/a"))
    assert answers(lm, second) == ["A!", "B!"]


def test_an_instance_serves_as_the_model(sim, lm):
    batch = lm.batches.start("{text}", ["a"], model=lm.models.load("acme/a"))

    assert lm.batches.wait(batch).done == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"detach": "false"}, "True or False"),
        ({"attach": "false"}, "True or False"),
        ({"rows": "a\0.csv"}, "not a path"),
        pytest.param(
            {"allowed_folders": ["\ud800"]},
            "not a path",
            marks=pytest.mark.skipif("sys.platform == 'win32'", reason="Windows has such names"),
        ),
    ],
)
def test_an_argument_that_would_be_misread_is_refused(sim, lm, arguments, message):
    with pytest.raises(ops.InvalidInputError, match=message):
        lm.batches.start("{text}", model="acme/a", **{"rows": ["a"]} | arguments)


def test_a_file_is_limited_by_its_rows_and_not_its_lines(sim, lm, tmp_path, monkeypatch):
    monkeypatch.setattr("lmstudio_ops._inputs.rows.MAX_ROWS", 3)
    rows = tmp_path / "rows.csv"

    rows.write_text('text\n"a\nb"\n\nc\nd\n')
    assert lm.batches.start("{text}", rows, model="acme/a").total == 3
    rows.write_text("text\na\nb\nc\nd\n")
    with pytest.raises(ops.InvalidInputError, match="more than 3 rows"):
        lm.batches.start("{text}", rows, model="acme/a")
