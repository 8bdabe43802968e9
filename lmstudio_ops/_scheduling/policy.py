"""Who goes next. `plan` is a pure function, so every process of a store reaches the same answer.

- An instance serves as many requests as it has slots, while they fit in a context that they share.
- Direct calls go before tasks, and tasks before batch rows; among equals, the oldest goes first.
- A model keeps its memory while work of at least the same priority wants it, for one turn at most.
- A request that has waited a whole turn goes before all that have not.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

import msgspec

from lmstudio_ops._values.leases import DIRECT, ROW, TASK, Footprint, Lease, Requirements

TURN_SECONDS = {DIRECT: 30.0, TASK: 300.0, ROW: 300.0}
# Models share memory only up to this part of it; the system needs the rest.
SHARED_MEMORY = 0.9
_USUAL_ANSWER_TOKENS = 256


class Resident(msgspec.Struct, frozen=True, kw_only=True):
    """A loaded instance."""

    id: str
    model: str
    parallel: int = 1
    context_length: int | None = None
    shares_context: bool = True
    footprint: Footprint = Footprint()
    swappable: bool = False
    may_grow: bool = False  # its context is the library's to enlarge
    loaded_at: float = 0
    reference: str | None = None
    asked_context: int = 0  # what the library asked for, which LM Studio may have ignored
    busy_elsewhere: bool = False  # another program is using it


class PlanInput(msgspec.Struct, frozen=True, kw_only=True):
    """All that the policy goes by: every process's leases, and what is loaded."""

    now: float
    leases: Sequence[Lease]
    residents: Sequence[Resident]
    memory_bytes: int | None = None  # of the server's own machine
    card_bytes: int | None = None  # the part of that on its graphics card
    # Models whose next request is on its way, with its priority.
    expected: Mapping[str, int] = {}
    # Models that were asked for a moment ago, and so may be again.
    lingering: Mapping[str, int] = {}


class Run(msgspec.Struct, frozen=True):
    """The decision to let a request onto an instance."""

    instance: str


class Load(msgspec.Struct, frozen=True):
    """The decision to have a request load its model."""

    victims: tuple[str, ...] = ()  # to unload first
    replaces: str | None = None  # the victim that is the same model


class Wait(msgspec.Struct, frozen=True):
    """The decision to leave a request in the queue."""

    phase: Literal["queued", "loading", "waiting for memory"] = "queued"
    held: str | None = None  # the instance whose `models.use` block must end first


class Refuse(msgspec.Struct, frozen=True):
    """The decision that waiting would not help a request."""

    reason: Literal["memory", "context", "held"]
    instance: str | None = None


Decision: TypeAlias = Run | Load | Wait | Refuse


def plan(given: PlanInput) -> dict[str, Decision]:
    """A decision for each waiting lease, by id."""

    def rank(lease: Lease) -> tuple[int, float, str]:
        overdue = given.now - lease.since >= TURN_SECONDS[lease.priority]
        return -1 if overdue else lease.priority, lease.since, lease.id

    planner = _Planner(given)
    waiting = sorted((lease for lease in given.leases if lease.state == "waiting"), key=rank)
    return {lease.id: planner.decide(lease) for lease in waiting}


def suits(need: Requirements, resident: Resident) -> bool:
    """Whether an instance can serve a request as it is."""
    if need.only_instance and resident.id != need.instance:
        return False
    if need.replace and resident.reference == need.replace:
        return False
    has_context = (resident.context_length or math.inf) >= (need.context_length or 0)
    return resident.model == need.model and has_context


