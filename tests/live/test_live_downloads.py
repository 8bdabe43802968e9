"""Downloads. They run only on the repository that LMSTUDIO_OPS_LIVE_DOWNLOAD names, in this order.

The last test leaves the model on disk: LM Studio has no API that deletes one.
"""

import contextlib
import time

import pytest

import lmstudio_ops as ops
from lmstudio_ops._wire import downloads
from tests.support import until

pytestmark = pytest.mark.timeout(3600)
START = "/api/v1/models/download"


@pytest.fixture
def plan(lm, setting):
    plan = lm.downloads.plan(setting("DOWNLOAD"))
    if plan.already_downloaded or plan.in_progress:
        pytest.skip(f"{plan.model} is on disk, or on its way, already.")
    return plan


@pytest.fixture
def job(http):
    return lambda download: http.get(f"{START}/status/{download.job_id}").json()


@pytest.fixture
def post(http, plan):
    body = {"model": plan.model} | (
        {"quantization": plan.quantization} if plan.quantization else {}
    )
    return lambda **changes: http.post(START, json=body | changes).json()


@pytest.fixture
def download(lm, plan, setting, job):
    """A download with some bytes in, cancelled afterwards."""
    download = lm.downloads.start(setting("DOWNLOAD"), retries=0)
    until(lambda: job(download).get("downloaded_bytes"), 300)
    yield download
    with contextlib.suppress(ops.UnsupportedError):
        lm.downloads.cancel(download)


def test_the_reply_for_a_gated_repository(lm, setting, observe):
    with pytest.raises((ops.UnsupportedError, ops.NotFoundError)) as caught:
        lm.downloads.cancel(lm.downloads.start(setting("GATED")))
    observe("a gated repository", f"{type(caught.value).__name__}: {caught.value.cause}")


def test_the_reply_for_a_bad_quantization(raw, plan, post, observe):
    observe("quantizations on offer", [(each.name, each.quantization) for each in plan.options])
    reply = post(quantization="Q9_NONE")
    observe("a bad quantization", reply)
    if "job_id" in reply:
        raw(lambda wire: downloads.cancel(wire, plan.model, None))
    assert "error" in reply


def test_asking_again_gives_the_same_job(raw, download, post, job, observe):
    async def planned(wire):
        parameter = downloads._plan_parameter(download.model, download.quantization)
        async with wire.channel(*downloads._PLANNER, parameter, cancel="cancelPlan") as channel:
            return await downloads._ready(channel)

    observe("a running job", job(download))
    plan = raw(planned)
    same = plan.get("downloadJobIdentifier") == download.job_id
    observe("the planner's job id is REST's", same)
    assert plan["downloadAction"] == "attachToExistingDownload"
    assert post()["job_id"] == download.job_id


def test_the_sdks_cancel_reaches_a_download_that_rest_started(lm, download, job, observe):
    before = job(download)["downloaded_bytes"]
    try:
        assert lm.downloads.cancel(download).status == "cancelled"
    finally:
        observe("a job after cancel", job(download))
    again = lm.downloads.start(download.model, quantization=download.quantization)
    observe(f"bytes on starting again, after {before} before the cancel", job(again))
    assert lm.downloads.cancel(again).status == "cancelled"


@pytest.mark.parametrize(
    ("state", "action"),
    [("paused", "Pause the download in LM Studio"), ("failed", "Cut the network, then restore it")],
)
def test_a_job_that_a_person_stops(setting, request, post, job, observe, state, action):
    setting("BY_HAND")
    download = request.getfixturevalue("download")
    observe("YOUR TURN", f"{action}. [{state}]")
    until(lambda: job(download).get("status") != "downloading", 600)
    observe(f"a {state} job", body := job(download))
    observe("asking again gives", post())
    time.sleep(1)
    observe("and the job is then", job(download))
    assert body["status"] == state


def test_a_whole_download_ends_with_a_key_that_loads(lm, plan, download, post, job, name, observe):
    until(lambda: job(download).get("status") != "downloading", 3000)
    ended = time.monotonic()
    observe("a completed job", job(download))
    observe("asking again at once", post())
    done = lm.downloads.wait(download)
    observe("seconds from completed to listed", round(time.monotonic() - ended, 1))
    observe("its key", done.model_key)
    assert lm.models.load(done.model_key, identifier=name).model_key == done.model_key
    again = lm.downloads.start(plan.model, quantization=plan.quantization)
    assert (again.status, again.model_key) == ("already_downloaded", done.model_key)
