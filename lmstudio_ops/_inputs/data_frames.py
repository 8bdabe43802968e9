"""The rows of a pandas or polars frame, and what it has beyond its cells."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lmstudio_ops._inputs.columns import check_distinct
from lmstudio_ops._inputs.plain import to_plain
from lmstudio_ops._values.cells import ColumnType, FrameLayout, Tagged


def is_frame(rows: object) -> bool:
    kind = type(rows)
    return _is_pandas(rows) or (hasattr(kind, "iter_rows") and hasattr(kind, "columns"))


def frame_rows(frame: Any) -> Iterator[dict[Any, Any]]:
    if not _is_pandas(frame):
        return frame.iter_rows(named=True)  # type: ignore[no-any-return]
    # A named index is a column that the user has set aside, such as an id.
    names = list(frame.index.names)
    named = [name for name in names if name is not None and name not in frame.columns]
    named = [name for name in named if names.count(name) == 1]
    if named:
        frame = frame.reset_index(named)
    columns = list(frame.columns)
    check_distinct(columns, "The data frame")
    rows = frame.itertuples(index=False, name=None)
    return (dict(zip(columns, cells, strict=True)) for cells in rows)


def labels(rows: Any) -> Iterator[list[Any]] | None:
    """Each row's value in each level of the index, unless the rows just count from 0."""
    if not _has_own_index(rows):
        return None
    if rows.index.nlevels > 1:
        return (_cells(label) for label in rows.index)
    return (_cells([label]) for label in rows.index)


def layout_of(rows: Any) -> FrameLayout | None:
    columns = {}
    if _is_pandas(rows):
        columns = {str(name): _type_of(dtype) for name, dtype in rows.dtypes.items()}
    elif is_frame(rows):
        columns = {name: _polars_type(dtype) for name, dtype in rows.schema.items()}
    if not _has_own_index(rows):
        return FrameLayout(columns) if columns else None
    index = rows.index
    dtypes = list(index.dtypes) if index.nlevels > 1 else [index.dtype]
    levels = [_type_of(dtype, name) for dtype, name in zip(dtypes, index.names, strict=True)]
    return FrameLayout(columns, levels, getattr(index, "freqstr", None))


def _is_pandas(rows: object) -> bool:
    return hasattr(type(rows), "itertuples")


def _has_own_index(rows: Any) -> bool:
    """A pandas series has an index too."""
    index = getattr(rows, "index", None)
    if index is None or not hasattr(index, "nlevels"):
        return False
    counts_from_0 = (getattr(index, "start", None), getattr(index, "step", None)) == (0, 1)
    return not counts_from_0 or index.name is not None


def _cells(values: Any) -> list[Any]:
    return [
        Tagged("Path", str(value)) if isinstance(value, Path) else to_plain(value, str, tag=True)
        for value in values
    ]


def _type_of(dtype: Any, name: Any = None) -> ColumnType:
    (name,) = _cells([name])
    if dtype.name != "category":
        return ColumnType(str(dtype), name)
    categories = dtype.categories
    cells = to_plain(list(categories), str, tag=True)
    return ColumnType(str(categories.dtype), name, cells, bool(dtype.ordered))


def _polars_type(dtype: Any) -> ColumnType:
    kind = type(dtype).__name__
    if kind == "Enum":
        return ColumnType(categories=list(dtype.categories), ordered=True)
    if kind == "Datetime":
        return ColumnType.of_times(dtype.time_unit, dtype.time_zone)
    return ColumnType("category" if kind == "Categorical" else None)
