from __future__ import annotations

import dataclasses
import datetime
import functools
import json
import subprocess
import sys
import threading
from typing import TYPE_CHECKING, Annotated

import pydantic
import pytest

import lmstudio_ops as ops
from lmstudio_ops.testing import Answer, Scripted, SimModel
from tests.support import until

if TYPE_CHECKING:
    from sqlite3 import Connection


@dataclasses.dataclass
class Stay:
    start: datetime.date

    def __call__(self, nights: int) -> datetime.date:
        return self.start + datetime.timedelta(nights)

    def year(self):
        return self.start.year


def add(a: Annotated[int, "The first."], /, b: int = 1, note=None) -> int:
    """Add two numbers."""
    return a + b


async def echo(stay: Stay):
    return {"stay": stay, "year": stay.year()}


def query(sql: str, *, db: Connection) -> Connection:
    """Ask the database."""
    return f"{db}: {sql}"


def divide(a: float, b: float):
    return a / b


def leave():
    sys.exit(2)


def flood():
    return "x" * 1_000_001


def mangled():
    return "caf\udce9"


def spread(*values): ...


def count():
    yield 1


STAY = Stay(datetime.date(2024, 3, 1))
BOUND = functools.partial(query, db="secret")


def script(request):
    """Call the first tool with the arguments that the prompt holds, then repeat its result."""
    if request.tool_results or "tools" not in request.settings:
        return f"Got {request.tool_results}"
    name = request.settings["tools"][0]["function"]["name"]
    return Answer(tool_calls=[(name, json.loads(request.prompt))])


@pytest.fixture
def sim(serve_model):
    return serve_model(script)


def call(lm, function, arguments):
    reply = lm.chat(json.dumps(arguments), model="m", tools=[function])
    [made] = reply.tool_calls
    assert reply.answer == f"Got {[made.result]}"
    return made.result, made.failed


def test_a_tool_is_described_by_its_signature_and_docstring(sim, lm):
    call(lm, add, {"a": 1})
    tool = sim.requests[0].settings["tools"][0]["function"]
    assert (tool["name"], tool["description"]) == ("add", "Add two numbers.")
    assert tool["parameters"]["required"] == ["a"]
    assert tool["parameters"]["properties"] == {
        "a": {"type": "integer", "description": "The first."},
        "b": {"type": "integer"},
        "note": {},
    }


def test_what_a_partial_has_bound_is_hidden(sim, lm):
    call(lm, BOUND, {"sql": "q"})
    tool = sim.requests[0].settings["tools"][0]["function"]
    assert (tool["name"], tool["description"]) == ("query", "Ask the database.")
    assert list(tool["parameters"]["properties"]) == ["sql"]
    assert "secret" not in str(sim.requests[0].raw)


@pytest.mark.parametrize(
    ("function", "arguments", "text"),
    [
        (add, {"a": "2"}, "3"),
        (functools.cache(add), {"a": 2, "b": 5, "note": None}, "7"),
        (echo, {"stay": {"start": "2024-03-01"}}, '{"stay":{"start":"2024-03-01"},"year":2024}'),
        (BOUND, {"sql": "q"}, "secret: q"),
        (STAY, {"nights": 2}, "2024-03-03"),
        (STAY.year, {}, "2024"),
    ],
)
def test_arguments_are_converted_and_the_result_is_text(lm, function, arguments, text):
    assert call(lm, function, arguments) == (text, False)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (add, {}, "a is missing"),
        (add, {"a": "two"}, "a: Expected `int`"),
        (BOUND, {"sql": "q", "db": "other"}, "there is no 'db'"),
        (divide, {"a": 1, "b": 0}, "ZeroDivisionError"),
        (leave, {}, "SystemExit: 2"),
        (flood, {}, "limit is 1,000,000"),
    ],
)
def test_a_failure_goes_back_to_the_model(lm, function, arguments, message):
    text, failed = call(lm, function, arguments)
    assert failed
    assert message in text


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ([add, add], "Two tools are named add"),
        ([lambda: 1], "lambda"),
        ([spread], r"\*values"),
        ([count], "generator"),
        ([query], "Connection"),
        ([Stay], "class"),
        ([{"type": "function"}], "list of functions"),
    ],
)
def test_what_cannot_be_a_tool_is_refused(lm, functions, message):
    with pytest.raises(ops.InvalidInputError, match=message):
        lm.chat("hi", model="m", tools=functions)


def test_a_broken_character_in_a_result_does_not_end_the_answer(lm):
    assert "half a character" in call(lm, mangled, {})[0]


def test_plain_and_async_tools_work_on_every_way_of_asking(sim, connect_each, ask):
    lm = connect_each()
    assert ask(lm, '{"a": 2}', tools=[add]).answer == "Got ['3']"
    assert "2024" in ask(lm, '{"stay": {"start": "2024-03-01"}}', tools=[echo]).answer


def test_rounds_are_bounded(serve_model, connect_each):
    sim = serve_model(lambda _: Answer(tool_calls=[("unknown", {})]))
    with pytest.raises(ops.BadAnswerError, match="after 20 rounds"):
        connect_each().chat("hi", model="m", tools=[add])
    assert sim.requests[-1].tool_results == ["There is no tool named unknown."] * 20


