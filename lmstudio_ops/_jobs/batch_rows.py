"""A batch's rows as requests, through its templates."""

from __future__ import annotations

import asyncio
import hashlib
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from lmstudio_ops._inputs.attachments import Remember
from lmstudio_ops._inputs.chat_messages import read_prompt
from lmstudio_ops._inputs.columns import listed
from lmstudio_ops._inputs.data_frames import is_frame
from lmstudio_ops._inputs.files import MissingFileError, is_inline
from lmstudio_ops._inputs.folders import NamedFile
from lmstudio_ops._inputs.piped import Piped, is_stream
from lmstudio_ops._inputs.prompt_templates import PromptTemplate, messages_in, read_templates
from lmstudio_ops._inputs.row_files import FileRow, MayAttach, RowFiles
from lmstudio_ops._inputs.rows import (
    RowSource,
    Spool,
    check_count,
    live_items,
    may_be_too_long,
    rows_path,
)
from lmstudio_ops._inputs.templates import Template
from lmstudio_ops._jobs.parts import RowInput, Splitter
from lmstudio_ops._predict.messages import (
    check_size,
    is_blank,
    needs_vision,
    read_message,
    size_of,
    two_system_prompts,
)
from lmstudio_ops._predict.prepare import Prepared, require_vision
from lmstudio_ops._store.staging import NewRow, Rows
from lmstudio_ops._values.errors import ContextOverflowError, InvalidInputError, OpsError, restated
from lmstudio_ops._values.failures import Failure
from lmstudio_ops._values.options import Generation
from lmstudio_ops._values.requests import Message, Part, RowRequest, with_attachments
from lmstudio_ops._values.wording import either, keyword, phrase, sentences


class Reading(NamedTuple):
    """What the thread that reads a batch's rows reports to, and may draw on."""

    on_files: Callable[[list[Path]], None]
    remember: Remember
    unwanted: threading.Event
    exported: Callable[[str], list[Path]]  # the files behind a name in another batch's export


async def set_aside(rows: Any) -> Any:
    """The rows, with a generator or cursor run out on this thread, which may be its own."""
    if is_stream(rows):
        return await asyncio.to_thread(Piped, rows)
    items = live_items(rows)
    if items is None:
        return rows
    spool, due = Spool(), 0.0
    for item in items:
        spool.add(item)
        if time.monotonic() > due:
            await asyncio.sleep(0)
            due = time.monotonic() + 0.005
    return spool


