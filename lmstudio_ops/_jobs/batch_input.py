"""From the arguments of `start`, `start_requests` or `plan` to rows that are ready to be stored."""

from __future__ import annotations

import asyncio
import math
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import attrs
import msgspec
from msgspec.structs import replace

from lmstudio_ops._background import Background
from lmstudio_ops._inputs.export import format_of, require_writer
from lmstudio_ops._inputs.files import is_encoding
from lmstudio_ops._inputs.row_files import MayAttach
from lmstudio_ops._inputs.rows import MAX_ROWS, RowSource, rows_path
from lmstudio_ops._jobs import exporting, outputs, request_lines
from lmstudio_ops._jobs.batch_rows import Reading, TemplatedRows, set_aside
from lmstudio_ops._jobs.hosts.access import GivenHosts
from lmstudio_ops._jobs.parts import Splitter
from lmstudio_ops._jobs.prompt_advice import late_fixed_text
from lmstudio_ops._jobs.tokenizer import CountOn, Tokenizer
from lmstudio_ops._predict.counting import Counting
from lmstudio_ops._predict.local_objects import Toolboxes, new_toolbox
from lmstudio_ops._predict.prepare import FindModels, NoPrompt, Prepared, prepare
from lmstudio_ops._scheduling.sizing import Sizing
from lmstudio_ops._store import (
    batch_files,
    batch_specs,
    conversions,
    elsewhere,
    projects,
    staging,
)
from lmstudio_ops._store.connection import Tx
from lmstudio_ops._store.database import Database
from lmstudio_ops._values.base import fields_of
from lmstudio_ops._values.checks import FLAG, WORD, Rule, check_optional, flag, whole
from lmstudio_ops._values.errors import NotFoundError, restated
from lmstudio_ops._values.wording import option, sentences
from lmstudio_ops._wire.sdk_values import as_messages

_NAME = Rule(
    lambda name: isinstance(name, str) and 0 < len(name) <= 200 and name.isprintable(),
    "a name of up to 200 printable characters",
)
_SPLIT = Rule(
    lambda value: isinstance(value, bool) or whole(8, 100_000_000).test(value),
    "True, or a number of tokens from 8 up",
)
_ENCODING = Rule(is_encoding, 'the name of one, such as "utf-8" or "cp1252"')
_ONLY_NAMES = (
    "Every row is the path of a file, given as text, so the model would see only the names. "
    "To attach the files, pass Path objects, a folder or a glob, or name the column 'files'."
)


def _optional(name: str, rule: Rule) -> Any:
    return attrs.field(default=None, converter=partial(check_optional, name, rule=rule))


def _flag(name: str, default: bool) -> Any:
    return attrs.field(default=default, converter=partial(flag, name))


def _without_chats(template: Any) -> Any:
    if isinstance(template, Mapping):
        return {name: as_messages(each) for name, each in template.items()}
    return as_messages(template)


@attrs.frozen(kw_only=True)
class NewBatch:
    """The arguments of a start. With no `template`, the rows are OpenAI's requests."""

    template: Any = attrs.field(default=NoPrompt.YET, converter=_without_chats)
    rows: Any
    models: Sequence[str]
    options: Mapping[str, Any]
    hosts: GivenHosts | None
    name: str | None = _optional("name", _NAME)
    detach: bool = _flag("detach", False)
    allowed_folders: Any = None
    attach: bool = _flag("attach", True)
    attach_hidden: bool | None = _optional("attach_hidden", FLAG)
    output: Path | None = attrs.field(default=None, converter=outputs.output_path)
    sample: int | None = _optional("sample", whole(1, MAX_ROWS))
    dedupe: bool | None = _optional("dedupe", FLAG)
    split: bool | int | None = _optional("split", _SPLIT)
    sheet: str | None = _optional("sheet", WORD)
    encoding: str | None = _optional("encoding", _ENCODING)


class ReadyBatch(NamedTuple):
    """A batch whose options and models have been checked. `stage` reads and checks its rows."""

    prepared: Prepared
    given: staging.BatchInput
    source: RowSource
    requests: Callable[[Reading], staging.Rows]
    converted: Mapping[bytes, bytes] = {}  # what the attachments of every row have become
    are_parts_estimated: bool = False

    def stage(self, db: Tx, unwanted: threading.Event) -> staging.Staged:
        number = projects.batch_named(db, self.given.name)
        self.source.outputs = batch_files.exports(db, number)
        if self.given.output:
            outputs.require_free(db, self.given.output, number)
            self.source.outputs.add(str(self.given.output))
        on_files = partial(batch_files.stage_paths, db)
        remember = partial(conversions.remember, db, self.given.name)
        on_files(self.prepared.paths)
        for key, body in self.converted.items():
            remember(key, partial(bytes, body))
        exporter = batch_files.exporter_of(db, self.given.spec.source)
        reading = Reading(
            on_files, remember, unwanted, partial(batch_files.attached_as, db, exporter)
        )
        staged = staging.stage(db, self.given, self.requests(reading))
        staged.layout = self.source.layout
        return staged

    def warnings(self, db: Tx, staged: staging.Staged) -> list[str]:
        """What is probably not as the user meant it."""
        found = [_ONLY_NAMES] if self.source.are_all_paths else []
        name = self.given.name
        url = name and not projects.batch_named(db, name) and elsewhere.url_of_batch(db, name)
        if url:
            cause = f"This server has no batch {name!r} yet, so every row will run."
            found.append(sentences(cause, elsewhere.stored_under(url)))
        if self.given.spec.kind == batch_specs.PROMPT:
            found += late_fixed_text(db, staged)
        return found


