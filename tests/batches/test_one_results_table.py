"""Results, counts, exports and frames tell the same story, wherever the rows ran."""

import dataclasses
import enum
import json

import attrs
import msgspec
import pydantic
import pytest

import lmstudio_ops as ops
from lmstudio_ops.testing import Answer
from tests.support import until


class Colour(enum.Enum):
    red = "red"
    blue = "blue"


@attrs.frozen
class Tag:
    name: str = attrs.field(converter=str.lower, validator=attrs.validators.in_({"bug", "idea"}))
    colour: Colour = Colour.red


@dataclasses.dataclass
class Total:
    parts: list[int]
    sum: int = dataclasses.field(init=False, default=0)

    def __post_init__(self):
        self.sum = sum(self.parts)


class Trip(pydantic.BaseModel):
    start: str = pydantic.Field(alias="from")
    days: int = 1


TAGS = ['{"name": "BUG"}', '{"name": "neither"}', '{"name": "idea", "colour": "blue"}']


@pytest.fixture
def sim(serve):
    return serve(script=str)


@pytest.fixture
def exported(lm, tmp_path):
    def read(batch):
        lines = lm.batches.export(batch, tmp_path / "out.jsonl").read_text("utf-8").splitlines()
        return [{k: v for k, v in json.loads(line).items() if k != "text"} for line in lines]

    return read


def run(lm, rows, **options):
    return lm.batches.wait(lm.batches.start("{text}", rows, model="acme/a", **options))


def test_a_detached_batch_agrees_with_an_attached_one(sim, lm, exported):
    def story(batch):
        results = [attrs.evolve(result, stats=None) for result in lm.batches.results(batch)]
        return batch.status, batch.done, batch.failed, results, exported(batch)

    attached, detached = (run(lm, TAGS, schema=Tag, detach=each) for each in (False, True))

    assert story(detached) == story(attached)
    assert (detached.done, detached.failed) == (2, 1)
    lm.batches.wait(lm.batches.retry_failed(detached))
    assert sim.prompts[6:] == [TAGS[1]]


@pytest.mark.parametrize(
    "first_look",
    [
        "lm.batches.status('n').failed",
        "lm.batches.list()[0].failed",
        "sum(result.status == 'failed' for result in lm.batches.results('n'))",
        "lm.batches.export('n', sys.argv[1]).read_text().count('not a valid Tag')",
        "lm.batches.wait(lm.batches.retry_failed('n')).failed",
    ],
)
def test_any_process_that_has_the_class_sees_its_verdict(sim, python, tmp_path, first_look):
    sim.hold()
    with ops.Client() as lm:
        lm.batches.start("{text}", TAGS, model="acme/a", name="n", schema=Tag, detach=True)
    sim.release()
    code = f"""
        lm = ops.Client()
        print(lm.batches.wait("n").failed)
        sys.path.insert(0, sys.argv[2])
        import {__name__}
        print({first_look})
    """
    root = ops.__path__[0] + "/.."

    assert python(code, tmp_path / "out.csv", root).communicate()[0].split() == ["0", "1"]


def test_a_detached_task_that_the_class_rejects_is_listed_and_resumed_as_failed(sim, lm):
    task = lm.tasks.start(TAGS[1], model="acme/a", schema=Tag, detach=True)

    assert [each.id for each in until(lambda: lm.tasks.list(status="failed"))] == [task.id]
    assert lm.tasks.list(status="done") == []
    assert lm.tasks.status(lm.tasks.resume(task), wait=60).status == "failed"
    assert len(sim.prompts) == 2


def test_a_class_that_has_become_stricter_fails_the_stored_answers(sim, lm):
    def tag_class(allowed):
        field = attrs.field(type=str, validator=attrs.validators.in_(allowed))
        return attrs.make_class("Tag", {"name": field})

    rows = ['{"name": "a"}', '{"name": "b"}']
    run(lm, rows, name="n", schema=tag_class({"a", "b"}))
    batch = run(lm, rows, name="n", schema=tag_class({"a"}))

    assert (batch.done, batch.failed, len(sim.prompts)) == (1, 1, 2)


@pytest.mark.parametrize(
    ("schema", "answer", "cells"),
    [
        (Tag, TAGS[0], {"name": "bug", "colour": "red"}),
        (Total, '{"parts": [1, 2]}', {"parts": [1, 2], "sum": 3}),
        ({"enum": ["price", "speed"]}, '"price"', {"answer": "price"}),
        ({"type": "array"}, "[1,  2]", {"answer": [1, 2]}),
    ],
)
def test_the_export_and_the_frame_equal_parsed(lm, exported, schema, answer, cells):
    batch = run(lm, [answer], schema=schema)
    frame = ops.to_frame(lm.batches.results(batch))

    assert exported(batch) == [cells | {"error": None}]
    assert {name: frame[name][0] for name in cells} == cells
    assert not any(isinstance(frame[name][0], enum.Enum) for name in cells)


def test_an_aliased_field_is_exported_under_its_name_in_the_schema(lm, exported):
    batch = run(lm, ['{"from": "Oslo"}'], schema=Trip)

    assert exported(batch) == [{"from": "Oslo", "days": 1, "error": None}]


def test_a_failed_row_s_partial_text_is_no_answer(serve, connect, tmp_path):
    serve(script=lambda _: Answer("half an", stop_reason="failed"))
    lm = connect()
    batch = run(lm, ["a"])
    (result,) = lm.batches.results(batch)
    record = json.loads(lm.batches.export(batch, tmp_path / "out.jsonl").read_text())

    assert (result.answer, result.output, record["answer"]) == ("half an", None, None)
    assert type(ops.to_frame([result]).error[0]) is str


class Names(pydantic.RootModel[list[str]]):
    pass


class Partial(msgspec.Struct):
    count: int | msgspec.UnsetType = msgspec.UNSET


@pytest.mark.parametrize(
    ("schema", "answer", "cells"),
    [
        ({"type": ["integer", "null"]}, "null", {"answer": None}),
        (None, "null", {"answer": "null"}),
        (Names, '["a"]', {"answer": ["a"]}),
        (Partial, "{}", {"count": None}),
    ],
)
def test_nothing_and_wrappers_export_as_their_data(serve, connect, tmp_path, schema, answer, cells):
    serve(script=lambda _: answer)
    lm = connect()
    batch = lm.batches.wait(lm.batches.start("{text}", ["x"], model="acme/a", schema=schema))

    written = json.loads(lm.batches.export(batch, tmp_path / "a.jsonl").read_text())
    assert written == {"text": "x", **cells, "error": None}