def checked_rows(
    source: RowSource, fields: Sequence[str], likely: Sequence[str], unwanted: threading.Event
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row with its number from 1, up to the limit and for as long as they are wanted."""

    def numbered() -> Iterator[tuple[int, dict[str, Any]]]:
        for number, row in enumerate(source.read(fields, likely), 1):
            if unwanted.is_set():
                raise InterruptedError
            check_count(number)
            yield number, row

    if may_be_too_long(source.rows):  # counting first is far quicker than storing up to the limit
        for _ in numbered():
            pass
    return numbered()


class TemplatedRows:
    """Fills a batch's templates and its system prompt from each row."""

    def __init__(self, template: Any, system_prompt: Any, rows: Any, may_attach: MayAttach) -> None:
        templates = read_templates(template)
        self.names = tuple(filter(None, templates))
        self._templates = list(templates.values())
        self._system_prompt = system_prompt if isinstance(system_prompt, str) else ""
        self._system = Template(self._system_prompt)
        texts = [text for each in self._templates for text in each.texts + each.system_texts]
        texts.append(self._system)
        self._fields = list(dict.fromkeys(field for text in texts for field in text.fields))
        self._likely = [name for text in texts for name in text.names]
        is_table = is_frame(rows) or is_stream(rows) or isinstance(rows, Piped)
        self._files = RowFiles(self._fields, rows_path(rows), is_table, may_attach)

    def requests(
        self, source: RowSource, prepared: Prepared, reading: Reading, splitter: Splitter | None
    ) -> Rows:
        shared_bytes = size_of(*prepared.request.messages)
        first_missing, missing, number = None, 0, 0
        for number, row in checked_rows(source, self._fields, self._likely, reading.unwanted):
            given: RowInput | OpsError = RowInput(row)
            if self._files.columns(row):
                with _in_row(number):
                    given = self._with_attachments(row, prepared, reading)
            build = partial(self._build, number, prepared, shared_bytes)
            if isinstance(given, MissingFileError):
                first_missing, missing = first_missing or given, missing + 1
            if isinstance(given, OpsError):
                build(RowInput(row))  # a slip in the template is still refused
                yield self._failed(row, given, Part(number - 1, 1, 1) if splitter else None)
            elif splitter:
                yield from self._in_parts(splitter, given, number, build)
            else:
                yield NewRow(row, build(given))
        if first_missing and missing == number:  # they are no paths, or they start elsewhere
            raise restated(first_missing, cause="Row 1: " + first_missing.cause)

    def _with_attachments(
        self, row: dict[str, Any], prepared: Prepared, reading: Reading
    ) -> RowInput | OpsError:
        """The row with what it attaches, or the fault of a file that cannot be read."""
        try:
            files, images = self._files.paths(row, reading.exported)
        except InvalidInputError as error:
            raise self._naming_the_column(row, error) from None
        reading.on_files([each.path for each in files + images if isinstance(each, NamedFile)])
        try:
            numbered = prepared.request.generation.line_numbers
            attached = read_message("", files, images, reading.remember, numbered=numbered)
        except InvalidInputError as error:
            return self._naming_the_column(row, error)
        may_fail_alone = isinstance(row, FileRow) and row.is_among_documents
        for model in prepared.models if images and not may_fail_alone else ():
            require_vision(model, [attached])
        return RowInput(row, attached if files or images else None, _origin(files))

    def _in_parts(
        self,
        splitter: Splitter,
        given: RowInput,
        number: int,
        build: Callable[[RowInput], list[RowRequest]],
    ) -> Rows:
        try:
            parts = list(splitter.parts(number - 1, given, self._cells(given.row, number), build))
        except ContextOverflowError as error:
            return [self._failed(given.row, error, Part(number - 1, 1, 1))]
        rows = [NewRow(each.row, build(each), part) for each, part in parts]
        column = parts[0][1].column
        if column is None:  # a file, which goes with every template
            return rows
        # A template that lacks the cell is asked once, with the first part.
        has_it = [column in self._uses(template, given.row, number) for template in self._templates]
        for place, row in enumerate(rows[1:], 1):
            pairs = zip(row.requests, has_it, strict=True)
            rows[place] = row._replace(requests=[r if has else RowRequest() for r, has in pairs])
        return rows

    def _build(
        self, number: int, prepared: Prepared, shared_bytes: int, given: RowInput
    ) -> list[RowRequest]:
        """A row's request for each template."""
        row, attached, origin = given
        prompts = [template.fill(row, number) for template in self._templates]
        system_prompt = self._system.render(row, number) if self._system_prompt else ""
        requests = []
        try:
            for template, prompt in zip(self._templates, prompts, strict=True):
                request = RowRequest()
                if attached or self._has_something_to_ask(template, row, number):
                    request = self._request(prompt, system_prompt, attached)
                    request = _checked(request, attached, prepared, shared_bytes, origin)
                requests.append(request)
        except OpsError as error:
            raise restated(error, cause=f"Row {number}: " + error.cause) from None
        return requests

    def _failed(self, row: dict[str, Any], error: OpsError, part: Part | None) -> NewRow:
        error = restated(error, advice=sentences(error.advice, "Then start the batch again."))
        return NewRow(row, [RowRequest(failure=Failure.of(error))] * len(self._templates), part)

    def _cells(self, row: dict[str, Any], number: int) -> Counter[str]:
        """The cells that go into a prompt as plain text, and the most times that each does."""
        uses = Counter[str]()
        for template in self._templates:
            uses |= self._uses(template, row, number)
        for column in list(uses):
            cell = row[column]
            if not isinstance(cell, str) or is_inline(cell) or messages_in(cell):
                del uses[column]
        return uses

    def _uses(self, template: PromptTemplate, row: dict[str, Any], number: int) -> Counter[str]:
        texts = [*template.texts, *template.system_texts, self._system]
        return Counter(column for text in texts for column in text.used(row, number))

    def _has_something_to_ask(
        self, template: PromptTemplate, row: dict[str, Any], number: int
    ) -> bool:
        """Whether a field is filled. A system prompt's, such as a language, is no question."""
        used = [column for text in template.texts for column in text.used(row, number)]
        if not used and not self._files.columns(row):
            texts = [*template.system_texts, self._system]
            used = [column for text in texts for column in text.used(row, number)]
            if not used:
                raise InvalidInputError(
                    "The template has no {column} field, so the model would not see the row.",
                    f"Put one in it; the columns are {listed(row)}. To attach a file instead, "
                    + phrase("attach as a row", "pass it as a Path, or ")
                    + "name it in a column 'files'.",
                )
        for column in used:
            cell = row[column]
            if cell.strip() if type(cell) is str else cell not in (None, [], {}):
                return True
        return False

    def _request(
        self, prompt: str | list[Any], system_prompt: str, attached: Message | None
    ) -> RowRequest:
        messages: tuple[Message, ...]
        if isinstance(prompt, str):
            messages = (read_message(prompt),)
        else:
            system_message, messages = read_prompt(prompt)
            if system_message is not None:
                if self._system_prompt:
                    raise two_system_prompts()
                system_prompt = system_message
        if attached:
            messages = with_attachments(messages, attached)
        if not isinstance(prompt, str) and is_blank(messages[-1]):
            return RowRequest()
        if system_prompt == self._system_prompt:
            return RowRequest(messages)
        return RowRequest(messages, Generation(system_prompt=system_prompt))

    def _naming_the_column(self, row: dict[str, Any], error: OpsError) -> OpsError:
        """A column may have the name `files` by chance."""
        if isinstance(row, FileRow):
            return error
        columns = listed(self._files.columns(row))
        advice = error.advice + f" If the column {columns} is only data, rename it"
        advice += either(" or pass " + keyword("attach", False), "") + "."
        return restated(error, advice=advice)


@contextmanager
def _in_row(number: int) -> Iterator[None]:
    try:
        yield
    except OpsError as error:
        raise restated(error, cause=f"Row {number}: " + error.cause) from None


def _origin(files: Sequence[NamedFile]) -> str | None:
    paths = b"\0".join(os.fsencode(os.path.realpath(file.path)) for file in files)
    return hashlib.blake2b(paths, digest_size=8).hexdigest() if files else None


def _checked(
    request: RowRequest,
    attached: Message | None,
    prepared: Prepared,
    shared_bytes: int,
    origin: str | None,
) -> RowRequest:
    """The request as the batch's models take it. Images that a file has brought fail one row."""
    messages = request.messages
    if shared_bytes or len(messages) != 1 or messages[0].files or messages[0].images:
        check_size(shared_bytes + size_of(*messages))
        images = sum(len(message.images) for message in messages)
        blind = [model for model in prepared.models if not model.vision]
        if blind and images > len(attached.images if attached else ()):
            raise needs_vision(messages, blind[0].key)
        if blind and images:
            name = blind[0].key if len(blind) == 1 else "this model"
            request = request._replace(failure=Failure.of(needs_vision(messages, name)))
        request = request._replace(origin=origin)
    if messages and prepared.models[0].type == "embedding":
        return _as_one_text(request)
    return request


def _as_one_text(request: RowRequest) -> RowRequest:
    """What is embedded: the template's text, then each file's, with nothing around it."""
    if len(request.messages) > 1 or request.options:
        raise InvalidInputError(
            "An embedding model takes no messages.", "Give the template as text."
        )
    (message,) = request.messages
    if request.failure:
        return RowRequest(failure=request.failure)
    if not message.files:
        return request
    files = "\n\n".join(file.text for file in message.files)
    if not files.strip():
        return RowRequest()
    gap = "\n\n" if message.text[-1:].strip() else ""
    return RowRequest((Message("user", message.text + gap + files),))
