"""Models that vanish, expire, or turn into others while there is work."""

import asyncio
import contextlib
import signal
import subprocess
import sys

import pytest

import lmstudio_ops as ops
from lmstudio_ops._scheduling import policy
from lmstudio_ops._store import owners
from lmstudio_ops._values.leases import ROW
from lmstudio_ops.testing import Scripted, SimModel
from tests.support import suspend, until, words

GB = 10**9
LONG = [words(5000, f"w{n}") for n in range(12)]
SETTINGS = {"context_length": 32768, "parallel": 2, "gpu": 0.5}
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


@pytest.fixture
def roomy(serve):
    return serve(SimModel("m", max_context_length=32768), script=lambda prompt: "fine then")


def held_half_way(lm, sim, rows=LONG, **options):
    """A batch of which some rows are done, and the next are parked in mid-answer."""
    options = {"model": "m", "name": "n"} | options
    lm.batches.wait(lm.batches.start("{text}", rows[:2], **options))
    sim.hold()
    batch = lm.batches.start("{text}", rows, **options)
    until(lambda: sim.held)
    return batch


@pytest.mark.parametrize("event", ["restart", "eviction"])
@pytest.mark.parametrize("loader", ["load", "use", "the app", "a host's app"])
def test_a_model_returns_with_the_settings_that_the_work_ran_on(roomy, connect, loader, event):
    lm = connect()
    with contextlib.ExitStack() as block:
        if loader == "load":
            lm.models.load("m", **SETTINGS)
        elif loader == "use":
            block.enter_context(lm.models.use("m", **SETTINGS))
        else:
            roomy.load("m", **SETTINGS)
        batch = held_half_way(lm, roomy, hosts=[roomy.url] if "host" in loader else None)
        roomy.restart() if event == "restart" else roomy.evict("m")
        roomy.release()

        assert lm.batches.wait(batch).done == len(LONG)
    [instance] = lm.models.instances()
    assert {name: getattr(instance, name) for name in SETTINGS} == SETTINGS


def test_so_it_does_for_tasks_for_a_later_run_and_inside_use(roomy, connect):
    lm = connect()
    roomy.load("m", **SETTINGS)
    lm.batches.wait(lm.batches.start("{text}", LONG[:2], model="m", name="n"))
    roomy.hold()
    tasks = [lm.tasks.start(text, model="m") for text in LONG]
    until(lambda: roomy.held)
    roomy.restart()
    roomy.release()
    assert {lm.tasks.wait(task).context_length for task in tasks} == {32768}

    roomy.restart()
    later = connect()
    assert later.batches.wait(later.batches.start("{text}", LONG, model="m", name="n")).failed == 0
    with lm.models.use("m", context_length=16384, replace=True):
        roomy.evict("m")
        assert lm.chat(LONG[0], model="m").context_length == 16384


def test_no_row_fails_when_another_program_brings_it_back_smaller(roomy, connect):
    lm = connect()
    roomy.load("m", identifier="large", **SETTINGS)
    batch = held_half_way(lm, roomy)
    roomy.load("m")
    roomy.evict("large")
    roomy.release()

    with pytest.raises(ops.JobFailedError, match=r"32768 tokens.*loaded with 4096") as caught:
        lm.batches.wait(batch)
    assert caught.value.value.failed == 0


def test_a_reload_that_fails_is_waited_out(serve, connect):
    class Flaky(Scripted):
        is_broken = False

        async def load(self, model):
            if self.is_broken:
                raise RuntimeError("The card is busy")

    engine = Flaky(str.upper)
    sim = serve(SimModel("m"), engine=engine)
    lm = connect()
    batch = held_half_way(lm, sim, list("abcdefgh"))
    engine.is_broken = True
    sim.evict("m")
    sim.release()

    assert "The card is busy" in until(lambda: lm.batches.status(batch).waiting_for)
    engine.is_broken = False
    assert (lm.batches.wait(batch).done, lm.batches.status(batch).waiting_for) == (8, None)


def test_another_clients_old_use_block_is_waited_out(serve, connect, monkeypatch):
    monkeypatch.setitem(policy.TURN_SECONDS, ROW, 0.1)
    serve(*(SimModel(key, size_bytes=4 * GB) for key in "ab"), memory_bytes=6 * GB)
    holder, lm = connect(), connect()
    with holder.models.use("a"):
        batch = lm.batches.start("{text}", ["x"], model="b")
        until(lambda: lm.batches.status(batch).waiting_for)
        now = lm.batches.status(batch, wait=0.6)
        assert (now.status, now.phase) == ("running", "waiting for memory")
        assert "models.use (pid" in now.waiting_for

    assert lm.batches.wait(batch).done == 1


