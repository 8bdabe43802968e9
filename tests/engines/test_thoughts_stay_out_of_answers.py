"""A thinking model's answer is its answer alone, however the thoughts arrive."""

import pytest

import lmstudio_ops as ops
from lmstudio_ops.testing import Answer, Scripted, SimModel

MARK = "__LM_STUDIO_INTERNAL_LSEP_SYNTHETIC_REASONING_END_0a1b2c__"


def label(_):
    return Answer("bug", reasoning="It crashes.")


@pytest.mark.parametrize("typed", [True, False])
@pytest.mark.parametrize("thoughts", ["typed", "prose", "marked"])
@pytest.mark.parametrize("options", [{}, {"reasoning": "on"}], ids=["sdk", "native"])
def test_a_label_is_the_label_alone(serve, connect, thoughts, typed, options):
    model = SimModel("m", thoughts=thoughts, breaks_after_thoughts=True, reasoning=("off", "on"))
    serve(model, script=label, end_mark_is_typed=typed)
    lm = connect()
    *events, streamed = lm.stream("x", model="m", **options)
    task = lm.tasks.wait(lm.tasks.start("x", model="m", **options))
    [row] = lm.batches.results(
        lm.batches.wait(lm.batches.start("{x}", ["x"], model="m", **options))
    )
    session = lm.sessions.start("m", **options)
    turn = lm.sessions.send(session, "x")

    for reply in (lm.chat("x", model="m", **options), streamed, task, row, turn):
        assert (reply.answer, reply.reasoning.strip()) == ("bug", "It crashes.")
    assert [event.text for event in events if isinstance(event, ops.TextDelta)] == ["bug"]
    assert lm.sessions.get(session).transcript[0].answer == "bug"


@pytest.mark.parametrize(
    "text",
    [
        "It crashes.\n</think>\n\nbug",
        "It crashes.</think>bug",
        "It crashes. </think>\n\nbug",
        "<think>\nIt crashes.\n</think>\nbug",
        f"It crashes.{MARK}bug",
    ],
)
def test_thoughts_in_the_text_are_found_without_the_templates_help(serve, connect, text):
    serve(script=lambda _: text)
    reply = connect().chat("x", model="acme/a")

    assert (reply.answer, reply.reasoning) == ("bug", "It crashes.")


@pytest.mark.parametrize(
    "text",
    [
        "The </think> tag ends the thoughts.",
        "Write `</think>`\nand go on.",
        "Thoughts end with </think>.",
        "They end with </think>",
        "Like this:\n<think>\nhm\n</think>\nand then the answer.",
        "Like this:\n```\nhm\n</think>\n\nyes\n```",
        "</think> closes them.",
        '{"text": "a</think>b"}',
        f'It ends in "{MARK}" there.',
        "\n\nA poem\n  that begins with blank lines",
    ],
)
def test_an_answer_that_only_talks_about_the_tags_stays_whole(serve, connect, text):
    serve(script=lambda _: text)
    lm = connect()

    for reply in (lm.chat("x", model="acme/a"), list(lm.stream("x", model="acme/a"))[-1]):
        assert (reply.answer, reply.reasoning) == (text, "")


def test_an_answer_that_repeats_a_tag_from_its_prompt_stays_whole(serve, connect):
    serve(SimModel("plain"), SimModel("opens", thoughts="prose"), script=str)
    lm, text = connect(), "Hm.\n</think>\n\nYes."

    assert lm.chat(text, model="plain").answer == text
    assert lm.chat(text, model="opens").answer == "Yes."


def test_the_first_line_keeps_its_indent(serve, connect):
    serve(script=lambda _: Answer("\n\n    return 1", reasoning="Easy."))

    assert connect().chat("x", model="acme/a").answer == "    return 1"


def test_thoughts_that_the_cap_cuts_off_are_no_answer(serve, connect):
    serve(SimModel("m", thoughts="prose"), script=label)

    with pytest.raises(ops.BadAnswerError, match=r"whole max_output_tokens on reasoning"):
        connect().chat("x", model="m", max_output_tokens=2)


@pytest.mark.parametrize("obeys", [True, False])
def test_off_is_sent_to_a_model_that_lists_no_reasoning(serve, connect, obeys):
    sim = serve(script=label, obeys_enable_thinking=obeys)
    reply = connect().chat("x", model="acme/a", reasoning="off")

    assert sim.requests[-1].raw["llm.prediction.reasoning.enableThinking"] is False
    assert (reply.answer, bool(reply.reasoning)) == ("bug", not obeys)
    assert ("thought although" in (reply.warning or "")) == (not obeys)


def test_off_beside_integrations_cannot_be_sent_and_the_reply_says_that_it_thought(serve, connect):
    serve(script=label, plugins={"mcp/none": {}})
    reply = connect().chat("x", model="acme/a", reasoning="off", integrations="mcp/none")

    assert "thought although" in reply.warning


def test_turning_reasoning_off_runs_a_batch_again(serve, connect):
    sim = serve(script=label)
    lm = connect()
    for options in ({}, {"reasoning": "off"}, {"reasoning": "off"}):
        batch = lm.batches.wait(lm.batches.start("{x}", ["x"], model="acme/a", name="n", **options))

    assert ([row.reasoning for row in lm.batches.results(batch)], len(sim.prompts)) == ([""], 2)


def test_a_tool_round_goes_back_with_its_thoughts_and_a_later_turn_without(serve, connect):
    def script(request):
        if request.tool_results or request.prompt == "again":
            return "Noon."
        return Answer("Wait.", reasoning="Hm.", tool_calls=[("now", {})])

    def now():
        return "12:00"

    sim = serve(engine=Scripted(script, whole=True))
    lm = connect()
    session = lm.sessions.start("acme/a", tools=[now])
    lm.sessions.send(session, "When?")
    lm.sessions.send(session, "again")

    assert [each.history[1].text for each in sim.requests[1:]] == [
        "<think>Hm.</think>Wait.",
        "Wait.",
    ]


def test_thoughts_that_a_stop_string_cuts_off_are_no_answer(serve, connect):
    serve(SimModel("m", thoughts="prose"), script=label)

    with pytest.raises(ops.BadAnswerError, match="ended the model's thoughts"):
        connect().chat("x", model="m", stop=".")


@pytest.mark.parametrize("schema", [None, {"type": "integer"}])
@pytest.mark.parametrize("thought", ["No ```json fence.", "No <think> tag.", "No `</think>` tag."])
def test_thoughts_that_the_template_opened_may_say_anything(serve, connect, thought, schema):
    serve(SimModel("m", thoughts="prose"), script=lambda _: Answer("7", reasoning=thought))
    reply = connect().chat("x", model="m", schema=schema)

    assert (reply.answer, reply.reasoning) == ("7", thought)
