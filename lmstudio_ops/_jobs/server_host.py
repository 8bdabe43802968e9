"""Running jobs on one LM Studio server."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractContextManager
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from lmstudio_ops._background import as_ours
from lmstudio_ops._jobs.health import Health, may_pass
from lmstudio_ops._jobs.host import JobHooks
from lmstudio_ops._jobs.work_models import WorkModels
from lmstudio_ops._predict.answer_buffer import AnswerBuffer
from lmstudio_ops._predict.check_answer import EmptyAnswerError, is_json
from lmstudio_ops._predict.local_objects import LocalObjects, Toolboxes
from lmstudio_ops._scheduling.demand import Demand
from lmstudio_ops._scheduling.inventory import Inventory
from lmstudio_ops._scheduling.scheduler import Scheduler
from lmstudio_ops._scheduling.tickets import Ticket, WithdrawnError
from lmstudio_ops._store.attempts import Job, JobResult
from lmstudio_ops._store.database import Database
from lmstudio_ops._values.errors import (
    AuthError,
    BadAnswerError,
    OpsError,
    ServerError,
    UnreachableError,
)
from lmstudio_ops._values.failures import Failure
from lmstudio_ops._values.requests import Outcome
from lmstudio_ops._wire.faults import QuantizationChangedError

JobKind: TypeAlias = Callable[[Ticket, Job, LocalObjects, AnswerBuffer], Awaitable[Outcome]]
"""Runs one kind of job. It takes its turns on the model with the ticket."""

_GARBLED_IN_A_ROW = 3  # answers that are not JSON at all, before the server is doubted


class _Try(NamedTuple):
    """How one run of a job ended."""

    result: JobResult
    error: OpsError | None = None
    was_placed: bool = True  # it had an instance when it failed


class Readiness(NamedTuple):
    """A server that would take a model's jobs."""

    slots: int
    sickness: Failure | None  # it has failed every probe for so long that jobs may fail with it