@pytest.mark.parametrize(
    "how", [{}, {"reasoning": "on"}, {"hosts": True}], ids=["sdk", "native", "host"]
)
def test_no_answer_of_another_quantization_is_stored(serve, connect, how):
    sim = serve(SimModel("m", reasoning=["on"], parallel=1))
    lm, rows = connect(), list("abcdef")
    how = {"hosts": [sim.url]} if "hosts" in how else how
    batch = held_half_way(lm, sim, rows, **how)
    sim.select_variant("m", "Q8_0")
    sim.evict("m")
    sim.release()

    with pytest.raises(
        ops.JobFailedError, match="m is now Q8_0, and the work was started on Q4_K_M"
    ) as caught:
        lm.batches.wait(batch)
    assert (caught.value.value.done, caught.value.value.failed) == (2, 0)
    sim.select_variant("m", "Q4_K_M")
    assert lm.batches.wait(lm.batches.retry_failed(batch)).done == 6


def test_weights_that_are_swapped_between_two_rows_are_noticed(serve, connect):
    def script(prompt):
        if prompt == "b" and len(sim.loads) == 1:
            sim.select_variant("m", "Q8_0")
            sim.evict("m")
            sim.load("m")
        return prompt

    sim = serve(SimModel("m", parallel=1), script=script)
    lm = connect()
    batch = lm.batches.status(lm.batches.start("{text}", list("abc"), model="m"), wait=60)

    assert (batch.status, batch.done, "now Q8_0" in batch.error) == ("failed", 1, True)


@pytest.mark.parametrize("key", ["acme/a", "acme/e"])
def test_use_keeps_an_instance_with_a_ttl_alive(lm, sim, key):
    sim.load(key, ttl=3)
    with lm.models.use(key):
        until(lambda: len(sim.prompts) + sim.embedding_requests >= 2)
        assert (sim.instances, sim.unloads) == ([key], [])
    assert all(each.settings["max_output_tokens"] == 1 for each in sim.requests)


def test_load_takes_the_librarys_ttl_off_and_leaves_any_other(lm, sim):
    lm.chat("hi", model="acme/a", context_length=2048)
    sim.load("acme/e", ttl=600)
    ours, theirs = lm.models.load("acme/a"), lm.models.load("acme/e")

    assert (ours.ttl_seconds, ours.context_length, ours.swappable) == (None, 2048, False)
    assert (theirs.ttl_seconds, sim.unloads) == (600, ["acme/a"])
    assert lm.models.load("acme/a").ttl_seconds is None
    assert sim.unloads == ["acme/a"]


def settings_now(lm):
    return [
        (each.id, each.context_length, each.parallel, each.swappable)
        for each in lm.models.instances()
    ]


class StuckAt2048(Scripted):
    async def start(self, model, instance_id, config):
        if config["context_length"] == 2048:
            await asyncio.Event().wait()


def test_a_cancelled_reload_brings_the_users_instance_back(serve, connect):
    sim = serve(engine=StuckAt2048(str.upper))
    sim.load("acme/a", identifier="mine", context_length=512, parallel=2)
    lm = connect()
    task = lm.tasks.start("hi", model="acme/a", context_length=2048, reload=True)
    until(lambda: sim.loading)
    lm.tasks.cancel(task)

    assert until(lambda: settings_now(lm)) == [("mine", 512, 2, False)]


@posix
def test_ctrl_c_in_a_replacement_brings_the_users_instance_back(serve, connect, python):
    sim = serve(engine=StuckAt2048(str.upper))
    sim.load("acme/a", identifier="mine", context_length=512, parallel=2)
    process = python(
        'ops.Client().models.load("acme/a", context_length=2048, replace=True)',
        stderr=subprocess.PIPE,
    )
    until(lambda: sim.loading)
    process.send_signal(signal.SIGINT)

    assert "KeyboardInterrupt" in process.communicate()[1]
    assert settings_now(connect()) == [("mine", 512, 2, False)]


@posix
def test_a_suspended_script_does_not_block_an_idle_server(
    serve, connect, python, home, monkeypatch
):
    monkeypatch.setattr(owners, "SILENT_SECONDS", 0.3)
    monkeypatch.setattr(owners, "PULSE_SECONDS", 0.1)
    sim = serve(*(SimModel(key, size_bytes=4 * GB) for key in "ab"), memory_bytes=6 * GB)
    sim.hold()
    code = """
        with ops.Client() as lm:
            print(lm.batches.wait(lm.batches.start("{text}", list("abcdefgh"), model="a")).done)
    """
    script, lm = python(code), connect()
    until(lambda: sim.held == 4)
    suspend(script, home)
    sim.release()

    assert [lm.chat("hi", model=key).answer for key in "ab"] == ["HI", "HI"]
    script.send_signal(signal.SIGCONT)
    assert (script.communicate()[0], sim.busy_unloads) == ("8\n", 0)


def test_a_process_that_is_only_waiting_for_a_slow_answer_keeps_its_slot(
    serve, connect, monkeypatch
):
    monkeypatch.setattr(owners, "SILENT_SECONDS", 0.3)
    sim = serve(SimModel("m", parallel=1))
    first, second = connect(), connect()
    sim.hold()
    first.tasks.start("a b", model="m")
    until(lambda: sim.held)

    assert second.tasks.status(second.tasks.start("c d", model="m"), wait=4.5).status == "queued"
