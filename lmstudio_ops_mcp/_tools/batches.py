"""One prompt over many files or rows, in the shared worker."""

import asyncio
from contextlib import suppress
from typing import Annotated, Any

from msgspec import Meta

import lmstudio_ops as ops
from lmstudio_ops_mcp import _pages as pages
from lmstudio_ops_mcp._call import Call, Progress
from lmstudio_ops_mcp._pages import Data
from lmstudio_ops_mcp._shapes import Field, Shape
from lmstudio_ops_mcp._tool import Cursor, tool
from lmstudio_ops_mcp._tools import batch_rows
from lmstudio_ops_mcp._tools.shared import (
    Model,
    Wait,
    error_for,
    exactly_one,
    next_step,
    without,
)
from lmstudio_ops_mcp._wording import ForAgent

_LISTED = 20

BatchId = Annotated[str, Meta(description="The batch's id or name.")]


def _next(batch: ops.Batch) -> str | None:
    if not batch.finished:
        return "Call batch_status with batch_id and wait_seconds."
    if "InvalidInputError" in batch.failures and batch.status == "done":
        return "To read mended files, call batch_start again with all of its arguments."
    if batch.failed and batch.status == "done":
        return "batch_start with name (or this id) and retry_failed runs the failed rows again."
    return None


BATCH = Shape(
    ops.Batch,
    "name status phase waiting_for total done failed rows_per_second eta_seconds",
    skipped=Field(lambda batch: batch.skipped or None, int),
    batch_id=Field("id"),
    output=Field(description="The file that has every row, once it is done."),
    error=error_for("batch_start"),
    next=next_step(_next),
)
_STATUS = BATCH.plus(
    labels=Field(type=[batch_rows.LABEL]),
    failures=Field(type=[batch_rows.CAUSE]),
    samples=Field(type=[batch_rows.ROW], description="The first few rows, shortened."),
    results=Field(type=[batch_rows.ROW]),
)
_BATCH_OR_LIST = _STATUS.plus(
    next_cursor=Field(type=str, description="Pass as cursor for more rows."),
    has_older=Field(type=bool),
    batches=Field(type=[BATCH]),
)


@tool("Start a batch", returns=_STATUS, options=without(ops.PROMPT_OPTIONS, "tools files"))
async def batch_start(
    call: Call,
    *,
    prompt: Annotated[str, Meta(description="With rows_file, {column} is that row's cell.")]
    | None = None,
    model: Model | None = None,
    files: Annotated[list[str], Meta(description="Paths, folders or globs; a row per file.")]
    | None = None,
    rows_file: Annotated[str, Meta(description="A CSV, JSONL, Parquet or Excel file.")]
    | None = None,
    output: Annotated[str, Meta(description="A new .csv, .jsonl, .xlsx or .parquet file for all.")]
    | None = None,
    name: Annotated[str, Meta(description="The same name again resumes the batch.")] | None = None,
    retry_failed: Annotated[bool, Meta(description="Rerun the failed rows of name.")] = False,
    sheet: Annotated[str, Meta(description="Of a workbook with several.")] | None = None,
    encoding: Annotated[str, Meta(description="Of rows_file, if misread.")] | None = None,
    split: Annotated[bool | int, Meta(description="Cut long input: true, or tokens.")] = False,
    sample: Annotated[int, Meta(description="Pilot on so many rows.")] | None = None,
    wait_seconds: Wait = 0,
    **options: Any,
) -> Data:
    """Run one prompt over many files or rows in the background, and return batch_id once the
    input is checked; follow it with batch_status, or pass wait_seconds. Pass prompt, and files
    or rows_file; with output, neither rows nor answers pass through you. Use choices for labels.
    It goes on if you disconnect. A repeat with the same name runs only rows without a result;
    with no name it starts another batch. retry_failed needs only name.
    """
    batches, folders = call.lm.batches, call.folders
    if retry_failed and name is None:
        raise ops.InvalidInputError("retry_failed needs name.", "Pass the batch's name or id.")

    async def start(prompt: str) -> ops.Batch:
        exactly_one(files=files, rows_file=rows_file)
        rows: Any = rows_file and folders.resolve(rows_file)
        earlier = await _named(batches, name)
        if files:
            rows = await asyncio.to_thread(folders.match, files)
            # A batch that ran without the numbers keeps its results.
            is_numbered = (
                "line_numbers" in earlier.options if earlier else not await call.embeds(model)
            )
            if is_numbered:
                options.setdefault("line_numbers", True)
        models = [each.model for each in earlier.summary] if earlier and not model else None
        return await batches.start(
            prompt,
            rows,
            model=models or await call.model(model),
            name=name,
            sample=sample,
            split=split,
            sheet=sheet,
            encoding=encoding,
            output=output and folders.for_output(output),
            detach=True,
            allowed_folders=folders.allowed,
            attach_hidden=folders.allows_hidden,
            **await call.with_real_paths(options),
        )

    batch = None
    if prompt is None and files and not retry_failed and await call.embeds(model):
        prompt = ""
    if prompt is not None and (files or rows_file or not retry_failed):
        batch = await call.waiting(start(prompt), "Reading the input")
    if retry_failed and name:
        if batch is None:
            given = options | {"prompt": prompt, "model": model, "sample": sample}
            given |= {"files": files, "rows_file": rows_file, "split": split or None}
            given["output"] = output and str(folders.for_output(output))
            _refuse_changes(await batches.status(name), given)
        batch = await batches.retry_failed(batch or name, detach=True)
    if batch is None:
        raise ops.InvalidInputError("batch_start needs prompt.")
    if not wait_seconds:
        return BATCH.of(batch)
    batch = await call.status_of(batches, batch.id, wait_seconds, _progress)
    return _STATUS.of(batch, **await _summary(batches, batch))