def tokens(need: Requirements, resident: Resident, *, up_to_cap: bool = False) -> int:
    """The part of an instance's context that a request is taken to fill.

    Args:
        up_to_cap: Take its answer to be as long as its cap allows, if it has one.
    """
    context = resident.context_length
    if context is None:
        return 0
    usual = min(_USUAL_ANSWER_TOKENS, context // (2 * resident.parallel))
    answer = need.room_for_answer(0 if need.answer_is_known else usual)
    if up_to_cap and need.answer_cap:
        answer = need.answer_cap
    return min(context, need.prompt_tokens + answer)


def _fit_together(needs: Sequence[Requirements], resident: Resident) -> bool:
    if len(needs) > 1 and any(need.exclusive for need in needs):
        return False
    if not resident.shares_context:
        return True
    up_to_cap = any(need.cannot_restart for need in needs)
    reserved = sum(tokens(need, resident, up_to_cap=up_to_cap) for need in needs)
    return reserved <= (resident.context_length or 0)


class _Planner:
    """Decides one lease after another, and keeps track of what its decisions have taken."""

    def __init__(self, given: PlanInput) -> None:
        self.given = given
        self.running: defaultdict[str, list[Requirements]] = defaultdict(list)
        self.holders: defaultdict[str, list[Lease]] = defaultdict(list)
        self.parked: defaultdict[str, set[str]] = defaultdict(set)  # the owners, by instance
        self.closed: set[str] = set()  # instances that take no more requests
        self.loading: set[str] = set()
        self.wanted = dict(given.expected)
        self.memory_taken = False  # by a load under way, or by one that a drain is for
        for lease in given.leases:
            self._note(lease)

    def _note(self, lease: Lease) -> None:
        instance, model = lease.instance or "", lease.need.model
        if lease.state == "running":
            self.running[instance].append(lease.need)
        elif lease.state == "holding":
            self.holders[instance].append(lease)
        elif lease.state == "parked":
            # Not for ever: the tool that it waits for may itself be waiting for this memory.
            if self.given.now - lease.since < TURN_SECONDS[DIRECT]:
                self.parked[instance].add(lease.owner)
        elif lease.state == "waiting":
            self.wanted[model] = min(lease.priority, self.wanted.get(model, ROW))
        elif lease.state in ("loading", "unloading"):
            self.closed.update(lease.victims)
            self.memory_taken = True
            if lease.state == "loading":
                self.loading.add(model)

    def decide(self, lease: Lease) -> Decision:
        need = lease.need
        if need.model in self.loading:
            return Wait("loading")
        own = [r for r in self.given.residents if r.model == need.model]
        named = [r for r in own if r.id == need.instance]
        if named or need.only_instance:
            own = named
        suitable = [r for r in own if suits(need, r)]
        if suitable:
            return self._place(lease, suitable)
        if not own:
            return self._make_room(lease, None)
        old = max(own, key=lambda r: r.context_length or 0)
        may_reload = need.reload or old.may_grow
        reload_may_help = may_reload and old.asked_context < (need.context_length or 0)
        if not (need.replace or reload_may_help):
            return Refuse("context", old.id)
        if self._pinned_by_hold(lease, old):
            return Refuse("held", old.id)
        # Not drained while it is held: its holder may be waiting for a slot on it.
        if self.holders[old.id]:
            return Wait("waiting for memory", old.id)
        return self._make_room(lease, old)

    def _place(self, lease: Lease, residents: list[Resident]) -> Decision:
        for resident in residents:
            if resident.id in self.closed:
                continue
            if not lease.need.slot:
                self.parked[resident.id].add("")
                return Run(resident.id)
            running = self.running[resident.id]
            if len(running) < resident.parallel and _fit_together([*running, lease.need], resident):
                running.append(lease.need)
                return Run(resident.id)
        # Nobody overtakes, or small requests would keep a large one out for ever.
        if lease.need.slot and any(len(self.running[r.id]) < r.parallel for r in residents):
            self.closed.update(resident.id for resident in residents)
        return Wait()

    def _make_room(self, lease: Lease, old: Resident | None) -> Decision:
        if self.memory_taken:
            return Wait()
        need = lease.need
        wanted = need.footprint or Footprint()
        # Only the instances of one machine compete for its memory.
        residents = self.given.residents
        others = [r for r in residents if r is not old and r.footprint.device == wanted.device]
        movable = [r for r in others if r.swappable and not self._pinned_by_hold(lease, r)]
        staying = [r for r in others if r not in movable]
        # Estimates can be far too high, so a model by itself is LM Studio's to refuse, unless
        # finding out would cost the user an instance.
        if (staying or (old and not old.swappable)) and self._cannot_fit(wanted, staying):
            return Wait("waiting for memory") if self._may_wait(lease) else Refuse("memory")
        victims = []
        yielding = [r for r in movable if self._yields(r, lease)]
        for resident in sorted(yielding, key=lambda r: (self._busy(r, lease), r.loaded_at)):
            if self._is_in_the_way(resident, need, others):
                victims.append(resident)
                others.remove(resident)
        in_the_way = [
            r for r in movable if r not in victims and self._is_in_the_way(r, need, others)
        ]
        for resident in in_the_way:
            if self.holders[resident.id]:
                return Wait("waiting for memory", resident.id)
        if in_the_way:
            return Wait()
        if old:
            victims.append(old)
        self.memory_taken = True
        self.closed.update(resident.id for resident in victims)
        if any(self._busy(resident, lease) for resident in victims):
            return Wait()
        self.loading.add(need.model)
        return Load(tuple(resident.id for resident in victims), old.id if old else None)

    def _cannot_fit(self, wanted: Footprint, staying: Sequence[Resident]) -> bool:
        memory = self.given.memory_bytes
        if wanted.device or not memory:
            return False
        return wanted.total_bytes + sum(r.footprint.total_bytes for r in staying) > memory

    def _is_in_the_way(self, ours: Resident, need: Requirements, others: list[Resident]) -> bool:
        """Whether unloading one of our instances would give a load memory that it lacks."""
        wanted, memory, card = need.footprint, self.given.memory_bytes, self.given.card_bytes
        # With no figure to trust, the only safe company for a model is what must stay.
        if need.alone or memory is None or wanted is None or wanted.device:
            return True
        footprints = [wanted, *(resident.footprint for resident in others)]
        if sum(each.total_bytes for each in footprints) > memory * SHARED_MEMORY:
            return True
        if not (card and wanted.vram_bytes and ours.footprint.vram_bytes):
            return False
        return sum(each.vram_bytes for each in footprints) > card * SHARED_MEMORY

    def _yields(self, resident: Resident, lease: Lease) -> bool:
        """Whether an instance must give up its memory to a waiting request, once it is idle."""
        if self.holders[resident.id]:
            return False
        rivals = [self.wanted.get(resident.model)]
        if lease.priority != DIRECT:
            rivals.append(self.given.lingering.get(resident.model))
        rival = min((priority for priority in rivals if priority is not None), default=None)
        if rival is None or lease.priority < rival:
            return True
        now = self.given.now
        return (
            now - lease.since >= TURN_SECONDS[lease.priority]
            and now - resident.loaded_at >= TURN_SECONDS[rival]
        )

    def _pinned_by_hold(self, lease: Lease, resident: Resident) -> bool:
        """Whether to give up on a `models.use` block, inside which someone may await this work."""
        if self._may_wait(lease):
            return False
        turn = TURN_SECONDS[lease.priority]
        return any(
            lease.priority == DIRECT
            or lease.owner == hold.owner
            or (lease.need.model in hold.awaits and self.given.now - hold.since >= turn)
            for hold in self.holders[resident.id]
        )

    def _may_wait(self, lease: Lease) -> bool:
        return self.given.now < lease.need.waits_until

    def _busy(self, resident: Resident, asker: Lease) -> bool:
        parked = self.parked[resident.id]
        if asker.need.is_nested:
            parked = parked - {asker.owner}
        in_use = self.running[resident.id] or self.holders[resident.id] or parked
        return bool(in_use) or resident.busy_elsewhere
