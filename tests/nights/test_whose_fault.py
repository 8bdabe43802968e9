"""A row fails only for its own fault."""

import asyncio
import json
import logging
import time

import pytest

import lmstudio_ops as ops
from lmstudio_ops._jobs import health
from lmstudio_ops._jobs.work_models import WorkModels
from lmstudio_ops.testing import Answer, SimModel
from tests.support import until, words

ROWS = [f"row {n}" for n in range(100)]
LABEL = {"type": "object", "properties": {"label": {"type": "string"}}, "required": ["label"]}
SYMPTOMS = {
    "errors": lambda prompt: 1 / 0,
    "empty answers": lambda prompt: "",
    "broken answers": lambda prompt: Answer("half", stop_reason="failed"),
    "only short prompts": lambda prompt: 1 / 0 if "row" in prompt else "Hello.",
}


def start(lm, rows=ROWS, **options):
    return lm.batches.start("{text}", rows, model="acme/a", **options)


def answers(lm, batch):
    return [row.answer for row in lm.batches.results(lm.batches.wait(batch))]


def paused(manager, job):
    return until(lambda: (now := manager.status(job)).waiting_for and now)


@pytest.mark.parametrize(
    ("symptom", "how"),
    [*((name, "attached") for name in SYMPTOMS), ("errors", "detached"), ("errors", "hosts")],
)
def test_a_sick_server_pauses_the_batch_and_fails_no_row(serve, connect, sickness, symptom, how):
    sickness.symptom, sickness.begins_at = SYMPTOMS[symptom], "row 30"
    sim = serve(script=sickness)
    lm = connect()
    batch = start(lm, detach=how == "detached", hosts=[sim.url] if how == "hosts" else None)
    now = paused(lm.batches, batch)

    assert (now.phase, now.failed, "to answer again" in now.waiting_for) == (
        "waiting for the server",
        0,
        True,
    )
    if how != "hosts":
        until(lambda: {row.status for row in lm.batches.results(batch)} == {"done", "queued"})
    sickness.now.clear()
    assert answers(lm, batch) == [row.upper() for row in ROWS]


def test_a_server_that_is_sick_from_the_start_costs_a_task_nothing(
    serve, connect, sickness, patient
):
    sickness.now.set()
    serve(script=sickness)
    lm = connect()
    tasks = [lm.tasks.start(row, model="acme/a") for row in ROWS[:8]]
    now = paused(lm.tasks, tasks[-1])

    assert (now.status, now.phase) == ("queued", "waiting for the server")
    assert "ZeroDivisionError" in now.waiting_for
    sickness.now.clear()
    assert [lm.tasks.wait(task).answer for task in tasks] == [row.upper() for row in ROWS[:8]]


def test_a_row_that_meets_two_passing_faults_does_not_fail(serve, connect):
    faults = ["", ""]
    serve(script=lambda prompt: faults.pop() if prompt == "row 5" and faults else prompt)
    lm = connect()

    assert answers(lm, start(lm, ROWS[:10])) == ROWS[:10]


def test_one_probe_that_is_long_on_its_way_does_not_end_the_patience(serve, connect, monkeypatch):
    waits = [0, 0, 0.6]  # of the row and of two probes, which all fail

    def script(prompt):
        if waits:
            time.sleep(waits.pop(0))
            return ""
        return prompt

    monkeypatch.setattr(health, "PATIENCE_SECONDS", 0.5)
    serve(script=script)
    lm = connect()

    assert answers(lm, start(lm, ["row"])) == ["row"]


def test_a_fault_that_ends_before_the_probe_fails_no_row(lm, sim):
    sim.fail_requests("Compute error.", times=6, every=15)

    assert answers(lm, start(lm)) == [row.upper() for row in ROWS]


def test_bad_rows_in_a_row_fail_and_the_batch_goes_on(serve, connect, caplog):
    serve(script=lambda prompt: 1 / 0 if "bad" in prompt else "" if "mute" in prompt else prompt)
    lm = connect()
    rows = [*ROWS[:5], *(f"bad {n}" for n in range(20)), "mute", words(5000), *ROWS[5:10]]
    with caplog.at_level(logging.WARNING, "lmstudio_ops"):
        batch = lm.batches.wait(start(lm, rows, name="n"))

    assert (batch.done, batch.failures) == (
        10,
        {"ServerError": 20, "BadAnswerError": 1, "ContextOverflowError": 1},
    )
    assert caplog.messages == [
        "22 of the 32 rows of n failed: 20 ServerError, 1 BadAnswerError, 1 ContextOverflowError."
    ]
    assert lm.batches.wait(start(lm, rows[20:], name="n")).failures["ServerError"] == 5
    assert lm.batches.wait(lm.batches.retry_failed("n")).failures["ServerError"] == 5


