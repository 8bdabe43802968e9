"""Bringing a store of an older format up to the present one, in the caller's transaction.

The steps work on plain JSON, so that they stay right when the library's classes change.
`tests/formats` keeps a store of each released format.
"""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Callable, Collection
from typing import Any, TypeAlias

import msgspec

Data: TypeAlias = dict[str, Any]

# `requests` is renamed and `sessions` widened, so that an idle format 1 client cannot add to them.
_TABLES_2 = """
ALTER TABLE requests RENAME TO task_requests;
ALTER TABLE tasks ADD COLUMN kind TEXT NOT NULL DEFAULT 'prompt';
ALTER TABLE tasks ADD COLUMN unchecked INTEGER NOT NULL DEFAULT 0;
ALTER TABLE tasks ADD COLUMN size INTEGER NOT NULL DEFAULT 0;
ALTER TABLE tasks ADD COLUMN prefix BLOB;
ALTER TABLE tasks ADD COLUMN copied INTEGER NOT NULL DEFAULT 0;
ALTER TABLE tasks ADD COLUMN prompt_tokens INTEGER;
ALTER TABLE tasks ADD COLUMN cached_tokens INTEGER;
ALTER TABLE tasks ADD COLUMN output_tokens INTEGER;
ALTER TABLE tasks ADD COLUMN origin TEXT;
ALTER TABLE tasks ADD COLUMN started_in BLOB;
ALTER TABLE tasks ADD COLUMN began REAL;
ALTER TABLE tasks ADD COLUMN queued REAL;
ALTER TABLE batches ADD COLUMN revision INTEGER NOT NULL DEFAULT 0;
ALTER TABLE batches ADD COLUMN settings BLOB;
ALTER TABLE batches ADD COLUMN layout BLOB;
ALTER TABLE batches ADD COLUMN started_in BLOB;
ALTER TABLE batches ADD COLUMN project_name TEXT;
ALTER TABLE batches ADD COLUMN output BLOB;
ALTER TABLE batches ADD COLUMN template BLOB;
CREATE INDEX batches_by_project_name ON batches (server, project_name);
ALTER TABLE batch_models ADD COLUMN skipped INTEGER NOT NULL DEFAULT 0;
ALTER TABLE batch_models ADD COLUMN began REAL;
ALTER TABLE batch_models ADD COLUMN last_ended REAL;
ALTER TABLE batch_models ADD COLUMN timed INTEGER NOT NULL DEFAULT 0;
ALTER TABLE batch_models ADD COLUMN prompt_sum INTEGER NOT NULL DEFAULT 0;
ALTER TABLE batch_models ADD COLUMN cached_sum INTEGER;
ALTER TABLE batch_models ADD COLUMN output_sum INTEGER NOT NULL DEFAULT 0;
ALTER TABLE batch_rows ADD COLUMN options BLOB;
ALTER TABLE batch_rows ADD COLUMN row_index INTEGER;
ALTER TABLE batch_rows ADD COLUMN part BLOB;
CREATE INDEX parts_by_row ON batch_rows (batch, row_index, position) WHERE row_index IS NOT NULL;
CREATE TABLE conversions (batch INTEGER NOT NULL REFERENCES batches ON DELETE CASCADE,
    key BLOB NOT NULL, body BLOB NOT NULL, PRIMARY KEY (batch, key));
CREATE TABLE vectors (task INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,
    vector BLOB NOT NULL);
CREATE TABLE batch_failures (batch INTEGER NOT NULL REFERENCES batches ON DELETE CASCADE,
    kind TEXT NOT NULL, count INTEGER NOT NULL, PRIMARY KEY (batch, kind)) WITHOUT ROWID;
CREATE TABLE batch_files (batch INTEGER NOT NULL REFERENCES batches ON DELETE CASCADE,
    name BLOB NOT NULL, path BLOB NOT NULL, PRIMARY KEY (batch, name, path)) WITHOUT ROWID;
ALTER TABLE sessions ADD COLUMN request BLOB;
ALTER TABLE sessions ADD COLUMN started_in BLOB;
ALTER TABLE sessions ADD COLUMN used REAL;
ALTER TABLE turns ADD COLUMN answered REAL;
ALTER TABLE turns ADD COLUMN prompt_tokens INTEGER;
ALTER TABLE turns ADD COLUMN output_tokens INTEGER;
ALTER TABLE turns ADD COLUMN seconds REAL;
DROP INDEX sessions_recent;
CREATE INDEX sessions_recent ON sessions (server, used);
DROP INDEX batches_recent;
CREATE INDEX batches_recent ON batches (server, started);
DROP INDEX tasks_by_status;
CREATE INDEX tasks_by_status ON tasks (server, status, queued) WHERE batch IS NULL;
ALTER TABLE task_requests ADD COLUMN output BLOB;
CREATE INDEX tasks_with_output ON task_requests (output) WHERE output IS NOT NULL;
CREATE TABLE written_files (task INTEGER REFERENCES task_requests ON DELETE CASCADE,
    batch INTEGER REFERENCES batches ON DELETE CASCADE, digest BLOB NOT NULL);
CREATE INDEX written_by_task ON written_files (task);
CREATE TABLE folder_tasks (task INTEGER PRIMARY KEY REFERENCES task_requests ON DELETE CASCADE,
    spec BLOB NOT NULL, progress BLOB NOT NULL, edits BLOB, patch TEXT);
CREATE TABLE steps (task INTEGER NOT NULL REFERENCES folder_tasks ON DELETE CASCADE,
    number INTEGER NOT NULL, body BLOB NOT NULL, PRIMARY KEY (task, number));
ALTER TABLE task_requests RENAME COLUMN settings TO request;
ALTER TABLE task_requests RENAME COLUMN message TO messages;
ALTER TABLE batch_rows RENAME COLUMN message TO messages;
CREATE INDEX jobs_by_prefix ON tasks (batch, owner, model, prefix)
    WHERE status = 'queued' AND prefix IS NOT NULL;
CREATE INDEX tasks_unchecked ON tasks (batch, position) WHERE unchecked;
DELETE FROM servers WHERE server LIKE 'dismissed %';
DELETE FROM leases
"""
# An id counts microseconds from 2026. A session of format 1 may have had a turn at any time.
_VALUES_2 = """
UPDATE tasks SET queued = 1767225600 + id / 1e6 WHERE batch IS NULL;
UPDATE sessions SET used = CAST(strftime('%s', 'now') AS REAL);
UPDATE tasks SET unchecked = 1 WHERE status = 'done' AND session IS NULL AND (
    id IN (SELECT task FROM task_requests WHERE has_class(request))
    OR batch IN (SELECT id FROM batches WHERE has_class(spec)));
UPDATE tasks SET failure = with_answer(failure, reply)
    WHERE batch IS NULL AND failure IS NOT NULL AND reply IS NOT NULL;
UPDATE task_requests SET request = new_request((SELECT model FROM tasks WHERE id = task), request);
UPDATE task_requests SET messages = new_messages(messages) WHERE messages IS NOT NULL;
UPDATE batch_rows SET messages = new_messages(messages) WHERE messages IS NOT NULL;
INSERT INTO batch_failures SELECT batch, json_extract(CAST(failure AS TEXT), '$.kind'), count(*)
    FROM tasks WHERE status = 'failed' AND position IS NOT NULL GROUP BY 1, 2;
UPDATE tasks SET prompt_tokens = json_extract(CAST(reply AS TEXT), '$.stats.prompt_tokens'),
    output_tokens = json_extract(CAST(reply AS TEXT), '$.stats.output_tokens')
    WHERE status = 'done';
UPDATE batch_models AS m SET (prompt_sum, output_sum) = (
    SELECT total(prompt_tokens), total(output_tokens) FROM tasks
    WHERE batch = m.batch AND status = 'done' AND model = m.model AND position IS NOT NULL);
UPDATE batches SET spec = new_spec(spec);
UPDATE batch_models AS m SET (began, last_ended, timed) = (
    SELECT started, finished, (SELECT sum(done + failed) FROM batch_models WHERE batch = id)
        - ended_at_start FROM batches WHERE id = m.batch AND finished IS NOT NULL
    UNION ALL SELECT NULL, NULL, 0) WHERE place = 0;
UPDATE sessions SET request = session_request(body), body = session_record(body);
UPDATE turns SET body = new_turn(body)
"""


