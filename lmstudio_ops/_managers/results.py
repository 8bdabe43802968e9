"""A batch's results, which are read from the store each time that they are looked at."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from typing import get_args

from lmstudio_ops._managers.state import ClientState, id_of
from lmstudio_ops._managers.streams import AsyncStream
from lmstudio_ops._store import batch_names
from lmstudio_ops._values.base import Value
from lmstudio_ops._values.batches import Batch, BatchResult, RowStatus
from lmstudio_ops._values.checks import check, check_optional, one_of, whole
from lmstudio_ops._values.errors import OpsError


class AsyncResults(AsyncStream[BatchResult]):
    """A batch's results. They have a length, show as a table, and each loop begins at the first."""

    def __init__(
        self, state: ClientState, batch: str | Batch, first: int, status: str | None
    ) -> None:
        self._state, self._batch, self._first, self._status = state, batch, first, status
        super().__init__(self._pages())

    def __aiter__(self) -> AsyncIterator[BatchResult]:
        return self._anew()

    def __len__(self) -> int:
        return self._state.runtime.batches.count_results(*self._arguments())

    def __repr__(self) -> str:
        try:
            return Value._presenter.list_repr(self._head(), len(self))
        except (OpsError, RuntimeError) as error:  # the latter outside the client's event loop
            return unreadable(error)

    def _repr_html_(self) -> str | None:
        try:
            return Value._presenter.list_html(self._head(), len(self))
        except (OpsError, RuntimeError):
            return None

    def _anew(self) -> AsyncStream[BatchResult]:
        return AsyncStream(self._pages())

    def _head(self) -> list[BatchResult]:
        return self._state.runtime.batches.first_results(*self._arguments())

    def _arguments(self) -> tuple[str, int, str | None]:
        first = check("first", self._first, whole(0, 10**12))
        status = check_optional("status", self._status, one_of(*get_args(RowStatus)))
        return id_of(self._batch, "id", "batch"), first, status

    async def _pages(self) -> AsyncGenerator[Sequence[BatchResult], None]:
        runtime, (id, first, status) = self._state.runtime, self._arguments()
        found = runtime.batches.results(await runtime.db.read(batch_names.find, id), first, status)
        async with aclosing(found):
            async for page in found:
                yield page


def unreadable(error: Exception) -> str:
    return f"<results that cannot be read: {error}>"
