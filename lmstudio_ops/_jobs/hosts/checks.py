"""Which hosts can take one model's rows now."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress

import attrs
from msgspec.structs import replace

from lmstudio_ops._background import as_ours, log, stop
from lmstudio_ops._jobs.hosts.clusters import RemoteHost
from lmstudio_ops._store.attempts import Job
from lmstudio_ops._values.errors import OpsError, UnreachableError, restated
from lmstudio_ops._values.replies import Phase

_CHECK_SECONDS = 10
_OUTAGE_SECONDS = 2
_REFUSAL_SECONDS = 30


@attrs.define(eq=False)
class HostState:
    """What the last check of a host found."""

    host: RemoteHost
    worker: str = ""  # the address of its Dask worker
    threads: int = 0
    ready: bool = False
    error: OpsError | None = None  # why its last check failed
    is_past_hope: bool = False  # no row has ever succeeded, and its probes have long failed
    check_due: asyncio.Event = attrs.field(factory=asyncio.Event)

    @property
    def being_checked(self) -> bool:
        return not self.ready and self.error is None

    @property
    def may_answer(self) -> bool:
        """Whether it answers, or is worth waiting for."""
        return isinstance(self.error, UnreachableError | None) and not self.is_past_hope

    def check_again(self) -> None:
        self.ready = False
        self.check_due.set()


class HostChecks:
    """Keeps checking every host for one model, and loads it there.

    A host is left out from its first fault until it passes a check. A failing host fails fast, so
    it would otherwise get most of the rows.
    """

    def __init__(self, job: Job, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._checkers: dict[HostState, asyncio.Task[None]] = {}
        self.go_by(job)

    def go_by(self, job: Job) -> None:
        """Check with what this job knows of the work so far, and with none of its row."""
        self._job = replace(job, request=job.request.with_messages())

    def note_success(self, job: Job) -> None:
        if self._job.known_good is None:
            self.go_by(replace(job, has_worked=True, known_good=job.request))

    @property
    def waiting_for(self) -> str | None:
        """Why no host is taking rows, if each has given a reason."""
        states = self.states
        if not states or not all(state.error for state in states):
            return None
        return f"a host to answer again. On {states[0].host.url}: {states[0].error}"

    @property
    def states(self) -> list[HostState]:
        return list(self._checkers)

    @property
    def phase(self) -> Phase:
        if any(state.ready for state in self._checkers):
            return "answering"
        if any(state.being_checked for state in self._checkers):
            return "loading"
        return "waiting for the server"

    @property
    def refusal(self) -> OpsError | None:
        """Why no host can run the model, unless waiting for one of them may help."""
        states = self.states
        if not states or any(isinstance(each.error, UnreachableError | None) for each in states):
            return None
        error = states[0].error
        assert error is not None
        return restated(error, cause=f"On {states[0].host.url}: " + error.cause)

    def are_for(self, job: Job) -> bool:
        ours, theirs = self._job.request, job.request
        same_model = (ours.model, ours.quantization) == (theirs.model, theirs.quantization)
        return same_model and ours.placement == theirs.placement

    def state_of(self, worker: str) -> HostState | None:
        return next((state for state in self._checkers if state.worker == worker), None)

    async def set_hosts(self, hosts: Iterable[RemoteHost]) -> None:
        gone = {state.host: state for state in self._checkers}
        for host in hosts:
            if gone.pop(host, None) is None:
                state = HostState(host)
                self._checkers[state] = asyncio.create_task(self._keep_checking(state))
        await stop(*(self._checkers.pop(state) for state in gone.values()))

    async def _keep_checking(self, state: HostState) -> None:
        pause = 0.0
        while True:
            await self._check(state)
            self._on_change()
            if state.error:
                is_outage = isinstance(state.error, UnreachableError)
                pause = min(2 * pause + 0.1, _OUTAGE_SECONDS if is_outage else _REFUSAL_SECONDS)
                await asyncio.sleep(pause)
                continue
            pause = 0
            with suppress(TimeoutError):
                await asyncio.wait_for(state.check_due.wait(), _CHECK_SECONDS)
                await asyncio.sleep(0.1)

    async def _check(self, state: HostState) -> None:
        try:
            slots, sickness = await state.host.call("get_ready", self._job)
            state.is_past_hope = sickness is not None
            # Rows would fail there, so it gets them only as the last resort.
            if sickness and any(other.may_answer for other in self.states):
                raise sickness.error()
            if not state.worker:
                state.worker, state.threads = await state.host.worker_for(slots)
        except Exception as error:
            ours = as_ours(error)
            if state.error is None:
                log.warning("%s is left out for now: %s", state.host.url, ours)
            state.ready, state.error = False, ours
            return
        if state.error:
            log.info("%s is back", state.host.url)
        state.ready, state.error = True, None
        state.check_due.clear()
