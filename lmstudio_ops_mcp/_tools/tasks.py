"""Prompts that run in the background, in the shared worker."""

import shlex
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

import lmstudio_ops as ops
from lmstudio_ops_mcp._call import Call, Progress
from lmstudio_ops_mcp._pages import Data
from lmstudio_ops_mcp._shapes import Field, Shape
from lmstudio_ops_mcp._tool import tool
from lmstudio_ops_mcp._tools.shared import (
    ANSWER,
    PROMPT_OPTIONS,
    UNTRUSTED,
    Model,
    Prompt,
    Title,
    Wait,
    error_for,
    next_step,
)

_LISTED = 20
_UNFINISHED = 200
_TAIL_CHARACTERS = 200
_APPLY = "The folder is unchanged. Review the patch, and apply it there with git apply."

TaskId = Annotated[str, Meta(description="From task_start.")]


def _next(task: ops.Task) -> str | None:
    if not task.finished:
        return "Call task_status with task_id and wait_seconds."
    return _APPLY if task.patch else None


def _seconds(task: ops.Task) -> float | None:
    if task.started_at is None:
        return None
    return round(((task.finished_at or datetime.now(UTC)) - task.started_at).total_seconds(), 1)


def _change(change: ops.FileChange) -> str:
    lines = "" if change.added_lines is None else f" +{change.added_lines} -{change.removed_lines}"
    return f"{change.change} {change.path}{lines}"


_ID = Field("id")
TASK = Shape(
    ops.Task,
    "model status phase waiting_for session_id created_at",
    task_id=_ID,
    prompt_start=Field(lambda task: task.prompt[:80], str, "The prompt's first 80 characters."),
    next=next_step(_next),
)
_COMMAND = Shape(command=UNTRUSTED._replace(type=str), exit_code=Field(type=int))
_STATUS = ANSWER.plus(
    "session_id status phase waiting_for error_type",
    task_id=_ID,
    place=Field(description="In the queue, from 1."),
    seconds=Field(_seconds, float),
    steps=Field(lambda task: task.steps or None, int),
    output=Field(description="The file that has the result, once it is done."),
    error=error_for("task_start"),
    next=next_step(_next),
    answer_tail=UNTRUSTED._replace(type=str),
    last_tool=UNTRUSTED._replace(type=str),
    changes=Field(lambda task: list(map(_change, task.changes)), [str]),
    commands=Field(type=[_COMMAND], description="Each one's last exit code, as the server saw it."),
    patch=UNTRUSTED,
)
_TASK_OR_LIST = _STATUS.plus(has_older=Field(type=bool), tasks=Field(type=[TASK]))


@tool("Start a background prompt", returns=(TASK, _STATUS), options=PROMPT_OPTIONS, paged=True)
async def task_start(
    call: Call,
    *,
    prompt: Prompt,
    session_id: Annotated[str, Meta(description="Run it as this session's next turn.")]
    | None = None,
    model: Model | None = None,
    title: Title | None = None,
    folder: Annotated[str, Meta(description="The model lists, reads and searches it by itself.")]
    | None = None,
    edit: Annotated[bool, Meta(description="It edits a copy of folder; you get a patch.")] = False,
    max_steps: Annotated[int, Meta(description="In a folder; unset, 100.")] | None = None,
    max_minutes: Annotated[float, Meta(description="In a folder; unset, 60.")] | None = None,
    output: Annotated[str, Meta(description="A new file for the patch, or else the answer.")]
    | None = None,
    wait_seconds: Wait = 0,
    **options: Any,
) -> Data:
    """Run a prompt in the background and return task_id; follow it with task_status, or pass
    wait_seconds. Unlike chat, it is stored and goes on if you disconnect. With folder it can
    review code, and with edit change it; the folder itself is never written to. Otherwise it
    opens a session, unless given session_id. A repeat starts another task.
    """
    if session_id is None:
        model = await call.model(model)
    place = call.folders.resolve(folder) if folder else None
    starting = call.lm.tasks.start(
        prompt,
        model=model,
        session=session_id,
        new_session=session_id is None and folder is None,
        title=title if folder is None else None,
        folder=place,
        edit=edit,
        commands=_offered(call.settings.commands, place) if edit and place else (),
        max_steps=max_steps,
        max_minutes=max_minutes,
        output=output and call.folders.for_output(output),
        detach=True,
        **await call.with_real_paths(options),
    )
    task = await call.waiting(starting, "Reading the input") if folder else await starting
    if not wait_seconds:
        return TASK.of(task)
    return _status(await call.status_of(call.lm.tasks, task.id, wait_seconds, _progress))


@tool("Check or list tasks", "read_only", returns=_TASK_OR_LIST, paged=True)
async def task_status(call: Call, *, task_id: TaskId | None = None, wait_seconds: Wait = 0) -> Data:
    """With task_id: while "queued", its place; while "running", its tokens, time and last words;
    then its untrusted result. If wait_seconds runs out, the task goes on: call again. Final:
    "done", "failed" (a normal result, with error and any partial answer or patch), "cancelled"
    and "interrupted". Without task_id: this project's 20 newest tasks, and those unfinished.
    """
    if task_id is None:
        return await _list_tasks(call.lm.tasks)
    return _status(await call.status_of(call.lm.tasks, task_id, wait_seconds, _progress))


@tool("Cancel a task", "idempotent", "destructive", returns=TASK)
async def task_cancel(call: Call, *, task_id: TaskId) -> Data:
    """Stop a task, wait until the model has stopped, and return its final status. A finished
    task is left as it is. task_status still gives the partial answer or patch.
    """
    task = await call.lm.tasks.cancel(task_id)
    return TASK.of(task, next=None)


def _offered(commands: Sequence[str], folder: Path) -> list[str]:
    """The operator's commands, less the scripts of other projects."""
    scripts = {each: shlex.split(each)[0] for each in commands if each.startswith("./")}
    return [each for each in commands if (folder / scripts.get(each, "")).exists()]


def _status(task: ops.Task) -> Data:
    """What is in a file, is still growing, or was only read in a folder stays out of the result."""
    codes = [_COMMAND.of(command=text, exit_code=code) for text, code in task.exit_codes.items()]
    given: Data = {"reasoning": None, "commands": codes or None}
    is_in_file = task.output is not None and task.status == "done"
    if task.folder or not task.finished:
        given["tool_calls"] = None
    if is_in_file or not task.finished:
        given["patch"] = None
    if not task.finished or (is_in_file and task.patch is None):
        tail = task.answer[-_TAIL_CHARACTERS:]
        given |= {"answer": None, "parsed": None, "answer_tail": tail or None}
    if not task.finished:
        last_tool = task.tool_calls[-1].name[:100] if task.tool_calls else None
        given |= {"output_tokens": task.written_tokens or None, "last_tool": last_tool}
    return _STATUS.of(task, **given, **({} if is_in_file else {"output": None}))


async def _list_tasks(tasks: ops.AsyncTasks) -> Data:
    found = await tasks.list(limit=_LISTED + 1)
    has_older, listed = len(found) > _LISTED, found[:_LISTED]
    if has_older:
        listed += await tasks.list(status="running", limit=_UNFINISHED)
        listed += await tasks.list(status="queued", limit=_UNFINISHED)
    by_id = {task.id: TASK.of(task, next=None) for task in listed}
    return _TASK_OR_LIST.of(tasks=list(by_id.values()), has_older=has_older or None)


def _progress(task: ops.Task) -> Progress:
    return task.written_tokens, None, task.phase
