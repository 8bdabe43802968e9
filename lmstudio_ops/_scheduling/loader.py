"""Carrying out a load that the policy has allowed. Every load of the library is made here."""

from __future__ import annotations

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple, TypeVar

import attrs
from msgspec.structs import replace

from lmstudio_ops._scheduling import refusals
from lmstudio_ops._scheduling.inventory import Inventory, ServerState, match
from lmstudio_ops._scheduling.policy import Load
from lmstudio_ops._scheduling.sizing import ANSWER_TOKENS, Sizing
from lmstudio_ops._scheduling.tickets import LeaseRequest
from lmstudio_ops._store import leases
from lmstudio_ops._store import models as stored
from lmstudio_ops._store.database import Database
from lmstudio_ops._values.errors import (
    InsufficientMemoryError,
    InvalidInputError,
    OpsError,
    ServerError,
    UnreachableError,
    restated,
)
from lmstudio_ops._values.leases import Footprint, Requirements
from lmstudio_ops._values.models import Instance, Model
from lmstudio_ops._values.options import LOAD_OPTIONS
from lmstudio_ops._values.wording import sentences
from lmstudio_ops._wire import models, rest
from lmstudio_ops._wire.connection import Wire
from lmstudio_ops._wire.faults import IdentifierTakenError

T = TypeVar("T")

IDLE_TTL_SECONDS = 900
OUR_OWN_CONTEXT = "is_sized"  # marks remembered settings whose context the library chose
_KEPT_IN_A_RELOAD = {"identifier", "context_length"}
_REFUSED_SECONDS = 60
_CANCELLED_LOAD_SECONDS = 10  # for the server to let go of its id


class LoadResult(NamedTuple):
    """Whether a load was made, and what to ask the scheduler for next."""

    loaded: bool
    need: Requirements


@attrs.frozen
class _Plan:
    """One load, with the instance that it takes the place of, if any."""

    model: Model
    options: dict[str, Any]
    swappable: bool
    replaced: Instance | None = None
    before: _Plan | None = None  # the load that brings that instance back
    has_our_ttl: bool = False
    may_grow: bool = False
    is_sized: bool = False  # its context is our own choice, and a smaller one would do


