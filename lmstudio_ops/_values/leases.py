"""A lease: one caller's claim on a model, or its place in the queue for one."""

from __future__ import annotations

import itertools
import time
from typing import Any, Literal, TypeAlias

import msgspec

from lmstudio_ops._values.replies import Phase

_numbers = itertools.count()

# Priorities; the lowest goes first.
DIRECT, TASK, ROW = 0, 1, 2

LeaseState: TypeAlias = Literal[
    "waiting",  # for a slot, or for its model to be loaded
    "running",  # in a slot of `instance`
    "holding",  # keeps `instance` loaded, and takes no slot
    "parked",  # on `instance` for a moment: while tools run, or a load is being checked
    "loading",  # `model`, after unloading `victims`
    "unloading",  # `victims`
    "job",  # holds no model: it runs a turn of the session `job`, or shows that job's phase
]


class Footprint(msgspec.Struct, frozen=True, omit_defaults=True):
    """The memory that an instance takes, and the machine on which it does."""

    total_bytes: int = 0
    vram_bytes: int = 0  # the part that is on the GPU
    device: str | None = None  # set for a machine that LM Link connects


class Workload(msgspec.Struct, frozen=True):
    """Some queued requests: how many they are, and the estimated tokens of their prompts."""

    count: int
    longest: int
    mean: int


class Requirements(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a lease asks of an instance."""

    model: str
    slot: bool = True
    instance: str | None = None  # preferred to the model's other instances
    prompt_tokens: int = 0
    answer_tokens: int = 0
    answer_is_known: bool = False  # `answer_tokens` has evidence behind it
    answer_cap: int | None = None
    cannot_restart: bool = False  # an overflow would fail it, so its neighbours reserve their caps
    workload: Workload | None = None  # by which a first load is sized
    context_length: int | None = None
    reload: bool = False
    replace: str | None = None  # the reference of an instance to load anew
    exclusive: bool = False  # no other request may run on the instance meanwhile
    only_instance: bool = False  # no other than `instance` will do
    footprint: Footprint | None = None  # of the instance that would be loaded for it
    alone: bool = False  # its load failed beside our other models, whatever the sizes say
    is_nested: bool = False  # a tool asks, so the request that is parked on it is not waited for
    waits_until: float = 0  # the time up to which it queues for memory, in place of a refusal

    def room_for_answer(self, usual_tokens: int) -> int:
        """The answer's expected tokens, at least the usual ones unless its cap is lower."""
        tokens = max(self.answer_tokens, usual_tokens)
        return min(tokens, self.answer_cap or tokens)


class Lease(msgspec.Struct, frozen=True, omit_defaults=True):
    """A row of the schedule that all processes of a store share."""

    id: str
    owner: str
    holder: str  # for people, such as "task t_8f2c"
    state: LeaseState
    need: Requirements
    since: float
    priority: int = DIRECT
    job: str | None = None  # the task, batch or session
    instance: str | None = None
    victims: tuple[str, ...] = ()
    phase: Phase = "queued"
    waiting_for: str | None = None
    settings: dict[str, Any] | None = None  # of the instance that it holds
    awaits: tuple[str, ...] = ()  # the models of the work that its holder is waiting for


def new_lease(owner: str, holder: str, state: LeaseState, model: str = "", **fields: Any) -> Lease:
    name = f"{owner}/{next(_numbers)}"
    return Lease(name, owner, holder, state, Requirements(model), time.time(), **fields)


def holder_name(holder: str, owner: str | None) -> str:
    """A holder with its process, for people."""
    return f"{holder} (pid {pid_of(owner)})" if owner else holder


def pid_of(owner: str) -> str:
    return owner.partition("-")[0]