def dismiss_workers(db: sqlite3.Connection, living: Collection[str]) -> bool:
    """If only workers of format 1 are left, take their work away, upon which they exit."""
    workers = {name for (name,) in db.execute("SELECT worker FROM servers")}
    if not workers.issuperset(living):
        return False
    # A worker gives up its title a moment before it exits, and must still be known for one then.
    for name in living:
        sql = "INSERT OR IGNORE INTO servers (server, worker) VALUES ('dismissed ' || ?, ?)"
        db.execute(sql, (name, name))
    # They would adopt work with no owner. The next worker takes over that of a dead one.
    # They drop a task that is under way only when its attempt is no longer the present one.
    for unfinished, also in (
        ("tasks WHERE batch IS NULL AND finished IS NULL", ", attempt = attempt + 1"),
        ("batches WHERE status = 'running'", ""),
    ):
        table = unfinished.split()[0]
        work = f"SELECT id FROM {unfinished} AND detached AND owner IS NOT '0-dismissed'"
        db.execute(f"UPDATE {table} SET owner = '0-dismissed'{also} WHERE id IN ({work})")
    return True


def migrate(db: sqlite3.Connection, version: int) -> None:
    for step in _STEPS[version - 1 :]:
        step(db)


def _to_format_2(db: sqlite3.Connection) -> None:
    """Format 1 has a request's options in one dict, and its files pasted into the message."""
    functions: dict[str, Callable[..., Any]] = {
        "has_class": _has_class,
        "with_answer": _with_answer,
        "new_request": _request,
        "new_messages": lambda old: [_message(old)],
        "new_spec": _spec,
        "session_request": _session_request,
        "session_record": lambda old: _without(old, "model", "settings", "opening"),
        "new_turn": lambda old: old | {"messages": list(map(_message, old["messages"]))},
    }
    for name, function in functions.items():
        db.create_function(name, -1, _on_json(function))
    for statement in f"{_TABLES_2};{_VALUES_2}".split(";\n"):
        db.execute(statement)


