"""Whose fault a failure is. A probe tells a bad job from a server that fails every job."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeAlias

import attrs

from lmstudio_ops._background import log
from lmstudio_ops._store.attempts import Job
from lmstudio_ops._values.errors import (
    BadAnswerError,
    InsufficientMemoryError,
    ModelInUseError,
    OpsError,
    ServerError,
    UnreachableError,
)
from lmstudio_ops._values.requests import Outcome, Request
from lmstudio_ops._wire.faults import EngineBrokenError, InstanceGoneError

# How long a server may fail work of which nothing has ever succeeded, before its jobs fail.
PATIENCE_SECONDS = 12.0
# An engine that fails for so long without saying that it is broken is taken to be wedged.
WEDGED_SECONDS = 6.0
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 30
_FIRST_RELOAD_SECONDS, _LONGEST_RELOAD_SECONDS = 2, 120  # between reloads that did not help
_MOST_SICKNESSES = 3
# Each followed by a good probe. Two can be chance, on a server that fails for moments at a time.
_FAILURES_TO_BLAME = 3

Probe: TypeAlias = Callable[[Job, Request | None], Awaitable[None]]
"""Raises if the job's model does not answer. It takes a request that is known to be good."""


def may_pass(error: OpsError) -> bool:
    """Whether a fault of the server can end without anyone changing the work."""
    return isinstance(
        error, ServerError | BadAnswerError | InsufficientMemoryError | ModelInUseError
    )


@attrs.define
class _Evidence:
    """What has happened to one job that may be to blame."""

    failures: int = 0  # in a row, each followed by a good probe
    sicknesses: int = 0  # times that it ran alone on a well server, which was then sick
    broke_engine: bool = False


class Health:
    """Whether one model answers on one server, as one line of work has found.

    Args:
        reload: Loads the job's model anew, if it is the library's own.
    """

    def __init__(self, probe: Probe, reload: Callable[[Job], Awaitable[None]]) -> None:
        self._probe, self._reload = probe, reload
        self.fault: OpsError | None = None  # set while the server is sick
        self.garbled_in_a_row = 0
        self._known_good: tuple[int, Request] | None = None  # the one with the fewest tokens
        self._suspects: dict[int, _Evidence] = {}
        self._failing: set[int] = set()  # the jobs that have failed since the last success
        self._probing = asyncio.Lock()
        self._probed_at = self._reload_due = self._pause = 0.0
        # Between failed probes. The time that one spends in the queue says nothing of the server.
        self._paused_seconds = 0.0
        self._reload_pause = 0.0
        self._was_ever_sick = False

    def note_success(self, job: Job, outcome: Outcome) -> None:
        if self.has_given_up(job):
            self.fault = None
        tokens = outcome.reply.context_used_tokens or 0
        if self._known_good is None or tokens < self._known_good[0]:
            self._known_good = tokens, job.request
        self.garbled_in_a_row = 0
        self._failing.clear()
        self._suspects.pop(job.number, None)

    def has_worked(self, job: Job) -> bool:
        return job.has_worked or self._known_good is not None

    def is_suspect(self, job: Job) -> bool:
        """Whether the engine has failed under the job, which is to run alone to show the cause."""
        return job.number in self._suspects and self._suspects[job.number].broke_engine

    def is_worth_waiting_for(self, job: Job) -> bool:
        """Whether the sick server should be given more time."""
        if self.fault is None or not may_pass(self.fault):
            return False
        return self.has_worked(job) or self._paused_seconds < PATIENCE_SECONDS

    def has_given_up(self, job: Job) -> bool:
        """Whether nothing has ever worked, so that jobs may as well fail with their own errors."""
        return (
            self.fault is not None and may_pass(self.fault) and not self.is_worth_waiting_for(job)
        )

    async def is_to_blame(self, job: Job, error: OpsError, *, ran_alone: bool) -> bool:
        """Probe after a job's failure, and say whether the failure is certainly its own.

        One good probe proves little, since the fault may have ended just before it.
        """
        evidence = self._suspects.setdefault(job.number, _Evidence())
        evidence.broke_engine = not isinstance(error, BadAnswerError)
        self._failing.add(job.number)
        await self._check(job, since=time.monotonic())
        if self.fault:
            evidence.failures = 0
            evidence.sicknesses += ran_alone
        else:
            evidence.failures += 1
        # Another process may have reloaded a broken engine before our probe.
        enough = _FAILURES_TO_BLAME
        if self._was_ever_sick or isinstance(error, EngineBrokenError):
            enough += 1
        is_proven = evidence.failures >= enough or evidence.sicknesses >= _MOST_SICKNESSES
        # These come only after several tries, the last of them alone.
        crashed = isinstance(error, InstanceGoneError | UnreachableError)
        if is_proven or (crashed and not self.fault):
            del self._suspects[job.number]
            return True
        return False

    async def until_probed(self) -> None:
        """Wait for a probe that is under way, so that no job is sent into the same fault."""
        if self._probing.locked():
            async with self._probing:
                pass

    @property
    def seconds_to_next_probe(self) -> float:
        return max(self._probed_at + self._pause - time.monotonic(), 0)

    async def probe_if_due(self, job: Job) -> None:
        """Probe a sick server, at growing intervals however many ask."""
        if self.fault and not self.seconds_to_next_probe:
            await self._check(job, since=time.monotonic(), may_reload=True)

    def fall_sick(self, job: Job, fault: OpsError) -> None:
        self._probed_at = time.monotonic()
        if self.fault is None:
            log.warning("Work on %s is paused: %s", job.request.model, fault.cause)
            self._paused_seconds, self._pause = 0, _FIRST_PAUSE_SECONDS
            self._reload_due = self._probed_at + WEDGED_SECONDS
            self._reload_pause = _FIRST_RELOAD_SECONDS
            if isinstance(fault, EngineBrokenError):
                self._reload_due = self._probed_at + 3 * _FIRST_PAUSE_SECONDS
        self.fault, self._was_ever_sick = fault, True

    async def _check(self, job: Job, *, since: float, may_reload: bool = False) -> None:
        async with self._probing:
            # A good probe that began before a failure says nothing of it.
            if self._probed_at > since or (self.fault and not may_reload):
                return
            began = time.monotonic()
            try:
                if self.fault and began >= self._reload_due:
                    self._reload_due = began + self._reload_pause
                    self._reload_pause = min(4 * self._reload_pause, _LONGEST_RELOAD_SECONDS)
                    await self._reload(job)
                await self._ask(job)
            except OpsError as error:
                self._paused_seconds += self._pause
                self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
                self.fall_sick(job, error)
                return
            if self.fault:
                log.info("%s answers again", job.request.model)
            self.fault, self._probed_at = None, began

    async def _ask(self, job: Job) -> None:
        """After one failure a greeting will do. A server can answer that and no real request."""
        known_good = self._known_good[1] if self._known_good else job.known_good
        is_lone_failure = len(self._failing) < 2 and not (self.fault or self.garbled_in_a_row)
        if known_good and is_lone_failure:
            with suppress(OpsError):
                return await self._probe(job, None)
        return await self._probe(job, known_good)
