"""Taking in a batch's rows, and matching them with the results of earlier starts.

A row's identity is its messages and settings, not its place, so editing, reordering or adding rows
reruns only what is new. A result that the present input does not use is kept, with no position.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import attrs

from lmstudio_ops._store import (
    batch_counts,
    batch_files,
    batch_settings,
    batch_specs,
    batches,
    conversions,
    duplicates,
    projects,
    reuse,
    rewriting,
    row_failures,
)
from lmstudio_ops._store.codec import encode, new_number
from lmstudio_ops._store.connection import Tx
from lmstudio_ops._store.staging import FAILS, FOR_MODEL, OWN_PREFIX, Staged
from lmstudio_ops._values.cells import encode_cells

_IN_STEP = "position >= :first AND position < :end"
_PLACED = f"tasks INDEXED BY rows_by_position WHERE batch = :batch AND {_IN_STEP}"

_ROW_COLUMNS = ("data", "prompt", "messages", "options", "row_index", "part")
# Such a row has no result to keep, and is not taken for the same row on a model that can see.
_UNASKED = "unasked "


class TakenIn(NamedTuple):
    """A batch that has been stored."""

    number: int
    fingerprint: bytes  # of its whole input
    changed_tools: list[str]
    mended: row_failures.Mended


def take_in(db: Tx, staged: Staged, unwanted: threading.Event) -> TakenIn:
    """Store the staged rows, and set the batch going."""
    return _Merge(db, staged, unwanted).run()


@attrs.define
class _Merge:
    """Replaces a batch's stored rows by the staged ones, and keeps every result."""

    db: Tx
    staged: Staged
    unwanted: threading.Event
    number: int = 0
    new: bool = False
    changed_tools: list[str] = attrs.field(factory=list)
    mended: row_failures.Mended = attrs.field(factory=row_failures.Mended)

    def run(self) -> TakenIn:
        db = self.db
        if self._known()[1] != self.staged.fingerprint:
            self.staged.count_repeats(db)
        while not self._try_merge():  # another start or a delete is rewriting the batch
            if self.unwanted.wait(0.05):
                raise InterruptedError
        if self.new and self.unwanted.is_set():
            db.transact(True, batches.cancel, self.number)
            rewriting.delete(db, self.number)
        return TakenIn(self.number, self.staged.fingerprint, self.changed_tools, self.mended)

    def _try_merge(self) -> bool:
        if rewriting.under_way(self.db, self._known()[0]):
            return False
        return rewriting.in_slices(self.db, self._steps())

    def _known(self) -> tuple[int | None, bytes | None]:
        """The number and fingerprint of the stored batch of this name."""
        number = projects.batch_named(self.db, self.staged.given.name)
        return self.db.one("SELECT id, fingerprint FROM batches WHERE id = ?", number) or (
            None,
            None,
        )

    def _steps(self) -> rewriting.Steps:
        db, given = self.db, self.staged.given
        known, fingerprint = self._known()
        if self.unwanted.is_set() or rewriting.under_way(db, known):
            return False
        self.new, self.number = known is None, known or new_number(db, "batches")
        before = given.spec if self.new else batch_specs.get(db, self.number)
        if not self.new:
            batches.require_same_hosts(db, self.number, given.spec)
        db.run(
            f"INSERT INTO batches (id, server, {projects.name_column(db)}, started_in, started,"
            " status, detached, spec)"
            " VALUES (?, ?, ?, ?, ?, 'interrupted', 0, '') ON CONFLICT (id) DO NOTHING",
            *(self.number, db.server, given.name, projects.started_in(db), time.time()),
        )
        sql = "SELECT status = 'running', owner, detached FROM batches WHERE id = ?"
        was_running, owner, was_detached = db.one(sql, self.number)
        batch_specs.save(db, self.number, given.spec)
        layout = self.staged.layout and encode_cells(self.staged.layout)
        output = os.fsencode(given.output) if given.output else None
        sql = "UPDATE batches SET layout = ?, output = ?, template = ? WHERE id = ?"
        db.run(sql, layout, output, given.template, self.number)
        batch_files.store_paths(db, self.number)
        for _ in conversions.store(db, self.number):
            yield self.number
        if fingerprint != self.staged.fingerprint:
            self.staged.count_repeats(db)
            projects.note_new_input(db, self.number)
            reuse.follow_variants(db, self.staged, self.number, before.requests)
            if fingerprint is None:  # an earlier start died half-way, with rows out of their places
                sql = "DELETE FROM tasks WHERE batch = ? AND position IS NULL AND finished IS NULL"
                db.run(sql, self.number)
            for _ in self._replace_rows():
                if self.new and self.unwanted.is_set():
                    return True
                yield self.number
            row_failures.recount(db, self.number)
        sql = "UPDATE batches SET fingerprint = ? WHERE id = ?"
        db.run(sql, self.staged.fingerprint, self.number)
        has_new_tools = self._apply_changes_since(before)
        was_paused = rewriting.under_way(db, self.number)
        if self.unwanted.is_set() and not was_paused:
            raise InterruptedError  # nothing is committed yet, so all of it is undone
        if was_paused and was_running:
            # A long change takes the batch from its owner for a while, and no longer.
            sql = "UPDATE batches SET owner = ?, detached = ? WHERE id = ?"
            db.run(sql, owner, was_detached, self.number)
            batches.restart(db, self.number)
        if not self.unwanted.is_set():
            # The functions behind new tools are here, and not in the process that has the batch.
            batches.set_going(db, self.number, given.detach, take_over=has_new_tools)
        return True

    def _apply_changes_since(self, before: batch_specs.Spec) -> bool:
        """Requeue what may end otherwise now, and say whether the tools are others."""
        db, spec = self.db, self.staged.given.spec
        bodies = spec.tool_bodies
        self.changed_tools = [
            n for n in bodies if before.tool_bodies.get(n, bodies[n]) != bodies[n]
        ]
        if self.changed_tools:
            self.mended = row_failures.after_mending(db, self.number, self.changed_tools)
        if spec.stops_sharing(before):
            duplicates.requeue_copies(db, self.number)
        for model in spec.requests:
            if spec.has_other_placement(before, model):
                batches.requeue_failed(db, self.number, model, even_if_acted=False)
                batch_settings.forget_model(db, self.number, model)
        other_specs = spec.request.generation.tools != before.request.generation.tools
        return other_specs or bool(self.changed_tools)

    def _replace_rows(self) -> Iterator[None]:
        db, number, staged = self.db, self.number, self.staged
        total = staged.bounds[-1]
        self._reset_counts()
        batch_files.set_shared(db, number, self.staged.given.shared)
        last = db.one("SELECT max(position) FROM batch_rows WHERE batch = ?", number)[0] or 0
        running = db.all(
            "SELECT id FROM tasks WHERE batch = ? AND status = 'running' AND position IS NOT NULL",
            number,
        )
        beyond = range(total, max(total, last + 1) + rewriting.STEP_ROWS, rewriting.STEP_ROWS)
        bounds = [*self.staged.bounds[:-1], *beyond]
        for first, end in pairwise(bounds):
            step = {"batch": number, "first": first, "end": end, "unasked": _UNASKED}
            step |= staged.parameters
            self._store_rows(step)
            by_model = [step | {"model": key, "salt": salt} for key, salt in staged.salts.items()]
            for each in by_model:
                reuse.adopt(db, staged, each)
            self._displace(step)
            for each in by_model:
                self._place(each | {"id": new_number(db, "tasks")})
            yield
        db.executemany("DELETE FROM tasks WHERE id = ? AND position IS NULL", running)

    def _reset_counts(self) -> None:
        """Count from nothing again. A model that stays keeps the times of its last run."""
        db, models = self.db, list(self.staged.salts)
        db.run(
            "DELETE FROM batch_models WHERE batch = ?"
            " AND model NOT IN (SELECT value FROM json_each(?))",
            *(self.number, encode(models).decode()),
        )
        batch_counts.reset(db, self.number)
        asked, skipped = self.staged.counts(db)
        for place, model in enumerate(models):
            db.run(
                "INSERT INTO batch_models (batch, model, place, total, skipped, done, failed,"
                " speed_sum, first_token_sum) VALUES (?, ?, ?, ?, ?, 0, 0, 0, 0)"
                " ON CONFLICT DO UPDATE SET place = excluded.place, total = excluded.total,"
                " skipped = excluded.skipped, failure = NULL",
                *(self.number, model, place, asked[model], skipped[model]),
            )

    def _store_rows(self, step: dict[str, Any]) -> None:
        self.db.execute(
            f"DELETE FROM batch_rows WHERE batch = :batch AND {_IN_STEP}"
            " AND position NOT IN (SELECT position FROM staged)",
            step,
        )
        columns = ", ".join(_ROW_COLUMNS)
        given = ", ".join(f"excluded.{column}" for column in _ROW_COLUMNS)
        self.db.execute(
            f"INSERT INTO batch_rows SELECT :batch, position, {columns} FROM staged"
            f" WHERE {_IN_STEP} ON CONFLICT DO UPDATE SET ({columns}) = ({given})"
            f" WHERE ({columns}) IS NOT ({given})",
            step,
        )

    def _displace(self, step: dict[str, Any]) -> None:
        """Take out of these positions what no longer belongs there. Only results are kept."""
        wrong = (
            f"SELECT id FROM {_PLACED} AND NOT EXISTS ("
            " SELECT 1 FROM staged s LEFT JOIN repeats r USING (position), json_each(:salts) m"
            " WHERE s.position = tasks.position AND m.key = tasks.model"
            " AND coalesce(s.model, m.key) = m.key"
            f" AND iif({FAILS.format('m.key')}, :unasked, '') || s.digest || m.value = tasks.digest"
            " AND coalesce(r.occurrence, 1) = tasks.occurrence)"
        )
        found = self.db.execute(
            f"UPDATE tasks SET position = NULL WHERE id IN ({wrong}) "
            " RETURNING id, status IN ('queued', 'skipped') OR digest LIKE :unasked || '%'",
            step | {"salts": encode(self.staged.salts).decode()},
        )
        never_run = [(number,) for number, has_no_result in found if has_no_result]
        self.db.executemany("DELETE FROM tasks WHERE id = ?", never_run)

    def _place(self, step: dict[str, Any]) -> None:
        db, model = self.db, step["model"]
        fails = FAILS.format(":model")
        rows = db.execute(
            f"SELECT :id + position - :first, :batch, :model, :kind, position, size, {OWN_PREFIX},"
            f" origin, iif({fails}, :unasked, '') || digest || :salt, coalesce(occurrence, 1),"
            f" CASE WHEN {fails} THEN 'failed' WHEN asks THEN 'queued' ELSE 'skipped' END,"
            f" iif({fails} OR NOT asks, :now, NULL), iif({fails}, failure, NULL)"
            f" FROM staged s LEFT JOIN repeats USING (position) WHERE {_IN_STEP} AND {FOR_MODEL}",
            step | {"now": time.time(), "kind": self.staged.given.spec.kind},
        )
        # Row by row. For one statement of many rows, SQLite first copies each page that it changes.
        db.executemany(
            "INSERT INTO tasks (id, batch, model, kind, position, size, prefix, origin, digest,"
            f" occurrence, status, finished, failure) VALUES (?{', ?' * 12})"
            " ON CONFLICT (batch, model, digest, occurrence) WHERE batch IS NOT NULL DO UPDATE"
            " SET (position, prefix, origin)"
            "  = (excluded.position, excluded.prefix, excluded.origin)"
            " WHERE (position, prefix, origin)"
            "  IS NOT (excluded.position, excluded.prefix, excluded.origin)",
            rows.fetchall(),
        )
        if self.staged.has_failures or not self.new:
            placed = (
                "tasks INDEXED BY rows_by_position"
                " WHERE batch = ? AND model = ? AND position >= ? AND position < ?"
            )
            values = self.number, model, step["first"], step["end"]
            batch_counts.add(db, self.number, model, placed, *values)
