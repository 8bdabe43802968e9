"""What a batch was started with."""

from __future__ import annotations

import msgspec

from lmstudio_ops._store import elsewhere
from lmstudio_ops._store.codec import decode, encode
from lmstudio_ops._store.connection import Tx
from lmstudio_ops._store.fingerprints import Variant
from lmstudio_ops._values.options import Generation
from lmstudio_ops._values.requests import Request

PROMPT, EMBEDDING = "prompt", "embedding"  # the kinds of job


class HostsSpec(msgspec.Struct, frozen=True):
    """Where a batch runs, if not on its own server. `key` finds its tokens in a client's memory."""

    key: str
    urls: tuple[str, ...]
    with_token: tuple[str, ...]
    borrowed: bool  # on the user's Dask cluster


class Spec(msgspec.Struct, frozen=True, omit_defaults=True):
    """All that a batch was started with, apart from its rows and attachments."""

    requests: dict[str, Request]  # by model, in order; they have no messages
    quantizations: dict[str, str | None] = {}
    columns: tuple[str, ...] = ()
    source: bytes | None = None  # the path of the rows' file
    hosts: HostsSpec | None = None
    tool_bodies: dict[str, str] = {}  # a digest of each tool's code
    from_format_1: bool = False
    templates: tuple[str, ...] = ()  # their names, if there are several
    has_own_models: bool = False  # each row is for one of the models
    has_own_caps: bool = False  # some rows have a token cap of their own
    variants: dict[str, Variant] = {}  # of the options that it has run with, by their salt
    dedupe: bool | None = None
    kind: str = PROMPT  # of its jobs
    splits: bool = False
    split_context: int | None = None  # the context that its parts were cut to fit
    has_file_parts: bool = False

    @property
    def request(self) -> Request:
        """The first model's. The others have the same schema and tools."""
        return next(iter(self.requests.values()))

    @property
    def positions_per_row(self) -> int:
        return len(self.templates) or 1

    def shares_answers(self, generation: Generation) -> bool:
        """Whether equal rows with these options are answered once."""
        if self.kind == EMBEDDING:  # whose equal rows are found within each request
            return False
        return generation.is_repeatable if self.dedupe is None else self.dedupe

    def stops_sharing(self, before: Spec) -> bool:
        """Whether the rows that took an equal row's answer are now to have their own."""
        return self.dedupe != before.dedupe and not self.dedupe

    def has_other_placement(self, before: Spec, model: str) -> bool:
        """Whether a model's rows now ask for another context, in which they may not fail."""
        ours = self.requests[model].placement
        theirs = before.requests.get(model, Request(model)).placement
        return (ours.context_length, ours.reload) != (theirs.context_length, theirs.reload)


def get(db: Tx, number: int) -> Spec:
    row = db.one("SELECT spec FROM batches WHERE id = ? AND server = ?", number, db.server)
    if row is None:
        raise elsewhere.missing(db, "batch", number)
    return decode(row[0], Spec)


def save(db: Tx, number: int, new: Spec) -> None:
    sql = "UPDATE batches SET spec = ?, revision = revision + 1 WHERE id = ?"
    db.run(sql, encode(new), number)
