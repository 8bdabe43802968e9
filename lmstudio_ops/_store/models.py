"""Saved load defaults, and which instances the library loaded."""

from __future__ import annotations

from typing import Any

import msgspec

from lmstudio_ops._store import batch_settings, leases
from lmstudio_ops._store.codec import decode, encode
from lmstudio_ops._store.connection import Tx


class Loaded(msgspec.Struct, frozen=True):
    """A load by the library. `reference` is `None` until it ends, or if its process died."""

    asked: dict[str, Any]
    swappable: bool
    at: float
    reference: str | None = None
    has_our_ttl: bool = False  # nobody asked for the TTL that it has
    may_grow: bool = False  # nor for its context

    def describes(self, reference: str, ttl_seconds: float | None) -> bool:
        """Whether the instance that has this id now is the one that was loaded."""
        if self.reference is None:
            return ttl_seconds is not None and ttl_seconds == self.asked.get("ttl")
        return reference == self.reference


def loaded(db: Tx) -> dict[str, Loaded]:
    rows = db.all("SELECT id, body FROM instances WHERE server = ?", db.server)
    return {instance_id: decode(body, Loaded) for instance_id, body in rows}


def record_load(db: Tx, instance_id: str, load: Loaded) -> None:
    db.run(
        "INSERT OR REPLACE INTO instances VALUES (?, ?, ?)", db.server, instance_id, encode(load)
    )


def keep_loaded(db: Tx, instance_id: str) -> None:
    """Make an instance the user's, so that it is never swapped out."""
    load = loaded(db).get(instance_id)
    if load and load.swappable:
        record_load(db, instance_id, msgspec.structs.replace(load, swappable=False))
        leases.advance_epoch(db)


def all_defaults(db: Tx) -> dict[str, dict[str, Any]]:
    rows = db.all("SELECT model, options FROM defaults WHERE server = ?", db.server)
    return {model: decode(options, dict[str, Any]) for model, options in rows}


def defaults(db: Tx, model: str) -> dict[str, Any]:
    row = db.one("SELECT options FROM defaults WHERE server = ? AND model = ?", db.server, model)
    return decode(row[0], dict[str, Any]) if row else {}


def set_defaults(db: Tx, model: str, options: dict[str, Any], replace: bool) -> dict[str, Any]:
    """Add to the saved options, or replace them, and give them all."""
    saved = options if replace else defaults(db, model) | options
    clear_defaults(db, model)
    batch_settings.give_way(db, model, saved)
    if saved:
        db.run("INSERT INTO defaults VALUES (?, ?, ?)", db.server, model, encode(saved))
    return saved


def clear_defaults(db: Tx, model: str) -> None:
    batch_settings.give_way(db, model, defaults(db, model))
    db.run("DELETE FROM defaults WHERE server = ? AND model = ?", db.server, model)
