"""A call that is refused has changed nothing, and what a deleted job was given is let go of."""

import dataclasses
import functools
import gc
import weakref

import pytest

import lmstudio_ops as ops
from lmstudio_ops.testing import Answer, Scripted, SimModel
from tests.support import TOKEN, until

ROWS = [f"row {n}" for n in range(8)]


def look_up(text: str, suffix: str = "found") -> str:
    """Look it up."""
    return f"{text} {suffix}"


def other(text: str) -> str:
    """Do something else."""
    return "wrong"


def call_once(request):
    if request.tool_results:
        return request.tool_results[0]
    return Answer("one moment", tool_calls=[("look_up", {"text": request.prompt})])


@pytest.fixture
def sim(serve):
    return serve(SimModel("acme/a"), engine=Scripted(call_once, whole=True))


@pytest.mark.parametrize(
    "refused",
    [
        {"tools": [other], "model": "acme/typo"},
        {"tools": [other], "rows": [{"no": "such column"}]},
        {"tools": [functools.partial(look_up, suffix="wrong")], "rows": [{"no": "such column"}]},
    ],
    ids=["a mistyped model", "a bad row", "a tool that is described alike"],
)
def test_a_refused_start_leaves_a_running_batch_its_tools(sim, lm, refused):
    tool = functools.partial(look_up, suffix="found")
    start = {"template": "{text}", "rows": ROWS, "model": "acme/a", "name": "n", "tools": [tool]}
    sim.hold()
    batch = lm.batches.start(**start)
    until(lambda: sim.held)

    with pytest.raises(ops.OpsError):
        lm.batches.start(**start | refused)
    sim.release()

    results = lm.batches.results(lm.batches.wait(batch))
    assert [result.tool_calls[0].result for result in results] == [f"{row} found" for row in ROWS]


@pytest.mark.not_under_wine
def test_a_refused_start_leaves_a_running_batch_its_hosts_tokens(serve, connect):
    guarded, plain = serve(token=TOKEN), serve()
    lm = connect()
    guarded.hold()
    batch = lm.batches.start("{text}", ROWS, model="acme/a", name="n", hosts={guarded.url: TOKEN})
    with pytest.raises(ops.BusyError):
        lm.batches.start("{text}", ROWS, model="acme/a", name="n", hosts=[plain.url])
    guarded.release()

    assert lm.batches.wait(lm.batches.retry_failed(batch)).done == len(ROWS)


@pytest.mark.not_under_wine
def test_a_change_of_context_does_not_strand_the_rows_on_hosts(serve, connect):
    host = serve()
    lm = connect()
    start = functools.partial(lm.batches.start, "{text}", ROWS, model="acme/a", name="n")
    host.hold()
    start(hosts=[host.url])
    until(lambda: host.held == 4)
    batch = start(hosts=[host.url], context_length=1000)
    host.release()

    assert lm.batches.wait(batch).done == len(host.prompts) == len(ROWS)


def cancelled_task(sim, lm, tool, **where):
    sim.hold()
    return lm.tasks.cancel(lm.tasks.start("a", tools=[tool], **where))


def delete_task(sim, lm, tool):
    lm.tasks.delete(cancelled_task(sim, lm, tool, model="acme/a"))


def delete_session(sim, lm, tool):
    session = lm.sessions.start("acme/a", tools=[tool])
    cancelled_task(sim, lm, tool, session=session)
    lm.sessions.delete(session)


def delete_batch(sim, lm, tool, name=None):
    batch = lm.batches.wait(
        lm.batches.start("{text}", ["a"], model="acme/a", tools=[tool], name=name)
    )
    if name:
        lm.batches.wait(
            lm.batches.start("{text}", ["a"], model="acme/a", name=name, tools=[look_up])
        )
    lm.batches.delete(batch)


def finish_task(sim, lm, tool):
    lm.tasks.wait(lm.tasks.start("a", model="acme/a", tools=[tool]))


def refuse_task(sim, lm, tool):
    with pytest.raises(ops.InvalidInputError):
        lm.tasks.start("a", model="acme/a", tools=[tool], detach=True)


@pytest.mark.parametrize(
    "work",
    [
        *(delete_task, delete_session, delete_batch, finish_task, refuse_task),
        functools.partial(delete_batch, name="n"),
    ],
)
def test_tools_are_released(sim, lm, work):
    tool = functools.partial(look_up, suffix="found")
    reference = weakref.ref(tool)
    work(sim, lm, tool)
    del tool

    until(lambda: gc.collect() is not None and reference() is None, seconds=20)


@pytest.mark.not_under_wine
def test_the_worker_writes_no_output_for_a_class_that_it_lacks(serve, connect, tmp_path):
    @dataclasses.dataclass
    class Label:
        text: str
        count: int = 5

    serve(script=lambda prompt: '{"text": "a"}' if prompt == "good" else "{}")
    lm, path = connect(), tmp_path / "out.csv"
    given = {"rows": ["good", "bad"], "model": "acme/a", "schema": Label, "output": path}
    with pytest.raises(ops.InvalidInputError, match="lacks the schema's class"):
        lm.batches.start("{text}", **given, detach=True)

    batch = lm.batches.wait(lm.batches.start("{text}", **given))
    written = path.read_bytes()
    with pytest.raises(ops.JobFailedError, match="lacks the schema's class"):
        lm.batches.wait(lm.batches.retry_failed(batch, detach=True))
    assert path.read_bytes() == written
