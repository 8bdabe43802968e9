"""Two runs of one batch, calls that are cancelled half-way, and upgrades."""

import asyncio
import shutil
import sys
from pathlib import Path

import pytest

import lmstudio_ops as ops
from lmstudio_ops._store import rewriting
from tests.support import gone, until, workers

ROWS = [f"row {n}" for n in range(12)]
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


def start(lm, rows=ROWS, **options):
    return lm.batches.start("{text}", rows, model="acme/a", name="n", **options)


def test_a_run_never_gets_the_rows_of_another(sim, connect, tmp_path):
    first, second = connect(), connect()
    batch = first.batches.wait(start(first))
    second.batches.wait(start(second, ["other"]))

    with pytest.raises(ops.BusyError, match="Another run has started"):
        first.batches.export(batch, tmp_path / "out.csv")
    with pytest.raises(ops.BusyError, match="Another run has started"):
        list(first.batches.results("n"))
    assert not (tmp_path / "out.csv").exists()
    assert [row.answer for row in connect().batches.results("n")] == ["OTHER"]
    assert len(list(first.batches.results(start(first)))) == len(ROWS)
    assert len(sim.prompts) == len(ROWS) + 1


def test_a_waiter_that_started_the_batch_too_takes_over(sim, lm, connect, python):
    sim.hold()
    owner = python(
        f'ops.Client().batches.start("{{text}}", {ROWS}, model="acme/a", name="n"); input()'
    )
    until(lambda: sim.held == 4)
    batch = start(lm)
    owner.kill()
    owner.wait()
    sim.release()

    with pytest.raises(ops.JobFailedError, match="interrupted"):
        connect().batches.wait("n")
    assert lm.batches.wait(batch).done == len(ROWS)


@pytest.mark.parametrize("verb", ["start", "retry_failed"])
def test_a_call_that_is_cancelled_at_any_await_leaves_nothing_stranded(sim, verb):
    async def cancel_after(lm, steps):
        name, rows = f"n{steps}", [f"row {steps}"]
        if verb == "retry_failed":
            sim.hold_loads()
            await lm.batches.cancel(
                await lm.batches.start("{text}", rows, model="acme/a", name=name)
            )
            sim.release()
            call = lm.batches.retry_failed(name)
        else:
            call = lm.batches.start("{text}", rows, model="acme/a", name=name)
        task = asyncio.ensure_future(call)
        for _ in range(steps):
            await asyncio.sleep(0.0002)
        was_cut = task.cancel()
        await asyncio.wait([task])
        return was_cut

    async def main():
        async with ops.AsyncClient() as lm, ops.AsyncClient() as other:
            await lm.chat("warm up", model="acme/a")
            steps = 0
            while await cancel_after(lm, steps):
                steps += 1
            # Another client waits, since the owner's own wait would set the batch going.
            for batch in await other.batches.list(limit=1000):
                assert (await other.batches.status(batch, wait=60)).finished
            return steps

    assert asyncio.run(main()) > 0


def test_cancelling_a_second_start_leaves_the_worker_its_batch(sim, lm, monkeypatch):
    monkeypatch.setattr(rewriting, "_SLICE_SECONDS", 0)
    monkeypatch.setattr(rewriting, "STEP_ROWS", 2)
    sim.hold()
    start(lm, detach=True)
    until(lambda: sim.held == 4)

    async def interrupt():
        async with ops.AsyncClient() as again:
            starting = asyncio.ensure_future(start(again, ROWS[::-1]))
            await asyncio.to_thread(until, lambda: lm.batches.status("n").status == "queued")
            starting.cancel()

    asyncio.run(interrupt())
    sim.release()
    batch = lm.batches.wait("n")
    assert (batch.done, batch.detached) == (len(ROWS), True)


@posix
def test_ctrl_c_at_any_moment_of_a_stream_is_a_keyboard_interrupt(serve, python):
    serve(script=lambda _: "word " * 3000)
    code = """
        import random, signal
        chance = random.Random(1)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        # Python drops a Ctrl-C that lands in a weak reference's callback, so it is pressed again.
        sys.unraisablehook = lambda _: signal.setitimer(signal.ITIMER_REAL, 0.05)
        with ops.Client() as lm:
            lm.chat("warm up", model="acme/a", max_output_tokens=1)
            for _ in range(150):
                try:
                    with lm.stream("go", model="acme/a") as events:
                        signal.setitimer(signal.ITIMER_REAL, chance.uniform(0.0001, 0.01))
                        for _ in events:
                            pass
                        time.sleep(60)
                except KeyboardInterrupt:
                    pass
            print(lm.chat("go", model="acme/a", max_output_tokens=1).answer)
    """

    assert python(code).communicate()[0] == "word \n"


def test_a_new_worker_takes_over_after_an_upgrade(sim, lm, home, python, tmp_path):
    package = tmp_path / "site" / "lmstudio_ops"
    shutil.copytree(Path(ops.__file__).parent, package)
    code = 'print(ops.Client().tasks.start("first", model="acme/a", detach=True).id)'
    sim.hold()
    first = python(code, cwd=package.parent).communicate()[0].strip()
    until(lambda: sim.held)
    [old] = workers(home)
    # The old worker has imported the one file, and has yet to import the other.
    with (package / "_values" / "errors.py").open("a") as errors:
        errors.write("\nNEW = 1\n")
    with (package / "_inputs" / "schemas.py").open("a") as schemas:
        schemas.write("\nfrom lmstudio_ops._values.errors import NEW\n")
    second = lm.tasks.start("1", model="acme/a", schema={"type": "integer"}, detach=True)
    sim.release()

    assert (lm.tasks.wait(first).answer, lm.tasks.wait(second).parsed) == ("FIRST", 1)
    until(lambda: gone(old))
