"""Batches and their results."""

from __future__ import annotations

from datetime import datetime
from typing import Any, Literal, TypeAlias

import attrs

from lmstudio_ops._values.base import Value, as_cell
from lmstudio_ops._values.replies import UNFINISHED, Phase, Reply, TaskStatus

RowStatus: TypeAlias = Literal[TaskStatus, "skipped"]


@attrs.frozen(kw_only=True, repr=False)
class ModelSummary(Value):
    """How one model of a batch did. Speeds are means over its finished rows.

    Attributes:
        model: The model's key.
        quantization: That of the weights that answered.
        total: Its rows.
        done: Rows that have an answer.
        failed: Rows that have failed.
        skipped: Rows that had nothing to ask.
        tokens_per_second: The speed of writing.
        time_to_first_token_seconds: The wait before the first token.
    """

    model: str
    total: int
    done: int
    failed: int
    skipped: int = 0
    tokens_per_second: float | None = None
    time_to_first_token_seconds: float | None = None
    quantization: str | None = None


@attrs.frozen(kw_only=True, repr=False)
class Batch(Value):
    """A snapshot of a batch.

    Attributes:
        id: What the other verbs take.
        name: It serves as an id, and starting it again resumes the batch.
        status: `"done"` once every row has ended, even if some failed; `"failed"` if it was
            stopped early by an error.
        phase: What an unfinished batch is doing.
        waiting_for: What holds it up, and why, if that is more than the queue.
        total: Rows, or their parts, times templates times models.
        done: Rows that have an answer.
        failed: Rows that have failed.
        skipped: Rows that had nothing to ask.
        failures: How many of those have each `error_type`, the commonest first.
        rows_per_second: The rate since it was last started, without the time to load a model.
        eta_seconds: The time left at that rate.
        prompt_tokens: Those of the rows that are done. Equal rows that shared an answer count once.
        cached_tokens: The part of those that the engine did not read again, if it tells.
        cached_fraction: That part as a share.
        output_tokens: The answers of those rows, with their reasoning.
        summary: Each model's failures and speed.
        error: Why it stopped early, and what to do.
        error_type: The name of that error's class.
        detached: Whether the shared worker runs it.
        template: As it was last given. It is `None` for an OpenAI Batch file, and for a batch of
            version 0.1 that has not been started since.
        quantization: That of its model. With several, `summary` has each one's.
        options: The prompt options that it was last started with, less its attachments. Tools are
            given by name.
        output: The file that is written before it is done.
        created_at: When it was first started, in UTC.
        started_at: When it was last started or resumed.
        finished_at: When that run ended.
    """

    id: str
    name: str | None
    status: TaskStatus
    phase: Phase = attrs.field(repr=False)
    waiting_for: str | None = None
    total: int
    done: int
    failed: int
    skipped: int = 0
    failures: dict[str, int] = attrs.field(factory=dict, repr=False, hash=False)
    rows_per_second: float | None = attrs.field(default=None, repr=False)
    eta_seconds: float | None = attrs.field(default=None, repr=False)
    prompt_tokens: int = attrs.field(default=0, repr=False)
    cached_tokens: int | None = attrs.field(default=None, repr=False)
    cached_fraction: float | None = attrs.field(default=None, repr=False)
    output_tokens: int = attrs.field(default=0, repr=False)
    summary: tuple[ModelSummary, ...] = attrs.field(default=(), repr=False)
    error: str | None = None
    error_type: str | None = attrs.field(default=None, repr=False)
    detached: bool = attrs.field(default=False, repr=False)
    template: Any = attrs.field(default=None, repr=False, hash=False)
    quantization: str | None = attrs.field(default=None, repr=False)
    options: dict[str, Any] = attrs.field(factory=dict, repr=False, hash=False)
    output: str | None = None
    created_at: datetime | None = attrs.field(default=None, repr=False)
    started_at: datetime | None = attrs.field(default=None, repr=False)
    finished_at: datetime | None = attrs.field(default=None, repr=False)

    @property
    def finished(self) -> bool:
        """Whether it has ended, well or badly."""
        return self.status not in UNFINISHED

    @property
    def ended(self) -> int:
        """The rows that are done, failed or skipped."""
        return self.done + self.failed + self.skipped


@attrs.frozen(kw_only=True, repr=False)
class BatchPlan(Value):
    """What `batches.start` would do with the same arguments.

    Attributes:
        rows: The input's rows, or the sample's.
        total: Rows, or their parts, times templates times models.
        skipped: How many of those have nothing to ask.
        to_run: How many of those have no result yet, and would run.
        duplicates: How many of the total would take the answer of an equal row.
        first_prompt: The first prompt, filled. Several messages are shown with their roles.
        longest_prompt_index: The place in the input of the row with the longest prompt.
        longest_prompt_characters: That prompt's size, with attached text and the system prompt.
        longest_prompt_tokens: Its tokens, less any images, if the first model is loaded.
        encoding: That in which a text file was read.
        warnings: What to look at before starting.
        eta_seconds: The time to run, if the batch of this name has run on each model before.
    """

    rows: int
    total: int
    skipped: int
    to_run: int
    duplicates: int = 0
    first_prompt: str | None = None
    longest_prompt_index: int | None = attrs.field(default=None, repr=False)
    longest_prompt_characters: int = 0
    longest_prompt_tokens: int | None = None
    encoding: str | None = None
    warnings: tuple[str, ...] = ()
    eta_seconds: float | None = None


@attrs.frozen(kw_only=True, repr=False)
class BatchResult(Reply):
    """One row's answer to one template from one model.

    It also has the fields of a `Reply`.

    Attributes:
        index: The row's place in the input, from 0.
        row: The input row.
        template: The template's name, if the batch has several.
        part: Its number from 1, if the batch splits. `row` then has the part in place of a cell.
        parts: How many its row has.
        part_text: The text of the file or cell that this part is for.
        vector: The embedding, from an embedding model.
        status: As a task's, or `skipped` if the row had nothing to ask.
        host: The server that answered.
        error: Why it failed, and what to do.
        error_type: The name of that error's class.
        has_schema: Whether the batch has one. A `parsed` of `None` is then JSON's null.
    """

    index: int
    row: dict[str, Any]
    template: str | None = None
    part: int | None = None
    parts: int | None = None
    part_text: str | None = attrs.field(default=None, repr=False)
    vector: list[float] | None = attrs.field(default=None, hash=False)
    status: RowStatus
    host: str | None = attrs.field(default=None, repr=False)
    error: str | None = None
    error_type: str | None = attrs.field(default=None, repr=False)
    has_schema: bool = attrs.field(default=False, repr=False)

    @property
    def output(self) -> Any:
        """The answer as tables hold it: `parsed` as plain data, the vector, or the text.

        It is `None` unless the row is done, so a failed row's partial text never passes for one.
        """
        if self.status != "done":
            return None
        if self.vector is not None:
            return self.vector
        return self.answer if self.parsed is None and not self.has_schema else as_cell(self.parsed)

    @property
    def attachments(self) -> tuple[str, ...]:
        """What the row names in its `files` and `images` columns."""
        names: list[str] = []
        for column, cell in self.row.items():
            if cell and column.strip().casefold() in ("files", "images"):
                names += map(_name, cell if isinstance(cell, list) else [cell])
        return tuple(names)


def _name(attachment: Any) -> str:
    is_inline = isinstance(attachment, bytes) or str(attachment).startswith("data:")
    return "image" if is_inline else str(attachment)
