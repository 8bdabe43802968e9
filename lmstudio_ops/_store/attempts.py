"""Tasks and batch rows as a runner takes and finishes them.

Every write names the attempt that it is for, so an old owner cannot overwrite a new one.
"""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

import msgspec
from msgspec.structs import replace

from lmstudio_ops._store import (
    batch_counts,
    batch_files,
    batch_settings,
    batch_specs,
    batches,
    ownership,
    sessions,
)
from lmstudio_ops._store.codec import decode, encode, public_id, unpack, unpack_row
from lmstudio_ops._store.connection import Tx
from lmstudio_ops._store.queues import EQUALITY
from lmstudio_ops._values.errors import restated
from lmstudio_ops._values.failures import Failure
from lmstudio_ops._values.leases import ROW, TASK, Workload
from lmstudio_ops._values.replies import Phase, Reply, Stats, ToolCall
from lmstudio_ops._values.requests import Outcome, Request
from lmstudio_ops._values.wording import keyword, sentences

Lane: TypeAlias = str | int
"""A line of work that runs in order: a model's single tasks, or the rows of a batch."""

_OPEN_TASKS = ownership.OPEN["tasks"]
# A row that was read before its batch's spec changed does not begin, but one that has begun ends.
_CURRENT = """finished IS NULL AND (batch IS NULL OR (
    SELECT b.status = 'running' AND b.owner = ? AND m.failure IS NULL
        AND (tasks.status = 'running' OR b.revision = ?)
    FROM batches b JOIN batch_models m ON m.batch = b.id AND m.model = tasks.model
    WHERE b.id = tasks.batch))"""


class Job(msgspec.Struct, frozen=True):
    """One attempt at a task or a row, with all that a host needs to run it.

    Attributes:
        revision: That of the batch's spec.
        has_worked: The model has answered earlier jobs of this batch, or earlier tasks.
        known_good: The request of such a job, with which a server can be probed.
        settings: Those of the instance that the batch has run on, by the server's URL.
        exclusive: It may be what crashes servers, and is to run with no other beside it.
        starts_clock: No row of its model has begun since its batch was started.
        workload: The sizes of the jobs that are queued with it. Unset, it is the only one.
        size: The estimated tokens of the part of its prompt that is stored with it.
        prefix: How its prompt begins, if another job's may begin alike.
        near: The URL of the server that has just read the most of that.
        digest: That of the row, with its origin, if equal rows are to share one answer.
        more: The number and attempt of each further row that it has, with a message for each.
        may_split: Whether to advise `split` if it does not fit the context.
        output: The path of the file that a single task writes as it ends.
    """

    number: int
    attempt: int
    kind: str
    request: Request
    session: int | None = None
    batch: int | None = None
    revision: int = 0
    hosts: batch_specs.HostsSpec | None = None
    has_worked: bool = False
    known_good: Request | None = None
    settings: dict[str, dict[str, Any]] = {}
    exclusive: bool = False
    starts_clock: bool = False
    workload: Workload | None = None
    size: int = 0
    prefix: bytes = b""
    near: str | None = None
    digest: str | None = None
    more: tuple[tuple[int, int], ...] = ()
    may_split: bool = False
    output: bytes | None = None

    @property
    def rows(self) -> tuple[tuple[int, int], ...]:
        return (self.number, self.attempt), *self.more

    @property
    def public_id(self) -> str:
        """The id of the task, or of the row's batch."""
        if self.batch is None:
            return public_id("task", self.number)
        return public_id("batch", self.batch)

    @property
    def holder(self) -> str:
        return f"{'task' if self.batch is None else 'batch'} {self.public_id}"

    @property
    def priority(self) -> int:
        return TASK if self.batch is None else ROW


class JobResult(msgspec.Struct, frozen=True):
    """How a job ended on a host.

    Attributes:
        host: The server's URL.
        at_fault: With a failure, `"host"` if any other job would have failed there too.
        settings: Those of the instance that it ran on, if the job had others.
        unchecked: The schema has a class, and the process that ran the job lacks it.
    """

    outcome: Outcome
    host: str
    failure: Failure | None = None
    at_fault: Literal["job", "host"] = "job"
    unchecked: bool = False
    settings: dict[str, Any] | None = None

    @property
    def error_type(self) -> str | None:
        return self.failure.kind if self.failure else None


