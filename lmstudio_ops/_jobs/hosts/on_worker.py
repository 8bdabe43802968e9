"""What runs on a Dask worker: one host's jobs, by the same code as on the client's own server."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
from msgspec.structs import replace

from lmstudio_ops._background import as_ours, stop
from lmstudio_ops._jobs.host import JobHooks, OnCall
from lmstudio_ops._jobs.server_host import Readiness, ServerHost
from lmstudio_ops._jobs.services import Services
from lmstudio_ops._predict.answer_buffer import AnswerBuffer
from lmstudio_ops._predict.counting import Counts
from lmstudio_ops._predict.local_objects import Toolboxes
from lmstudio_ops._scheduling.inventory import FoundModel
from lmstudio_ops._store.attempts import Job, JobResult
from lmstudio_ops._values.errors import StoreError
from lmstudio_ops._values.failures import Failure
from lmstudio_ops._values.requests import Request
from lmstudio_ops._wire.address import Address, find_token, local_address, named_address

T = TypeVar("T")

# A host whose client has died closes itself, and so forgets its token.
ABANDONED_SECONDS = 60
_REMEMBERED_STOPS = 100_000


class Sealed(Generic[T]):
    """Hides a value from Dask's logs, which show the repr of what Dask carries."""

    def __init__(self, content: T) -> None:
        self.content = content

    def __repr__(self) -> str:
        return "<sealed>"


class WorkerHost:
    """One LM Studio server as the Dask worker that serves it sees it."""

    def __init__(
        self, address: Address, token: str | None, home: Path | None, toolboxes: Toolboxes
    ) -> None:
        self.services = Services(address, token, home)
        self.callers, self.called_at = 0, time.monotonic()
        self._toolboxes = toolboxes
        self._running: dict[int, asyncio.Task[JobResult]] = {}  # by submission
        self._stopped: dict[int, None] = {}

    @cached_property
    def _host(self) -> ServerHost:
        return self.services.server_host(self._toolboxes, waits_out_outage=False)

    async def url(self) -> str:
        return self.services.address.url

    async def find(self, names: Sequence[str]) -> list[FoundModel]:
        self.services.inventory.forget()
        return await self.services.inventory.find_all(names)

    async def count(
        self, like: Request, prompts: Sequence[Request], texts: Sequence[str]
    ) -> Counts:
        return await self.services.counting.count(like, prompts, texts)

    async def get_ready(self, job: Job) -> Readiness:
        return await self._host.get_ready(job)

    async def run(self, submission: int, job: Job) -> JobResult | None:
        """The job's result, or `None` if it was stopped."""
        background = self.services.background
        if submission in self._stopped or background.closed:
            return None
        task = self._running[submission] = background.spawn(self._execute(job))
        task.add_done_callback(lambda _: self._running.pop(submission, None))
        await asyncio.wait([task])
        return None if task.cancelled() else task.result()

    async def stop(self, submissions: Sequence[int]) -> None:
        """Stop jobs, also those still to arrive. Dask's own cancel leaves a task running."""
        self._stopped = dict.fromkeys([*self._stopped, *submissions][-_REMEMBERED_STOPS:])
        await stop(*(self._running[each] for each in submissions if each in self._running))

    async def close(self) -> None:
        await self.services.close()

    async def _execute(self, job: Job) -> JobResult:
        buffer = AnswerBuffer(job.request.model, on_call=call_hooks.get((job.number, job.attempt)))
        result = await self._host.execute(job, JobHooks(buffer))
        self.services.demand.linger(job.request.model, job.priority)
        with suppress(StoreError):
            await self.services.db.flush()  # the lease goes before anyone hears of the result
        # Only a session needs the messages, and they may hold large attachments.
        return replace(result, outcome=replace(result.outcome, messages=(), chain=None))


# By the name of the cluster and the address of the worker.
worker_hosts: dict[tuple[str, str], WorkerHost] = {}
# How a worker in the client's own process has a job's tool calls stored, by number and attempt.
call_hooks: dict[tuple[int, int], OnCall] = {}


class HostCall(msgspec.Struct, frozen=True):
    """A call of a `WorkerHost`'s method on a worker of the user's cluster."""

    cluster: str
    address: Address | None  # unset, the LM Studio of the worker's own machine
    token: str | None
    method: str
    arguments: tuple[Any, ...]


async def run_on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    """Await `work` on a loop that may be another thread's."""
    if loop is asyncio.get_running_loop():
        return await work
    if not loop.is_running():
        work.close()
        raise ConnectionError("The event loop has stopped")
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


async def run_job(
    cluster: str, submission: int, job: Sealed[Job]
) -> Sealed[tuple[str, JobResult | None]]:
    """The Dask task. It gives the worker's address, and the result unless the job was stopped."""
    from distributed import get_worker

    worker, result = get_worker().address, None
    host = worker_hosts.get((cluster, worker))
    if host:
        # The loop of a client that is being torn down cancels, and Dask would log that.
        with suppress(asyncio.CancelledError, ConnectionError):
            result = await run_on(host.services.loop, host.run(submission, job.content))
    return Sealed((worker, result))


async def call_host(sealed: Sealed[HostCall], dask_worker: Any) -> Sealed[Any]:
    """The method's result or its error, which Dask would log if it were raised."""
    call = sealed.content
    key = call.cluster, dask_worker.address
    try:
        host = worker_hosts.get(key) or _open(key, call)
        host.callers += 1
        try:
            work = getattr(host, call.method)(*call.arguments)
            if call.method == "close":
                del worker_hosts[key]
                return Sealed(await work)
            return Sealed(await host.services.background.run(work))
        finally:
            host.callers -= 1
            host.called_at = time.monotonic()
    except Exception as error:
        return Sealed(Failure.of(as_ours(error)))


def _open(key: tuple[str, str], call: HostCall) -> WorkerHost:
    address, token = call.address, call.token
    if address is None:
        address = named_address(None) or local_address()
        token = find_token(None)
    home = os.environ.get("LMSTUDIO_OPS_HOME")
    folder = Path(home).expanduser().absolute() if home else None
    host = worker_hosts[key] = WorkerHost(address, token, folder, Toolboxes())
    host.services.background.spawn(_close_if_abandoned(key, host))
    return host


async def _close_if_abandoned(key: tuple[str, str], host: WorkerHost) -> None:
    while host.callers or time.monotonic() - host.called_at < ABANDONED_SECONDS:  # noqa: ASYNC110
        await asyncio.sleep(5)
    del worker_hosts[key]
    await host.close()