_STEPS = (_to_format_2,)


def _on_json(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of plain data, as an SQL function of columns that hold JSON."""

    def in_sql(*columns: Any) -> Any:
        values = [msgspec.json.decode(c) if isinstance(c, bytes) else c for c in columns]
        result = function(*values)
        return result if isinstance(result, bool) else msgspec.json.encode(result)

    return in_sql


def _has_class(settings_or_spec: Data) -> bool:
    by_model = settings_or_spec.get("settings", {"": settings_or_spec})
    return any("schema_class" in settings for settings in by_model.values())


def _with_answer(failure: Data, reply: Data) -> Data:
    if failure["kind"] != "BadAnswerError":
        return failure
    return failure | {"details": {"answer": reply.get("answer", "")}}


def _request(model: str, settings: Data) -> Data:
    placement = _only(settings, "context_length", "reload", "instance")
    local = _only(settings, "schema_class", "toolbox")
    generation = _without(settings, *placement, *local)
    return {"model": model, "generation": generation, "placement": placement, "local": local}


def _spec(old: Data) -> Data:
    requests = {model: _request(model, settings) for model, settings in old["settings"].items()}
    return _without(old, "settings") | {"requests": requests, "from_format_1": True}


def _session_request(old: Data) -> Data:
    opening = [_message(old["opening"])] if old.get("opening") else []
    return _request(old["model"], old["settings"]) | {"messages": opening}


def _message(old: Data) -> Data:
    """Take each file out of the text: a line with its name, then its text between two fences."""
    text, files, start = old["text"], [], 0
    for name in old.get("files", ()):
        start += len(f"File {json.dumps(name, ensure_ascii=False)}:\n")
        first = text.index("\n", start) + 1
        closing = text[start : first - 1] + "\n\n"
        last = text.index(closing, first)
        files.append({"name": name, "text": text[first:last]})
        start = last + len(closing)
    return _without(old, "prompt_start") | {"text": text[start:], "files": files}


def _only(data: Data, *names: str) -> Data:
    return {name: value for name, value in data.items() if name in names}


def _without(data: Data, *names: str) -> Data:
    return {name: value for name, value in data.items() if name not in names}
