"""Batches: their state and their counts."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from itertools import islice
from typing import Any, Final, NamedTuple

import msgspec

from lmstudio_ops._store import (
    batch_counts,
    batch_specs,
    elsewhere,
    leases,
    ownership,
    projects,
    row_failures,
    tasks,
)
from lmstudio_ops._store.batch_specs import HostsSpec, Spec
from lmstudio_ops._store.codec import (
    created_at,
    decode,
    decode_failure,
    encode,
    public_id,
)
from lmstudio_ops._store.connection import Tx
from lmstudio_ops._values.base import Wanted, moment
from lmstudio_ops._values.batches import Batch
from lmstudio_ops._values.errors import BusyError, restated
from lmstudio_ops._values.failures import Failure, error_fields
from lmstudio_ops._values.leases import holder_name
from lmstudio_ops._values.replies import UNFINISHED, Phase
from lmstudio_ops._values.wording import (
    call,
    sentences,
)

# A model whose first so many rows all fail is stopped.
FIRST_ROWS = 10
TABLE: Final = "batches"
_ENDED_ROWS = "(SELECT sum(done + failed) FROM batch_models WHERE batch = id)"
_ROWS = "batch = ? AND status = ? AND position IS NOT NULL"
_FAILED_RUNS = f"{_ROWS} AND model = ? AND host IS NOT NULL"  # others failed as they were read
_PART_STORED = Failure(
    "OpsError", "Its rows were only partly stored or deleted.", "Start it again, or delete it."
)


class StoredBatch(NamedTuple):
    """A batch's snapshot, with what the store knows beyond it."""

    batch: Batch
    failure: Failure | None
    unchecked: bool  # some answers have yet to meet the schema's class
    owner: str | None
    is_orphan: bool  # it was running when its owner left


def get(db: Tx, number: int) -> StoredBatch:
    row = db.one(
        "SELECT status, owner, detached, failure,"
        " fingerprint IS NULL, EXISTS (SELECT 1 FROM tasks INDEXED BY tasks_unchecked"
        "  WHERE unchecked AND batch = batches.id AND position IS NOT NULL)"
        " FROM batches WHERE id = ? AND server = ?",
        *(number, db.server),
    )
    if row is None:
        raise elsewhere.missing(db, "batch", number)
    status, owner, detached, failure, part_stored, unchecked = row
    stored_status, status = status, ownership.status_now(db, status, owner, detached)
    failure = decode_failure(failure)
    if part_stored and status != "queued":
        failure = _PART_STORED
    what_ran = _what_ran(db, number)
    summary = what_ran["summary"]
    total = sum(model.total for model in summary)
    done = sum(model.done for model in summary)
    failed = sum(model.failed for model in summary)
    skipped = sum(model.skipped for model in summary)
    rate = eta_seconds = None
    if status not in ("queued", "interrupted"):
        rate = batch_counts.rows_per_second(db, number, is_running=status == "running")
    if rate and status == "running":
        eta_seconds = (total - done - failed - skipped) / rate
    phase, waiting_for = _phase(db, number) if status in UNFINISHED else ("finished", None)
    batch = Batch(
        id=public_id("batch", number),
        status=status,
        phase=phase,
        waiting_for=waiting_for,
        total=total,
        done=done,
        failed=failed,
        skipped=skipped,
        failures=row_failures.counts(db, number) if failed else {},
        rows_per_second=rate,
        eta_seconds=eta_seconds,
        **batch_counts.token_totals(db, number),
        detached=bool(detached),
        **what_ran,
        created_at=created_at(number),
        **error_fields(failure),
    )
    is_orphan = (stored_status, status) == ("running", "interrupted")
    return StoredBatch(batch, failure, unchecked and not part_stored, owner, is_orphan)


def recent(db: Tx, wanted: Wanted) -> list[StoredBatch]:
    rows = db.execute(
        "SELECT id, status, owner, detached, coalesce(finished, started), started_in FROM batches"
        " WHERE server = ? ORDER BY started DESC, id DESC",
        (db.server,),
    )
    numbers = (
        number
        for number, status, owner, detached, last_ran, folder in rows
        if wanted.takes(ownership.status_now(db, status, owner, detached), last_ran)
        and projects.shows(db, folder)
    )
    return [get(db, number) for number in list(islice(numbers, wanted.limit))]


def unfinished(db: Tx, models: set[str] | None = None) -> list[tuple[int, str]]:
    """The batches with rows to come on these models of this server, each with a name for people."""
    rows = db.all(
        "SELECT id, model, owner, detached, server, spec FROM batches INDEXED BY batches_running"
        " JOIN batch_models m ON batch = id"
        " WHERE status = 'running' AND done + failed < total AND m.failure IS NULL"
    )
    found = {}
    for number, model, owner, detached, server, stored in rows:
        hosts = decode(stored, Spec).hosts
        runs_here = db.server in (hosts.urls if hosts else [server])
        wanted = models is None or model in models
        if runs_here and wanted and ownership.will_run(db, owner, detached):
            found[number] = holder_name(f"batch {public_id('batch', number)}", owner)
    return list(found.items())


