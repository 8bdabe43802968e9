"""The context that one request needs: reserving it, and asking for more when it runs out."""

from __future__ import annotations

from collections import deque
from contextlib import suppress

from msgspec.structs import replace

from lmstudio_ops._predict.local_objects import inside_a_tool
from lmstudio_ops._scheduling import policy
from lmstudio_ops._scheduling.inventory import Inventory
from lmstudio_ops._scheduling.scheduler import Scheduler
from lmstudio_ops._scheduling.sizing import ANSWER_TOKENS, Sizing
from lmstudio_ops._scheduling.tickets import Grant, Ticket
from lmstudio_ops._values import outlines
from lmstudio_ops._values.errors import (
    ContextOverflowError,
    InsufficientMemoryError,
    ModelInUseError,
    OpsError,
    ServerError,
    UnreachableError,
    restated,
)
from lmstudio_ops._values.leases import DIRECT, Requirements, Workload
from lmstudio_ops._values.models import Instance
from lmstudio_ops._values.requests import Request
from lmstudio_ops._values.wording import call, option
from lmstudio_ops._wire import faults, sdk_chat
from lmstudio_ops._wire.connection import Wire
from lmstudio_ops._wire.rounds import Target

_ENOUGH_ANSWERS = 8  # to go by their lengths alone
# An answer that fills the context gets four times the room, within these bounds.
_LEAST_ROOM, _MOST_ROOM = 2048, 16_384
_NO_LARGER_LOAD = (InsufficientMemoryError, ModelInUseError, ContextOverflowError, ServerError)


