"""Running a task in a folder, one stored step after another."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import attrs
from msgspec.structs import replace

from lmstudio_ops._background import stop
from lmstudio_ops._folder_tasks.history import History
from lmstudio_ops._folder_tasks.workspace import Workspace
from lmstudio_ops._predict.answer_buffer import AnswerBuffer
from lmstudio_ops._predict.local_objects import LocalObjects
from lmstudio_ops._predict.predictor import checked_reply
from lmstudio_ops._predict.rounds import Rounds
from lmstudio_ops._scheduling.scheduler import Scheduler
from lmstudio_ops._scheduling.sizing import Sizing
from lmstudio_ops._scheduling.tickets import Ticket, WithdrawnError
from lmstudio_ops._store import steps as stored
from lmstudio_ops._store.attempts import Job
from lmstudio_ops._store.database import Database
from lmstudio_ops._values.errors import (
    BadAnswerError,
    ContextOverflowError,
    JobFailedError,
    StoreError,
)
from lmstudio_ops._values.folder_tasks import FolderSpec, Progress, Step
from lmstudio_ops._values.replies import Reply, ToolCall
from lmstudio_ops._values.requests import Message, Outcome
from lmstudio_ops._values.wording import call, option, phrase, sentences
from lmstudio_ops._wire.rounds import RoundResult, Target

WARNED_REPEATS, MOST_REPEATS = 3, 5
_MOST_UNREADABLE_CALLS = 3  # in a row
_OWN_CONTEXT = 32_768  # up to which an instance of the library's is left to grow
_LONGEST_PAGE_CHARACTERS = 24_000
_TICK_SECONDS = 0.1
_GO_ON = (
    "What it has done so far is kept. "
    + phrase("go on in a folder", "To let it go on, use ")
    + call("tasks.resume")
    + "."
)


@attrs.frozen
class FolderWork:
    """The kind of job that works in a folder."""

    db: Database
    rounds: Rounds
    scheduler: Scheduler
    sizing: Sizing

    async def run(
        self, ticket: Ticket, job: Job, objects: LocalObjects, buffer: AnswerBuffer
    ) -> Outcome:
        """Go on from the last stored step. The buffer has only the text of the present one."""
        spec, progress, edits, steps = await self.db.read(stored.of_task, job.number)
        store = self.db.path.parent
        try:
            workspace = await asyncio.to_thread(Workspace, spec, store, edits, progress)
        except OSError as error:
            advice = "Check that the store's disk has room, and resume the task."
            raise StoreError(f"The task's copy cannot be made: {error}.", advice) from None
        run = _Run(self, ticket, job, buffer, spec, progress, steps, workspace)
        try:
            async with _within_minutes(spec, progress, ticket):
                return Outcome(await run.to_the_end(objects))
        finally:
            with suppress(RuntimeError):  # the interpreter is exiting
                asyncio.get_running_loop().run_in_executor(None, workspace.close)


@attrs.define
class _Run:
    """One run of a task, from its last stored step."""

    work: FolderWork
    ticket: Ticket
    job: Job
    buffer: AnswerBuffer
    spec: FolderSpec
    progress: Progress
    steps: list[Step]
    workspace: Workspace
    context_length: int = _OWN_CONTEXT

    async def to_the_end(self, objects: LocalObjects) -> Reply:
        self._count_tokens()
        history = History(self.workspace.with_tools(self.job.request), self.steps)
        while len(self.steps) - self.progress.first_step < self.spec.max_steps:
            ending, target = await self._ask(history)
            if not ending.requested:
                return self._report(ending, target, objects)
            await self.work.scheduler.park(self.ticket)
            await self._take_step(ending)
            self._count_tokens()
        cause = f"The task had not finished after {self.spec.max_steps} steps, which is its "
        raise JobFailedError(cause + option("max_steps") + ".", _GO_ON)

    def _count_tokens(self) -> None:
        """Most of a step's tokens are in its calls, which do not come as pieces of text."""
        self.buffer.tokens = sum(step.output_tokens for step in self.steps)

    async def _ask(self, history: History) -> tuple[RoundResult, Target]:
        unreadable = 0
        while True:
            request = history.fitted(self.context_length)
            self.buffer.restart()
            try:
                ending, target = await self.work.rounds.run(self.ticket, request, self.buffer)
            except ContextOverflowError as error:
                self.context_length = error.context_length or self.context_length
                if history.fitted(self.context_length) == request and not history.make_room():
                    raise
            except BadAnswerError:  # a call that LM Studio could not read
                unreadable += 1
                if unreadable == _MOST_UNREADABLE_CALLS:
                    raise
            else:
                history.note_answered(request, ending.stats.prompt_tokens)
                await self._note_context(target)
                return ending, target

    async def _note_context(self, target: Target) -> None:
        length = target.instance.context_length or _OWN_CONTEXT
        is_growing = self.context_length > length and not self.job.request.placement.context_length
        if is_growing and await self.work.sizing.may_grow(target.instance):
            length = min(_OWN_CONTEXT, target.model.max_context_length or length)
        self.context_length = length
        # About a quarter of the context, at three characters a token.
        self.workspace.reader.page_characters = min(3 * length // 4, _LONGEST_PAGE_CHARACTERS)

    async def _take_step(self, ending: RoundResult) -> None:
        """Make the calls. The step is stored again after each, with those that have a result."""
        said = Message("assistant", "".join(self.buffer.answer), as_written=ending.as_written)
        self.buffer.restart()
        self.buffer.set_phase("calling tools")
        step = Step(said, ending.stats.output_tokens or 0, ending.stats.prompt_tokens or 0)
        earlier, number = self.steps[self.progress.first_step :], len(self.steps)
        for requested in ending.requested:
            made, edited = await self.workspace.call(requested)
            repeats = _repeats(made, [*earlier, step])
            if repeats >= WARNED_REPEATS:
                note = f"\n[You have now made this call {repeats} times. Do something else.]"
                made = attrs.evolve(made, result=f"{made.result}{note}")
            said = replace(said, tool_calls=(*said.tool_calls, made))
            step = replace(step, message=said, edits=(*step.edits, edited is not None))
            self.steps[number:] = [step]
            arguments = self.job, number, step, self.progress, edited
            if not await self.work.db.write_with_retry(stored.save, *arguments):
                raise WithdrawnError
            if repeats >= MOST_REPEATS:
                raise JobFailedError(
                    f"The model made the same call to {made.name!r:.40} {repeats} times.",
                    "What it has done so far is kept. Narrow the task, or use a larger model.",
                )

    def _report(self, ending: RoundResult, target: Target, objects: LocalObjects) -> Reply:
        text = "".join(self.buffer.answer)
        if ending.stopped_by == "cap":  # perhaps in the middle of a call
            cap = option("max_output_tokens")
            raise BadAnswerError("A step was cut off by " + cap + ".", "Raise it.", answer=text)
        earlier_tokens = sum(step.output_tokens for step in self.steps)
        reply = checked_reply(
            self.job.request, objects, self.buffer, text, ending, target, earlier_tokens
        )
        if not self.progress.outdated:
            return reply
        commands = ", ".join(f"`{command}`" for command in sorted(self.progress.outdated))
        outdated = f"Files were edited after the last run of {commands}."
        return attrs.evolve(reply, warning=sentences(outdated, reply.warning or ""))


def _repeats(made: ToolCall, steps: Sequence[Step]) -> int:
    """How often a call has been made since a different one last changed a file."""
    count = 1
    calls = [
        each for step in steps for each in zip(step.message.tool_calls, step.edits, strict=True)
    ]
    for each, has_edited in reversed(calls):
        if (each.name, each.arguments) == (made.name, made.arguments):
            count += 1
        elif has_edited:
            break
    return count


@asynccontextmanager
async def _within_minutes(
    spec: FolderSpec, progress: Progress, ticket: Ticket
) -> AsyncIterator[None]:
    """Only time with the model counts, and so no queue, outage or sleep of the machine."""

    async def count(limit: asyncio.Timeout) -> None:
        while progress.seconds < 60 * spec.max_minutes:
            await asyncio.sleep(_TICK_SECONDS)
            if ticket.placed:
                progress.seconds += _TICK_SECONDS
        limit.reschedule(0)

    try:
        async with asyncio.timeout(None) as limit:
            counting = asyncio.create_task(count(limit))
            try:
                yield
            finally:
                await stop(counting)
    except TimeoutError:
        if not limit.expired():
            raise
        cause = f"The task had not finished after {spec.max_minutes:g} minutes, which is its "
        raise JobFailedError(cause + option("max_minutes") + ".", _GO_ON) from None
