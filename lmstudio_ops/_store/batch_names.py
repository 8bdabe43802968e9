"""Finding the batch that an id or a name stands for."""

from __future__ import annotations

import os

from lmstudio_ops._store import elsewhere, projects
from lmstudio_ops._store.codec import number_of, public_id
from lmstudio_ops._store.connection import Tx
from lmstudio_ops._values.errors import NotFoundError


def find(db: Tx, id_or_name: str) -> int:
    """A name that one other project alone has given is found too."""
    others = projects.named_by_others(db, id_or_name)
    if len(others) == 1:
        return projects.batch_named(db, id_or_name) or others[0][0]
    return find_own(db, id_or_name)


def find_own(db: Tx, id_or_name: str) -> int:
    """Another project's batch is found only by its id."""
    named = projects.batch_named(db, id_or_name)
    if named is not None:
        return named
    others = projects.named_by_others(db, id_or_name)
    if others:
        listed = (f"{public_id('batch', each)} in {os.fsdecode(folder)}" for each, folder in others)
        raise NotFoundError(
            f"The name {id_or_name!r} is another project's: {', '.join(listed)}.", "Give the id."
        )
    try:
        return number_of("batch", id_or_name)
    except NotFoundError:
        raise elsewhere.missing(db, "batch", id_or_name) from None
