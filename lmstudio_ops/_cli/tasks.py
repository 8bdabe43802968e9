"""`lmstudio-ops tasks`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any

import typer

import lmstudio_ops as ops
from lmstudio_ops._cli.commands import Run, command, group
from lmstudio_ops._cli.jobs import JobCommands
from lmstudio_ops._cli.options import (
    PROMPT,
    AsMessages,
    Limit,
    Prompt,
    Since,
    Timeout,
    Wait,
    identifier,
    model_option,
    optional,
)
from lmstudio_ops._cli.reading import read_prompt, read_time

app = group("tasks", "Run prompts in the background.")

_ID = identifier("A task's id.", lambda lm: (task.id for task in lm.tasks.list()))
Id = Annotated[str, _ID]


def _show_end(run: Run, task: ops.Task) -> None:
    run.answer(task)
    for change in task.changes:
        run.note(f"{change.change.title()}: {change.path}")
    for words, code in task.exit_codes.items():
        run.note(f"Exit code {code}: {words}")
    if task.warning:
        run.note(task.warning)
    if task.patch and not task.output:
        run.note(
            f"The folder is unchanged. {run.hint('tasks', 'patch', task.id)} prints the patch."
        )


def _show_changes(run: Run, snapshots: Iterator[ops.Task]) -> None:
    if run.as_json:
        for task in snapshots:
            run.record(task, ())
        return
    written, phase = "", "finished"
    with run.writing() as writer:
        for task in snapshots:
            if not task.answer.startswith(written):
                writer.end_line()
                if not task.folder:  # where each step has a text of its own
                    run.note("The task began again, and so does its answer.")
                written = ""
            if task.phase not in (phase, "answering", "finished"):
                writer.aside(f"({task.phase})\n")
            writer.write(task.answer[len(written) :])
            written, phase = task.answer, task.phase


TASK = JobCommands("tasks", "task", _show_end, _show_changes)


_OF_A_TASK = {
    "folder": optional(str, "--folder", "PATH", "Let the model list, read and search it."),
    "edit": optional(bool, "--edit", "", "Let it change a copy of the folder, for a patch."),
    "commands": optional(
        list[str], "--command", "WORDS", "How a command that it may run begins. Repeatable."
    ),
    "max_steps": optional(int, "--max-steps", "N", "In a folder. Unset, 100."),
    "max_minutes": optional(float, "--max-minutes", "N", "In a folder. Unset, 60."),
    "output": optional(
        str, "--output", "PATH", "Wait, and write the patch or answer to a new file."
    ),
    **PROMPT,
}


@command(app, _OF_A_TASK)
def start(
    run: Run,
    prompt: Prompt = None,
    model: Annotated[
        str | None, model_option("Unset, the session's model or the only one loaded.")
    ] = None,
    session: Annotated[
        str | None, typer.Option(metavar="ID", help="Run it as this session's next turn.")
    ] = None,
    new_session: Annotated[
        bool, typer.Option("--new-session", help="Run it as the first turn of a new session.")
    ] = False,
    title: Annotated[str | None, typer.Option(metavar="TEXT", help="That session's title.")] = None,
    wait: Wait = False,
    timeout: Timeout = None,
    messages: AsMessages = False,
    **options: Any,
) -> None:
    """Queue a prompt, and print the task's id.

    With --wait it prints the answer.
    """
    if options.get("output") == "-":
        raise ops.InvalidInputError("--output takes a file.", "To print the result, use --wait.")
    text = read_prompt(run, prompt, messages)
    with TASK.starting(run):
        task = run.lm.tasks.start(
            text,
            model=model,
            session=session,
            new_session=new_session,
            title=title,
            detach=True,
            **options,
        )
    TASK.started(run, task, task.id, wait or "output" in options, timeout)


@command(app, name="list")
def recent(
    run: Run,
    status: Annotated[ops.TaskStatus | None, typer.Option(help="Only these.")] = None,
    since: Since = None,
    limit: Limit = 20,
) -> None:
    """List tasks, the last run first."""
    none = f"There are no {status} tasks." if status else "There are no tasks."
    run.table(
        run.lm.tasks.list(status=status, since=read_time(since, "--since"), limit=limit), none
    )


TASK.add_verbs(app, _ID)


@command(app)
def patch(run: Run, id: Id) -> None:
    """Print what a task has changed so far, for `git apply`."""
    task = run.lm.tasks.status(id)
    if task.patch is None:
        raise ops.InvalidInputError(
            f"Task {id} has no patch.", "Start one with --folder and --edit."
        )
    if run.as_json:
        run.result(task.patch)
        return
    with run.writing() as writer:
        writer.write(task.patch)
    if not task.patch:
        run.note("It has changed nothing.")


@command(app)
def resume(run: Run, id: Id, wait: Wait = False, timeout: Timeout = None) -> None:
    """Run an interrupted, failed or cancelled task again."""
    TASK.started(run, run.lm.tasks.resume(id, detach=True), id, wait, timeout)


@command(app)
def delete(run: Run, ids: Annotated[list[str], _ID]) -> None:
    """Remove finished tasks, with their text."""
    TASK.delete(run, ids)