class BatchReader:
    """Checks a batch's options and models, and gets ready what reading its rows takes."""

    def __init__(
        self,
        db: Database,
        background: Background,
        toolboxes: Toolboxes,
        counting: Counting,
        sizing: Sizing,
    ) -> None:
        self._db, self._background, self._toolboxes = db, background, toolboxes
        self.counting, self.sizing = counting, sizing

    async def get_ready(self, new: NewBatch, find: FindModels, count: CountOn | None) -> ReadyBatch:
        """`count` is the tokenizer for `split`. Unset, no model is loaded for one."""
        if new.template is NoPrompt.YET:
            return await _of_requests(new, find)
        system_prompt = new.options.get("system_prompt")
        may_attach = MayAttach(new.attach, new.allowed_folders, new.attach_hidden)
        rows = TemplatedRows(new.template, system_prompt, new.rows, may_attach)
        loop = asyncio.get_running_loop()
        converted = dict[bytes, bytes]()

        def remember(key: bytes, make: Callable[[], bytes]) -> bytes:
            finding = self._db.read(conversions.find, new.name, key)
            converted[key] = asyncio.run_coroutine_threadsafe(finding, loop).result() or make()
            return converted[key]

        prepared = await prepare(
            NoPrompt.YET,
            new.models,
            new.options,
            find,
            toolbox=new_toolbox("batch", new.name),
            may_embed=True,
            remember=remember,
        )
        self._toolboxes.require_runnable(prepared.request, prepared.objects, detach=new.detach)
        if new.detach and new.output and prepared.request.local.schema_class:
            raise outputs.lacks_class()
        given = _batch_input(new, prepared, rows.names)
        source = RowSource(await set_aside(new.rows), new.encoding, new.sheet)
        if not new.split:
            requests = partial(rows.requests, source, prepared, splitter=None)
            return ReadyBatch(prepared, given, source, requests, converted)

        if count is None and prepared.models[0].instances and new.hosts is None:
            count = self.counting.count
        tokenizer = Tokenizer(prepared.request, prepared.models[0], count, self._background)
        context = None
        if new.split is True:
            context = await self._earlier_context(new, prepared) or await tokenizer.context_length()
        given = attrs.evolve(given, spec=replace(given.spec, splits=True, split_context=context))

        def in_parts(reading: Reading) -> staging.Rows:
            splitter = Splitter(
                prepared.request,
                None if new.split is True else new.split,
                tokenizer.room_for_prompts(context or 0),
                partial(tokenizer.count, reading.unwanted),
                reading.remember,
            )
            return rows.requests(source, prepared, reading, splitter)

        return ReadyBatch(prepared, given, source, in_parts, converted, count is None)

    async def _earlier_context(self, new: NewBatch, prepared: Prepared) -> int | None:
        """The context that this name's parts were cut to, so that none of them runs again."""
        asked = prepared.request.placement.context_length
        number = await self._db.read(projects.batch_named, new.name)
        if asked or number is None:
            return asked
        before, model = await self._db.read(batch_specs.get, number), prepared.models[0]
        if before.split_context is None or model.key not in before.requests:
            return None
        for instance in model.instances if new.hosts is None else ():
            is_smaller = (instance.context_length or math.inf) < before.split_context
            if is_smaller and not await self.sizing.may_grow(instance):
                return None
        return before.split_context


async def _of_requests(new: NewBatch, find: FindModels) -> ReadyBatch:
    source, names = RowSource(await set_aside(new.rows)), new.models
    if not names:
        unwanted = threading.Event()
        try:
            names = await asyncio.to_thread(request_lines.models_named, source, unwanted)
        finally:
            unwanted.set()
    try:
        prepared = await prepare(NoPrompt.YET, names, new.options, find)
    except NotFoundError as error:
        if new.models:
            raise
        advice = "To run every request on a model that you have, pass " + option("model") + "."
        raise restated(error, advice=sentences(advice, error.advice)) from None

    def requests(reading: Reading) -> staging.Rows:
        return request_lines.requests(source, names, prepared, bool(new.models), reading.unwanted)

    return ReadyBatch(prepared, _batch_input(new, prepared, ()), source, requests)


def _batch_input(
    new: NewBatch, prepared: Prepared, templates: tuple[str, ...]
) -> staging.BatchInput:
    request, source = prepared.request, rows_path(new.rows)
    spec = batch_specs.Spec(
        {each.model: each.with_messages() for each in prepared.requests},
        {model.key: model.quantization for model in prepared.models},
        source=os.fsencode(source) if source else None,
        hosts=new.hosts.spec(new.name, request) if new.hosts else None,
        tool_bodies={tool.name: tool.body for tool in prepared.objects.tools},
        templates=templates,
        has_own_models=new.template is NoPrompt.YET,
        dedupe=new.dedupe,
        kind=batch_specs.EMBEDDING
        if prepared.models[0].type == "embedding"
        else batch_specs.PROMPT,
    )
    if new.output:
        exporting.check_format(format_of(new.output), spec)
        require_writer(new.output)
    shared = request.messages[0] if request.messages else None
    without_reasoning = frozenset(model.key for model in prepared.models if not model.reasoning)
    without_vision = frozenset(model.key for model in prepared.models if not model.vision)
    return staging.BatchInput(
        new.name,
        spec,
        shared,
        new.detach,
        without_reasoning,
        without_vision,
        new.sample,
        new.output,
        _packed(new.template),
    )


def _packed(template: Any) -> bytes | None:
    if template is NoPrompt.YET:
        return None
    return msgspec.msgpack.encode(template, enc_hook=_as_plain)


def _as_plain(value: Any) -> Any:
    """A template may have NumPy's strings, any mapping, or a reply of the openai package."""
    return str(value) if fields_of(value) is None else dict(fields_of(value) or {})
