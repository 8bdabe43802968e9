"""Equal requests are answered once, where the answer is meant to be the same."""

import itertools

import pytest

import lmstudio_ops as ops
from lmstudio_ops.testing import Answer, SimModel
from tests.support import until

ROWS = [f"row {number % 5}" for number in range(30)]


def run(lm, rows=ROWS, **options):
    return lm.batches.wait(lm.batches.start("{text}", rows, **{"model": "acme/a"} | options))


def lookup(word: str) -> str:
    """Look a word up."""
    return word


@pytest.mark.parametrize(
    ("options", "requests"),
    [
        ({"temperature": 0}, 5),
        ({"temperature": 0.7, "dedupe": True}, 5),
        ({"tools": [lookup], "dedupe": True}, 5),
        ({}, 30),
        ({"temperature": 0.7, "seed": 1}, 30),
        ({"temperature": 0, "dedupe": False}, 30),
        ({"temperature": 0, "tools": [lookup]}, 30),
    ],
)
def test_when_equal_rows_share_an_answer(sim, connect_each, options, requests):
    lm = connect_each()
    plan = lm.batches.plan("{text}", ROWS, model="acme/a", **options)
    batch = run(lm, **options)
    results = list(lm.batches.results(batch))

    assert len(sim.prompts) == requests == plan.to_run - plan.duplicates
    assert [(r.status, r.answer) for r in results] == [("done", row.upper()) for row in ROWS]
    assert batch.output_tokens == sum(r.stats.output_tokens for r in results) == sim.output_tokens
    assert batch.prompt_tokens == sum(r.stats.prompt_tokens for r in results)


def test_never_by_default_with_integrations(serve, connect):
    sim = serve(plugins={"mcp/words": {"lookup": lookup}})
    run(connect(), temperature=0, integrations=["mcp/words"])

    assert len(sim.prompts) == 30


@pytest.mark.parametrize(("options", "requests"), [({}, 5), ({"temperature": 1}, 30)])
def test_choices_are_at_temperature_0_unless_told(serve, connect, options, requests):
    sim = serve(script=lambda _: '"yes"')
    batch = run(connect(), choices=["yes", "no"], **options)

    assert (batch.done, len(sim.prompts)) == (30, requests)


def test_equal_rows_wait_for_the_one_in_flight_and_the_others_fill_the_slots(sim, lm):
    sim.hold()
    batch = lm.batches.start("{text}", sorted(ROWS), model="acme/a", temperature=0)
    until(lambda: sim.held == 4)
    assert sorted(sim.prompts) == ROWS[:4]
    sim.release()

    assert (lm.batches.wait(batch).done, len(sim.prompts)) == (30, 5)


def test_very_many_equal_rows_make_one_request(sim, lm):
    assert (run(lm, ["same"] * 5000, temperature=0).done, sim.prompts) == (5000, ["same"])


def test_each_model_answers_for_itself(serve, connect):
    sim = serve(SimModel("acme/a"), SimModel("acme/b"))
    lm = connect()
    batch = run(lm, model=["acme/a", "acme/b"], temperature=0)

    assert [r.model for r in lm.batches.results(batch)] == ["acme/a", "acme/b"] * 30
    assert len(sim.prompts) == 10


def test_a_failure_is_shared_and_is_one_of_the_first_ten(serve, connect):
    answers = {"bad": '"maybe"', "good": '"yes"'}
    sim = serve(SimModel("acme/a", parallel=1), script=answers.get)
    lm = connect()
    batch = run(lm, ["bad"] * 30 + ["good"], choices=["yes", "no"])
    assert (batch.status, batch.done, batch.failures) == ("done", 1, {"BadAnswerError": 30})
    assert all("none of the choices" in r.error for r in list(lm.batches.results(batch))[:30])

    answers["bad"] = '"no"'
    batch = lm.batches.wait(lm.batches.retry_failed(batch))
    assert (batch.done, batch.failures, sim.prompts) == (31, {}, ["bad", "good", "bad"])


def test_different_rows_that_all_fail_still_stop_early(serve, connect):
    sim = serve(script=lambda _: '"maybe"')
    with pytest.raises(ops.JobFailedError, match="first 10 rows"):
        run(connect(), [str(number // 3) for number in range(300)], choices=["yes", "no"])

    assert len(sim.prompts) < 20


def test_an_added_equal_row_and_the_rest_of_a_pilot_need_no_request(sim, lm):
    run(lm, name="n", temperature=0, sample=3)
    batch = run(lm, name="n", temperature=0)
    assert (batch.done, len(sim.prompts)) == (30, 5)

    batch = run(lm, ROWS + ROWS, name="n", temperature=0)
    assert (batch.done, len(sim.prompts), batch.output_tokens) == (60, 5, 10)


def test_a_cancelled_batch_resumes(sim, lm):
    sim.hold()
    batch = lm.batches.start("{text}", ROWS, model="acme/a", temperature=0, name="n")
    until(lambda: sim.held == 4)
    lm.batches.cancel(batch)
    sim.release()

    assert (run(lm, temperature=0, name="n").done, len(sim.prompts)) == (30, 4 + 5)


def test_without_dedupe_the_rows_that_shared_get_answers_of_their_own(serve, connect):
    numbers = itertools.count()
    serve(script=lambda _: str(next(numbers)))
    lm = connect()
    run(lm, name="n", dedupe=True)
    batch = run(lm, name="n")

    assert sorted(int(r.answer) for r in lm.batches.results(batch)) == list(range(30))
    assert (batch.done, batch.output_tokens) == (30, 30)


def test_a_lower_cap_applies_to_the_rows_that_shared_too(serve, connect):
    serve(script=lambda _: Answer("one two three"))
    lm = connect()
    run(lm, name="n", temperature=0)
    batch = run(lm, name="n", temperature=0, max_output_tokens=2)

    assert {(r.answer, r.truncated) for r in lm.batches.results(batch)} == {("one two ", True)}


def test_each_request_of_an_openai_file_goes_by_its_own_temperature(sim, lm):
    def line(number, temperature):
        messages = [{"role": "user", "content": f"at {temperature}"}]
        body = {"model": "acme/a", "messages": messages, "temperature": temperature}
        return {"custom_id": str(number), "method": "POST", "url": "/v1/chat/completions"} | {
            "body": body
        }

    batch = lm.batches.wait(lm.batches.start_requests([line(n, n % 2) for n in range(6)]))

    assert (batch.done, sorted(sim.prompts)) == (6, ["at 0", "at 1", "at 1", "at 1"])


@pytest.mark.not_under_wine
def test_on_several_hosts(serve, connect):
    sims = [serve(), serve()]
    batch = run(connect(), temperature=0, hosts=[sim.url for sim in sims])

    assert (batch.done, sum(len(sim.prompts) for sim in sims)) == (30, 5)


def test_a_plan_counts_the_copies_that_are_to_run_after_all(lm):
    given = {"template": "{text}", "rows": ["same"] * 3, "model": "acme/a", "name": "n"}
    lm.batches.wait(lm.batches.start(**given, dedupe=True))

    assert lm.batches.plan(**given, dedupe=False).to_run == 2