class Loader:
    """Unloads what must go, loads a model, and puts a replaced instance back if that fails."""

    def __init__(self, wire: Wire, db: Database, inventory: Inventory, sizing: Sizing) -> None:
        self._wire, self._db, self._inventory, self._sizing = wire, db, inventory, sizing
        # Until when a reload that did not fit is not tried again: each try costs two loads.
        self._refused_until: dict[tuple[object, ...], float] = {}
        self._restoring: set[asyncio.Task[Any]] = set()

    async def footprint(self, model: Model, need: Requirements, request: LeaseRequest) -> Footprint:
        """The memory that a load for this request would take."""
        plan = await self._new_plan(model, need, request)
        return await self._inventory.memory.of_load(model, plan.options)

    async def settle(self) -> None:
        """Wait until every instance whose replacement was interrupted is back."""
        if self._restoring:
            await asyncio.wait(self._restoring)

    @asynccontextmanager
    async def trying(
        self, model: Model, instance_id: str, *, keep: bool
    ) -> AsyncIterator[Callable[[dict[str, Any]], Awaitable[Instance]]]:
        """Gives a way to load an instance anew with other options, for one who has it to itself.

        However the block ends, the instance is then as it was, or without `keep` unloaded.
        """
        state = await self._inventory.fresh()
        before = _as_it_was(model, await self._inventory.with_settings(state, instance_id), state)
        is_changed = False

        async def load(options: dict[str, Any]) -> Instance:
            nonlocal is_changed
            is_changed = True
            changed = attrs.evolve(before, options=before.options | options)
            await self._load_once_free(changed, make_way=True)
            return await self._inventory.with_settings(await self._inventory.fresh(), instance_id)

        try:
            yield load
        finally:
            if not keep:
                await self._to_the_end(models.unload(self._wire, instance_id))
            elif is_changed:
                await self._to_the_end(self._load_once_free(before, make_way=True))

    async def load(
        self,
        request: LeaseRequest,
        need: Requirements,
        decision: Load,
        planned: ServerState,
        waited_seconds: float,
    ) -> LoadResult:
        """Make the load, unless the server has changed since the policy saw it as `planned`."""
        state = await self._inventory.fresh()
        if (state.instances.keys(), state.details) != (planned.instances.keys(), planned.details):
            return LoadResult(False, need)
        staying = state.instances.keys() - decision.victims
        plan = await self._plan(request, need, decision, state, staying)
        if plan.options["identifier"] in staying:
            raise InvalidInputError(
                f"The identifier {plan.options['identifier']} belongs to another instance.",
                "Choose another.",
            )
        reload = decision.replaces, need.context_length, frozenset(staying)
        if time.monotonic() < self._refused_until.get(reload, 0):
            return await self._after_no_room(need, plan, state, restored=False)
        try:
            if not await self._unload([state.instances[name] for name in decision.victims]):
                return LoadResult(False, need)
            name = await self._load(plan, request.on_load)
        except asyncio.CancelledError:
            await self._restore(plan)
            raise
        except OpsError as error:
            restored = await self._restore(plan)
            is_too_large = isinstance(error, InsufficientMemoryError) or _may_be_for_memory(error)
            if plan.is_sized and is_too_large:
                self._sizing.note_failure(need.model, plan.options["context_length"])
                return LoadResult(False, replace(need, footprint=None))
            if isinstance(error, InsufficientMemoryError):
                if plan.replaced and request.load_options is None:
                    self._refused_until[reload] = time.monotonic() + _REFUSED_SECONDS
                return await self._after_no_room(need, plan, state, restored=restored)
            # A load by another program, or by a process that died, is still under way.
            if isinstance(error, IdentifierTakenError) and waited_seconds < rest.IDLE_SECONDS:
                await asyncio.sleep(0.25)
                return LoadResult(False, need)
            # Guardrails do not see a full graphics card, on which a load just fails.
            again = await self._alone(need, plan) if _may_be_for_memory(error) else None
            if again:
                return again
            raise _saying_what_remains(error, plan, restored) from None
        if need.replace:
            need = replace(need, instance=name, replace=None)
        return LoadResult(True, need)

    async def _plan(
        self,
        request: LeaseRequest,
        need: Requirements,
        decision: Load,
        state: ServerState,
        staying: Collection[str],
    ) -> _Plan:
        model, _ = match(need.model, state.models.values())
        old = None
        if decision.replaces:
            old = await self._inventory.with_settings(state, decision.replaces)
        if old and request.load_options is None:
            # A reload changes the context, and not whose instance it is.
            as_it_was = _as_it_was(model, old, state)
            options = settings_of(old)
            if as_it_was.has_our_ttl:  # which takes the defaults that were saved since, too
                saved = await self._db.read(stored.defaults, need.model)
                options |= {name: saved[name] for name in saved.keys() - _KEPT_IN_A_RELOAD}
            if (need.context_length or 0) > options.get("context_length", 0):
                options["context_length"] = need.context_length
            return attrs.evolve(as_it_was, options=options, replaced=old, before=as_it_was)
        plan = await self._new_plan(model, need, request)
        options = plan.options
        if request.load_options is None and options.get("identifier") in staying:
            del options["identifier"]
        names = itertools.chain([model.key], (f"{model.key}:{n}" for n in itertools.count(2)))
        options.setdefault("identifier", next(name for name in names if name not in staying))
        before = _as_it_was(model, old, state) if old else None
        return attrs.evolve(plan, replaced=old, before=before)

    async def _new_plan(self, model: Model, need: Requirements, request: LeaseRequest) -> _Plan:
        """A load with the user's own options, or with those that the library chooses."""
        saved = await self._db.read(stored.defaults, need.model)
        if request.load_options is not None:
            # Other programs may know a replaced instance by its id.
            same_id = {"identifier": need.instance} if need.replace else {}
            options = saved | same_id | request.load_options
            return _Plan(
                model, options, request.swappable, may_grow="context_length" not in options
            )
        # A model that has vanished under its work, or under `models.use`, returns as it was.
        held = await self._db.read(leases.held_settings, need.model)
        usual = dict(request.usual_settings() or held)
        if usual.pop(OUR_OWN_CONTEXT, False):  # it is chosen anew, for today's work and memory
            usual.pop("context_length", None)
        options = {"ttl": IDLE_TTL_SECONDS} | saved | usual
        wanted = [each.get("context_length") or 0 for each in (saved, usual)]
        context_length: int | None = max(need.context_length or 0, *wanted)
        is_sized = False
        if need.workload and not context_length:
            answer_tokens = need.room_for_answer(ANSWER_TOKENS)
            context_length = await self._sizing.for_first_load(
                model, options, need.workload, answer_tokens
            )
            is_sized = context_length is not None
        if context_length:
            options["context_length"] = context_length
        may_grow = "context_length" not in saved | held
        return _Plan(
            model,
            options,
            request.swappable,
            has_our_ttl=True,
            may_grow=may_grow,
            is_sized=is_sized,
        )

    async def _unload(self, victims: Collection[Instance]) -> bool:
        """Unload them all, or none if another program is using one."""
        for victim in victims:
            if await models.is_busy(self._wire, victim):
                self._inventory.note_busy(victim.id)
                return False
        for victim in victims:
            await models.unload(self._wire, victim.id)
        return True

    async def _load(self, plan: _Plan, on_progress: Callable[[float], None]) -> str:
        # Recorded first, so that the instance is known as ours even if we die before it is there.
        load = stored.Loaded(
            plan.options, plan.swappable, time.time(), None, plan.has_our_ttl, plan.may_grow
        )
        await self._db.write(stored.record_load, plan.options["identifier"], load)
        on_progress(0.0)
        name, reference = await models.load(self._wire, plan.model, plan.options, on_progress)
        load = replace(load, at=time.time(), reference=reference)
        await self._db.write_with_retry(stored.record_load, name, load)
        return name

    async def _restore(self, plan: _Plan) -> bool:
        """Load again the instance that a load was to replace, and say whether it is back."""
        if plan.before is None:
            return False
        return await self._to_the_end(self._load_unless_there(plan.before))

    async def _to_the_end(self, work: Coroutine[Any, Any, T]) -> T:
        """Run work that outlives a cancel of its caller. Closing the client waits for it."""
        task = asyncio.create_task(work)
        self._restoring.add(task)
        task.add_done_callback(self._restoring.discard)
        return await asyncio.shield(task)

    async def _load_unless_there(self, plan: _Plan) -> bool:
        with suppress(OpsError):
            return await self._load_once_free(plan, make_way=False)
        return False

    async def _load_once_free(self, plan: _Plan, *, make_way: bool) -> bool:
        """Load under an id that a cancelled load may still have, and say whether it was loaded.

        Args:
            make_way: Unload an instance that has the id. Otherwise that one stays.
        """
        name, deadline = plan.options["identifier"], time.monotonic() + _CANCELLED_LOAD_SECONDS
        while True:
            if name in (await self._inventory.fresh()).instances:
                if not make_way:
                    return False
                await models.unload(self._wire, name)
            try:
                await self._load(plan, lambda _: None)
            except IdentifierTakenError:
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(0.1)
            else:
                await self._db.write_with_retry(leases.advance_epoch)
                return True

    async def _after_no_room(
        self, need: Requirements, plan: _Plan, state: ServerState, *, restored: bool
    ) -> LoadResult:
        again = await self._alone(need, plan)
        if again:
            return again
        error = refusals.no_room(need, self._inventory, self._inventory.known or state)
        raise _saying_what_remains(error, plan, restored) from None

    async def _alone(self, need: Requirements, plan: _Plan) -> LoadResult | None:
        """Ask for one more try without our other models, if there are any.

        The sizes do not show what other programs have taken.
        """
        try:
            state = await self._inventory.fresh()
        except UnreachableError:
            return None
        replaced = plan.replaced.id if plan.replaced else None
        device = need.footprint.device if need.footprint else None
        can_make_room = any(
            each.swappable and each.id != replaced and each.footprint.device == device
            for each in self._inventory.residents(state)
        )
        if need.alone or not can_make_room:
            return None
        if need.replace and replaced in state.details:
            need = replace(need, replace=state.details[replaced].reference)
        return LoadResult(False, replace(need, alone=True))


def _as_it_was(model: Model, instance: Instance, state: ServerState) -> _Plan:
    """The load that makes an instance anew, with its settings and the same owner."""
    load = state.ours.get(instance.id)
    return _Plan(
        model,
        settings_of(instance),
        bool(instance.swappable),
        has_our_ttl=bool(load and load.has_our_ttl),
        may_grow=bool(load and load.may_grow),
    )


def _may_be_for_memory(error: OpsError) -> bool:
    return isinstance(error, ServerError) and not isinstance(error, IdentifierTakenError)


def settings_of(instance: Instance) -> dict[str, Any]:
    """An instance's settings as load options, less those that are not known."""
    settings = {name: getattr(instance, name, None) for name in LOAD_OPTIONS}
    settings |= {"identifier": instance.id, "ttl": instance.ttl_seconds}
    return {name: value for name, value in settings.items() if value is not None}


def _saying_what_remains(error: OpsError, plan: _Plan, restored: bool) -> OpsError:
    if not (restored and plan.replaced):
        return error
    remains = f"{plan.replaced.id} is loaded as it was before."
    return restated(error, advice=sentences(remains, error.advice))
