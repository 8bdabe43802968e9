"""Starting, following, planning and cancelling downloads."""

from __future__ import annotations

import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any
from urllib.parse import quote

import msgspec

from lmstudio_ops._values.downloads import DownloadOption, DownloadPlan, SearchResult
from lmstudio_ops._values.errors import (
    AuthError,
    NotFoundError,
    OpsError,
    ServerError,
    UnreachableError,
    UnsupportedError,
)
from lmstudio_ops._wire import faults
from lmstudio_ops._wire.connection import Channel, Wire
from lmstudio_ops._wire.faults import amount, count, mapping, understanding, word

HUGGING_FACE = "https://huggingface.co/"
_LOOKUP_SECONDS = 60  # LM Studio asks its catalog or Hugging Face
_QUIET_SECONDS = 2
_PLANNER = ("repository", "createDownloadPlan")
# The planner answers any other name with a warning that has no call id.
_ARTIFACT = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*/[a-z0-9]+([-.][a-z0-9]+)*")


class JobReport(msgspec.Struct, frozen=True):
    """What LM Studio says of a download. `status` may be a word that is newer than this library."""

    status: str
    job_id: str | None = None
    downloaded_bytes: int | None = None
    total_bytes: int | None = None
    bytes_per_second: float | None = None
    reason: str | None = None

    @property
    def under_way(self) -> bool:
        return self.status in ("downloading", "paused")


async def start(wire: Wire, model: str, quantization: str | None) -> JobReport:
    body = {"model": model}
    if quantization and model.startswith(HUGGING_FACE):  # a catalog id takes none
        body["quantization"] = quantization
    report = _report(await wire.rest.call("/api/v1/models/download", body, seconds=_LOOKUP_SECONDS))
    if report.job_id is None and report.status != "already_downloaded":
        raise ServerError(f"LM Studio gave the download of {model} no job id.", faults.SEE_LOG)
    return report


async def status(wire: Wire, job_id: str) -> JobReport | None:
    """The job's state, or `None` if LM Studio has forgotten it."""
    try:
        path = f"/api/v1/models/download/status/{quote(job_id, safe='')}"
        return _report(await wire.rest.call(path))
    except NotFoundError:
        return None


async def plan(wire: Wire, model: str, quantization: str | None) -> DownloadPlan:
    async with _planned(wire, model, quantization) as (_, found):
        return found


async def options(wire: Wire, model: str) -> tuple[DownloadOption, ...]:
    """The quantizations on offer, by an endpoint that is older than the planner."""
    kind = "hf" if model.startswith(HUGGING_FACE) else "catalog"
    name = {"type": kind, "identifier": model.removeprefix(HUGGING_FACE)}
    parameter = {"modelSearchResultIdentifier": name}
    reply = await wire.call(
        "repository", "getModelDownloadOptions", parameter, seconds=_LOOKUP_SECONDS
    )
    with understanding("download options"):
        return tuple(_option(row, row["name"], row.get("quantization")) for row in reply["results"])


def plan_of(plan: DownloadPlan, option: DownloadOption) -> DownloadPlan:
    """The plan for another of a plan's options."""
    return DownloadPlan(
        model=plan.model,
        quantization=option.quantization,
        size_bytes=0 if option.downloaded else option.size_bytes,
        already_downloaded=option.downloaded,
        fit=option.fit,
        options=plan.options,
    )


async def cancel(wire: Wire, model: str, quantization: str | None) -> bool:
    """Ask LM Studio to stop a download; false if it has none to stop. REST cannot do this."""
    async with _planned(wire, model, quantization) as (channel, found):
        # Committing any other plan would start a download, or stop that of another quantization.
        if not found.in_progress or quantization not in (None, found.quantization):
            return False
        channel.send("commit")
        channel.cancel = "cancelDownload"
        with suppress(OpsError):
            await channel.receive(seconds=1)  # a sign that it has attached
        return True


async def planned_reports(
    wire: Wire, model: str, quantization: str, *, may_start: bool
) -> AsyncGenerator[JobReport, None]:
    """Join a download through the planner, and report on it until it ends. Leaving stops nothing.

    There is no report if the download is neither there nor under way, unless `may_start`.
    """
    async with _planned(wire, model, quantization) as (channel, found):
        if found.quantization != quantization:  # a preference that matches nothing is passed over
            raise NotFoundError(f"{model} has no quantization {quantization}.", "Check the name.")
        if found.already_downloaded:
            yield JobReport("already_downloaded")
        elif found.in_progress or may_start:
            channel.send("commit")
            channel.cancel = None
            async for report in _progress(channel):
                yield report


async def _progress(channel: Channel) -> AsyncGenerator[JobReport, None]:
    latest = JobReport("downloading", downloaded_bytes=0)
    while True:
        try:
            message = await channel.receive(_QUIET_SECONDS)
        except UnreachableError:
            if not channel.connected:
                raise
            yield msgspec.structs.replace(latest, bytes_per_second=None)  # stalled, or paused
            continue
        except OpsError as error:
            was_cancelled = re.search(r"download (was )?cancell?ed", error.cause, re.IGNORECASE)
            yield JobReport("cancelled" if was_cancelled else "failed", reason=error.cause)
            return
        if message.get("type") == "success":
            yield JobReport("completed")
            return
        if message.get("type") == "downloadProgress":
            update = mapping(message.get("update"))
            latest = JobReport(
                "downloading",
                downloaded_bytes=count(update.get("downloadedBytes")),
                total_bytes=count(update.get("totalBytes")) or None,
                bytes_per_second=amount(update.get("speedBytesPerSecond")) or None,
            )
            yield latest


