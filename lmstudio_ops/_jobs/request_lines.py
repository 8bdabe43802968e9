"""The lines of an OpenAI Batch file as a batch's rows, each with its own messages and options."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lmstudio_ops._inputs.chat_messages import read_prompt
from lmstudio_ops._inputs.openai_batch import RequestLine, read_request
from lmstudio_ops._inputs.rows import RowSource
from lmstudio_ops._jobs.batch_rows import checked_rows
from lmstudio_ops._predict.messages import check_size, is_blank, size_of
from lmstudio_ops._predict.prepare import Prepared, for_model, with_options
from lmstudio_ops._scheduling.inventory import FoundModel
from lmstudio_ops._store.staging import NewRow, Rows
from lmstudio_ops._values.cells import untagged
from lmstudio_ops._values.errors import InvalidInputError, OpsError, restated
from lmstudio_ops._values.options import PROMPT_OPTIONS, check_options
from lmstudio_ops._values.requests import Request, RowRequest
from lmstudio_ops._values.wording import option

_MOST_MODELS = 100


def models_named(source: RowSource, unwanted: threading.Event) -> list[str]:
    names: dict[str, None] = {}
    for where, line in _lines(source, unwanted):
        if not (line.model and line.model.isprintable()):
            cause = f"{where} names no model."
            raise InvalidInputError(cause, "Put one in its body, or pass " + option("model") + ".")
        names[line.model] = None
        if len(names) > _MOST_MODELS:
            cause = f"The requests name more than {_MOST_MODELS} models."
            raise InvalidInputError(cause, "Split them into several batches.")
    if not names:
        raise InvalidInputError("The batch has no rows.", "Pass at least one.")
    return list(names)


def requests(
    source: RowSource,
    names: Sequence[str],
    prepared: Prepared,
    overridden: bool,
    unwanted: threading.Event,
) -> Rows:
    """Each line as a row. With `overridden`, all are for the one model of `names`."""
    by_name = dict(zip(names, zip(prepared.requests, prepared.models, strict=True), strict=True))
    seen: set[str] = set()
    for where, line in _lines(source, unwanted):
        with _at(where):
            if line.custom_id in seen:
                cause = f"An earlier request has the custom_id {line.custom_id!r:.80} too."
                raise InvalidInputError(cause, "Give each its own.")
            seen.add(line.custom_id)
            name = names[0] if overridden else line.model
            if name not in by_name:
                raise InvalidInputError("It changed while it was read.", "Try again.")
            base, model = by_name[name]
            row = _row_request(line)._replace(model=model.key)
            if row.messages:
                for_model(row.within(base, None), FoundModel(model, None))
        yield NewRow({"custom_id": line.custom_id}, [row])


def _row_request(line: RequestLine) -> RowRequest:
    system_prompt, messages = read_prompt(line.messages)
    check_size(size_of(*messages))
    given = check_options(line.options | {"system_prompt": system_prompt}, PROMPT_OPTIONS)
    options = with_options(Request(""), given, None)[0].generation
    if is_blank(messages[-1]):
        return RowRequest()
    return RowRequest(messages, options if options.given() else None)


def _lines(source: RowSource, unwanted: threading.Event) -> Iterator[tuple[str, RequestLine]]:
    for number, row in checked_rows(source, ("custom_id",), (), unwanted):
        where = f"Line {source.line}" if source.line else f"Request {number}"
        with _at(where):
            line = read_request(untagged(row))
        yield where, line


@contextmanager
def _at(where: str) -> Iterator[None]:
    try:
        yield
    except OpsError as error:
        raise restated(error, cause=f"{where}: " + error.cause) from None
