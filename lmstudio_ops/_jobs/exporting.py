"""A batch's results as a file."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from lmstudio_ops._display.results_table import ResultsTable
from lmstudio_ops._inputs.export import format_of, output_names, replacing, write_lines, write_table
from lmstudio_ops._inputs.files import to_path
from lmstudio_ops._inputs.npy import write_npy
from lmstudio_ops._inputs.openai_batch import result_line
from lmstudio_ops._inputs.parquet import VECTOR
from lmstudio_ops._inputs.plain import as_written, cell_text
from lmstudio_ops._inputs.schemas import class_fields, schema_fields
from lmstudio_ops._inputs.workbook_writing import check_row_count
from lmstudio_ops._jobs.class_checks import typed_results
from lmstudio_ops._predict.local_objects import class_of
from lmstudio_ops._store import batch_files, batch_specs, results, vectors
from lmstudio_ops._store.codec import created_at
from lmstudio_ops._store.connection import Tx
from lmstudio_ops._values.batches import BatchResult
from lmstudio_ops._values.cells import FrameLayout
from lmstudio_ops._values.errors import InvalidInputError
from lmstudio_ops._values.options import StrPath
from lmstudio_ops._values.requests import Request


def export(
    db: Tx,
    number: int,
    given: StrPath,
    format: str | None,
    fingerprint: bytes | None,
    unwanted: threading.Event,
) -> Path:
    spec = batch_specs.get(db, number)
    path = to_path(given)
    check_format(format or format_of(path), spec)

    def role_of(file: Path) -> str | None:
        if spec.source and _is_same(file, spec.source):
            return "the batch's input file"
        if any(_is_same(file, each) for each in batch_files.paths_named(db, number, file.name)):
            return "attached to the batch"
        return None

    with replacing(path, role_of) as file:
        write(db, number, file, path, format, fingerprint, unwanted)
    return path


def write(
    db: Tx,
    number: int,
    file: BinaryIO,
    path: Path,
    format: str | None,
    fingerprint: bytes | None,
    unwanted: threading.Event,
) -> None:
    """Write the results to a file that is to become `path`."""
    spec = batch_specs.get(db, number)
    format = format or format_of(path)
    table = _table_for(spec)
    if format == "xlsx":
        check_row_count(results.count(db, number, 0))

    def every_result() -> Iterator[BatchResult]:
        first: int | None = 0
        while first is not None:
            if unwanted.is_set():
                raise InterruptedError
            page = results.page(db, number, first, fingerprint)
            yield from typed_results(page)
            first = page.following

    def rows() -> Iterator[list[Any]]:
        inputs = len(spec.columns)
        for cells in map(table.row, every_result()):
            if format == "jsonl":
                cells[:inputs] = map(as_written, cells[:inputs])
            yield cells

    if format == "openai":
        write_lines(file, _openai_lines(every_result(), spec, number))
    elif format == "npy":
        every_vector = (result.vector for result in every_result())
        write_npy(file, results.count(db, number, 0), _dimensions(db, number), every_vector)
    else:
        write_table(file, path, format, table.header, rows, _layout(db, number, spec, table))


def check_format(format: str, spec: batch_specs.Spec) -> None:
    embeds = spec.kind == batch_specs.EMBEDDING
    if format == "npy" and not embeds:
        raise InvalidInputError(".npy is for a batch of embeddings.", "Export to .csv or .parquet.")
    if format == "npy" and len(spec.requests) * spec.positions_per_row > 1:
        cause = "A .npy file would mix the vectors of several models or templates."
        raise InvalidInputError(cause, "Export to .parquet or .jsonl, which name them.")
    if format == "openai" and embeds:
        raise InvalidInputError(
            "That format is for answers.", "Export to .npy, .parquet or .jsonl."
        )


def _dimensions(db: Tx, number: int) -> int:
    dimensions = vectors.dimensions(db, number)
    if dimensions is None:
        raise InvalidInputError("No row has a vector.", "Wait for the batch, or see its errors.")
    return dimensions


def _layout(db: Tx, number: int, spec: batch_specs.Spec, table: ResultsTable) -> FrameLayout | None:
    layout = results.layout_of(db, number)
    if spec.kind != batch_specs.EMBEDDING:
        return layout
    return FrameLayout((layout.columns if layout else {}) | {table.header[-2]: VECTOR})


def _openai_lines(
    every: Iterable[BatchResult], spec: batch_specs.Spec, number: int
) -> Iterator[dict[str, Any]]:
    """A row is known by its `custom_id` or its index, and by what tells its results apart."""
    created = int(created_at(number).timestamp())
    for place, result in enumerate(every):
        parts = [cell_text(result.row.get("custom_id", result.index))]
        if result.part:
            parts.append(str(result.part))
        if result.template:
            parts.append(result.template)
        if len(spec.requests) > 1 and not spec.has_own_models:
            parts.append(result.model)
        yield result_line(result, ":".join(parts), f"{number:x}_{place}", created)


def _is_same(file: Path, stored: bytes) -> bool:
    other = Path(os.fsdecode(stored))
    return other.exists() and file.samefile(other)


def _table_for(spec: batch_specs.Spec) -> ResultsTable:
    """An export has only the facts that can differ between its rows."""
    generation = spec.request.generation
    before, after = [], ["error"]
    embeds = spec.kind == batch_specs.EMBEDDING
    if spec.splits:
        before += ["part", "parts"]
    if embeds and spec.has_file_parts:  # a search has to show what it has found
        before.append("part_text")
    if spec.templates:
        before.append("template")
    if len(spec.requests) > 1:
        before.append("model")
    if spec.has_own_caps or (generation.max_output_tokens and not generation.is_structured):
        after.insert(0, "truncated")
    if generation.confidence:
        after.insert(0, "confidence")
    fields = _fields(spec.request)
    output = "vector" if embeds else "answer"
    return ResultsTable(
        spec.columns, fields, before=before, after=after, rename=output_names, output=output
    )


def _fields(request: Request) -> dict[str, str]:
    """The answer's fields, under their names in the JSON Schema."""
    names = schema_fields(request.generation.schema or {})
    cls = class_of(request)
    if names and cls:
        return class_fields(cls)
    return {name: name for name in names}