async def paths(wire: Wire) -> dict[str, str]:
    """Each model's path, by key. It begins with the repository that the model came from."""
    rows = await wire.call("system", "listDownloadedModels")
    with understanding("the downloaded models"):
        # A row with a device is a model on another machine, reached through LM Link.
        local = (row for row in rows if row.get("deviceIdentifier") is None)
        return {row["modelKey"]: str(row["path"]).replace("\\", "/") for row in local}


async def search(wire: Wire, query: str, limit: int) -> list[SearchResult]:
    """The catalog's models first, leaving the others at least half of the places."""
    found, picks = await _search_models(wire, query, limit), []
    # LM Studio's own command line does not count on the search above for the catalog.
    with suppress(UnsupportedError, AuthError, ServerError):
        picks = await _staff_picks(wire, query, limit)
    picks = picks[: max(limit - len(found), (limit + 1) // 2)]
    return list({each.model: each for each in picks + found}.values())[:limit]


async def _staff_picks(wire: Wire, query: str, limit: int) -> list[SearchResult]:
    parameter = {"searchTerm": query, "limit": limit}
    reply = await wire.call("repository", "fuzzyFindStaffPicks", parameter, seconds=_LOOKUP_SECONDS)
    with understanding("search results"):
        names = [f"{row['owner']}/{row['name']}" for row in reply["results"]]
    return [SearchResult(model=n, name=n, source="catalog", staff_pick=True) for n in names]


async def _search_models(wire: Wire, query: str, limit: int) -> list[SearchResult]:
    parameter = {"opts": {"searchTerm": query, "limit": limit}}
    reply = await wire.call("repository", "searchModels", parameter, seconds=_LOOKUP_SECONDS)
    with understanding("search results"):
        known = [row for row in reply["results"] if row["identifier"]["type"] in ("hf", "catalog")]
        return [_search_result(row) for row in known]


def _search_result(row: dict[str, Any]) -> SearchResult:
    model, name = row["identifier"]["identifier"], str(row["name"])
    is_pick = row.get("staffPick") is True
    if row["identifier"]["type"] == "catalog":
        return SearchResult(
            model=faults.text(model), name=name, source="catalog", staff_pick=is_pick
        )
    link = HUGGING_FACE + model
    return SearchResult(model=link, name=name, source="huggingface", staff_pick=is_pick)


def _report(reply: dict[str, Any]) -> JobReport:
    problem = reply.get("error")
    return JobReport(
        status=word(reply.get("status")) or "unknown",
        job_id=word(reply.get("job_id")),
        downloaded_bytes=count(reply.get("downloaded_bytes")),
        total_bytes=count(reply.get("total_size_bytes")) or None,
        # Speed 0 stands for "no estimate yet".
        bytes_per_second=amount(reply.get("bytes_per_second")) or None,
        reason=faults.from_server(problem).cause if problem else None,
    )


@asynccontextmanager
async def _planned(
    wire: Wire, model: str, quantization: str | None
) -> AsyncIterator[tuple[Channel, DownloadPlan]]:
    parameter = _plan_parameter(model, quantization)

    async def ask() -> tuple[Channel, DownloadPlan]:
        planner = wire.channel(*_PLANNER, parameter, cancel="cancelPlan")
        channel = await channels.enter_async_context(planner)
        with understanding("a download plan"):
            return channel, _plan(model, await _ready(channel))

    async with AsyncExitStack() as channels:
        yield await wire.again_if_stale(*_PLANNER, ask)


def _plan_parameter(model: str, quantization: str | None) -> dict[str, Any]:
    owner, _, name = model.removeprefix(HUGGING_FACE).partition("/")
    target: dict[str, Any] = {"type": "artifact", "owner": owner.lower(), "name": name.lower()}
    if model.startswith(HUGGING_FACE):
        target = {"type": "model", "source": {"type": "huggingface", "user": owner, "repo": name}}
    elif not _ARTIFACT.fullmatch(model.lower()):
        raise NotFoundError(f"{model} is not a catalog id.", "Check the name.")
    parameter: dict[str, Any] = {"target": target}
    if quantization:
        preference = {"type": "quantName", "quantName": quantization}
        parameter["opts"] = {"resolutionPreference": [preference]}
    return parameter


async def _ready(channel: Channel) -> dict[str, Any]:
    while (message := await channel.receive(_LOOKUP_SECONDS)).get("type") != "planReady":
        pass
    return dict(message["plan"])


def _option(row: dict[str, Any], name: Any, quantization: Any) -> DownloadOption:
    return DownloadOption(
        name=str(name),
        quantization=word(quantization),
        size_bytes=count(row.get("sizeBytes")),
        fit=word(row.get("fitEstimation")),
        recommended=row.get("recommended") is True,
        downloaded=row["availability"] == "downloaded" if "availability" in row else None,
    )


def _plan(model: str, plan: dict[str, Any]) -> DownloadPlan:
    node = mapping(next((node for node in plan["nodes"] if node.get("type") == "model"), None))
    # With no option selected, the plan keeps the copy that is on disk.
    kept = node.get("selectedDownloadOptionIndex") is None and node.get("alreadyOwned")
    chosen = mapping(kept or node.get("selected") or node.get("alreadyOwned"))
    options = tuple(
        _option(row, row["displayName"], row.get("quantName"))
        for row in node.get("downloadOptions") or ()
    )
    quantization = word(chosen.get("quantName"))
    action = plan.get("downloadAction")
    return DownloadPlan(
        model=model,
        quantization=quantization,
        model_key=word(chosen.get("modelKey")),
        size_bytes=count(plan.get("downloadSizeBytes")),
        already_downloaded=action == "none" and bool(chosen),
        in_progress=action == "attachToExistingDownload",
        fit=next((option.fit for option in options if option.quantization == quantization), None),
        options=options,
    )
