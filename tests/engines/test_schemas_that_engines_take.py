"""Schemas and tools as they are sent. MLX compiles a schema with llguidance, and so do these."""

import dataclasses
import datetime
import json
import sys
from decimal import Decimal
from typing import Annotated, Literal, NamedTuple, NotRequired, TypedDict

import attrs
import pydantic
import pytest

import lmstudio_ops as ops
from lmstudio_ops.testing import Answer, Scripted, SimModel
from tests.engines.awkward_classes import CLASSES, EXAMPLES, Colour

LABEL = {"type": "object", "properties": {"label": {"type": "string"}}, "required": ["label"]}


class Bytes:
    """The simplest tokenizer that llguidance takes."""

    eos_token_id, bos_token_id = 256, None
    tokens = (*(bytes([byte]) for byte in range(256)), b"<eos>")

    def __call__(self, text):
        return list(text if isinstance(text, bytes) else text.encode())


def allows(schema, data):
    llguidance = pytest.importorskip("llguidance")
    tokenizer = llguidance.LLTokenizer(llguidance.TokenizerWrapper(Bytes()))
    grammar = llguidance.LLMatcher.grammar_from_json_schema(schema)
    assert llguidance.LLMatcher.validate_grammar(grammar, tokenizer) == ""
    matcher = llguidance.LLMatcher(tokenizer, grammar, log_level=0)
    return matcher.consume_tokens(list(json.dumps(data).encode())) and matcher.is_accepting()


@pytest.fixture
def echo(serve, connect):
    sim = serve(SimModel("m", format="mlx"), script=str)
    return sim, connect()


def test_what_is_sent_compiles_and_constrains(echo):
    sim, lm = echo
    for name, cls in CLASSES.items():
        good, bad = EXAMPLES[name]
        assert isinstance(lm.chat(json.dumps(good), model="m", schema=cls).parsed, cls), name
        sent = sim.requests[-1].settings["schema"]
        assert (allows(sent, good), allows(sent, bad)) == (True, False), name


def test_a_schema_by_hand_keeps_properties_that_are_named_like_keywords(echo):
    sim, lm = echo
    properties = {
        "not": {"oneOf": [{"type": "integer"}, {"minimum": 0}]},
        "format": {"type": "string"},
    }
    schema = {"type": "object", "properties": properties, "required": ["not", "format"]}
    schema |= {"if": {"required": ["x"]}, "then": {"required": ["y"]}}

    assert lm.chat('{"not": -1, "format": "a"}', model="m", schema=schema).parsed["not"] == -1
    assert allows(sim.requests[-1].settings["schema"], {"not": -1, "format": "a"})
    assert not allows(sim.requests[-1].settings["schema"], {"not": -1})


Stars = Annotated[int, pydantic.Field(le=5)]


@dataclasses.dataclass
class Review:
    stars: Stars | None


@attrs.define
class Reviews:
    each: Annotated[list[Review], pydantic.Field(min_length=1)]


class Partial(TypedDict):
    stars: NotRequired[Stars]


class Pair(NamedTuple):
    stars: Stars


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (Review, {"stars": 5}, {"stars": 6}),
        (Reviews, {"each": [{"stars": None}]}, {"each": []}),
        (Reviews, {"each": [{"stars": 5}]}, {"each": [{"stars": 6}]}),
        (Partial, {"stars": 5}, {"stars": 6}),
        (list[Pair], [[5]], [[6]]),
        (list[Stars], [5], [6]),
    ],
)
def test_pydantics_bounds_hold_outside_its_models(echo, schema, good, bad):
    sim, lm = echo

    assert lm.chat(json.dumps(good), model="m", schema=schema).parsed
    sent = sim.requests[-1].settings["schema"]
    assert (allows(sent, good), allows(sent, bad)) == (True, False)
    with pytest.raises(ops.BadAnswerError, match=r"should (be less|have at least)"):
        lm.chat(json.dumps(bad), model="m", schema=schema)


@dataclasses.dataclass
class Visit:
    at: Annotated[datetime.datetime | None, pydantic.Field(description="When.")]
    price: Annotated[Decimal, pydantic.Field(gt=0)]


def test_a_note_from_pydantic_leaves_the_form_of_a_time_or_a_decimal_as_it_is(echo):
    sim, lm = echo
    good = {"at": "2024-03-01T09:30:00", "price": "1.50"}
    lm.chat(json.dumps(good), model="m", schema=Visit)
    sent = sim.requests[-1].settings["schema"]

    assert sent["properties"]["at"]["description"] == "When."
    assert allows(sent, good)
    assert not any(allows(sent, good | bad) for bad in ({"at": "soon"}, {"price": "low"}))


