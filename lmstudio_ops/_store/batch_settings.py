"""The load settings that a batch has run on, so that a model that vanishes returns with them."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, TypeAlias

from lmstudio_ops._store.codec import decode, encode
from lmstudio_ops._store.connection import Tx

ByModelAndHost: TypeAlias = dict[str, dict[str, dict[str, Any]]]


def decoded(stored: bytes | None) -> ByModelAndHost:
    return decode(stored, ByModelAndHost) if stored else {}


def note(db: Tx, number: int, model: str, host: str, settings: dict[str, Any]) -> None:
    known = _of(db, number)
    known.setdefault(model, {})[host] = settings
    _save(db, number, known)


def forget_model(db: Tx, number: int, model: str) -> None:
    _save(db, number, _of(db, number) | {model: {}})


def give_way(db: Tx, model: str, names: Collection[str]) -> None:
    """Forget, in every batch, the settings whose defaults the user has just saved or cleared."""
    for number, stored in db.all("SELECT id, settings FROM batches WHERE settings IS NOT NULL"):
        settings = decoded(stored).get(model, {}).get(db.server)
        if settings:
            kept = {name: value for name, value in settings.items() if name not in names}
            note(db, number, model, db.server, kept)


def _of(db: Tx, number: int) -> ByModelAndHost:
    return decoded(db.one("SELECT settings FROM batches WHERE id = ?", number)[0])


def _save(db: Tx, number: int, settings: ByModelAndHost) -> None:
    db.run("UPDATE batches SET settings = ? WHERE id = ?", encode(settings), number)
