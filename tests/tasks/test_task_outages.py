"""Tasks while LM Studio misbehaves."""

import asyncio

import pytest

import lmstudio_ops as ops
from lmstudio_ops._scheduling import retries
from lmstudio_ops._store import sessions
from lmstudio_ops._wire import connection, rest, sdk_chat
from lmstudio_ops.testing import Answer, SimModel
from tests.support import until, words


def test_queued_tasks_wait_out_an_outage_and_say_so(serve, connect):
    sim = serve(SimModel("acme/a", parallel=2))
    lm, other = connect(), connect()
    sim.hold()
    tasks = [lm.tasks.start(f"p {n}", model="acme/a") for n in range(6)]
    until(lambda: sim.held == 2)
    sim.stop()

    for client in (lm, other):
        until(lambda c=client: {t.phase for t in c.tasks.list()} == {"waiting for the server"})
    assert {lm.tasks.status(task, wait=0.3).answer for task in tasks} == {""}
    sim.release()
    sim.start()
    assert [lm.tasks.wait(task).answer for task in tasks] == [f"P {n}" for n in range(6)]


def test_outages_spend_no_attempts_of_work_that_has_not_begun(lm, sim):
    sim.hold_loads()
    task = lm.tasks.start("hello", model="acme/a")
    for _ in range(7):
        until(lambda: sim.loading)
        sim.stop()
        until(lambda: lm.tasks.status(task).phase == "waiting for the server")
        sim.start()
    sim.release()

    assert lm.tasks.wait(task).answer == "HELLO"


@pytest.mark.parametrize(
    "fault",
    [
        lambda sim: sim.evict("acme/a"),
        lambda sim: sim.restart(),
        lambda sim: sim.drop_connections(),
        lambda sim: sim.drop_connections(mid_frame=True),
    ],
    ids=["evicted", "restarted", "dropped", "cut in mid-frame"],
)
def test_a_task_that_is_cut_off_runs_again_from_a_clean_answer(lm, sim, connect, fault):
    other = connect()
    sim.hold(after_tokens=2)
    task = lm.tasks.start("a b c d", model="acme/a")
    until(lambda: other.tasks.status(task).answer == "A B ")
    fault(sim)
    until(lambda: len(sim.prompts) == 2 and sim.held)

    assert other.tasks.status(task, wait=0.3).answer in ("", "A ", "A B ")
    sim.release()
    assert lm.tasks.wait(task).answer == "A B C D"
    assert (sim.instances, sim.duplicate_loads) == (["acme/a"], 0)


def test_tries_are_bounded(serve, connect):
    sim = serve(script=lambda prompt: sim.evict("acme/a") and prompt)
    lm = connect()
    task = lm.tasks.status(lm.tasks.start("this crashes the model", model="acme/a"), wait=60)

    assert (task.status, task.error_type) == ("failed", "ServerError")
    assert sim.prompts.count(task.prompt) == 5


def test_a_task_that_fails_on_a_well_server_keeps_its_text_and_resume_runs_it_again(serve, connect):
    answers = iter([*[Answer("half an", stop_reason="failed")] * 3, "a whole answer"])
    sim = serve(script=lambda prompt: next(answers) if prompt == "hello" else "Hello.")
    lm = connect()
    task = lm.tasks.status(lm.tasks.start("hello", model="acme/a"), wait=60)

    assert (task.status, task.answer, sim.prompts.count("hello")) == ("failed", "half an", 3)
    resumed = lm.tasks.wait(lm.tasks.resume(task))
    assert (resumed.id, resumed.answer, resumed.error) == (task.id, "a whole answer", None)


def test_a_task_can_be_cancelled_during_an_outage(lm, sim):
    sim.hold()
    task = lm.tasks.start("a b", model="acme/a")
    until(lambda: sim.held)
    sim.stop()
    until(lambda: lm.tasks.status(task).phase == "waiting for the server")

    assert lm.tasks.cancel(task).status == "cancelled"
    with pytest.raises(ops.UnreachableError):
        lm.chat("a direct call does not wait", model="acme/a")


def test_a_server_without_websockets_fails_a_task_and_does_not_hold_it(serve, connect):
    serve(websocket=False)
    lm = connect()
    task = lm.tasks.status(lm.tasks.start("hello", model="acme/a"), wait=60)

    assert (task.status, "websocket" in task.error) == ("failed", True)


def test_another_model_under_the_same_instance_id_never_answers(serve, connect):
    sim = serve(SimModel("acme/a"), SimModel("acme/b"))
    lm = connect()
    lm.chat("hello", model="acme/a")
    sim.evict("acme/a")
    sim.load("acme/b", identifier="acme/a")

    assert lm.tasks.wait(lm.tasks.start("hello", model="acme/a")).answer == "HELLO"
    assert sim.loads[-1] == "acme/a"


def test_a_frozen_server_spends_no_attempts(lm, sim, monkeypatch):
    lm.chat("load it", model="acme/a")
    monkeypatch.setattr(retries, "MAX_TRIES", 1)
    sim.hold()
    task = lm.tasks.start("a b", model="acme/a")
    until(lambda: sim.held and lm.tasks.status(task).answer)
    with monkeypatch.context() as patch:
        patch.setattr(rest, "CALL_SECONDS", 0.3)
        patch.setattr(rest, "IDLE_SECONDS", 1)
        patch.setattr(connection, "_CANCEL_SECONDS", 0.1)
        sim.hold(after_tokens=2)  # the next token starts the shorter deadline
        until(lambda: lm.tasks.status(task).answer == "A B")
        sim.freeze()
        until(lambda: lm.tasks.status(task).phase in ("waiting for the server", "finished"))
    sim.thaw()
    sim.release()

    assert lm.tasks.wait(task).answer == "A B"


def test_an_outage_just_after_a_long_prompt_is_counted_is_waited_out(serve, connect, monkeypatch):
    sim = serve(SimModel("acme/a", context_length=512), script=lambda _: "fine")
    count = sdk_chat.count_prompt

    async def count_then_stop(*arguments):
        counted = await count(*arguments)
        await asyncio.to_thread(sim.stop)
        return counted

    monkeypatch.setattr(sdk_chat, "count_prompt", count_then_stop)
    lm = connect()
    task = lm.tasks.start(words(3000), model="acme/a", reload=True)
    until(lambda: lm.tasks.status(task).phase in ("waiting for the server", "finished"))
    sim.start()

    assert lm.tasks.wait(task).answer == "fine"


def test_a_result_that_cannot_be_stored_fails_its_task(lm, monkeypatch):
    session = lm.sessions.start("acme/a")
    monkeypatch.setattr(sessions, "add_turn", lambda *_: 1 / 0)
    task = lm.tasks.status(lm.tasks.start("hello", session=session), wait=10)

    assert (task.status, task.answer) == ("failed", "HELLO")
    assert "ZeroDivisionError" in task.error
