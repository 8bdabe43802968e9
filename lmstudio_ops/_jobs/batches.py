"""Starting, reading and steering batches."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import AsyncGenerator, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from lmstudio_ops._background import log
from lmstudio_ops._jobs import class_checks, exporting, planning
from lmstudio_ops._jobs.batch_input import BatchReader, NewBatch
from lmstudio_ops._jobs.hosts.access import GivenHosts, HostAccess
from lmstudio_ops._jobs.launcher import Launcher
from lmstudio_ops._jobs.runner import Runner
from lmstudio_ops._jobs.tokenizer import CountOn
from lmstudio_ops._predict.local_objects import Toolboxes, new_toolbox, tools_again
from lmstudio_ops._predict.prepare import FindModels
from lmstudio_ops._scheduling.inventory import Inventory
from lmstudio_ops._scheduling.releases import until_released
from lmstudio_ops._store import (
    batch_files,
    batch_names,
    batch_specs,
    batches,
    forecast,
    intake,
    results,
    rewriting,
)
from lmstudio_ops._store.batches import StoredBatch
from lmstudio_ops._store.codec import number_of, public_id
from lmstudio_ops._store.connection import Tx
from lmstudio_ops._store.database import Database
from lmstudio_ops._values.base import Wanted
from lmstudio_ops._values.batches import Batch, BatchPlan, BatchResult
from lmstudio_ops._values.errors import InvalidInputError, StoreError
from lmstudio_ops._values.models import Model
from lmstudio_ops._values.options import StrPath


class BatchControl:
    """The work behind the batches manager. Batches are named by their number in the store."""

    def __init__(
        self,
        db: Database,
        inventory: Inventory,
        toolboxes: Toolboxes,
        access: HostAccess,
        runner: Runner,
        launcher: Launcher,
        reader: BatchReader,
    ) -> None:
        self._db, self._inventory, self._toolboxes = db, inventory, toolboxes
        self._access, self._runner, self._launcher = access, runner, launcher
        self._reader = reader
        self._started: dict[int, bytes] = {}  # the fingerprint of the input that we gave each

    async def start(self, new: NewBatch) -> Batch:
        def take_in(db: Tx, unwanted: threading.Event) -> intake.TakenIn:
            staged = ready.stage(db, unwanted)
            for warning in ready.warnings(db, staged):
                log.warning(warning)
            return intake.take_in(db, staged, unwanted)

        find = self._finder(new.hosts, new.detach)
        async with AsyncExitStack() as stack:
            count: CountOn = self._reader.counting.count
            if new.split and new.hosts:
                host = await stack.enter_async_context(
                    self._access.first_host(new.hosts, new.models)
                )
                count = partial(host.call, "count")
            ready = await self._reader.get_ready(new, find, count)
            with (
                self._toolboxes.keeping(ready.prepared.request, ready.prepared.objects),
                self._access.keeping(ready.given.spec.hosts, new.hosts),
            ):
                taken = await self._db.run_in_thread(take_in, if_abandoned=self._set_all_going)
            self._runner.serve(taken.number)  # before the await that closes the host
        number = taken.number
        self._started[number] = taken.fingerprint
        await self._set_going(number)
        _warn_of_changed_tools(taken)
        if new.sample and not new.name:
            log.warning("The sample has no name, so the full run will not reuse its results.")
        await class_checks.check_batch_anew(self._db, number)
        return (await self.get(number)).batch

    async def plan(self, new: NewBatch) -> BatchPlan:
        ready = await self._reader.get_ready(new, self._finder(new.hosts, new.detach), None)

        def look(db: Tx, unwanted: threading.Event) -> tuple[forecast.Forecast, list[str]]:
            staged = ready.stage(db, unwanted)
            return forecast.forecast(db, staged), ready.warnings(db, staged)

        found, advice = await self._db.run_in_thread(look)
        return await planning.plan(ready, found, advice, self._reader)

    async def retry_failed(
        self, number: int, detach: bool | None, tools: Any, given: GivenHosts | None
    ) -> Batch:
        batch = (await self._db.read(batches.get, number)).batch
        spec = await self._db.read(batch_specs.get, number)
        if detach is None:
            detach = batch.detached
        objects = tools_again(spec.request, tools)
        self._toolboxes.require_runnable(spec.request, objects, detach=detach)
        if spec.hosts and given is None:
            given = self._access.recall(spec.hosts)
        key = spec.hosts.key if spec.hosts else batch.name
        hosts = given.spec(key, spec.request) if given else None
        for found in await self._finder(given, detach)(list(spec.requests)):
            _require_same_quantization(found.model, spec)
        await class_checks.check_batch_anew(self._db, number)
        with self._toolboxes.keeping(spec.request, objects), self._access.keeping(hosts, given):
            await self._db.run_in_thread(
                lambda db, _: db.transact(True, batches.retry_failed, number, hosts, detach),
                if_abandoned=self._set_all_going,
            )
        await self._set_going(number)
        return (await self.get(number)).batch

    async def get(self, number: int, *, has_waiter: bool = False) -> StoredBatch:
        stored = await self._db.read(batches.get, number)
        if has_waiter and stored.is_orphan and number in self._started:
            await self._db.write(batches.take_over, number, self._started[number])
            stored = await self._db.read(batches.get, number)
        if stored.batch.status == "running" and stored.owner == self._db.owners.name:
            self._runner.keep_serving(number)
        if await self._launcher.revive([stored.batch]):
            stored = await self._db.read(batches.get, number)
        return await self.checked(stored)

    async def recent(self, wanted: Wanted) -> list[Batch]:
        found = await self._db.read(batches.recent, wanted)
        if await self._launcher.revive([stored.batch for stored in found]):
            found = await self._db.read(batches.recent, wanted)
        return [(await self.checked(stored)).batch for stored in found]

    async def checked(self, stored: StoredBatch) -> StoredBatch:
        """The batch once its answers have met the schema's class, if this process has that."""
        if stored.unchecked:
            number = number_of("batch", stored.batch.id)
            with suppress(StoreError):  # its results still show what the class rejects
                while stored.unchecked and await class_checks.check_batch(self._db, number):
                    stored = await self._db.read(batches.get, number)
        return stored

    async def results(
        self, number: int, first: int, only: str | None
    ) -> AsyncGenerator[Sequence[BatchResult], None]:
        await self.checked(await self._db.read(batches.get, number))
        following: int | None = first
        fingerprint = self._started.get(number)
        while following is not None:
            page = await self._db.read(results.page, number, following, fingerprint, only)
            yield class_checks.typed_results(page)
            following, fingerprint = page.following, page.fingerprint
            await asyncio.sleep(0)

    def count_results(self, id: str, first: int, only: str | None) -> int:
        return self._db.read_now(
            results.count, self._db.read_now(batch_names.find, id), first, only
        )

    def first_results(self, id: str, first: int, only: str | None) -> list[BatchResult]:
        number = self._db.read_now(batch_names.find, id)
        page = self._db.read_now(results.page, number, first, self._started.get(number), only)
        return class_checks.typed_results(page)

    async def export(self, number: int, path: StrPath, format: str | None) -> Path:
        await self.checked(await self._db.read(batches.get, number))
        fingerprint = self._started.get(number)
        # In one transaction, so that the file shows one moment even of a running batch.
        written: Path = await self._db.run_in_thread(
            lambda db, unwanted: db.transact(
                False, exporting.export, number, path, format, fingerprint, unwanted
            )
        )
        with suppress(StoreError):  # a store whose disk is full can still be exported
            await self._db.write(batch_files.note_export, number, written)
        return written

    async def cancel(self, number: int) -> None:
        await self._db.read(batch_specs.get, number)  # refuses the batch of another server
        await self._db.write(batches.cancel, number)
        await until_released(self._db, lambda lease: lease.job == public_id("batch", number))

    async def delete(self, number: int) -> None:
        name = (await self._db.read(batches.get, number)).batch.name
        spec = await self._db.read(batch_specs.get, number)
        await self._db.run_in_thread(lambda db, _: rewriting.delete(db, number))
        self._started.pop(number, None)
        # A name also keeps what its earlier starts were given.
        self._toolboxes.release(new_toolbox("batch", name) if name else spec.request.local.toolbox)
        self._access.release(spec.hosts.key if spec.hosts else name)
        await self._db.scrub()

    def _finder(self, hosts: GivenHosts | None, detach: bool) -> FindModels:
        """The way to look models up wherever the batch is to run."""
        if hosts is None:
            self._inventory.forget()  # a key's quantization may have changed a moment ago
            return self._inventory.find_all
        if detach:
            self._access.require_storable(hosts)
        return lambda names: self._access.find_everywhere(hosts, names)

    async def _set_going(self, number: int) -> None:
        self._runner.serve(number)  # before any await, at which the caller could be cancelled
        batch = (await self._db.read(batches.get, number)).batch
        if batch.detached:
            await self._launcher.revive([batch])
        elif not batch.finished:
            await self._runner.review()

    def _set_all_going(self) -> None:
        """Run whatever a call that was cancelled half-way has left reading as running."""
        self._runner.review_soon()
        self._launcher.ensure_soon()


def _warn_of_changed_tools(taken: intake.TakenIn) -> None:
    mended = taken.mended
    if not any(mended):
        return
    parts = {
        "rows whose call had failed run again": mended.requeued,
        "such rows fail, since their other calls had acted": mended.failed,
        "rows keep their answers, since the tool may have acted": mended.kept,
    }
    outcome = "; ".join(f"{count:,} {what}" for what, count in parts.items() if count)
    log.warning("The code of %s has changed: %s.", ", ".join(taken.changed_tools), outcome)


def _require_same_quantization(model: Model, spec: batch_specs.Spec) -> None:
    ran = spec.quantizations.get(model.key)
    if model.quantization != ran:
        raise InvalidInputError(
            f"{model.key} is now {model.quantization}, and the batch ran {ran}.",
            "Start it again, which runs every row on the new one.",
        )
