"""A Dask cluster inside this process, with a worker for each host.

Its parts talk through queues in memory. It opens no port, so nobody else can give it code, and
starts no process, so a script needs no `__main__` guard and a kill leaves nothing running.
"""

from __future__ import annotations

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any

import distributed

from lmstudio_ops._jobs.hosts.clusters import Cluster, RemoteHost, configured
from lmstudio_ops._jobs.hosts.dask_internals import InProcessScheduler, InProcessWorker, threads_of
from lmstudio_ops._jobs.hosts.on_worker import WorkerHost, worker_hosts
from lmstudio_ops._predict.local_objects import Toolboxes
from lmstudio_ops._wire.address import Address

_CONFIG = {
    "distributed.scheduler.http.routes": [],
    "distributed.scheduler.work-stealing": True,
    "distributed.scheduler.work-stealing-interval": "100ms",
    # A laptop that wakes must not find its workers given up for dead.
    "distributed.scheduler.worker-ttl": None,
    "distributed.scheduler.idle-timeout": None,
    "distributed.scheduler.no-workers-timeout": None,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.interval": "1h",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.interval": "1s",
}


class LocalCluster(Cluster):
    """The cluster of a batch that was given none.

    Dask has a thread to itself, since the end of `asyncio.run` would cancel its tasks.
    """

    def __init__(
        self, tokens: Mapping[Address, str | None], home: Path, toolboxes: Toolboxes
    ) -> None:
        super().__init__()
        self.client = None
        self._scheduler: Any = None
        self._workers: dict[WorkerHost, Any] = {}
        self._changing = asyncio.Lock()
        # By default, its scratch folder is one that all the machine's users share.
        self._config = _CONFIG | {"temporary-directory": str(home)}
        # They have our home, so that the leases of other work on each host are honoured.
        self._hosts = [
            _LocalHost(self, WorkerHost(address, token, home, toolboxes))
            for address, token in tokens.items()
        ]
        self._log_level = logging.WARNING
        self._ended = asyncio.Event()
        self._thread = threading.Thread(target=self._serve, name="lmstudio-ops-dask", daemon=True)
        self._looping = threading.Event()
        self._thread.start()
        self._looping.wait()

    async def hosts(self) -> list[RemoteHost]:
        if self.client is None:
            await self._change(self._start)
        return [*self._hosts]

    async def worker_for(self, host: WorkerHost, slots: int) -> str:
        """The address of the host's worker, which has a thread for each slot."""
        await self._change(self._replace_worker, host, slots)
        return str(self._workers[host].address)

    async def close(self) -> None:
        try:
            await asyncio.gather(*(host.call("close") for host in self._hosts))
            await self._change(self._stop)
        finally:
            self.loop.call_soon_threadsafe(self._ended.set)
            while self._thread.is_alive():  # noqa: ASYNC110
                await asyncio.sleep(0.005)

    def _serve(self) -> None:
        async def until_ended() -> None:
            self.loop = asyncio.get_running_loop()
            self._looping.set()
            await self._ended.wait()

        def worth_showing(record: logging.LogRecord) -> bool:
            return record.thread != self._thread.ident or record.levelno >= self._log_level

        # By thread and not by level, which would also silence a cluster of the user's.
        names = [
            name for name in [*logging.root.manager.loggerDict] if name.startswith("distributed")
        ]
        for name in names:
            logging.getLogger(name).addFilter(worth_showing)
        try:
            asyncio.run(until_ended())
        finally:
            for name in names:
                logging.getLogger(name).removeFilter(worth_showing)

    async def _change(self, step: Callable[..., Awaitable[None]], *arguments: Any) -> None:
        """Run a step to its end, for a part of Dask that is half started cannot be closed."""

        async def alone() -> None:
            async with self._changing:
                await step(*arguments)

        async def shielded() -> None:
            await asyncio.shield(alone())

        await self.on_dask(shielded())

    async def _start(self) -> None:
        with configured(self._config):
            self._scheduler = InProcessScheduler(protocol="inproc", dashboard=False)
        await self._scheduler
        self.client = await distributed.Client(  # type: ignore[no-untyped-call]
            self._scheduler.address, asynchronous=True, set_as_default=False
        )

    async def _replace_worker(self, host: WorkerHost, slots: int) -> None:
        if host in self._workers:
            if threads_of(self._workers[host]) == slots:
                return
            await self._dismiss(host)
        with configured(self._config):
            # With a plain dict for its data, nothing is spilled to disk.
            worker = InProcessWorker(
                self._scheduler.address, nthreads=slots, protocol="inproc", data={}, memory_limit=0
            )
        self._workers[host] = await worker
        worker_hosts[self.name, worker.address] = host

    async def _dismiss(self, host: WorkerHost) -> None:
        worker = self._workers.pop(host)
        del worker_hosts[self.name, worker.address]
        await worker.close(timeout=2, executor_wait=False)

    async def _stop(self) -> None:
        self._log_level = logging.CRITICAL  # Dask reports the parts that go first as lost
        # And a timer of its own that runs out just as its loop ends, as an error that nobody saw.
        self.loop.set_exception_handler(lambda *_: None)
        if self.client is not None:
            await self.client.close()
        await asyncio.gather(*map(self._dismiss, list(self._workers)))
        if self._scheduler is not None:
            await self._scheduler.close()


class _LocalHost:
    """A `RemoteHost` whose worker is in this process, and so is called directly."""

    def __init__(self, cluster: LocalCluster, on_worker: WorkerHost) -> None:
        self.url = on_worker.services.address.url
        self._cluster, self._on_worker = cluster, on_worker

    async def call(self, method: str, *arguments: Any) -> Any:
        return await getattr(self._on_worker, method)(*arguments)

    async def worker_for(self, slots: int) -> tuple[str, int]:
        return await self._cluster.worker_for(self._on_worker, slots), slots