class Piece(msgspec.Struct, frozen=True):
    """What a running task has to show since its last piece."""

    phase: Phase
    answer: str
    reasoning: str
    tokens: int
    restarted: bool
    calls: Reply | None  # carries the tool calls, when they have changed


def lanes(db: Tx) -> list[Lane]:
    """Our lanes that have unfinished work."""
    sql = f"SELECT id FROM {ownership.OPEN['batches']} AND owner = ?"
    found: list[Lane] = [number for (number,) in db.all(sql, db.server, db.me)]
    # One step in the index for each model, however many tasks are queued.
    sql = f"SELECT min(model) FROM {_OPEN_TASKS} AND owner = ? AND model > ?"
    model = ""
    while model := db.one(sql, db.server, db.me, model)[0]:
        found.append(model)
    return found


def read_job(db: Tx, lane: Lane, number: int) -> Job:
    """A queued job of one of our lanes."""
    return _read_row(db, lane, number) if isinstance(lane, int) else _read_task(db, number)


def is_current(db: Tx, job: Job) -> bool:
    """False once a job has been cancelled, deleted or taken over."""
    current, values = _current(db, job)
    return db.one(f"SELECT 1 FROM tasks WHERE {current}", *values) is not None


def current_rows(db: Tx, job: Job) -> set[int]:
    """Those of a job's rows that an edit has not taken away."""
    current, values = _current(db, job)
    return {number for (number,) in db.all(f"SELECT id FROM tasks WHERE {current}", *values)}


def claim(db: Tx, job: Job) -> bool:
    """Mark a job as running. False if it is no longer current."""
    changes = "status = 'running', phase = 'reading the prompt', began = coalesce(began, ?)"
    is_ours = _update(db, job, changes, time.time() if job.batch is None else None)
    if is_ours and job.starts_clock and job.batch is not None:
        batch_counts.start_clock(db, job.batch, job.request.model)
    return is_ours


def release(db: Tx, job: Job) -> None:
    """Show a job as queued again, while its host keeps it and waits for the server."""
    if _update(db, job, "status = 'queued', phase = NULL"):
        db.run("DELETE FROM chunks WHERE task = ?", job.number)


def note_calls(db: Tx, job: Job, calls: Iterable[ToolCall]) -> None:
    """Store that a job's tools are acting, so that nothing runs it again by itself."""
    _update(db, job, "reply = ?", encode(Reply(model=job.request.model, tool_calls=tuple(calls))))


def a_done_request(db: Tx, job: Job) -> Request | None:
    """The request of a row of the job's batch that its model has answered."""
    row = db.one(
        "SELECT prompt, messages, options FROM tasks INDEXED BY rows_by_status"
        " JOIN batch_rows USING (batch, position)"
        " WHERE batch = ? AND status = 'done' AND model = ? AND position IS NOT NULL",
        *(job.batch, job.request.model),
    )
    if row is None or job.batch is None:
        return None
    request = batch_specs.get(db, job.batch).requests.get(job.request.model, job.request)
    return unpack_row(*row).within(request, batch_files.shared(db, job.batch))


def save_pieces(db: Tx, pieces: Iterable[tuple[Job, Piece]]) -> None:
    for job, piece in pieces:
        calls = piece.calls and encode(piece.calls)
        changes = "phase = ?, reply = coalesce(?, reply), output_tokens = ?"
        if not _update(db, job, changes, piece.phase, calls, piece.tokens):
            continue
        if piece.restarted:
            db.run("DELETE FROM chunks WHERE task = ?", job.number)
        if piece.answer or piece.reasoning:
            db.run("INSERT INTO chunks VALUES (?, ?, ?)", job.number, piece.answer, piece.reasoning)