class ServerHost:
    """A `Host` that is one server: the client's own, or that of a Dask worker.

    A job fails only for its own fault. When the server may be at fault, it is probed, and the
    job waits or runs again.

    Args:
        kinds: What runs each kind of job, by the name that the store has for it.
    """

    def __init__(
        self,
        db: Database,
        inventory: Inventory,
        scheduler: Scheduler,
        demand: Demand,
        toolboxes: Toolboxes,
        models: WorkModels,
        kinds: Mapping[str, JobKind],
    ) -> None:
        self._db, self._inventory, self._scheduler = db, inventory, scheduler
        self._demand, self._toolboxes, self._models, self._kinds = demand, toolboxes, models, kinds
        self._health: defaultdict[str, Health] = defaultdict(
            lambda: Health(models.probe, models.reload_if_ours)
        )

    def serves(self, job: Job) -> bool:
        return job.hosts is None

    def expecting(self, job: Job) -> AbstractContextManager[None]:
        return self._demand.expecting(job.request.model, job.priority)

    async def execute(self, job: Job, hooks: JobHooks) -> JobResult:
        result = await self._execute(job, hooks)
        messages = job.request.messages
        if not (result.failure and result.at_fault == "job" and job.more and len(messages) > 1):
            return result
        # One bad row fails a request for many, so each half is tried by itself.
        middle = len(messages) // 2
        vectors: list[bytes | Failure] = []
        for half in (messages[:middle], messages[middle:]):
            result = await self.execute(
                replace(job, request=job.request.with_messages(*half)), hooks
            )
            if result.at_fault == "host":
                return result
            vectors += [result.failure] * len(half) if result.failure else result.outcome.vectors
        outcome = replace(result.outcome, vectors=tuple(vectors))
        return replace(result, outcome=outcome, failure=None)

    async def _execute(self, job: Job, hooks: JobHooks) -> JobResult:
        health, buffer = self._health[job.request.model], hooks.buffer
        last: JobResult | None = None
        while True:
            await self._wait_while_sick(health, job, hooks)
            if last and health.has_given_up(job):
                return last
            if health.fault and not health.has_given_up(job):
                return replace(last or self._failed(health.fault, buffer), at_fault="host")
            if last:
                buffer.restart()
            alone = job.exclusive or health.is_suspect(job)
            last, error, was_placed = await self._try(job, hooks, alone=alone)
            if error is None:
                health.note_success(job, last.outcome)
                return last
            if not buffer.can_restart:  # its tools have acted
                return last
            roomier = self._models.with_usual_context(job, error)
            if roomier:
                job = roomier
            elif not was_placed and may_pass(error) and health.has_worked(job):
                health.fall_sick(job, error)
            elif not was_placed or self._is_at_fault(error):
                return replace(last, at_fault="host")
            elif await self._is_to_blame(health, job, error, ran_alone=alone):
                return last

    async def get_ready(self, job: Job) -> Readiness:
        """Have the job's model loaded and answering.

        Raises:
            UnreachableError: It is not, and waiting may help. Any other error says that it won't.
        """
        health = self._health[job.request.model]
        await health.probe_if_due(job)
        if health.fault is None or health.has_given_up(job):
            try:
                slots = (await self._models.load(job)).parallel or 1
                return Readiness(slots, Failure.of(health.fault) if health.fault else None)
            except OpsError as error:
                if not (may_pass(error) and health.has_worked(job)):
                    raise
                health.fall_sick(job, error)
        assert health.fault is not None
        if health.is_worth_waiting_for(job):
            raise UnreachableError(health.fault.cause, health.fault.advice)
        raise health.fault

    async def close(self) -> None:
        """The server outlives the lane."""

    async def _try(self, job: Job, hooks: JobHooks, *, alone: bool) -> _Try:
        request, buffer = job.request, hooks.buffer
        wanted = self._models.lease_request(
            job,
            on_placed=hooks.on_placed,
            exclusive=alone,
            claim=hooks.claim,
            on_phase=buffer.set_phase,
            on_load=buffer.report_load,
        )
        with self._scheduler.ticket(wanted) as ticket:
            try:
                objects = self._toolboxes.objects_for(request)
                outcome = await self._kinds[job.kind](ticket, job, objects, buffer)
            except WithdrawnError:
                raise
            except Exception as error:
                ours = as_ours(error)
                return _Try(self._failed(ours, buffer), ours, ticket.placed)
        lacks_class = request.local.schema_class is not None and objects.schema_class is None
        settings = self._models.changed_settings(job)
        return _Try(JobResult(outcome, self._db.server, unchecked=lacks_class, settings=settings))

    def _failed(self, error: OpsError, buffer: AnswerBuffer) -> JobResult:
        return JobResult(Outcome(buffer.so_far()), self._db.server, Failure.of(error))

    async def _wait_while_sick(self, health: Health, job: Job, hooks: JobHooks) -> None:
        """Return when the server is well, or when waiting for it is not worth while."""
        await health.until_probed()
        if health.fault is None or health.has_given_up(job) or not self._models.waits_out_outage:
            return
        if hooks.release:
            await self._db.write_with_retry(hooks.release)
        await health.probe_if_due(job)
        while health.fault and health.is_worth_waiting_for(job):
            cause = health.fault.cause
            waiting_for = f"{job.request.model} to answer again. {cause}"
            async with self._scheduler.notice(self._models.lease_request(job), waiting_for):
                while health.is_worth_waiting_for(job) and health.fault.cause == cause:
                    await asyncio.sleep(health.seconds_to_next_probe)
                    await health.probe_if_due(job)

    def _is_at_fault(self, error: OpsError) -> bool:
        """Whether it refuses the token, has other weights, or is down and not waited for."""
        if isinstance(error, AuthError | QuantizationChangedError):
            return True
        is_down = isinstance(error, UnreachableError) and self._inventory.known is None
        return is_down and not self._models.waits_out_outage

    async def _is_to_blame(
        self, health: Health, job: Job, error: OpsError, *, ran_alone: bool
    ) -> bool:
        if health.has_given_up(job) or not self._may_be_at_fault(health, job, error):
            return True
        return await health.is_to_blame(job, error, ran_alone=ran_alone)

    def _may_be_at_fault(self, health: Health, job: Job, error: OpsError) -> bool:
        """Whether a sick server would fail a good job in this way."""
        if isinstance(error, ServerError | UnreachableError | EmptyAnswerError):
            return True
        has_schema = job.request.generation.is_structured
        if not (isinstance(error, BadAnswerError) and has_schema) or is_json(error.answer):
            return False
        health.garbled_in_a_row += 1
        return health.garbled_in_a_row >= _GARBLED_IN_A_ROW and health.has_worked(job)