class Room:
    """One request's place in a context, over all its tries.

    Args:
        lengths: Those of recent answers to the same kind of request.
        can_restart: Whether the request can go again once it has begun to answer.
    """

    def __init__(
        self,
        wire: Wire,
        inventory: Inventory,
        scheduler: Scheduler,
        sizing: Sizing,
        ticket: Ticket,
        request: Request,
        lengths: deque[int],
        *,
        can_restart: bool,
    ) -> None:
        self._wire, self._inventory, self._scheduler = wire, inventory, scheduler
        self._sizing, self._ticket, self._request, self._lengths = sizing, ticket, request, lengths
        self._need = Requirements(
            request.model,
            instance=request.placement.instance,
            prompt_tokens=outlines.most_tokens(request),
            answer_tokens=int(1.25 * sum(lengths) / max(len(lengths), 1)),
            answer_is_known=can_restart and len(lengths) >= _ENOUGH_ANSWERS,
            answer_cap=request.generation.max_output_tokens,
            cannot_restart=not can_restart,
            context_length=request.placement.context_length,
            reload=request.placement.reload,
            is_nested=ticket.request.priority == DIRECT and inside_a_tool.get(),
        )
        self._counted: int | None = None  # the prompt's tokens, less its images
        self._is_growing = False  # the larger context that it asks for is our own idea
        self._why_not_larger: OpsError | None = None
        self._had_larger_try = False

    async def take_slot(self) -> Target:
        """Wait for a slot of an instance that the prompt fits."""
        while True:
            target = await self._next_slot()
            if await self._fits(target) and not await self._grow_for_all_slots(target):
                return target

    def reserve_more(self, instance: Instance, written: int) -> bool:
        """Ask for twice the room after requests outgrew their context together.

        Returns:
            False if it had all of the context to itself.
        """
        need, context_length = self._need, instance.context_length
        had = policy.tokens(need, _as_resident(instance))
        had_all = instance.parallel == 1 or instance.shares_context is False
        if context_length is None or had >= context_length or had_all:
            return False
        share = context_length // (instance.parallel or 1)
        room = max(2 * had, 2 * share, need.prompt_tokens + 2 * written) - need.prompt_tokens
        self._need = replace(need, answer_tokens=room, answer_is_known=True, answer_cap=None)
        self._lengths.clear()
        self._lengths.append(2 * written)
        return True

    async def grow_after_overflow(self, target: Target, tokens: int | None, written: int) -> bool:
        """Ask for a larger context, once, after the prompt or its answer has filled this one.

        Args:
            tokens: The prompt's, if the server told.
        """
        if self._had_larger_try or not await self._may_grow(target):
            return False
        self._had_larger_try = True
        context_length = target.instance.context_length or 0
        prompt_tokens = max(tokens or context_length - written, 0)
        room = min(max(4 * written, _LEAST_ROOM), self._need.answer_cap or _MOST_ROOM, _MOST_ROOM)
        if prompt_tokens + room <= context_length:
            return False
        self._need = replace(self._need, answer_tokens=min(2 * written, room))
        return await self._grow(target, Workload(1, prompt_tokens, prompt_tokens), room)

    def final(self, error: OpsError, target: Target, written: int) -> OpsError:
        """The error of a request that cannot go again. Later ones learn from its length."""
        if isinstance(error, faults.CrowdedError) and self.reserve_more(target.instance, written):
            return ContextOverflowError(
                "This request and others outgrew the context that they share.",
                "Set " + option("max_output_tokens") + ", so that each has its room reserved.",
                context_length=target.instance.context_length,
            )
        return self.explained(error, target) if isinstance(error, ContextOverflowError) else error

    def explained(self, error: ContextOverflowError, target: Target) -> OpsError:
        """An overflow, with the reason why there is no larger context."""
        error = faults.within_maximum(error, target.model, target.instance)
        if self._why_not_larger is None:
            return error
        why = self._why_not_larger
        cause = error.cause + " A larger one could not be loaded. " + why.cause
        advice = why.advice
        if isinstance(why, ModelInUseError):
            advice = (
                "Give that " + call("models.use") + " a larger " + option("context_length") + "."
            )
        return restated(error, cause=cause, advice=advice)

    async def _next_slot(self) -> Target:
        ticket, key = self._ticket, self._request.model
        if ticket.request.exclusive or ticket.retries.may_crash_the_model:
            self._need = replace(self._need, exclusive=True)
        # Counted before queueing where possible, so that no slot idles meanwhile.
        state = self._inventory.known
        if state and key in state.models and state.models[key].instances:
            await self._count(state.models[key].instances[0])
        else:
            self._need = replace(self._need, workload=self._workload())
        model, instance, _ = await self._acquire()
        if await self._count(instance):
            await self._scheduler.resize(ticket, self._need)
        return Target(model, instance)

    async def _acquire(self) -> Grant:
        """Where a context of our own choosing cannot be had, the instance serves as it is."""
        if self._is_growing:
            need = self._need
            self._is_growing = False
            self._need = replace(need, context_length=self._request.placement.context_length)
            try:
                return await self._scheduler.acquire(self._ticket, need)
            except _NO_LARGER_LOAD as error:
                self._why_not_larger = error
                if not isinstance(error, ModelInUseError):
                    self._sizing.note_failure(need.model, need.context_length or 0)
        return await self._scheduler.acquire(self._ticket, self._need)

    async def _fits(self, target: Target) -> bool:
        """Whether the prompt fits the instance. False means that it is worth asking again."""
        instance = target.instance
        counted, context_length = self._counted, instance.context_length
        if counted is None or context_length is None or counted < context_length:
            return True
        try:
            state = await self._inventory.fresh()
        except UnreachableError as error:
            await self._ticket.retries.recover(error, began=False)
            return False
        now = state.instances.get(instance.id)
        if now is None or now.context_length != context_length:
            return False
        tokens, most = self._need.prompt_tokens, target.model.max_context_length or 0
        answer_tokens = max(self._need.answer_cap or self._need.answer_tokens, ANSWER_TOKENS)
        if counted < most and self._need.reload:
            next_power_of_two = 2 ** (tokens + answer_tokens).bit_length()
            self._need = replace(self._need, context_length=min(most, next_power_of_two))
            return False
        if counted < most and await self._may_grow(target):
            queued = self._workload()
            workload = Workload(queued.count, tokens, min(queued.mean, tokens))
            if await self._grow(target, workload, self._need.room_for_answer(ANSWER_TOKENS)):
                return False
        raise self.explained(faults.overflow(counted, context_length), target)

    async def _may_grow(self, target: Target) -> bool:
        is_held = isinstance(self._why_not_larger, ModelInUseError)
        if is_held or self._request.placement.context_length:
            return False
        return await self._sizing.may_grow(target.instance)

    async def _grow(self, target: Target, workload: Workload, answer_tokens: int) -> bool:
        try:
            return self._ask_for(await self._sizing.for_prompt(*target, workload, answer_tokens))
        except UnreachableError as error:
            await self._ticket.retries.recover(error, began=False)
            return True

    async def _grow_for_all_slots(self, target: Target) -> bool:
        is_ours_to_choose = not (self._request.placement.context_length or self._why_not_larger)
        if not (self._counted and self._ticket.request.workload and is_ours_to_choose):
            return False
        need = self._need
        answer_tokens = policy.tokens(need, _as_resident(target.instance)) - need.prompt_tokens
        with suppress(UnreachableError):
            context = await self._sizing.for_all_slots(*target, self._workload(), answer_tokens)
            return self._ask_for(context)
        return False

    def _ask_for(self, context_length: int | None) -> bool:
        if context_length:
            self._need = replace(self._need, context_length=context_length)
            self._is_growing = True
        return self._is_growing

    def _workload(self) -> Workload:
        """The work that is queued with this request, corrected by this one's count."""
        estimate = outlines.tokens_of(self._request)
        queued = self._ticket.request.workload or Workload(1, estimate, estimate)
        scale = self._need.prompt_tokens / max(estimate, 1) if self._counted else 1
        longest = max(queued.longest, estimate)
        return Workload(queued.count, int(scale * longest), int(scale * queued.mean))

    async def _count(self, instance: Instance) -> bool:
        """Replace the bound on the prompt by a count, where the difference can matter."""
        need, resident = self._need, _as_resident(instance)
        share = resident.context_length or 0
        if resident.shares_context:
            share //= resident.parallel
        reserved = policy.tokens(need, resident, up_to_cap=need.cannot_restart)
        is_small = reserved < share or need.prompt_tokens <= share // 4
        if self._counted is not None or is_small or not share:
            return False
        with suppress(*faults.NOT_OFFERED, UnreachableError):
            self._counted = await sdk_chat.count_prompt(self._wire, instance, self._request)
            prompt_tokens = self._counted + outlines.image_tokens(self._request)
            self._need = replace(need, prompt_tokens=prompt_tokens)
        return self._counted is not None


def _as_resident(instance: Instance) -> policy.Resident:
    return policy.Resident(
        id=instance.id,
        model=instance.model_key,
        parallel=instance.parallel or 1,
        context_length=instance.context_length,
        shares_context=instance.shares_context is not False,
    )
