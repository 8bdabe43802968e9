"""Which stored results serve the staged rows.

A result serves its own options. It also serves others that would have given the same answer:
a schema under another name, or a token cap that it does not reach.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from lmstudio_ops._store import batch_specs
from lmstudio_ops._store.connection import Tx
from lmstudio_ops._store.staging import FOR_MODEL, Staged

_ENDED = "t.status IN ('done', 'failed')"
_WHOLE = "t.status = 'done' AND NOT json_extract(CAST(t.reply AS TEXT), '$.truncated')"
_WRITTEN = "json_extract(CAST(t.reply AS TEXT), '$.stats.output_tokens')"
_NOT_FOR_THE_CAP = "t.status = 'failed' AND NOT instr(CAST(t.failure AS TEXT), 'max_output_tokens')"
_SAME_ROW = (
    "t.batch = :batch AND t.model = :model AND t.digest = s.digest || '{salt}'"
    " AND t.occurrence = coalesce(r.occurrence, 1)"
)
_STAGED = "staged s LEFT JOIN repeats r USING (position)"
_RESULTS = "tasks t INDEXED BY rows_by_content"


def adopt(db: Tx, staged: Staged, step: dict[str, Any]) -> None:
    """File under the present options what other options have left for one step's rows."""
    for serves in _other_results(staged, step["model"]):
        db.execute(
            "UPDATE OR IGNORE tasks"
            " SET digest = substr(digest, 1, length(digest) - length(:salt)) || :salt"
            f" WHERE id IN (SELECT t.id FROM {_STAGED} CROSS JOIN {_RESULTS}"
            f" WHERE s.position >= :first AND s.position < :end AND {FOR_MODEL} AND {serves})",
            step,
        )


def follow_variants(db: Tx, staged: Staged, number: int, before: Iterable[str]) -> None:
    """A variant has another key once the app's selection changes, and keeps its results.

    The salt covers the quantization, so no result passes to another.
    """
    for old, (new, salt) in itertools.product(before, staged.salts.items()):
        if old != new and old.partition("@")[0] == new.partition("@")[0]:
            db.execute(
                "UPDATE OR IGNORE tasks SET model = :new,"
                " reply = CAST(json_set(CAST(reply AS TEXT), '$.model', :new) AS BLOB)"
                " WHERE batch = :batch AND model = :old AND status = 'done'"
                " AND digest LIKE '%' || :salt",
                {"batch": number, "old": old, "new": new, "salt": salt},
            )


def count_served(db: Tx, staged: Staged, number: int, model: str) -> int:
    """How many staged rows have a result from this model."""
    own = f"{_SAME_ROW.format(salt=staged.salts[model])} AND {_ENDED}"
    spec, before = staged.given.spec, batch_specs.get(db, number)
    also = "t.status = 'done'" if spec.has_other_placement(before, model) else "1"
    if spec.stops_sharing(before):
        also += " AND NOT t.copied"
    exists = " OR ".join(
        f"EXISTS (SELECT 1 FROM {_RESULTS} WHERE {serves} AND {also})"
        for serves in (own, *_other_results(staged, model))
    )
    sql = f"SELECT count(*) FROM {_STAGED} WHERE {FOR_MODEL} AND ({exists})"
    return int(db.execute(sql, {"batch": number, "model": model}).fetchone()[0])


def _other_results(staged: Staged, model: str) -> Iterator[str]:
    """For each earlier set of options, the SQL condition for a result of it that serves now."""
    variants, salt = staged.given.spec.variants, staged.salts[model]
    family, cap = variants[salt]
    for earlier_salt, earlier in reversed(variants.items()):
        if earlier_salt == salt or earlier.family != family:
            continue
        if earlier.cap == cap:
            serves = _ENDED
        elif cap is None or (earlier.cap is not None and earlier.cap < cap):
            serves = f"(({_WHOLE}) OR ({_NOT_FOR_THE_CAP}))"
        else:
            serves = f"{_WHOLE} AND {_WRITTEN} < {cap:d} AND NOT t.copied"
        yield f"{_SAME_ROW.format(salt=earlier_salt)} AND {serves}"