def require_whole(db: Tx, number: int, expected: bytes | None = None) -> bytes:
    """The fingerprint of a batch's input, unless that is being rewritten or is not as expected."""
    (fingerprint,) = db.one("SELECT fingerprint FROM batches WHERE id = ?", number)
    if fingerprint is None and get(db, number).batch.finished:
        raise _PART_STORED.error()
    if fingerprint is None:
        raise _storing(db, number)
    if expected not in (None, fingerprint):
        raise BusyError(
            f"Another run has started batch {_name_or_id(db, number)} with other rows or "
            "options, so these are not the results that were asked for.",
            "Start it again, which runs no finished row, and give each run a name of its own.",
        )
    return bytes(fingerprint)


def take_over(db: Tx, number: int, fingerprint: bytes) -> None:
    """Run a batch whose owner has left, if it still has the input that we started it with."""
    is_same = db.one("SELECT 1 FROM batches WHERE id = ? AND fingerprint = ?", number, fingerprint)
    if is_same and get(db, number).is_orphan:
        restart(db, number)
        ownership.hand_over(db, TABLE, number, detach=False)


def require_same_hosts(db: Tx, number: int, wanted: Spec) -> None:
    def places(hosts: HostsSpec | None) -> object:
        return hosts and (hosts.urls, hosts.borrowed)

    differ = places(batch_specs.get(db, number).hosts) != places(wanted.hosts)
    if differ and not get(db, number).batch.finished:
        raise BusyError(
            f"Batch {_name_or_id(db, number)} is running with other hosts.",
            "Stop it first with " + call("batches.cancel") + ", which keeps its results.",
        )


def set_going(db: Tx, number: int, detach: bool, *, take_over: bool = False) -> None:
    """Run a batch's queued rows. One that a living owner is running stays with that owner."""
    db.run("UPDATE batch_models SET failure = NULL WHERE batch = ?", number)
    sql = "SELECT status, owner, detached FROM batches WHERE id = ?"
    status, owner, detached = db.one(sql, number)
    is_being_run = status == "running" and db.alive(owner)
    if not is_being_run or take_over or (detach and not detached):
        restart(db, number)
        ownership.hand_over(db, TABLE, number, detach)
    end_if_complete(db, number)


def retry_failed(db: Tx, number: int, hosts: HostsSpec | None, detach: bool) -> None:
    require_whole(db, number)
    if get(db, number).is_orphan:  # its rows in flight are then among the failed, if they acted
        row_failures.requeue_running(db, number)
    wanted = msgspec.structs.replace(batch_specs.get(db, number), hosts=hosts)
    require_same_hosts(db, number, wanted)
    batch_specs.save(db, number, wanted)
    for model in wanted.requests:
        requeue_failed(db, number, model, even_if_acted=True)
    set_going(db, number, detach)


def requeue_failed(db: Tx, number: int, model: str, *, even_if_acted: bool) -> None:
    rows = _FAILED_RUNS if even_if_acted else f"{_FAILED_RUNS} AND NOT {row_failures.HAS_ACTED}"
    which = number, "failed", model
    (count,) = db.one(f"SELECT count(*) FROM tasks WHERE {rows}", *which)
    tasks.requeue(db, rows, *which)
    row_failures.recount(db, number)
    db.run("UPDATE batches SET ended_at_start = ended_at_start - ? WHERE id = ?", count, number)
    sql = "UPDATE batch_models SET failed = failed - ? WHERE batch = ? AND model = ?"
    db.run(sql, count, number, model)


def restart(db: Tx, number: int) -> None:
    row_failures.requeue_running(db, number)
    db.run(
        "UPDATE batches SET status = 'running', started = ?, finished = NULL, failure = NULL,"
        f" ended_at_start = {_ENDED_ROWS} WHERE id = ?",
        *(time.time(), number),
    )
    end_if_complete(db, number)


def interrupt(db: Tx, number: int, failure: Failure) -> None:
    end(db, number, "interrupted", failure)


def detached_work(db: Tx) -> list[ownership.DetachedWork]:
    rows = db.all(
        f"SELECT id, revivals, owner IS NOT NULL, ended_at_start < {_ENDED_ROWS}"
        f" FROM {ownership.OPEN[TABLE]} AND detached",
        db.server,
    )
    return [
        ownership.DetachedWork(number, revivals, was_running, has_progressed=has_progressed)
        for number, revivals, was_running, has_progressed in rows
    ]