def test_calls_show_while_the_task_runs(sim, connect_each, connect):
    go = threading.Event()

    def slow():
        return go.wait(60)

    lm, other = connect_each(), connect()
    task = lm.tasks.start("{}", model="m", tools=[slow])
    [made] = until(lambda: other.tasks.status(task).tool_calls)
    assert (made.name, made.result, lm.tasks.status(task).phase) == ("slow", None, "calling tools")
    sim.hold(1)
    go.set()
    until(lambda: other.tasks.status(task).tool_calls[0].result == "true")
    sim.release()
    assert lm.tasks.wait(task).answer == "Got ['true']"


def test_tools_cannot_be_detached(lm):
    session = lm.sessions.start("m", tools=[add])
    for options in ({"model": "m", "tools": [add]}, {"session": session}):
        with pytest.raises(ops.InvalidInputError, match="detach=True"):
            lm.tasks.start("hi", detach=True, **options)


def test_a_session_keeps_calls_and_another_client_must_bring_the_tools(serve_model, connect):
    first = Answer("Adding.", tool_calls=[("add", {"a": 2})])
    sim, lm = serve_model(lambda r: "Done." if len(r.history) > 1 else first), connect()
    session, other = lm.sessions.start("m", tools=[add]), connect()
    reply = lm.sessions.send(session, "one")
    [turn] = other.sessions.get(session).transcript
    assert (turn.answer, turn.tool_calls) == (reply.answer, reply.tool_calls)
    with pytest.raises(ops.InvalidInputError, match=r"add .*tools="):
        other.sessions.send(session, "two")
    other.sessions.send(session, "two", tools=[add])
    history = sim.requests[-1].history
    assert [message.text.strip() for message in history] == ["one", "Adding.", "3", "Done.", "two"]
    assert history[2].tool_call_id == reply.tool_calls[0].id


@pytest.mark.parametrize("inner", ["m", "b"])
def test_a_tool_can_ask_a_model_itself(serve_model, connect_each, inner):
    serve_model(script, SimModel("b"), parallel=1)
    lm = connect_each()

    def consult():
        return lm.chat("hi", model=inner).answer

    assert call(lm, consult, {}) == ("Got []", False)


def test_an_async_tool_cannot_deadlock_a_blocking_client(lm):
    async def consult():
        return lm.chat("hi", model="m").answer

    text, failed = call(lm, consult, {})
    assert failed
    assert "Make the tool a plain function" in text


@pytest.mark.parametrize("fault", ["evict", "drop"])
def test_a_tool_is_not_run_again_after_a_fault(sim, lm, route, fault):
    runs = []

    def pay():
        runs.append(sim.hold(1))

    sim.behaviour.plugins = {"mcp/p": {"pay": pay}}
    tools = {"integrations": "mcp/p"} if route else {"tools": [pay]}
    task = lm.tasks.start("{}", model="m", **tools)
    until(lambda: sim.held and lm.tasks.status(task).answer)
    sim.evict("m") if fault == "evict" else sim.drop_connections()
    sim.release()
    task = lm.tasks.status(task, wait=60)
    assert (task.status, len(task.tool_calls), len(runs)) == ("failed", 1, 1)


def test_with_a_schema_the_model_can_still_call_tools(serve_model, connect_each, ask):
    def constrained(request):
        if "schema" in request.settings:  # a grammar allows nothing but the JSON
            return f"[{''.join(request.tool_results)}]"
        return script(request)

    sim = serve_model(constrained)
    reply = ask(connect_each(), '{"a": 2}', tools=[add], schema={"type": "array"})
    assert (reply.parsed, reply.answer, len(reply.tool_calls)) == ([3], "[3]", 1)
    assert not any({"schema", "tools"} <= request.settings.keys() for request in sim.requests)


STUCK = """
import threading
started = threading.Event()

def stuck():
    started.set()
    threading.Event().wait()

with ops.Client() as lm:
    task = lm.tasks.start("{}", model="m", tools=[stuck])
    started.wait()
    print(lm.tasks.cancel(task).status)
"""


def test_a_stuck_tool_blocks_neither_a_cancel_nor_the_exit(sim, python):
    process = python(STUCK, stderr=subprocess.PIPE)
    assert (*process.communicate(timeout=60), process.returncode) == ("cancelled\n", "", 0)


def test_a_tools_frame_or_generator_reaches_the_model_whole(serve, connect):
    pandas = pytest.importorskip("pandas")

    def orders():
        return pandas.DataFrame({"id": range(100)})

    def names(count: Annotated[int, pydantic.Field(default=2)]):
        return (letter for letter in "abc"[:count])

    def script(request):
        return "ok" if request.tool_results else Answer(tool_calls=[("orders", {}), ("names", {})])

    serve(engine=Scripted(script, whole=True))
    calls = connect().chat("x", model="acme/a", tools=[orders, names]).tool_calls

    assert [json.loads(call.result) for call in calls] == [
        [{"id": n} for n in range(100)],
        ["a", "b"],
    ]
