"""Reading and writing Parquet files, a few rows at a time."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from lmstudio_ops._inputs.columns import check_distinct
from lmstudio_ops._inputs.files import import_for
from lmstudio_ops._inputs.plain import cell_text, to_plain
from lmstudio_ops._values.cells import ColumnType, FrameLayout
from lmstudio_ops._values.errors import InvalidInputError

VECTOR = ColumnType("vector")
_CHUNK_ROWS, _CHUNK_VECTORS = 5000, 500
_NUMBER_TYPE = re.compile(r"u?int(8|16|32|64)|float(32|64)", re.IGNORECASE)
_TIME_TYPE = re.compile(r"datetime64\[(?P<unit>\w+)(, (?P<zone>\w+/[\w/+-]+))?")


class ParquetRows:
    """The rows of a Parquet file."""

    def __init__(self, file: BinaryIO, path: Path) -> None:
        self._arrow, self._path = import_for(path, "pyarrow"), path
        try:
            self._file = import_for(path, "pyarrow.parquet").ParquetFile(file)
            self._schema = self._file.schema_arrow
        except (self._arrow.ArrowException, OSError, ValueError) as error:
            raise self._unreadable(error) from None
        check_distinct(self._schema.names, str(path))
        is_categorical = self._arrow.types.is_dictionary
        self._categories: dict[str, dict[Any, None]] = {
            field.name: {} for field in self._schema if is_categorical(field.type)
        }

    def __len__(self) -> int:
        return int(self._file.metadata.num_rows)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        try:
            for chunk in self._file.iter_batches(_CHUNK_ROWS):
                for name, known in self._categories.items():
                    known.update(dict.fromkeys(chunk[name].dictionary.to_pylist()))
                yield from self._as_written(chunk).to_pylist()
        except (self._arrow.ArrowException, OSError, ValueError, OverflowError) as error:
            raise self._unreadable(error) from None

    @property
    def layout(self) -> FrameLayout:
        """The types that the cells alone do not tell. It is whole once they have all been read."""
        columns = {}
        for field in self._schema:
            if field.name in self._categories:
                categories = to_plain(list(self._categories[field.name]), tag=True)
                columns[field.name] = ColumnType(categories=categories, ordered=field.type.ordered)
            elif self._arrow.types.is_timestamp(field.type):
                columns[field.name] = ColumnType.of_times(field.type.unit, field.type.tz)
            else:
                number = str(field.type).replace("float", "float32").replace("double", "float64")
                if _NUMBER_TYPE.fullmatch(number):
                    columns[field.name] = ColumnType(number)
        return FrameLayout(columns)

    def _as_written(self, chunk: Any) -> Any:
        """By way of text, or a 0.1 of 32 bits becomes 0.10000000149011612."""
        for place, field in enumerate(chunk.schema):
            if self._arrow.types.is_float32(field.type):
                wide = chunk[place].cast("string").cast("float64")
                chunk = chunk.set_column(place, field.name, wide)
        return chunk

    def _unreadable(self, error: Exception) -> InvalidInputError:
        return InvalidInputError(
            f"{self._path} cannot be read as Parquet: {str(error)[:200].strip().rstrip('.')}.",
            "Check that it is whole, and that it is a Parquet file.",
        )


def write_parquet(
    file: BinaryIO,
    path: Path,
    header: Sequence[str],
    rows: Callable[[], Iterable[Sequence[Any]]],
    layout: FrameLayout | None,
) -> None:
    """Write the rows, which are read twice: a file's types must be known before its first row.

    A column whose cells have no one type is text.
    """
    arrow = import_for(path, "pyarrow")
    parquet = import_for(path, "pyarrow.parquet")
    given = [(layout.columns if layout else {}).get(name, ColumnType()) for name in header]
    chunk_rows = _CHUNK_VECTORS if VECTOR in given else _CHUNK_ROWS
    types = _types(arrow, given, lambda: _chunks(rows(), chunk_rows))

    def table(columns: Sequence[Sequence[Any]]) -> Any:
        arrays = [_array(arrow, *each) for each in zip(types, given, columns, strict=True)]
        return arrow.Table.from_arrays(arrays, names=header)

    with parquet.ParquetWriter(file, table([()] * len(header)).schema) as writer:
        for columns in _chunks(rows(), chunk_rows):
            writer.write_table(table(columns))


def _types(
    arrow: Any, given: list[ColumnType], chunks: Callable[[], Iterable[list[Sequence[Any]]]]
) -> list[Any]:
    """Each column's type. Categories that lack one of their column's cells are dropped."""
    stated = [_stated_type(arrow, each) for each in given]
    types = [kind or arrow.null() for kind in stated]
    has_changed = True
    while has_changed:  # earlier cells may not fit a type that later ones have brought
        has_changed = False
        for columns in chunks():
            for place, known in enumerate(types):
                if stated[place]:
                    continue
                if not given[place].holds(columns[place]):
                    given[place] = ColumnType()
                types[place] = _widened(arrow, known, columns[place])
                has_changed |= known not in (arrow.null(), types[place])
    return [None if kind is None or _is_unwritable(arrow, kind) else kind for kind in types]


def _stated_type(arrow: Any, given: ColumnType) -> Any:
    if given == VECTOR:
        return arrow.list_(arrow.float32())
    if given.dtype and given.categories is None and _NUMBER_TYPE.fullmatch(given.dtype):
        return arrow.type_for_alias(given.dtype.lower())
    return None


def _chunks(rows: Iterable[Sequence[Any]], size: int) -> Iterator[list[Sequence[Any]]]:
    left = iter(rows)
    while chunk := list(islice(left, size)):
        yield list(zip(*chunk, strict=True))


def _widened(arrow: Any, known: Any, cells: Sequence[Any]) -> Any:
    """A type that holds these cells too, or `None` if only text can."""
    if known is None:
        return None
    try:
        found = arrow.array(cells).type
        if arrow.types.is_timestamp(found):  # in UTC, since a zone's offset changes in summer
            has_nanoseconds = any(getattr(cell, "nanosecond", 0) for cell in cells)
            found = arrow.timestamp("ns" if has_nanoseconds else "us", found.tz and "UTC")
        schemas = [arrow.schema([("cells", kind)]) for kind in (known, found)]
        widened = arrow.unify_schemas(schemas, promote_options="permissive").types[0]
        # Arrow would cut a time of day, or a zone, to make a column of one type.
        is_exact = widened.num_fields or arrow.array(cells, widened).to_pylist() == list(cells)
        return widened if is_exact else None
    except (arrow.ArrowException, OverflowError, TypeError, ValueError):
        return None


def _is_unwritable(arrow: Any, kind: Any) -> bool:
    return bool(kind == arrow.null() or "struct<>" in str(kind))


def _array(arrow: Any, kind: Any, given: ColumnType, cells: Sequence[Any]) -> Any:
    if kind is None:
        texts = [None if cell is None else cell_text(cell) for cell in cells]
        return arrow.array(texts, arrow.string())
    if given.categories and all(isinstance(each, str) for each in given.categories):
        places = {category: place for place, category in enumerate(given.categories)}
        indices = arrow.array([places.get(cell) for cell in cells], arrow.int32())
        return arrow.DictionaryArray.from_arrays(indices, given.categories, ordered=given.ordered)
    time_type = _TIME_TYPE.match(given.dtype or "")
    if time_type and arrow.types.is_timestamp(kind):  # the cells tell neither the unit nor the zone
        kind = arrow.timestamp(time_type["unit"], time_type["zone"] or kind.tz)
    return arrow.array(cells, kind)
