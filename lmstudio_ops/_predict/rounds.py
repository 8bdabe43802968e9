"""One request to a model: sending it, and trying it again."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from lmstudio_ops._predict import choices, thoughts
from lmstudio_ops._predict.answer_buffer import AnswerBuffer
from lmstudio_ops._predict.room import Room
from lmstudio_ops._scheduling.demand import Demand
from lmstudio_ops._scheduling.inventory import Inventory
from lmstudio_ops._scheduling.scheduler import Scheduler
from lmstudio_ops._scheduling.sizing import Sizing
from lmstudio_ops._scheduling.tickets import Ticket
from lmstudio_ops._values.errors import ContextOverflowError, OpsError, UnreachableError
from lmstudio_ops._values.leases import ROW
from lmstudio_ops._values.requests import Request
from lmstudio_ops._wire import faults, sdk_chat
from lmstudio_ops._wire.connection import Wire
from lmstudio_ops._wire.rounds import RoundResult, Target
from lmstudio_ops._wire.routes import route_for

_REMEMBERED_KINDS = 256  # of request


class Rounds:
    """Runs single requests on one server."""

    def __init__(
        self, wire: Wire, inventory: Inventory, scheduler: Scheduler, demand: Demand, sizing: Sizing
    ) -> None:
        self._wire, self._inventory, self._demand = wire, inventory, demand
        self._new_room = functools.partial(Room, wire, inventory, scheduler, sizing)
        # The lengths of recent answers to each kind of request, to leave room for the next ones.
        self._lengths: Callable[..., deque[int]] = functools.lru_cache(_REMEMBERED_KINDS)(
            lambda *_: deque(maxlen=16)
        )
        self._templates_that_open: dict[tuple[str, str | None], bool] = {}  # by model and setting

    async def run(
        self, ticket: Ticket, request: Request, buffer: AnswerBuffer
    ) -> tuple[RoundResult, Target]:
        """Send a request, and send it again after faults that can pass."""
        if request.generation.choices:
            request = choices.as_sent(request)
        generation, asker = request.generation, ticket.request
        batch = asker.job if asker.priority == ROW else None
        lengths = self._lengths(
            request.model, batch, generation.max_output_tokens, generation.is_structured
        )
        can_restart = not (buffer.is_streamed or generation.can_act)
        room = self._new_room(ticket, request, lengths, can_restart=can_restart)
        # Our own tools act between rounds, so a round that has run out of room can go again.
        can_rewind = not (buffer.is_streamed or generation.integrations)
        while True:
            with self._demand.expecting(request.model, asker.priority):
                target = await room.take_slot()
            length_before, mark = buffer.length, buffer.mark()
            try:
                result = await self._send(target, request, buffer)
            except OpsError as error:
                written = buffer.length - length_before
                lacks_room = isinstance(error, ContextOverflowError | faults.BrokenOffError)
                # A round that has given nothing can go again, whatever the earlier ones did.
                if written and not (buffer.can_restart or (can_rewind and lacks_room)):
                    self._inventory.forget()
                    raise room.final(error, target, written) from None
                await self._recover(ticket, room, target, error, written)
            else:
                ticket.retries.note_success()
                written = result.stats.output_tokens or 0
                if result.stopped_by != "context":
                    lengths.append(written)
                    return result, target
                can_go_again = can_rewind or buffer.can_restart or buffer.length == length_before
                tokens = result.stats.prompt_tokens
                if not (can_go_again and await room.grow_after_overflow(target, tokens, written)):
                    raise room.explained(_full_context(result, target, buffer.began), target)
            if buffer.can_restart:
                buffer.restart()
            elif buffer.length > length_before:
                buffer.rewind(mark)

    async def _recover(
        self, ticket: Ticket, room: Room, target: Target, error: OpsError, written: int
    ) -> None:
        """Return if a round that has failed may go again, and else raise."""
        if isinstance(error, faults.CrowdedError | faults.BrokenOffError):
            if room.reserve_more(target.instance, written):
                return
            if isinstance(error, faults.BrokenOffError):  # which was only a guess at crowding
                raise error
            error = faults.outgrown(target.instance.context_length)
        if not isinstance(error, ContextOverflowError):
            await ticket.retries.recover(error, began=written > 0)
        elif not await room.grow_after_overflow(target, error.tokens, written):
            raise room.explained(error, target)

    async def _send(self, target: Target, request: Request, buffer: AnswerBuffer) -> RoundResult:
        """Run one round, and leave its thoughts and its answer apart in the buffer."""
        generation, start = request.generation, len(buffer.answer)
        faults.require_quantization(request.model, request.quantization, target.model.quantization)
        # What a stream has shown cannot be taken back, so it must know beforehand.
        opened = buffer.is_streamed and await self._opens_thoughts(target, request)
        may_think = bool(target.model.reasoning or generation.reasoning)
        labels = choices.LabelFilter(buffer.emit, generation.choices)
        emit = labels.emit if generation.choices else buffer.emit
        events = thoughts.ThoughtFilter(emit, may_think=may_think, opened=opened)
        buffer.set_phase("reading the prompt")
        route = route_for(request, target.model)
        result = await route.predict(self._wire, target, request, events.emit)
        faults.require_quantization(request.model, request.quantization, result.quantization)
        events.finish()
        labels.finish()
        text = "".join(buffer.answer[start:])
        parts = await self._split(target, request, result, text, thought_apart=events.thought)
        if parts:
            buffer.take_back(start, *parts)
        return result

    async def _split(
        self,
        target: Target,
        request: Request,
        result: RoundResult,
        text: str,
        *,
        thought_apart: bool,
    ) -> tuple[str, str] | None:
        """The thoughts and the answer, if a round's text has both or only thoughts."""
        was_cut_off = result.stopped_by == "cap" or result.is_at_stop_string
        has_mark = bool(thoughts.END_MARK.search(text))
        may_be_thoughts = not thought_apart and (has_mark or was_cut_off)
        if may_be_thoughts and await self._opens_thoughts(target, request):
            return thoughts.split_opened(text)
        parts = thoughts.split(text, thought_apart=thought_apart)
        if has_mark and request.generation.schema is not None:
            return thoughts.split_before_json(text) or parts
        return None if parts and _quotes_end_mark(request) else parts

    async def _opens_thoughts(self, target: Target, request: Request) -> bool:
        if request.generation.schema is not None:  # its grammar leaves no room for thoughts
            return False
        key = target.model.key, request.generation.reasoning
        if key not in self._templates_that_open:
            with suppress(*faults.NOT_OFFERED, UnreachableError):
                opens = await sdk_chat.opens_thoughts(self._wire, target.instance, key[1])
                self._templates_that_open[key] = opens
        return self._templates_that_open.get(key, False)


def _full_context(result: RoundResult, target: Target, has_written: bool) -> ContextOverflowError:
    stats, context_length = result.stats, target.instance.context_length
    if not has_written:
        return faults.overflow(stats.prompt_tokens, context_length)
    used = (stats.prompt_tokens or 0) + (stats.output_tokens or 0) or None
    return ContextOverflowError(
        f"The answer was stopped at {used} tokens, prompt included, "
        f"because the model's context of {context_length} tokens was full.",
        faults.MORE_CONTEXT,
        tokens=used,
        context_length=context_length,
    )


def _quotes_end_mark(request: Request) -> bool:
    """Whether the prompt has such a mark, which the answer may then be repeating."""
    texts = [request.generation.system_prompt or "", *(each.content for each in request.messages)]
    return any(map(thoughts.END_MARK.search, texts))
