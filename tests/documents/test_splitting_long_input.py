"""`split` cuts a row's long file or cell into parts that fit, and loses nothing."""

import csv
import itertools

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import lmstudio_ops as ops
from lmstudio_ops.testing import SimModel
from tests.documents import making
from tests.support import until, words

SENTENCE = "The quick brown fox jumps over the lazy dog number {}."
LONG = "\n\n".join(" ".join(SENTENCE.format(n * 5 + k) for k in range(5)) for n in range(60))


@pytest.fixture
def sim(serve):
    small = SimModel("m", max_context_length=1024, vision=True)
    return serve(small, SimModel("large", max_context_length=65_536), script=lambda _: "ok")


def run(lm, rows, template="Sum up: {text}", **options):
    options = {"model": "m", "name": "n", "split": True} | options
    return list(lm.batches.results(lm.batches.wait(lm.batches.start(template, rows, **options))))


def test_a_long_cell_is_cut_at_paragraphs_into_parts_that_fit(sim, connect_each):
    rows = [{"id": 1, "text": "Short."}, {"id": 2, "text": LONG}, {"id": 3, "text": " "}]
    short, *parts, blank = run(connect_each(), rows)

    assert (short.part, short.parts, blank.status, blank.index) == (1, 1, "skipped", 2)
    assert [(p.index, p.row["id"], p.part, p.parts, p.status) for p in parts] == [
        (1, 2, number, len(parts), "done") for number in range(1, len(parts) + 1)
    ]
    assert "".join(part.row["text"] for part in parts) == LONG
    assert sorted(sim.prompts) == sorted(f"Sum up: {r.part_text}" for r in [short, *parts])
    assert all(part.part_text.rstrip().endswith(("4.", "9.")) for part in parts)
    assert len(parts) in (5, 6)  # 3,300 tokens, and a quarter of the context for each answer


def test_a_long_file_is_cut_and_the_rest_goes_with_every_part(sim, lm, here):
    (here / "long.txt").write_text(LONG, newline="")
    (here / "terms.txt").write_text(words(200, "term"))
    templates = {"short": "Go.", "long": words(100)}
    results = run(lm, [{"files": ["terms.txt", "long.txt"]}], templates, system_prompt=words(100))

    assert {result.status for result in results} == {"done"}
    assert "".join(r.part_text for r in results if r.template == "long") == LONG
    assert all(prompt.count("term ") == 199 for prompt in sim.prompts)


@settings(max_examples=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(
        st.sampled_from(
            ["word ", "é", "語。", "\n", "\r\n\r\n", " " * 40, "a b c d e f g h. ", "👩‍👩‍👧"]
        ),
        max_size=200,
    ),
    st.integers(8, 40),
)
def test_no_text_is_lost_and_no_part_is_too_long(lm, pieces, tokens):
    text = "x" + "".join(pieces)
    results = run(lm, [text], split=tokens, name=None)

    assert "".join(result.part_text for result in results) == text
    assert max(len(result.part_text.split()) for result in results) <= tokens


def test_text_that_gets_denser_is_counted_and_not_guessed(lm):
    text = words(400, "unconstitutionally") + " " + words(3000, "a")
    sizes = [len(result.part_text.split()) for result in run(lm, [text], split=100)]

    assert (max(sizes) <= 100, sum(sizes)) == (True, 3400)


def test_starting_again_runs_nothing_and_loads_nothing_whatever_the_context_now_is(sim, lm):
    text = " ".join([LONG] * 3)
    first = run(lm, [text], model="large")
    lm.models.unload(all=True)
    loads = len(sim.loads)
    assert (run(lm, [text], model="large"), len(sim.loads)) == (first, loads)

    sim.load("large", context_length=65_536)
    assert run(lm, ["New.", text], model="large")[-1].parts == len(first) > 1
    assert len(sim.prompts) == len(first) + 1