def finish(db: Tx, job: Job, result: JobResult) -> bool:
    """Commit a job's result, and say whether that ended its batch."""
    failure, reply = result.failure, result.outcome.reply
    if job.batch is not None and failure and result.at_fault == "host":
        # The row is not to blame, and the rest would fail in the same way.
        return is_current(db, job) and batches.stop_model(db, job.batch, job.request.model, failure)
    failure = failure and with_advice_to_split(job, failure)
    stats = reply.stats or Stats()
    # A turn that its session has taken in stays as it is, whatever the class would say.
    unchecked = result.unchecked and job.session is None
    stored = _update(
        db,
        job,
        "status = ?, finished = ?, host = ?, speed = ?, first_token = ?, failure = ?, reply = ?,"
        " unchecked = ?, prompt_tokens = ?, cached_tokens = ?, output_tokens = ?",
        *("failed" if failure else "done", time.time(), result.host),
        *(stats.tokens_per_second, stats.time_to_first_token_seconds),
        *(failure and encode(failure), encode(reply), unchecked),
        *(stats.prompt_tokens, stats.cached_tokens, stats.output_tokens),
    )
    if not stored:
        return False
    if job.batch is not None:
        store_settings(db, job, result)
        failures = [failure] if failure else []
        return batches.count_rows(db, job.batch, job.request.model, [job.number], failures)
    db.run("DELETE FROM chunks WHERE task = ?", job.number)
    if job.session is not None and not failure:
        sessions.add_turn(db, job.session, result.outcome)
    return False


def with_advice_to_split(job: Job, failure: Failure) -> Failure:
    if not (job.may_split and failure.kind == "ContextOverflowError"):
        return failure
    error = failure.error()
    advice = "To cut a long file or cell into parts, pass " + keyword("split", True) + "."
    return Failure.of(restated(error, advice=sentences(error.advice, advice)))


def store_settings(db: Tx, job: Job, result: JobResult) -> None:
    if result.settings and job.batch is not None:
        batch_settings.note(db, job.batch, job.request.model, result.host, result.settings)


def _update(db: Tx, job: Job, changes: str, *values: Any) -> bool:
    current, which = _current(db, job)
    return db.run(f"UPDATE tasks SET {changes} WHERE {current}", *values, *which) > 0


def _current(db: Tx, job: Job) -> tuple[str, tuple[Any, ...]]:
    if not job.more:
        values = job.number, job.attempt, db.me, job.revision
        return f"id = ? AND attempt = ? AND {_CURRENT}", values
    listed = "SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]') FROM json_each(?)"
    rows = encode(job.rows).decode()
    return f"(id, attempt) IN ({listed}) AND {_CURRENT}", (rows, db.me, job.revision)


def _read_task(db: Tx, number: int) -> Job:
    attempt, kind, session, size, prefix, stored, prompt, messages, output = db.one(
        "SELECT attempt, kind, session, size, prefix, request, prompt, messages, output"
        " FROM tasks JOIN task_requests ON task = id WHERE id = ?",
        number,
    )
    request = decode(stored, Request).with_messages(*unpack(prompt, messages))
    if session is not None:
        request = sessions.with_history(db, session, request)
    return Job(
        number, attempt, kind, request, session, size=size, prefix=prefix or b"", output=output
    )


def _read_row(db: Tx, batch: int, number: int) -> Job:
    model, attempt, kind, digest, size, prefix, *packed = db.one(
        f"SELECT model, attempt, kind, {EQUALITY}, size, prefix, prompt, messages, options"
        " FROM tasks JOIN batch_rows USING (batch, position) WHERE id = ?",
        number,
    )
    stored, revision, done, settings, is_timed = db.one(
        "SELECT spec, revision, done, settings, began >= started"
        " FROM batch_models JOIN batches ON id = batch WHERE id = ? AND model = ?",
        *(batch, model),
    )
    spec = decode(stored, batch_specs.Spec)
    request = replace(spec.requests[model], quantization=spec.quantizations.get(model))
    request = unpack_row(*packed).within(request, batch_files.shared(db, batch))
    return Job(
        number,
        attempt,
        kind,
        request,
        batch=batch,
        revision=revision,
        hosts=spec.hosts,
        has_worked=done > 0,
        starts_clock=not is_timed,
        settings=batch_settings.decoded(settings).get(model, {}),
        size=size,
        prefix=prefix or b"",
        digest=digest if spec.shares_answers(request.generation) else None,
        may_split=not (spec.splits or spec.has_own_models),
    )
