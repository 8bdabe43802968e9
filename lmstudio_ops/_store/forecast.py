"""What storing the staged rows would do. Nothing in the store changes."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from lmstudio_ops._store import batch_counts, batch_specs, projects, reuse, staging
from lmstudio_ops._store.codec import decode, decode_failure, unpack_row
from lmstudio_ops._store.connection import Tx
from lmstudio_ops._values.failures import Failure
from lmstudio_ops._values.options import Generation
from lmstudio_ops._values.requests import Request


class Forecast(NamedTuple):
    """The counts of a plan, and the requests that it shows. Those are unset if all is skipped."""

    rows: int
    total: int
    skipped: int
    to_run: int
    duplicates: int
    eta_seconds: float | None
    unreadable: int = 0
    first_failure: Failure | None = None
    first: Request | None = None
    longest: Request | None = None
    longest_index: int | None = None


def forecast(db: Tx, staged: staging.Staged) -> Forecast:
    spec, number = staged.given.spec, projects.batch_named(db, staged.given.name)
    asked, skipped = staged.counts(db)
    to_run, pace = asked.copy(), {}
    if number is not None:
        staged.count_repeats(db)
        pace = batch_counts.seconds_per_row(db, number)
        for model in spec.requests:
            to_run[model] -= reuse.count_served(db, staged, number, model)
    unreadable, first_failure = _unasked(db, staged, to_run)
    eta_seconds = None
    if pace and all(model in pace for model in +to_run):
        eta_seconds = sum(count * pace[model] for model, count in (+to_run).items())
    per_row, total = spec.positions_per_row, asked.total() + skipped.total()
    (rows,) = db.one(
        "SELECT count(DISTINCT coalesce(row_index, position / ?)) FROM staged", per_row
    )
    counts = Forecast(
        rows,
        total,
        skipped.total(),
        to_run.total(),
        _duplicates(db, spec),
        eta_seconds,
        unreadable,
        first_failure,
    )
    if not db.one("SELECT 1 FROM staged WHERE asks"):
        return counts
    index, longest = _request(db, staged, "characters DESC, position")
    _, first = _request(db, staged, "position")
    return counts._replace(first=first, longest=longest, longest_index=index)


def _unasked(db: Tx, staged: staging.Staged, to_run: Counter[str]) -> tuple[int, Failure | None]:
    """Take the rows that would fail unasked out of `to_run`, and give their count and the first."""
    total, first = 0, None
    for model in staged.salts if staged.has_failures else ():
        count, _, failure = db.execute(
            "SELECT count(*), min(position), failure FROM staged s"
            f" WHERE {staging.FOR_MODEL} AND {staging.FAILS.format(':model')}",
            staged.parameters | {"model": model},
        ).fetchone()
        to_run[model] -= count
        total, first = total + count, first or decode_failure(failure)
    return total, first


def _duplicates(db: Tx, spec: batch_specs.Spec) -> int:
    found = 0
    for only, options, count in db.execute(
        "SELECT model, options, count(*) FROM staged WHERE asks"
        " GROUP BY digest, origin, model HAVING count(*) > 1"
    ):
        generation = spec.request.generation.overlaid(options and decode(options, Generation))
        if spec.shares_answers(generation):
            found += (count - 1) * (1 if only else len(spec.requests))
    return found


def _request(db: Tx, staged: staging.Staged, order: str) -> tuple[int, Request]:
    """The first row in this order that asks something, by its place in the input."""
    spec = staged.given.spec
    index, model, *packed = db.one(
        "SELECT coalesce(row_index, position / ?), model, prompt, messages, options FROM staged"
        f" WHERE position = (SELECT position FROM staged WHERE asks ORDER BY {order} LIMIT 1)",
        spec.positions_per_row,
    )
    request = spec.requests[model] if model else spec.request
    return index, unpack_row(*packed).within(request, staged.given.shared)