def test_a_batch_in_which_nothing_succeeds_stops_early_whatever_the_errors(serve, connect):
    sim = serve(script=lambda _: "not json")
    lm = connect()

    with pytest.raises(ops.JobFailedError, match="first 10 rows all failed"):
        lm.batches.wait(start(lm, ["a", words(5000), *ROWS], schema=LABEL))
    assert len(sim.prompts) < 20


@pytest.mark.parametrize("symptom", ["", "garbled"])
def test_a_host_that_gives_instant_nonsense_is_left_out(serve, connect, symptom):
    def label(prompt):
        return json.dumps({"label": prompt})

    bad, good = (
        serve(script=lambda _: symptom),
        serve(SimModel("acme/a", tokens_per_second=200), script=label),
    )
    lm = connect()
    batch = lm.batches.wait(start(lm, ROWS * 2, hosts=[bad.url, good.url], schema=LABEL))

    assert [row.parsed["label"] for row in lm.batches.results(batch)] == ROWS * 2
    assert len(bad.prompts) < len(ROWS)


@pytest.mark.parametrize("how", ["unloads it", "wedges it", "restarts the server"])
def test_a_row_that_crashes_the_model_fails_alone(serve, connect, how):
    def script(prompt):
        if prompt != "poison":
            return f"{prompt} and more"
        if how == "unloads it":
            sim.evict("acme/a")
        elif how == "wedges it":
            sim.break_engine("acme/a")
            raise RuntimeError("Compute error.")
        else:
            sim.drop_connections()
        return "never"

    sim = serve(SimModel("acme/a", tokens_per_second=50), script=script)
    lm = connect()
    batch = lm.batches.wait(start(lm, [*ROWS[:6], "poison", *ROWS[6:12]]))

    assert [row.row["text"] for row in lm.batches.results(batch) if row.error] == ["poison"]


@pytest.mark.parametrize(
    "fault", ["Compute error.", "Engine protocol predict request failed: fetch failed"]
)
def test_a_wedged_engine_is_reloaded_if_it_is_ours(lm, sim, monkeypatch, patient, fault):
    monkeypatch.setattr(health, "WEDGED_SECONDS", 0.1)
    lm.chat("load it", model="acme/a", context_length=2048)
    sim.break_engine("acme/a", fault)

    assert answers(lm, start(lm, ROWS[:5])) == [row.upper() for row in ROWS[:5]]
    assert (len(sim.loads), lm.models.instances()[0].context_length) == (2, 2048)


def test_an_engine_that_is_wedged_again_after_its_reload_is_reloaded_again(
    lm, sim, monkeypatch, patient
):
    monkeypatch.setattr(health, "_FIRST_RELOAD_SECONDS", 0.05)
    reload = WorkModels.reload_if_ours

    async def reload_and_wedge_once(self, job):
        await reload(self, job)
        if len(sim.loads) == 2:
            await asyncio.to_thread(sim.break_engine, "acme/a")

    monkeypatch.setattr(WorkModels, "reload_if_ours", reload_and_wedge_once)
    lm.chat("load it", model="acme/a")
    sim.break_engine("acme/a")

    assert lm.tasks.wait(lm.tasks.start("a", model="acme/a")).answer == "A"
    assert len(sim.loads) == 3


def test_a_wedged_engine_of_the_users_is_left_for_the_user(lm, sim, patient):
    sim.break_engine(sim.load("acme/a"))
    batch = start(lm, ROWS[:5])
    lm.batches.status(batch, wait=1)

    assert "Compute error" in paused(lm.batches, batch).waiting_for
    assert sim.unloads == []
    sim.evict("acme/a")
    assert lm.batches.wait(batch).done == 5


def test_a_host_that_never_answers_fails_no_row_while_another_may_wake(serve, connect):
    sick, asleep = serve(script=SYMPTOMS["errors"]), serve()
    lm = connect()
    asleep.stop()
    batch = start(lm, ROWS[:5], hosts=[sick.url, asleep.url])
    until(lambda: sick.prompts)
    now = lm.batches.status(batch, wait=2)  # well past the patience

    assert (now.failed, now.phase) == (0, "waiting for the server")
    asleep.start()
    assert answers(lm, batch) == [row.upper() for row in ROWS[:5]]


def test_a_batch_stops_early_when_no_host_ever_answers(serve, connect):
    hosts = [serve(script=SYMPTOMS["errors"]).url for _ in range(2)]
    lm = connect()

    with pytest.raises(ops.JobFailedError, match="rows all failed"):
        lm.batches.wait(start(lm, hosts=hosts))
