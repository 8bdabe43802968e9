"""Following downloads.

They have no background task. Each status call polls LM Studio, updates the record and retries.
"""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from lmstudio_ops._background import Background
from lmstudio_ops._downloads import keys, rules
from lmstudio_ops._downloads.server_jobs import ServerJobs
from lmstudio_ops._store import downloads as stored
from lmstudio_ops._store.database import Database
from lmstudio_ops._store.downloads import Record
from lmstudio_ops._values.base import moment
from lmstudio_ops._values.downloads import Download, DownloadPlan
from lmstudio_ops._values.errors import AuthError, OpsError, UnreachableError, UnsupportedError
from lmstudio_ops._values.failures import Failure, error_fields
from lmstudio_ops._wire import downloads
from lmstudio_ops._wire.connection import Wire
from lmstudio_ops._wire.downloads import JobReport

LISTING_SECONDS = 120
_CONFIRM_SECONDS = 5
_JOB_ID = re.compile(r"\w[\w.:-]{0,199}")


class Follower:
    """Brings the records of downloads up to date, and cancels them."""

    def __init__(self, wire: Wire, db: Database, background: Background, jobs: ServerJobs) -> None:
        self._wire, self._db, self._background, self._jobs = wire, db, background, jobs

    async def unrecorded(self, job_id: str) -> Record | None:
        """A job that was not started through this store, as far as LM Studio tells of it.

        It does not name the model, so such a job gets no new tries and cannot be cancelled.
        """
        # Anything else could be read as another path.
        report = await downloads.status(self._wire, job_id) if _JOB_ID.fullmatch(job_id) else None
        return rules.unrecorded(job_id, report, time.time()) if report else None

    async def follow(self, record: Record, *, has_waiter: bool) -> Record:
        """Bring a record up to date, and make the new try that it calls for."""
        if not record.unfinished:
            return record
        try:
            if record.arrived is None:
                record = await self._poll(record, has_waiter)
            if record.unfinished and record.arrived is not None:
                record = await self._await_listing(record)
        except UnreachableError:
            record = await self._change(record, lambda r: rules.outage(r, time.time()))
        return record

    async def cancel(self, record: Record) -> Record:
        if not record.model and record.unfinished:
            raise UnsupportedError(
                f"{record.id} was started elsewhere, and LM Studio does not say for which model.",
                "Start that model's download here and cancel that, or cancel it in the app.",
            )
        if not record.model:
            return record
        if record.status == "failed":
            await self._stop_leftover(record)
        if not record.unfinished or record.arrived is not None:
            return await self.follow(record, has_waiter=False)
        # Said first, so that a waiter in another process does not take the stop for a fault.
        record = await self._mark(record, time.time())
        asked = False
        try:
            for _ in range(2):  # a waiter's new try can land just after the first
                tried = record.server_job, record.retries
                with suppress(UnsupportedError, AuthError):
                    asked |= await downloads.cancel(self._wire, record.model, record.quantization)
                record = await self._confirm(record, _CONFIRM_SECONDS if asked else 0)
                if not record.unfinished or record.arrived is not None:
                    return await self.follow(record, has_waiter=False)
                if asked and tried == (record.server_job, record.retries):
                    break
        finally:
            if not asked:
                await self._mark(record, None)
        raise UnsupportedError(
            f"LM Studio did not confirm that the download of {record.model} has stopped.",
            "Cancel it on LM Studio's Downloads page.",
        )

    async def _mark(self, record: Record, when: float | None) -> Record:
        return await self._db.write(stored.update, record.id, lambda r: replace(r, cancelling=when))

    async def _confirm(self, record: Record, seconds: float) -> Record:
        deadline = time.monotonic() + seconds
        while True:
            record = await self._poll(record, False)
            if not record.unfinished or record.arrived is not None:
                break
            # REST may show a cancelled job as paused, so for one that was paused it says nothing.
            plan = await self._plan(record) if seconds and record.status == "paused" else None
            if plan and not (plan.in_progress or plan.already_downloaded):
                return await self._change(record, rules.cancelled)
            if time.monotonic() > deadline:
                break
            await asyncio.sleep(0.1)
        return record

    async def _stop_leftover(self, record: Record) -> None:
        """Stop a job that runs on though its record has ended, unless it was started again."""
        if any(each.same_files(record) for each in await self._db.read(stored.unfinished)):
            return
        report = await self._jobs.status(record)
        if report and report.under_way:
            with suppress(UnsupportedError, AuthError):
                await downloads.cancel(self._wire, record.model, record.quantization)

    async def _change(self, seen: Record, change: Callable[[Record], Record]) -> Record:
        """Apply a change, unless another process has moved the download on since it was seen."""

        def stage(record: Record) -> object:
            return (
                record.created,
                record.server_job,
                record.retries,
                record.arrived,
                record.unfinished,
            )

        return await self._db.write(
            stored.update, seen.id, lambda r: change(r) if stage(r) == stage(seen) else r
        )

    async def _poll(self, record: Record, has_waiter: bool) -> Record:
        if not record.unfinished:
            return record
        report = await self._jobs.status(record)
        if report is None and await self._is_there(record):
            report = JobReport("completed")
        due = False

        def observe(old: Record) -> Record:
            nonlocal due
            new = rules.observe(old, report, time.time(), has_waiter)
            due = new.retries > old.retries
            return new

        record = await self._change(record, observe)
        if not due:
            return record
        # In a task of its own: a wait that ends now must not leave a job that nobody has recorded.
        return await asyncio.shield(self._background.spawn(self._try_again(record)))

    async def _try_again(self, record: Record) -> Record:
        try:
            again = await self._jobs.start(
                record.model, record.quantization, by_planner=record.by_planner
            )
        except UnreachableError:
            raise
        except OpsError as error:
            failure = Failure.of(error)
            return await self._change(record, lambda r: replace(r, failure=failure))
        job = again.job_id
        if job is None:
            return await self._change(record, lambda r: rules.arrive(r, time.time()))
        record = await self._change(record, lambda r: replace(r, server_job=job, failure=None))
        if record.status == "cancelled":  # while the request was on its way
            await self._stop_leftover(replace(record, server_job=job))
        return record

    async def _is_there(self, record: Record) -> bool:
        seen = await self._look(record)
        if seen.listed and seen.key not in record.keys_before:
            return True
        plan = await self._plan(record)
        return bool(plan and plan.already_downloaded)

    async def _await_listing(self, record: Record) -> Record:
        """Complete a download once its model is listed, which is a while after the last byte."""
        seen = await self._look(record)
        late = time.time() - (record.arrived or 0) > LISTING_SECONDS
        if seen.listed or (late and seen.others_new):
            return await self._change(record, lambda r: rules.complete(r, seen.key, time.time()))
        if late:
            what = "ended, but LM Studio lists no model from it"
            return await self._change(record, lambda r: rules.fail(r, what))
        return await self._change(record, lambda r: replace(r, waiting_for=rules.THE_LISTING))

    async def _look(self, record: Record) -> keys.Sighting:
        return await keys.look(
            self._wire,
            record.model,
            record.quantization,
            record.expected_key,
            record.keys_before,
            # A key that was there before stands for another quantization.
            as_variant=record.by_planner or record.model in record.keys_before,
        )

    async def _plan(self, record: Record) -> DownloadPlan | None:
        """The plan, if the server gives one. It only adds detail."""
        with suppress(OpsError):
            plan = await downloads.plan(self._wire, record.model, record.quantization)
            if record.quantization in (None, plan.quantization):
                return plan
        return None


def snapshot(record: Record) -> Download:
    """A record as the user sees it."""
    done, total, speed = record.downloaded_bytes, record.total_bytes, record.bytes_per_second
    left = max(total - done, 0) if total and done is not None else None
    fraction = 1 - left / total if total and left is not None else None
    return Download(
        job_id=record.id,
        model=record.model,
        status=record.status,
        quantization=record.quantization,
        model_key=record.model_key,
        downloaded_bytes=done,
        total_bytes=total,
        fraction=1.0 if record.status == "completed" else fraction,
        bytes_per_second=speed,
        eta_seconds=left / speed if speed and left is not None else None,
        waiting_for=record.waiting_for,
        retries=record.retries,
        created_at=moment(record.created) if record.created else None,
        **error_fields(record.failure if record.status == "failed" else None),
    )
