"""The server's URL has changed, and its work is stored under the old one."""

import re

import pytest

import lmstudio_ops as ops
from lmstudio_ops.testing import SimModel
from tests.support import until, workers

MODEL = "acme/a"
ROWS = ["one", "two", "three"]


def run(lm, rows=ROWS, name="night", **options):
    return lm.batches.wait(
        lm.batches.start("{text}", rows, name=name, **{"model": MODEL} | options)
    )


def answers(lm, name="night"):
    return [result.answer for result in lm.batches.results(name)]


@pytest.fixture
def old(serve):
    on_offer = SimModel("acme/d", downloaded=False)
    return serve(SimModel(MODEL), SimModel("acme/e", type="embedding"), on_offer)


@pytest.fixture
def new(serve, old):
    return serve()


def test_an_id_or_a_name_of_another_url_says_so(old, new, connect):
    before, lm = connect(old.url), connect(new.url)
    task = before.tasks.wait(before.tasks.start("one", model=MODEL))
    batch, session = run(before), before.sessions.start(MODEL)
    download = before.downloads.wait(before.downloads.start("acme/d"))

    for look, id in (
        (lm.tasks.status, task.id),
        (lm.tasks.cancel, task.id),
        (lm.tasks.delete, task.id),
        (lm.batches.status, batch.id),
        (lm.batches.status, "night"),
        (lm.batches.delete, "night"),
        (lm.sessions.get, session.id),
        (lm.downloads.status, download.job_id),
    ):
        with pytest.raises(ops.NotFoundError, match=rf"{re.escape(old.url)}.*store\.move"):
            look(id)
    with pytest.raises(ops.NotFoundError) as caught:
        lm.batches.status("day")
    assert old.url not in str(caught.value)


def test_start_and_plan_warn_that_the_name_is_under_another_url(old, new, connect, caplog):
    run(connect(old.url))
    lm = connect(new.url)
    assert old.url in lm.batches.plan("{text}", ROWS, model=MODEL, name="night").warnings[0]
    run(lm), run(lm), run(lm, name="day")
    assert [old.url in message for message in caplog.messages] == [True]


def test_after_a_move_nothing_runs_again(old, new, connect_each):
    before = connect_each(old.url)
    task = before.tasks.wait(before.tasks.start("one", model=MODEL))
    batch, session = run(before), before.sessions.start(MODEL)
    before.sessions.send(session, "hello")
    before.models.set_defaults(MODEL, parallel=2)
    before.close(), old.stop()

    lm = connect_each(new.url)
    moved = lm.store.move(old.url.removeprefix("http://") + "/v1")
    assert (moved.tasks, moved.batches, moved.sessions) == ((task.id,), (batch.id,), (session.id,))
    assert (run(lm, [*ROWS, "four"]).id, new.prompts) == (batch.id, ["four"])
    assert lm.tasks.status(task).answer == "ONE"
    lm.sessions.send(session, "again")
    assert [turn.answer for turn in lm.sessions.get(session).transcript] == ["HELLO", "AGAIN"]
    assert lm.models.defaults(MODEL) == {"parallel": 2}
    assert lm.store.usage()[0].requests == 7
    assert connect_each(old.url).batches.list() == []


def test_detached_work_goes_on_at_the_new_address(old, new, connect, home):
    before = connect(old.url)
    old.hold()
    rows = [f"row {n}" for n in range(10)]
    task = before.tasks.start("one two", model=MODEL, detach=True)
    batch = before.batches.start("{text}", rows, model=MODEL, name="night", detach=True)
    until(lambda: old.held == 4)
    before.close(), old.stop()

    with ops.Client(new.url) as lm:
        lm.store.move(old.url)
    until(lambda: len(new.prompts) == 11)  # though no client asks
    lm = connect(new.url)
    assert (lm.tasks.wait(task).answer, lm.batches.wait(batch).done) == ("ONE TWO", 10)
    assert answers(lm) == [row.upper() for row in rows]
    until(lambda: len(workers(home)) < 2)


def test_a_run_that_began_from_nothing_takes_the_old_results(old, new, connect):
    rows = [f"row {n}" for n in range(20)]
    run(connect(old.url), rows)
    lm = connect(new.url)
    new.hold()
    again = lm.batches.start("{text}", rows, model=MODEL, name="night")
    until(lambda: new.held == 4)

    assert lm.store.move(old.url).batches == (again.id,)
    assert lm.batches.wait(again).done == 20
    assert answers(lm) == [row.upper() for row in rows]
    assert (len(new.prompts), len(lm.batches.list())) == (4, 1)
    until(lambda: new.active == 0)


def test_two_batches_of_one_name_with_other_rows_both_stay(old, new, connect):
    first = run(connect(old.url))
    lm = connect(new.url)
    run(lm, ["four"])
    lm.store.move(old.url)
    assert answers(lm) == ["FOUR"]
    assert answers(lm, f"night ({first.id})") == ["ONE", "TWO", "THREE"]


def test_vectors_move_too(old, new, connect):
    before, lm = connect(old.url), connect(new.url)
    vectors = [result.vector for result in before.batches.results(run(before, model="acme/e"))]
    new.hold(embeddings=True)
    again = lm.batches.start("{text}", ROWS, model="acme/e", name="night")
    lm.store.move(old.url)
    assert [result.vector for result in lm.batches.results(lm.batches.wait(again))] == vectors


def test_another_quantization_at_the_new_address_answers_every_row(old, serve, connect):
    run(connect(old.url))
    new = serve(SimModel(MODEL, quantization="Q8_0"))
    lm = connect(new.url)
    lm.store.move(old.url)
    assert (run(lm).quantization, sorted(new.prompts)) == ("Q8_0", sorted(ROWS))


def test_work_that_a_client_is_running_is_not_taken(old, new, connect):
    before = connect(old.url)
    old.hold()
    task = before.tasks.start("one two", model=MODEL)
    with pytest.raises(ops.BusyError, match="has unfinished work"):
        connect(new.url).store.move(old.url)
    old.release()
    assert before.tasks.wait(task).answer == "ONE TWO"


def test_a_wrong_address_is_refused_with_those_that_have_work(old, new, connect):
    run(connect(old.url))
    lm = connect(new.url)
    with pytest.raises(ops.NotFoundError) as caught:
        lm.store.move("attic.invalid:1234")
    assert list(caught.value.near_matches) == [old.url]
    with pytest.raises(ops.InvalidInputError, match="own server"):
        lm.store.move(new.url)


@pytest.mark.parametrize("model", [MODEL, "acme/e"])
def test_after_a_pilot_at_the_new_address_the_full_run_repeats_nothing(old, new, connect, model):
    before, lm = connect(old.url), connect(new.url)
    wanted = [result.output for result in before.batches.results(run(before, model=model))]
    lm.batches.wait(lm.batches.start("{text}", ROWS, model=model, name="night", sample=1))
    lm.store.move(old.url)

    assert lm.batches.plan("{text}", ROWS, model=model, name="night").to_run == 0
    assert [result.output for result in lm.batches.results(run(lm, model=model))] == wanted
