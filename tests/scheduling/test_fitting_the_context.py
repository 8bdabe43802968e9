"""The library sizes its own instances to the work, and reserves what answers really take."""

import pytest

import lmstudio_ops as ops
from lmstudio_ops._scheduling import policy
from lmstudio_ops._values.leases import DIRECT
from lmstudio_ops.testing import Answer, Scripted, SimModel
from tests.support import until, words

GB = 10**9


def model(**fields):
    """Its context takes 0.1 GB for each 1,000 tokens."""
    usual = {"max_context_length": 131_072, "size_bytes": GB, "context_bytes_per_token": 100_000}
    return SimModel("m", **usual | fields)


def prompt(tokens, name="ab"):
    return words(tokens, name)


def ok(_):
    return "ok"


def context(lm):
    (instance,) = lm.models.instances()
    return instance.context_length


def run(lm, rows, **options):
    return lm.batches.wait(lm.batches.start("{text}", rows, model="m", **options))


WAYS = {
    "chat": lambda lm, text: lm.chat(text, model="m"),
    "stream": lambda lm, text: list(lm.stream(text, model="m"))[-1],
    "session": lambda lm, text: lm.sessions.send(lm.sessions.start("m"), text),
    "task": lambda lm, text: lm.tasks.wait(lm.tasks.start(text, model="m")),
    "batch": lambda lm, text: next(iter(lm.batches.results(run(lm, [text])))),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_long_prompt_is_answered_after_one_load(serve, connect_each, way):
    sim = serve(model(), script=ok)
    reply = WAYS[way](connect_each(), prompt(9000))

    assert (reply.answer, reply.context_length, sim.loads) == ("ok", 16_384, ["m"])


@pytest.mark.parametrize("way", WAYS)
def test_an_instance_of_ours_is_reloaded_for_later_work_and_stays_ours(serve, connect, way):
    sim = serve(model(), script=ok)
    lm = connect()
    lm.models.set_defaults("m", parallel=2)
    assert lm.chat("hi", model="m").context_length == 4096

    assert WAYS[way](lm, prompt(9000)).answer == "ok"
    (instance,) = lm.models.instances()
    assert (instance.swappable, instance.ttl_seconds, instance.parallel) == (True, 900, 2)
    assert (len(sim.loads), sim.busy_unloads) == (2, 0)
    assert WAYS[way](lm, prompt(20_000)).answer == "ok"


def test_a_batch_gets_room_for_every_slot_and_for_its_longest_row(serve, connect):
    sim = serve(model(), script=ok)
    lm = connect()
    sim.hold()
    rows = [prompt(3000, f"{n:02}") for n in range(12)] + [prompt(20_000)]
    batch = lm.batches.start("{text}", rows, model="m")
    until(lambda: sim.held == 4)
    sim.release()

    assert (lm.batches.wait(batch).done, sim.loads, context(lm)) == (13, ["m"], 32_768)


def test_a_context_that_is_not_shared_is_not_multiplied_by_the_slots(serve, connect):
    serve(model(format="mlx"), script=ok)
    lm = connect()
    run(lm, [prompt(6000, f"{n:02}") for n in range(12)])

    assert context(lm) == 8192


def test_much_later_work_gets_all_the_slots_back(serve, connect):
    sim = serve(model(), script=ok)
    lm = connect()
    lm.chat("hi", model="m")
    sim.hold()
    batch = lm.batches.start("{text}", [prompt(3000, f"{n:02}") for n in range(12)], model="m")
    until(lambda: sim.held == 4)
    sim.release()

    assert (lm.batches.wait(batch).done, len(sim.loads), sim.busy_unloads) == (12, 2, 0)


def test_a_little_later_work_is_not_worth_a_load(serve, connect):
    sim = serve(model(), script=ok)
    lm = connect()
    lm.chat("hi", model="m")

    assert (run(lm, [prompt(3000, f"{n:02}") for n in range(3)]).done, sim.loads) == (3, ["m"])


@pytest.mark.parametrize("tells", [True, False])
def test_a_context_is_never_smaller_than_lm_studio_would_choose(serve, connect, tells):
    missing = [] if tells else ["estimateModelUsage"]
    sim = serve(model(context_length=65_536), script=ok, missing_endpoints=missing)

    assert (connect().chat(prompt(9000), model="m").context_length, sim.loads) == (65_536, ["m"])


def test_without_estimates_lm_studio_chooses_first(serve, connect):
    sim = serve(model(), script=ok, missing_endpoints=["estimateModelUsage"])

    assert (connect().chat(prompt(9000), model="m").answer, len(sim.loads)) == ("ok", 2)


@pytest.mark.parametrize("memory", [{"memory_bytes": 3 * GB}, {"vram_bytes": 3 * GB}])
def test_the_memory_bounds_it(serve, connect, memory):
    sim = serve(model(), script=ok, **memory)
    lm = connect()
    batch = run(lm, [prompt(9000, f"{n:02}") for n in range(12)])

    assert (batch.done, context(lm), sim.loads, sim.card_overflows) == (12, 16_384, ["m"], 0)


def test_a_load_that_the_estimates_allowed_and_that_fails_is_made_smaller(serve, connect):
    serve(model(), script=ok, memory_bytes=3 * GB, estimate_factor=0.2)
    lm = connect()

    assert (run(lm, [prompt(9000, f"{n:02}") for n in range(12)]).done, context(lm)) == (12, 16_384)


def test_a_row_for_which_there_is_no_memory_fails_alone_and_says_so(serve, connect):
    sim = serve(model(), script=ok, memory_bytes=3 * GB)
    lm = connect()
    batch = run(lm, ["a", prompt(50_000), "b", prompt(50_001), "c"])
    first, second = (result for result in lm.batches.results(batch) if result.error)

    assert (batch.status, batch.done, batch.failures) == ("done", 3, {"ContextOverflowError": 2})
    assert "not enough memory" in first.error + second.error
    assert sim.instances == ["m"]


GIVEN = {
    "by the app": lambda sim, lm: sim.load("m"),
    "by load": lambda sim, lm: lm.models.load("m"),
    "as a default": lambda sim, lm: lm.models.set_defaults("m", context_length=4096),
    "as a default, later": lambda sim, lm: (
        lm.chat("hi", model="m"),
        lm.models.set_defaults("m", context_length=4096),
    ),
}


@pytest.mark.parametrize("how", GIVEN)
def test_a_context_of_the_users_is_kept(serve, connect, how):
    sim = serve(model(), script=ok)
    lm = connect()
    GIVEN[how](sim, lm)
    with pytest.raises(ops.ContextOverflowError, match="context_length with reload=True"):
        lm.chat(prompt(9000), model="m")

    assert (context(lm), sim.loads) == (4096, ["m"])
    assert "4,096 tokens" in lm.batches.plan("{text}", [prompt(9000)], model="m").warnings[0]


def test_so_is_one_that_was_given_to_use_or_with_the_prompt(serve, connect):
    serve(model(), script=ok)
    lm = connect()
    with pytest.raises(ops.ContextOverflowError):
        lm.chat(prompt(9000), model="m", context_length=2048)
    assert context(lm) == 2048
    with lm.models.use("m", context_length=1024, replace=True):
        pass
    with pytest.raises(ops.ContextOverflowError):
        lm.chat(prompt(9000), model="m")
    assert context(lm) == 1024


def test_an_instance_is_not_reloaded_under_a_use_block(serve, connect):
    sim = serve(model(), script=ok)
    lm = connect()
    with lm.models.use("m"):
        with pytest.raises(ops.ContextOverflowError, match=r"in use by models\.use"):
            lm.chat(prompt(9000), model="m")
        assert run(lm, [prompt(3000, f"{n:02}") for n in range(12)]).done == 12

    assert sim.loads == ["m"]
    assert lm.chat(prompt(9000), model="m").answer == "ok"


def test_a_reload_waits_for_the_answers_in_flight(serve, connect):
    sim = serve(model(), script=lambda _: "one two")
    lm = connect()
    sim.hold()
    short = lm.tasks.start("hi", model="m")
    until(lambda: sim.held)
    long = lm.tasks.start(prompt(9000), model="m")
    sim.release()

    assert [lm.tasks.wait(task).answer for task in (short, long)] == ["one two"] * 2
    assert (sim.busy_unloads, len(sim.prompts)) == (0, 2)


def test_an_engine_that_ignores_the_context_is_not_reloaded_for_ever(serve, connect):
    sim = serve(model(ignores_context_length=True), script=ok)
    batch = run(connect(), ["a", *(prompt(9000 + n) for n in range(5))])

    assert (batch.done, batch.failures) == (1, {"ContextOverflowError": 5})
    assert len(sim.loads) <= 2


@pytest.mark.parametrize("how", ["reason", "cap", "error"])
def test_an_answer_that_fills_the_context_gets_one_larger_try(serve, connect, how):
    sim = serve(model(), script=lambda text: words(int(text)), full_context=how)
    lm = connect()
    assert (len(lm.chat("6000", model="m").answer.split()), len(sim.loads)) == (6000, 2)

    lm.models.unload(all=True)
    with pytest.raises(ops.ContextOverflowError):
        lm.chat("100000", model="m")
    assert (sim.prompts.count("100000"), len(sim.loads)) == (2, 4)

    with pytest.raises(ops.ContextOverflowError):
        lm.chat("100001", model="m")
    assert (sim.prompts.count("100001"), len(sim.loads)) == (1, 4)


def test_a_stream_is_not_begun_again(serve, connect):
    sim = serve(model(), script=lambda _: words(6000))
    with pytest.raises(ops.ContextOverflowError):
        list(connect().stream("hi", model="m"))

    assert sim.prompts == ["hi"]


@pytest.mark.parametrize("loaded_by_the_app", [False, True])
def test_a_prompt_beyond_the_models_maximum_is_told_so(serve, connect, loaded_by_the_app):
    sim = serve(model(max_context_length=8192), script=ok)
    if loaded_by_the_app:
        sim.load("m")
    with pytest.raises(ops.ContextOverflowError, match="maximum of m is 8192") as caught:
        connect().chat(prompt(9000), model="m")

    assert "context_length" not in str(caught.value)
    assert (caught.value.tokens, sim.loads) == (9002, ["m"])


def test_plan_does_not_warn_of_a_context_that_will_grow(serve, connect):
    serve(model(), script=ok)
    lm = connect()
    lm.chat("hi", model="m")

    assert lm.batches.plan("{text}", [prompt(9000)], model="m").warnings == ()


@pytest.mark.not_under_wine
def test_each_host_sizes_its_own(serve, connect):
    sims = [serve(model(), script=ok) for _ in range(2)]
    rows = [prompt(9000, f"{n:02}") for n in range(12)]

    assert run(connect(), rows, hosts=[sim.url for sim in sims]).done == 12
    assert [sim.loads for sim in sims] == [["m"], ["m"]]


def test_a_generous_cap_keeps_every_slot_busy(serve, connect):
    sim = serve(model(), script=lambda _: words(60))
    sim.load("m")
    sim.hold()
    connect().batches.start("{text}", list("abcdefgh"), model="m", max_output_tokens=2048)

    until(lambda: sim.held == 4)


def test_short_answers_leave_the_room_to_long_prompts(serve, connect):
    def script(text):
        if text.startswith("late"):
            until(lambda: sum(each.startswith("late") for each in sim.prompts) == 4)
        return "ok"

    sim = serve(model(), script=script)
    sim.load("m")
    rows = [f"{'late' if n >= 16 else 'early'} {prompt(950, f'{n:02}')}" for n in range(20)]

    assert run(connect(), rows, max_output_tokens=2048).done == 20


def test_answers_that_do_take_their_cap_recover(serve, connect):
    sim = serve(model(tokens_per_second=20_000), script=lambda _: words(1900))
    sim.load("m")
    lm = connect()
    batch = run(lm, list("abcdefghijkl"), max_output_tokens=2048)

    assert {len(result.answer.split()) for result in lm.batches.results(batch)} == {1900}
    assert len(sim.prompts) <= 12 + 8


def test_a_stream_has_its_whole_cap_and_so_have_its_neighbours(serve, connect):
    sim = serve(model(tokens_per_second=20_000), script=lambda _: words(1900))
    sim.load("m")
    lm = connect()
    sim.hold()
    stream = iter(lm.stream("hi", model="m", max_output_tokens=2000))
    next(stream)
    until(lambda: sim.held)
    batch = lm.batches.start("{text}", list("abcd"), model="m", max_output_tokens=2000)
    until(lambda: sim.held >= 2)
    sim.release()

    assert len(list(stream)[-1].answer.split()) == 1900
    assert lm.batches.wait(batch).done == 4


def test_rows_that_crowd_each_other_after_their_tools_ask_only_that_round_again(serve, connect):
    calls = []

    def look_up() -> str:
        calls.append(1)
        return prompt(600)

    def script(request):
        if request.tool_results:
            return prompt(600, "cd")
        return Answer("Wait.", tool_calls=[("look_up", {})])

    sim = serve(model(tokens_per_second=2000), engine=Scripted(script, whole=True))
    sim.load("m")
    lm = connect()
    batch = run(lm, list("abcdefgh"), tools=[look_up])

    assert (batch.done, len(calls)) == (8, 8)
    assert {row.answer for row in lm.batches.results(batch)} == {"Wait.\n\n" + prompt(600, "cd")}


def test_a_tools_own_prompt_does_not_wait_for_the_request_that_called_it(
    serve, connect, monkeypatch
):
    def script(request):
        is_first = request.prompt == "go" and not request.tool_results
        return Answer(tool_calls=[("ask", {})]) if is_first else "ok"

    def ask() -> str:
        return lm.chat(prompt(9000), model="m").answer

    monkeypatch.setitem(policy.TURN_SECONDS, DIRECT, 3600)
    serve(model(), engine=Scripted(script, whole=True))
    lm = connect()
    task = lm.tasks.wait(lm.tasks.start("go", model="m", tools=[ask]), timeout=30)

    assert task.tool_calls[0].result == "ok"


def test_inside_a_use_block_the_advice_is_to_give_that_more_context(serve, connect):
    serve(model(), script=ok)
    lm = connect()

    with lm.models.use("m"), pytest.raises(ops.ContextOverflowError, match="Give that models"):
        lm.chat(prompt(9000), model="m")


def test_a_reload_of_ours_takes_the_defaults_that_were_saved_since(serve, connect):
    serve(model(), script=ok)
    lm = connect()
    lm.chat("hi", model="m")
    lm.models.set_defaults("m", parallel=8)
    lm.chat(prompt(9000), model="m")

    assert [instance.parallel for instance in lm.models.instances()] == [8]


@pytest.mark.parametrize("change", ["we chose it", "defaults", "context_length"])
def test_a_batch_does_not_insist_on_the_context_of_its_pilot(serve, connect, change):
    serve(model(), script=ok)
    lm = connect()
    if change == "we chose it":
        lm.chat(prompt(30_000), model="m")
    else:
        lm.models.load("m", context_length=32_768)
    run(lm, list("abcd"), name="n", sample=2)
    lm.models.unload(all=True)
    if change == "defaults":
        lm.models.set_defaults("m", context_length=4096)
    run(lm, list("abcd"), name="n", context_length=4096 if change == "context_length" else None)

    assert context(lm) == 4096
