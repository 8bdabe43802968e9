"""Several instances of one model, and several quantizations of it."""

import pytest

import lmstudio_ops as ops
from lmstudio_ops.testing import SimModel

Q4, Q8 = "acme/a@q4_k_m", "acme/a@q8_0"


def test_a_setting_that_the_engine_does_not_report_is_no_conflict(serve, connect):
    sim = serve(SimModel("m", format="mlx"))
    sim.load("m")
    lm = connect()

    assert lm.models.load("m", gpu="max", flash_attention=True).id == "m"
    assert sim.loads == ["m"]
    for conflict in ({"context_length": 512}, {"ttl": 60}):
        with pytest.raises(ops.InvalidInputError, match=next(iter(conflict))):
            lm.models.load("m", gpu="max", **conflict)


def test_a_new_identifier_is_a_second_instance(lm, sim):
    lm.models.load("acme/a")
    for _ in range(2):
        second = lm.models.load("acme/a", identifier="long", context_length=8192)

    assert (second.id, second.context_length, sim.instances) == ("long", 8192, ["acme/a", "long"])
    with pytest.raises(ops.InvalidInputError, match="belongs to another instance"):
        lm.models.load("acme/e", identifier="long")
    assert len(sim.loads) == 2


@pytest.fixture
def variants(serve):
    return serve(SimModel("acme/a", size_bytes=4000, variants=["Q8_0"]))


def test_a_variant_answers_only_for_its_own_key(variants, connect):
    lm = connect()
    [model] = lm.models.list()
    loaded = lm.models.load(Q8)
    for name in (Q8, "acme/a", Q4):
        lm.chat("hi", model=name)

    assert (model.variants, model.selected_variant, loaded.id) == ((Q4, Q8), Q4, Q8)
    assert [each.instance_id for each in variants.requests] == [Q8, "acme/a", "acme/a"]
    assert (lm.models.estimate(Q8).total_bytes, variants.peak_memory_bytes) == (8000, 12_000)
    assert lm.models.unload(Q8) == [Q8]


def test_a_variant_that_the_app_loaded_is_used_and_unloaded_with_its_model(variants, connect):
    lm = connect()
    name = variants.load(Q8, identifier="mine")
    batch = lm.batches.wait(lm.batches.start("{x}", ["a"], model=[Q8, "acme/a"]))

    assert [row.model for row in lm.batches.results(batch)] == [Q8, "acme/a"]
    assert [each.instance_id for each in variants.requests] == [name, "acme/a"]
    assert sorted(lm.models.unload(lm.models.list()[0])) == ["acme/a", name]


def test_a_server_that_loads_no_variant_says_what_to_do(variants, connect):
    variants.behaviour.loads_variants = False

    with pytest.raises(ops.UnsupportedError, match="Choose that variant in the app"):
        connect().chat("hi", model=Q8)
    assert variants.loads == []


def test_work_that_names_the_selected_variant_gets_no_other(serve, connect):
    sim = serve(SimModel("m", variants=("Q8_0",)))
    lm = connect()

    def run():
        models = ["m@q4_k_m", "m@q8_0"]
        return lm.batches.wait(lm.batches.start("{text}", ["row"], model=models, name="n"))

    session = lm.sessions.start("m@q4_k_m")
    lm.sessions.send(session, "one")
    run()
    lm.models.unload(all=True)
    sim.select_variant("m", "Q8_0")

    with pytest.raises(ops.OpsError, match="started on Q4_K_M"):
        lm.sessions.send(session, "two")
    with pytest.raises(ops.JobFailedError, match="started on Q4_K_M"):
        lm.tasks.wait(lm.tasks.start("three", session=session))
    assert [(row.model, row.answer) for row in lm.batches.results(run())] == [
        ("m@q4_k_m", "ROW"),
        ("m", "ROW"),
    ]
    assert sim.prompts == ["one", "row", "row"]


def test_a_download_of_the_usual_quantization_names_it_beside_another(serve, connect):
    serve(SimModel("acme/m", downloaded=False, quantizations=("Q8_0",)))
    lm = connect()
    names = ["acme/m@q8_0", "acme/m@q4_k_m"]

    keys = [lm.downloads.wait(lm.downloads.start(name)).model_key for name in names]
    assert keys == ["acme/m", "acme/m@q4_k_m"]
