"""One server's two routes: REST, and websocket calls and channels that reconnect."""

from __future__ import annotations

import asyncio
import importlib
import re
import secrets
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from lmstudio_ops._values.errors import OpsError, ServerError, UnreachableError, UnsupportedError
from lmstudio_ops._wire import faults, rest
from lmstudio_ops._wire.address import Address

if TYPE_CHECKING:
    from lmstudio_ops._wire.sdk import Inbox, Socket

T = TypeVar("T")

_CANCEL_SECONDS = 5
_TOKEN = re.compile(r"sk-lm-([a-zA-Z0-9]{8}):([a-zA-Z0-9]{20})")


class Wire:
    """The connection to one server: its HTTP pool, and a websocket for each namespace."""

    def __init__(self, address: Address, token: str | None) -> None:
        self.url = address.url
        self.rest = rest.Rest(address, token)
        parts = _TOKEN.fullmatch(token or "")
        # Uploaded files belong to a client, so every socket logs in as the same one.
        guest = (f"guest:{secrets.token_hex(8)}", secrets.token_hex(16))
        self._login = (parts[1], parts[2]) if parts else guest
        faults.keep_secret(parts and parts[2])
        self._sockets: dict[str, Socket] = {}
        self._retired: list[Socket] = []
        self._connecting: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._refusals: dict[str, OpsError] = {}
        self._lacking: dict[str, tuple[Socket, UnsupportedError]] = {}

    async def call(
        self, namespace: str, endpoint: str, parameter: Any = None, *, seconds: float | None = None
    ) -> Any:
        """Make a remote call. Every one that the library makes can be repeated."""
        ask = partial(self._call, namespace, endpoint, parameter, seconds)
        reply = await self.again_if_stale(namespace, endpoint, ask)
        if reply.get("type") == "rpcError":
            raise faults.from_server(reply.get("error"))
        return reply.get("result")

    async def again_if_stale(
        self, namespace: str, endpoint: str, ask: Callable[[], Awaitable[T]]
    ) -> T:
        """Ask once more if the socket fails, since it may have died unnoticed while it was idle."""
        socket = await self._socket(namespace, endpoint)
        try:
            return await ask()
        except UnreachableError:
            if socket.usable:
                raise
        return await ask()

    @asynccontextmanager
    async def channel(
        self, namespace: str, endpoint: str, parameter: Any, *, cancel: str | None = "cancel"
    ) -> AsyncIterator[Channel]:
        """Open a channel. Leaving it early sends `cancel`, and waits for the server to stop."""
        socket = await self._socket(namespace, endpoint)
        with socket.exchange(endpoint, channel=True) as (number, inbox):
            opening = {"type": "channelCreate", "endpoint": endpoint, "channelId": number}
            socket.post(opening | {"creationParameter": parameter})
            channel = Channel(self, socket, number, inbox, cancel)
            try:
                yield channel
            finally:
                await channel.leave()

    async def close(self) -> None:
        await asyncio.gather(*(s.close() for s in [*self._sockets.values(), *self._retired]))
        await self.rest.close()

    async def _call(
        self, namespace: str, endpoint: str, parameter: Any, seconds: float | None
    ) -> dict[str, Any]:
        socket = await self._socket(namespace, endpoint)
        with socket.exchange(endpoint, channel=False) as (number, inbox):
            message = {"type": "rpcCall", "endpoint": endpoint, "callId": number}
            socket.post(message if parameter is None else message | {"parameter": parameter})
            return await self._receive(socket, inbox, seconds or rest.CALL_SECONDS)

    async def _receive(self, socket: Socket, inbox: Inbox, seconds: float) -> dict[str, Any]:
        if inbox.empty():
            try:
                async with asyncio.timeout(seconds):
                    message = await inbox.get()
            except TimeoutError:
                raise faults.silent(self.url, seconds) from None
        else:
            message = inbox.get_nowait()
        if isinstance(message, dict):
            return message
        if isinstance(message, UnsupportedError):
            self._lacking[inbox.endpoint] = socket, message
        raise message or faults.connection_lost(self.url)

    async def _socket(self, namespace: str, endpoint: str) -> Socket:
        # A server that was restarted may have been updated, so a lack is tied to its socket.
        lack = self._lacking.get(endpoint)
        if lack and lack[0].alive:
            raise UnsupportedError(lack[1].cause, lack[1].advice)
        socket = self._sockets.get(namespace)
        if socket and socket.usable:
            return socket
        earlier = self._refusals.get(namespace)
        async with self._connecting[namespace]:
            socket = self._sockets.get(namespace)
            if socket and socket.usable:
                return socket
            # Those who queued behind a failed attempt share it, and do not each wait out their own.
            refusal = self._refusals.get(namespace)
            if refusal and refusal is not earlier:
                raise refusal
            try:
                return await self._connect(namespace)
            except OpsError as error:
                self._refusals[namespace] = error
                raise

    async def _connect(self, namespace: str) -> Socket:
        old = self._sockets.pop(namespace, None)
        if old:
            self._retired.append(old)
        for done in [s for s in self._retired if s.idle or not s.alive]:
            self._retired.remove(done)
            await done.close()
        # The SDK takes a fifth of a second to import.
        sdk = await asyncio.to_thread(importlib.import_module, "lmstudio_ops._wire.sdk")
        socket: Socket = sdk.Socket(self.rest, await self.rest.url(f"/{namespace}"), *self._login)
        try:
            await socket.open()
        except UnsupportedError:
            await self.rest.require_lmstudio()  # most programs have no such websocket
            raise
        self._sockets[namespace] = socket
        return socket


class Channel:
    """One open exchange on a websocket, such as a prediction or a load."""

    def __init__(
        self, wire: Wire, socket: Socket, number: int, inbox: Inbox, cancel: str | None
    ) -> None:
        self._wire, self._socket, self._number, self._inbox = wire, socket, number, inbox
        self.cancel = cancel  # None once there is nothing to stop

    @property
    def connected(self) -> bool:
        return self._socket.alive

    def send(self, kind: str) -> None:
        message = {"type": "channelSend", "channelId": self._number, "message": {"type": kind}}
        self._socket.post(message)

    async def receive(self, seconds: float | None = None) -> dict[str, Any]:
        frame = await self._wire._receive(self._socket, self._inbox, seconds or rest.IDLE_SECONDS)
        kind = frame.get("type")
        if kind == "channelError":
            self.cancel = None
            raise faults.from_server(frame.get("error"))
        if kind == "channelClose":
            self.cancel = None
            raise ServerError(
                f"LM Studio ended a {self._inbox.endpoint} request without a result.",
                faults.SEE_LOG,
            )
        message = faults.mapping(frame.get("message"))
        if message.get("type") == "success":
            self.cancel = None
        return message

    async def leave(self) -> None:
        if not self.cancel or self._inbox.refused:
            return
        with suppress(OpsError, TimeoutError):
            # Cancelling a channel that has already ended earns a warning.
            while self.cancel and not self._inbox.empty():
                await self.receive()
            if self.cancel and self._socket.alive:
                self.send(self.cancel)
                async with asyncio.timeout(_CANCEL_SECONDS):
                    while self.cancel:
                        await self.receive()