@dataclasses.dataclass
class Partials:
    each: Annotated[list[Partial], pydantic.Field(min_length=1)]


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="pydantic takes typing's TypedDict there")
def test_bounds_that_pydantic_cannot_check_are_refused_with_its_reason(echo):
    def rate(reviews: Partials):
        return reviews

    for options in ({"schema": Partials}, {"tools": [rate]}):
        with pytest.raises(ops.InvalidInputError, match="typing_extensions"):
            echo[1].chat("{}", model="m", **options)


def test_the_full_schema_still_judges_the_answer(echo):
    with pytest.raises(ops.BadAnswerError, match="non-unique"):
        echo[1].chat('{"value": ["a", "a"]}', model="m", schema=CLASSES["dataclass set"])


@pytest.mark.parametrize("form", ["```json\n{}\n```", "\n```JSON {}```\n", "````\n{}\n````"])
def test_json_in_a_code_fence_is_parsed(echo, form):
    text = '{"label": "a ``` b"}'
    reply = echo[1].chat(form.replace("{}", text), model="m", schema=LABEL)

    assert (reply.parsed, reply.answer) == ({"label": "a ``` b"}, text)
    assert echo[1].chat(form, model="m").answer == form


def test_gpt_oss_under_a_schema_warns(serve, connect):
    serve(SimModel("m", architecture="gpt-oss"), script=str)
    lm = connect()

    assert "garble" in lm.chat('{"label": "a"}', model="m", schema=LABEL).warning
    assert lm.chat("hello", model="m").warning is None
    with pytest.raises(ops.BadAnswerError, match="garble"):
        lm.chat("final<|message|>", model="m", schema=LABEL)


@pytest.fixture
def call(serve, connect):
    """Have Gemma 4 call a tool once. Gives the call, and the parameters that it was told of."""

    def script(request):
        if request.tool_results:
            return "done"
        name = request.settings["tools"][0]["function"]["name"]
        return Answer(tool_calls=[(name, json.loads(request.prompt))])

    sim = serve(SimModel("m", architecture="gemma4"), engine=Scripted(script, whole=True))
    lm = connect()

    def call(tool, **arguments):
        [made] = lm.chat(json.dumps(arguments), model="m", tools=[tool]).tool_calls
        return made, sim.requests[-1].settings["tools"][0]["function"]["parameters"]

    return call


@dataclasses.dataclass
class Tree:
    colour: Colour
    branches: list["Tree"]


def paint(
    mode: Literal["fast", "slow"],
    colour: Colour,
    level: Literal[1, 2] = 1,
    second: Colour | None = None,
    count: int | None = None,
    either: int | str = 0,
    tree: Tree | None = None,
    when: datetime.datetime | None = None,
    anything=None,
):
    return repr((mode, colour, second, count, tree))


def test_each_tool_parameter_has_a_type(call):
    tree = {"colour": "red", "branches": [{"colour": "blue", "branches": []}]}
    made, told = call(paint, mode="fast", colour="red", count=None, tree=tree)
    properties = told["properties"]

    assert [each["type"] for each in properties.values()] == [
        *(
            "string",
            "string",
            "integer",
            "string",
            "integer",
            "integer",
            "object",
            "string",
            "string",
        ),
    ]
    assert sorted(properties["second"]["enum"]) == ["blue", "red"]
    assert properties["tree"]["properties"]["colour"]["type"] == "string"
    assert ("pattern" in properties["when"], "Tree" in told["$defs"]) == (True, True)
    assert made.result == repr(
        ("fast", Colour.RED, None, None, Tree(Colour.RED, [Tree(Colour.BLUE, [])]))
    )


def search(
    query: str = pydantic.Field(description="What to find.", min_length=2),
    limit: int = pydantic.Field(5, le=20),
    page: Annotated[int, pydantic.Field(ge=1)] | None = None,
    tags: list[str] = pydantic.Field(default_factory=list),  # noqa: B008
):
    return repr((query, limit, page, tags))


def test_pydantics_defaults_and_bounds_hold(call):
    made, told = call(search, query="cats")

    assert made.result == repr(("cats", 5, None, []))
    assert (told["required"], told["properties"]["limit"]["maximum"]) == (["query"], 20)
    assert told["properties"]["query"]["description"] == "What to find."
    for arguments, fault in (
        ({"query": "cats", "limit": 5000}, "limit: Input should be less than or equal to 20"),
        ({"query": "cats", "page": 0}, "page: Input should be greater than or equal to 1"),
        ({"limit": 1}, "query is missing"),
    ):
        made, _ = call(search, **arguments)
        assert (made.failed, fault in made.result) == (True, True)


def test_a_list_that_is_sent_as_a_string_is_decoded_and_a_string_is_not(call):
    made, _ = call(search, query='["a"]', tags='["b", "c"]')

    assert made.result == repr(('["a"]', 5, None, ["b", "c"]))
    assert call(search, query="cats", tags="[b")[0].failed