def test_results_exports_frames_and_pilots_go_by_rows(lm, here):
    rows = [LONG, "Short.", LONG + " More."]
    assert {result.index for result in run(lm, rows, sample=1)} == {1}
    results = run(lm, rows)

    assert list(lm.batches.results("n", first=1)) == [r for r in results if r.index >= 1]
    assert len(lm.batches.results("n", first=2)) == results[-1].parts
    assert list(lm.batches.results("n", first=3)) == []
    assert list(ops.to_frame(results)["part"]) == [result.part for result in results]
    with lm.batches.export("n", "out.csv").open(encoding="utf-8-sig", newline="") as file:
        exported = list(csv.DictReader(file))
    assert list(exported[0]) == ["text", "part", "parts", "answer", "error"]
    assert len(exported) == len(results) == lm.batches.status("n").total


def test_plan_counts_the_parts_and_loads_nothing(sim, lm):
    estimate = lm.batches.plan("{text}", [LONG], model="m", split=True)
    assert (estimate.rows, "estimate" in estimate.warnings[0], sim.loads) == (1, True, [])

    sim.load("m")
    plan = lm.batches.plan("{text}", [LONG], model="m", split=True)
    assert (plan.total, plan.warnings) == (len(run(lm, [LONG], "{text}")), ())


def test_each_scanned_page_is_a_part_with_its_image(sim, lm, here):
    path = making.pdf(here / "a.pdf", "Typed", making.scan, making.scan, "More")
    results = run(lm, [path], "Go.")

    assert [result.part_text.split()[1] for result in results] == ["1]", "2", "3", "4]"]
    sent = {r.prompt.split("[Page ")[1][0]: len(r.history[-1].images) for r in sim.requests}
    assert sent == {"1": 0, "2": 1, "3": 1, "4": 0}


def test_a_row_with_two_long_texts_fails_alone_and_says_why(lm):
    bad, good = run(lm, [{"a": LONG, "b": LONG}, {"a": "x", "b": "y"}], "{a} {b}")

    assert (bad.error_type, good.status) == ("ContextOverflowError", "done")
    assert "one file or cell" in bad.error


def test_a_field_that_is_used_twice_counts_twice(lm):
    assert {result.status for result in run(lm, [LONG], "{text}\nAgain: {text}")} == {"done"}


def test_without_it_the_error_names_the_option(lm):
    assert "split" in lm.batches.plan("{text}", [LONG], model="m").warnings[0]
    assert "split=True" in run(lm, [LONG], split=False)[0].error


@pytest.mark.parametrize("split", [0, 3, -1, "yes", 1.5])
def test_a_bad_value_is_refused(lm, split):
    with pytest.raises(ops.InvalidInputError, match="split"):
        run(lm, [LONG], split=split)


def test_closing_the_client_while_it_counts_leaves_nothing_behind(sim, connect):
    from concurrent.futures import ThreadPoolExecutor

    lm = connect()
    sim.hold_loads()
    with ThreadPoolExecutor(1) as pool:
        starting = pool.submit(run, lm, [LONG], split=50)
        until(lambda: sim.loading)
        lm.close()
        assert isinstance(starting.exception(), ops.OpsError)
    sim.release()

    assert connect().batches.list() == []


def test_on_several_hosts_the_first_one_counts(serve, connect):
    sims = [serve(SimModel("m", max_context_length=1024), script=lambda _: "ok") for _ in range(2)]
    serve(SimModel("other"))
    results = run(connect(), list(itertools.repeat(LONG, 3)), hosts=[sim.url for sim in sims])

    assert {result.status for result in results} == {"done"}
    assert "".join(result.part_text for result in results) == LONG * 3


def test_a_template_that_lacks_the_cut_cell_is_asked_once_and_costs_no_room(serve, connect):
    sim = serve(SimModel("m", context_length=512, max_context_length=512), script=lambda _: "ok")
    lm, row = connect(), {"x": words(900, "long"), "y": words(450)}
    batch = lm.batches.start({"a": "A {x}", "b": "B {y}"}, [row], model="m", split=True)

    assert lm.batches.wait(batch).failed == 0
    assert [prompt for prompt in sim.prompts if prompt[0] == "B"] == [f"B {row['y']}"]