def cancel(db: Tx, number: int) -> None:
    """Stop a batch of any server, since one of its hosts may be asking."""
    status, owner = db.one("SELECT status, owner FROM batches WHERE id=?", number) or (None, None)
    if status == "queued" and db.alive(owner):
        raise _storing(db, number)
    if status in (*UNFINISHED, "interrupted"):
        end(db, number, "cancelled", None)


def count_rows(
    db: Tx, number: int, model: str, rows: Sequence[int], failures: Sequence[Failure]
) -> bool:
    """Count rows that have ended, some with these failures, and say whether the batch has."""
    if len(rows) == 1:
        batch_counts.add(db, number, model, "tasks WHERE id = ?", rows[0])
    else:
        listed = "tasks WHERE id IN (SELECT value FROM json_each(?))"
        batch_counts.add(db, number, model, listed, encode(rows).decode())
    total, done, failed = batch_counts.note_ended(db, number, model, len(rows))
    for failure in failures:
        row_failures.count(db, number, failure)
    if done + failed == total:
        return end_if_complete(db, number)
    if failures and done == 0 and failed >= FIRST_ROWS:
        return _stop_if_all_fail(db, number, model, failures)
    return False


def _stop_if_all_fail(db: Tx, number: int, model: str, latest: Sequence[Failure]) -> bool:
    """Only as the count reaches the mark, so that starting the batch again goes on past it."""
    sql = f"SELECT 1 FROM tasks WHERE {_FAILED_RUNS} AND NOT copied LIMIT ?"
    count = len(db.all(sql, number, "failed", model, FIRST_ROWS + len(latest)))
    if not count - len(latest) < FIRST_ROWS <= count:
        return False
    failure = latest[-1]
    error = failure.error()
    stopped = restated(
        error,
        cause=f"The first {FIRST_ROWS} rows all failed on {model}. The last: " + error.cause,
        advice=sentences(error.advice, "To go on as it is, start it again."),
    )
    return stop_model(db, number, model, Failure.of(stopped))


def stop_model(db: Tx, number: int, model: str, failure: Failure) -> bool:
    """Stop one model's rows, and say whether that ended the batch."""
    sql = "UPDATE batch_models SET failure = ? WHERE batch = ? AND model = ?"
    db.run(sql, encode(failure), number, model)
    row_failures.requeue_running(db, number, model)
    return end_if_complete(db, number)


def _what_ran(db: Tx, number: int) -> dict[str, Any]:
    """The fields of a `Batch` that tell what it was started with, and when."""
    name, stored, output, started, finished, template = db.one(
        "SELECT coalesce(name, project_name), spec, output, started, finished, template"
        " FROM batches WHERE id = ?",
        number,
    )
    given = decode(stored, Spec)
    request = given.request
    options = request.generation.given() | msgspec.to_builtins(request.placement)
    options.pop("instance", None)
    if "tools" in options:
        options["tools"] = tuple(tool.name for tool in request.generation.tools)
    summary = batch_counts.summary(db, number, given.quantizations)
    return {
        "name": name,
        "template": msgspec.msgpack.decode(template) if template else None,
        "options": options,
        "quantization": summary[0].quantization if len(summary) == 1 else None,
        "summary": summary,
        "output": os.fsdecode(output) if output else None,
        "started_at": moment(started),
        "finished_at": moment(finished) if finished else None,
    }


def _phase(db: Tx, number: int) -> tuple[Phase, str | None]:
    job = public_id("batch", number)
    ours = [lease for lease in leases.live(db) if lease.job == job]
    phase, waiting_for = leases.holding_up(ours)
    if waiting_for is None and any(lease.state == "running" for lease in ours):
        return "answering", None
    return phase, waiting_for


def _name_or_id(db: Tx, number: int) -> str:
    (name,) = db.one("SELECT coalesce(name, project_name) FROM batches WHERE id = ?", number)
    return str(name or public_id("batch", number))


def _storing(db: Tx, number: int) -> BusyError:
    return BusyError(
        f"The rows of batch {_name_or_id(db, number)} are being stored or deleted.",
        "Try again when its status is no longer queued.",
    )


def end_if_complete(db: Tx, number: int) -> bool:
    """End the batch if it has no row left to run, and no `output` for its runner to write."""
    left, failure = db.one(
        "SELECT total(iif(failure IS NULL, total - done - failed, 0)), max(failure)"
        " FROM batch_models WHERE batch = ?",
        number,
    )
    if left:
        return False
    if failure:
        end(db, number, "failed", decode_failure(failure))
    elif db.one("SELECT output IS NULL FROM batches WHERE id = ?", number)[0]:
        end(db, number, "done", None)
    return True


def end(db: Tx, number: int, status: str, failure: Failure | None) -> None:
    row_failures.requeue_running(db, number)
    db.run(
        "UPDATE batches SET status = ?, finished = ?, failure = ? WHERE id = ?",
        *(status, time.time(), failure and encode(failure), number),
    )