@tool("Check or list batches", "read_only", returns=_BATCH_OR_LIST)
async def batch_status(
    call: Call,
    *,
    batch_id: BatchId | None = None,
    wait_seconds: Wait = 0,
    rows: Annotated[batch_rows.Which, Meta(description="The rows to list, if any.")] = "summary",
    cursor: Cursor | None = None,
) -> Data:
    """With batch_id: counts, counts by label, failures by cause and a few untrusted samples. With
    rows: those results in input order, a page at a time; while it runs, they stop at the first
    unfinished row. If wait_seconds runs out, call again. Final: "done" (some rows may have
    failed), "failed", "cancelled" and "interrupted". Without batch_id: this project's 20 newest.
    """
    batches = call.lm.batches
    if batch_id is None:
        if cursor:
            raise ops.InvalidInputError("cursor is for a batch's results.", "Pass batch_id too.")
        found = await batches.list(limit=_LISTED + 1)
        listed = [BATCH.of(each, error=None, next=None) for each in found[:_LISTED]]
        return _BATCH_OR_LIST.of(batches=listed, has_older=len(found) > _LISTED or None)
    batch = await call.status_of(batches, batch_id, wait_seconds, _progress)
    if rows == "summary" and cursor is None:
        return _STATUS.of(batch, **await _summary(batches, batch))
    room = pages.PAGE_TOKENS - pages.size(BATCH.of(batch))
    page = await batch_rows.page(batches, batch, rows, cursor, room)
    return _BATCH_OR_LIST.of(batch, failures=None, **page)


@tool("Cancel a batch", "idempotent", "destructive", returns=BATCH)
async def batch_cancel(call: Call, *, batch_id: BatchId) -> Data:
    """Stop a batch, wait until the model has stopped, and return its final state. A finished
    one is left as it is. Results so far stay in batch_status, and batch_start with the same
    name resumes it.
    """
    return BATCH.of(await call.lm.batches.cancel(batch_id))


def _refuse_changes(batch: ops.Batch, given: dict[str, Any]) -> None:
    """A retry by name runs the batch as it was, so it must not seem to take other settings."""
    own = {"prompt": batch.template, "model": batch.summary[0].model, "output": batch.output}
    own |= batch.options
    others = [
        name
        for name, value in given.items()
        if value is not None
        and (tuple(value) if isinstance(value, list) else value) != own.get(name)
    ]
    if others:
        raise ops.InvalidInputError(
            f"retry_failed runs the batch as it was, and not with another {', '.join(others)}.",
            "To change that, pass all of its arguments again, with prompt and files or rows_file.",
        )


async def _named(batches: ops.AsyncBatches, name: str | None) -> ops.Batch | None:
    with suppress(ops.NotFoundError):
        return await batches.status(name) if name else None
    return None


async def _summary(batches: ops.AsyncBatches, batch: ops.Batch) -> Data:
    try:
        return {"failures": None} | await batch_rows.summary(batches, batch)
    except ops.BusyError as error:  # its rows are being stored, or another run has replaced them
        return {"failures": None, "next": ForAgent().error(error.cause, error.advice)}


def _progress(batch: ops.Batch) -> Progress:
    return batch.ended, batch.total, f"{batch.done} of {batch.total} rows done"
