"""Values as a pandas frame."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import attrs

from lmstudio_ops._display.reprs import short_repr
from lmstudio_ops._display.results_table import ResultsTable, prefixed
from lmstudio_ops._values.base import Value, as_cell, fields_of
from lmstudio_ops._values.batches import BatchResult
from lmstudio_ops._values.cells import ColumnType, FrameLayout
from lmstudio_ops._values.errors import InvalidInputError, UnsupportedError
from lmstudio_ops._values.models import Model
from lmstudio_ops._values.replies import Reply, Stats
from lmstudio_ops._values.wording import call

Columns = dict[str, list[Any]]

_FACTS = (
    *("model", "status", "error", "error_type", "truncated", "reasoning", "host"),
    *attrs.fields_dict(Stats),
)


def to_frame(values: Iterable[Value]) -> Any:
    """A pandas frame with a row for each value, such as those of a `list` or `batches.results`.

    Batch results have the input's columns, then the answer or the schema's fields, then the
    model, status, error and speed. They have the index and the column types of the input's frame,
    or else each row's place in the input as their index. No column hides another: one whose name
    the input has is `output_<name>`, and a schema's field with the name of one of the others is
    `answer_<name>`.

    Raises:
        UnsupportedError: pandas is not installed.
    """
    try:
        import pandas
    except ImportError:
        raise UnsupportedError("to_frame needs pandas.", "Run: pip install pandas") from None

    listed = _listed(values)
    if not listed or not all(isinstance(value, BatchResult) for value in listed):
        columns = _value_columns(listed)
        return pandas.DataFrame({name: _exact(cells, pandas) for name, cells in columns.items()})

    layout = getattr(listed[0].row, "layout", None) or FrameLayout()
    if any(not _has_layout(result, layout) for result in listed):
        layout = FrameLayout()  # they are of several batches
    index_only = {
        str(level.name) for level in layout.index if level.name is not None
    } - layout.columns.keys()
    frame = pandas.DataFrame(
        {
            name: _typed(cells, layout.columns.get(name), pandas)
            for name, cells in _result_columns(listed).items()
            if name not in index_only
        }
    )
    frame.index = _index(listed, layout, pandas)
    return frame


def _listed(values: Any) -> list[Any]:
    listed = list(values) if isinstance(values, Iterable) else [values]
    for value in listed:
        if not isinstance(value, Value):
            raise InvalidInputError(
                f"to_frame cannot take {short_repr(value)}.",
                "Pass what a list() or "
                + call("batches.results")
                + " gave. From an AsyncClient, await the list, or collect the results with "
                "`async for`.",
            )
    return listed


def _result_columns(results: Sequence[BatchResult]) -> Columns:
    parsed = [fields_of(result.parsed) for result in results if result.status == "done"]
    fields = _keys(filter(None, parsed)) if None not in parsed else []
    before, after = [], list(_FACTS)
    if any(result.template for result in results):
        before.append("template")
    if any(result.part for result in results):
        before += ["part", "parts", "part_text"]
    has_vectors = any(result.vector is not None for result in results)
    if has_vectors:
        after = ["model", "status", "error", "error_type", "host"]
    if any(result.confidence is not None for result in results):
        after.insert(0, "confidence")
    table = ResultsTable(
        _keys(result.row for result in results),
        {name: name for name in fields},
        before=before,
        after=after,
        rename=lambda ours, inputs: prefixed(ours, inputs, "output"),
        output="vector" if has_vectors else "answer",
    )
    columns = zip(*map(table.row, results), strict=True)
    return dict(zip(table.header, map(list, columns), strict=True))


def _has_layout(result: BatchResult, layout: FrameLayout) -> bool:
    own = getattr(result.row, "layout", None)
    return own is layout or own == layout


def _index(results: Sequence[Any], layout: FrameLayout, pandas: Any) -> Any:
    if not layout.index:
        return [result.index for result in results]
    levels = []
    for place, level in enumerate(layout.index):
        cells = [_hashable(result.row.label[place]) for result in results]
        series = pandas.Series(_typed(cells, level, pandas))
        levels.append(pandas.Index(series, dtype=series.dtype).rename(_hashable(level.name)))
    if len(levels) > 1:
        return pandas.MultiIndex.from_arrays(levels)
    if isinstance(levels[0], pandas.DatetimeIndex | pandas.TimedeltaIndex):
        with suppress(ValueError):  # they are only some of the rows
            levels[0].freq = layout.frequency
    return levels[0]


def _hashable(cell: Any) -> Any:
    return tuple(map(_hashable, cell)) if isinstance(cell, list) else cell


def _typed(cells: list[Any], kind: ColumnType | None, pandas: Any) -> Any:
    """A column of the type that it was given in, where this pandas has that type."""
    if kind is None or (kind.dtype is None and kind.categories is None) or not kind.holds(cells):
        return _exact(cells, pandas)
    with suppress(TypeError, ValueError, ImportError, NotImplementedError):
        if kind.categories is None:
            return pandas.Series(cells, dtype=kind.dtype)
        categories = pandas.Index(_typed(kind.categories, ColumnType(kind.dtype), pandas))
        return pandas.Categorical(cells, categories=categories, ordered=kind.ordered)
    return _exact(cells, pandas)


def _value_columns(values: Sequence[Value]) -> Columns:
    columns = _columns([_record(value) for value in values])
    parsed = [fields_of(getattr(value, "parsed", None)) or {} for value in values]
    fields = _columns(as_cell(parsed))
    names = prefixed(list(fields), columns, "answer")
    return columns | dict(zip(names, fields.values(), strict=True))


def _record(value: Value) -> dict[str, Any]:
    record: dict[str, Any] = as_cell(value)
    if isinstance(value, Model):
        record["loaded"] = value.loaded
    if isinstance(value, Reply):
        del record["stats"]
        record |= attrs.asdict(value.stats or Stats())
    return record


def _keys(records: Iterable[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(name for record in records for name in record))


def _columns(records: Sequence[Mapping[str, Any]]) -> Columns:
    return {name: [record.get(name) for record in records] for name in _keys(records)}


def _exact(cells: list[Any], pandas: Any) -> Any:
    """Keep whole numbers with gaps whole. pandas would make floats of them, and round long ids."""
    if set(map(type, cells)) not in ({int, type(None)}, {bool, type(None)}):
        return cells
    if all(abs(cell or 0) < 2**63 for cell in cells):
        return pandas.array(cells)
    return pandas.array(cells, dtype=object)
