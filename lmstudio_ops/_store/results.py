"""Reading a batch's results, a page at a time."""

from __future__ import annotations

import functools
from contextlib import closing
from typing import Any, NamedTuple

import msgspec

from lmstudio_ops._store import batch_specs, batches
from lmstudio_ops._store.codec import decode, decode_failure
from lmstudio_ops._store.connection import Tx
from lmstudio_ops._values.batches import BatchResult
from lmstudio_ops._values.cells import FrameLayout, decode_cells, decode_row
from lmstudio_ops._values.failures import error_fields
from lmstudio_ops._values.replies import Reply, reply_fields
from lmstudio_ops._values.requests import Part
from lmstudio_ops._values.vectors import unpacked

PAGE_ROWS = 500
_PAGE_BYTES = 4_000_000


class Page(NamedTuple):
    """Every model's result for some rows, in input order, with `parsed` as plain data."""

    results: list[BatchResult]
    spec: batch_specs.Spec
    following: int | None  # the first row of the next page
    fingerprint: bytes  # of the batch's input


def page(
    db: Tx, number: int, first: int, fingerprint: bytes | None, only: str | None = None
) -> Page:
    """With a `fingerprint`, the batch must still have that input. `only` is a status."""
    spec = batch_specs.get(db, number)
    fingerprint = batches.require_whole(db, number, fingerprint)
    is_running = batches.get(db, number).batch.status == "running"
    layout, per_row = layout_of(db, number), spec.positions_per_row
    rows = db.execute(
        "SELECT t.position, model, status, host, failure, reply, data, row_index, part, vector"
        " FROM tasks t INDEXED BY rows_by_position"
        " JOIN batch_rows r ON r.batch = t.batch AND r.position = t.position - t.position % ?"
        " LEFT JOIN vectors ON task = id AND status = 'done'"
        " WHERE t.batch = ? AND t.position >= ? AND status = coalesce(?, status) ORDER BY 1",
        (per_row, number, _first_position(db, number, spec, first), only),
    )
    found: list[tuple[int, BatchResult]] = []
    size, following = 0, None
    with closing(rows):
        for position, model, status, host, failure, reply, row, row_index, cut, vector in rows:
            index, template = divmod(position, per_row)
            index = index if row_index is None else row_index
            is_full = len(found) >= PAGE_ROWS or size > _PAGE_BYTES
            if is_full and index != found[-1][1].index:
                following = index
                break
            part = decode(cut, Part) if cut else None
            cells = decode_row(row, layout)
            size += len(row) + len(reply or b"") + len(cut or b"") + 4 * len(vector or b"")
            if status == "running" and not is_running:  # its owner has died
                status = "queued"
            result = BatchResult(
                index=index,
                row=cells,
                vector=unpacked(vector) if vector else None,
                **_part_fields(part, cells),
                template=spec.templates[template] if spec.templates else None,
                status=status,
                host=host or None,
                has_schema=spec.request.generation.schema is not None,
                **reply_fields(decode(reply, Reply) if reply else Reply(model=model)),
                **error_fields(decode_failure(failure)),
            )
            found.append((position, result))
    places = {model: place for place, model in enumerate(spec.requests)}
    found.sort(key=lambda pair: (pair[0], places[pair[1].model]))
    return Page([result for _, result in found], spec, following, fingerprint)


def count(db: Tx, number: int, first: int, only: str | None = None) -> int:
    """How many results there are from a row on."""
    if not (first or only):
        return batches.get(db, number).batch.total
    sql = "SELECT count(*) FROM tasks INDEXED BY rows_by_position WHERE batch = ? AND position >= ?"
    position = _first_position(db, number, batch_specs.get(db, number), first)
    return int(db.one(f"{sql} AND status = coalesce(?, status)", number, position, only)[0])


def _first_position(db: Tx, number: int, spec: batch_specs.Spec, index: int) -> int | None:
    """That of the first row from this index on."""
    if not spec.splits:
        return index * spec.positions_per_row
    sql = "SELECT position FROM batch_rows WHERE batch = ? AND row_index >= ? ORDER BY row_index, 1"
    row = db.one(sql, number, index)
    return row[0] if row else None


def _part_fields(part: Part | None, cells: dict[str, Any]) -> dict[str, Any]:
    if part is None:
        return {}
    text = part.text if part.column is None else cells[part.column]
    return {"part": part.number, "parts": part.of, "part_text": text}


def layout_of(db: Tx, number: int) -> FrameLayout | None:
    (stored,) = db.one("SELECT layout FROM batches WHERE id = ?", number)
    return _decoded_layout(stored) if stored else None


@functools.lru_cache(maxsize=1)  # so that a batch's pages share one
def _decoded_layout(stored: bytes) -> FrameLayout:
    return msgspec.convert(decode_cells(stored), FrameLayout)
