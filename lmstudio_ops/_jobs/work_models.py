"""The models of one line of work on one server: loading them as they were, and probing them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from lmstudio_ops._predict import probes
from lmstudio_ops._predict.embedding import Embedder
from lmstudio_ops._predict.rounds import Rounds
from lmstudio_ops._scheduling.inventory import Inventory
from lmstudio_ops._scheduling.loader import OUR_OWN_CONTEXT, settings_of
from lmstudio_ops._scheduling.scheduler import Scheduler
from lmstudio_ops._scheduling.tickets import LeaseRequest
from lmstudio_ops._store.attempts import Job
from lmstudio_ops._store.batch_specs import EMBEDDING
from lmstudio_ops._values.errors import ContextOverflowError, OpsError
from lmstudio_ops._values.leases import Requirements
from lmstudio_ops._values.models import Instance
from lmstudio_ops._values.requests import Request
from lmstudio_ops._wire import faults


class WorkModels:
    """Remembers the settings that the work runs on, so that a model that vanishes returns so.

    Attributes:
        waits_out_outage: False where another host can take a job while this one is away.
    """

    def __init__(
        self,
        url: str,
        inventory: Inventory,
        scheduler: Scheduler,
        rounds: Rounds,
        embedder: Embedder,
        *,
        waits_out_outage: bool,
    ) -> None:
        self._url, self._inventory, self._scheduler = url, inventory, scheduler
        self._rounds, self._embedder = rounds, embedder
        self.waits_out_outage = waits_out_outage
        self._instances: dict[str, Instance] = {}  # the last with the most context, by model
        self._settings: dict[str, dict[str, Any]] = {}

    def lease_request(
        self, job: Job, *, on_placed: Callable[[], None] = lambda: None, **more: Any
    ) -> LeaseRequest:
        key = job.request.model

        def on_grant(instance: Instance) -> None:
            self._note(key, instance)
            on_placed()

        return LeaseRequest(
            job.holder,
            key,
            priority=job.priority,
            job=job.public_id,
            waits_out_outage=self.waits_out_outage,
            usual_settings=lambda: self._settings.get(key) or job.settings.get(self._url),
            workload=job.workload,
            on_grant=on_grant,
            **more,
        )

    def changed_settings(self, job: Job) -> dict[str, Any] | None:
        """The settings that a row ran on, unless its batch has them already."""
        settings = self._settings.get(job.request.model)
        return None if settings == job.settings.get(self._url) else settings

    def with_usual_context(self, job: Job, error: OpsError) -> Job | None:
        """The job asking for the context that the work ran on, if it overflowed a smaller one."""
        placement, state = job.request.placement, self._inventory.known
        usual = self._settings.get(job.request.model, {}).get("context_length", 0)
        if not (isinstance(error, ContextOverflowError) and error.context_length and state):
            return None
        if usual <= max(error.context_length, placement.context_length or 0):
            return None
        residents = [r for r in self._inventory.residents(state) if r.model == job.request.model]
        reload = placement.reload or all(resident.swappable for resident in residents)
        placement = replace(placement, context_length=usual, reload=reload)
        return replace(job, request=replace(job.request, placement=placement))

    async def load(self, job: Job) -> Instance:
        """An instance that suits the job, of the quantization that its batch runs on."""
        request = job.request
        self._inventory.forget()
        model, _ = await self._inventory.find(request.model)
        faults.require_quantization(model.key, request.quantization, model.quantization)
        placement = msgspec.structs.asdict(request.placement)
        return await self._acquire(
            job, Requirements(model.key, slot=False, workload=job.workload, **placement)
        )

    async def probe(self, job: Job, known_good: Request | None) -> None:
        async with self._scheduler.direct_ticket(self.lease_request(job)) as ticket:
            if job.kind == EMBEDDING:
                await self._embedder.probe(ticket, job.request)
            else:
                await probes.probe(self._rounds, ticket, job.request, known_good)

    async def reload_if_ours(self, job: Job) -> None:
        """Load anew the instances that the library loaded. The user's are the user's to reload."""
        for resident in self._inventory.residents(await self._inventory.fresh()):
            if resident.model == job.request.model and resident.swappable and resident.reference:
                need = Requirements(resident.model, slot=False, instance=resident.id)
                await self._acquire(
                    job, replace(need, only_instance=True, replace=resident.reference)
                )

    async def _acquire(self, job: Job, need: Requirements) -> Instance:
        async with self._scheduler.direct_ticket(self.lease_request(job)) as ticket:
            return (await self._scheduler.acquire(ticket, need)).instance

    def _note(self, key: str, instance: Instance) -> None:
        known = self._instances.get(key)
        if known is instance:
            return
        if known is None or (instance.context_length or 0) >= (known.context_length or 0):
            self._instances[key], self._settings[key] = instance, settings_of(instance)
            state = self._inventory.known
            load = state and state.ours.get(instance.id)
            if load and load.has_our_ttl and load.swappable and load.may_grow:
                self._settings[key][OUR_OWN_CONTEXT] = True
