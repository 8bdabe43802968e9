"""A row as it is stored: JSON, with a tag on each value that JSON has no type for."""

from __future__ import annotations

import base64
import importlib
import json
from collections.abc import Callable, Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

import msgspec

_TAG = "\0type"
_TAG_IN_JSON = msgspec.json.encode(_TAG)


class Tagged:
    """A value such as a date, as its text and whatever else it takes to make it again."""

    __slots__ = ("details", "kind", "text")

    def __init__(self, kind: str, text: str, *details: Any) -> None:
        self.kind, self.text, self.details = kind, text, details

    def __str__(self) -> str:
        if self.kind == "bytes":
            raise TypeError("bytes are not text")
        return self.text

    def __repr__(self) -> str:
        return repr(self.text)

    def value(self) -> Any:
        """The value itself. One of pandas' own is its text where pandas is not installed."""
        try:
            return _MAKERS[self.kind](self.text, *self.details)
        except ImportError:
            return self.text


class ColumnType(msgspec.Struct, frozen=True, omit_defaults=True):
    """The type of a data frame's column or index level, by pandas' name for it.

    A categorical one has `categories`, and `dtype` is then theirs.
    """

    dtype: str | None = None
    name: Any = None
    categories: list[Any] | None = None
    ordered: bool = False

    @classmethod
    def of_times(cls, unit: str, zone: str | None) -> ColumnType:
        return cls(f"datetime64[{unit}, {zone}]" if zone else f"datetime64[{unit}]")

    def holds(self, cells: Iterable[Any]) -> bool:
        """False if a text is none of its categories, as a part of a long one is."""
        texts = {cell for cell in cells if isinstance(cell, str)} if self.categories else set()
        return not texts or texts <= set(map(str, self.categories or ()))


class FrameLayout(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a data frame has beyond its cells. With no `index`, its rows count from 0."""

    columns: dict[str, ColumnType] = {}
    index: list[ColumnType] = []
    frequency: str | None = None


class Row(dict[str, Any]):
    """A data frame's row, which knows its place there, so that `to_frame` can put it back."""

    label: list[Any] | None = None  # its value in each level of the index
    layout: FrameLayout | None = None


def encode_cells(value: Any) -> bytes:
    return _ENCODER.encode(value)


def decode_cells(data: bytes) -> Any:
    if _TAG_IN_JSON in data:
        return json.loads(data, object_hook=_from_tag)
    return msgspec.json.decode(data)


def untagged(value: Any) -> Any:
    """A cell or a row with each tagged value as itself, such as an image as its bytes."""
    if isinstance(value, dict):
        return {key: untagged(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(untagged, value))
    return value.value() if isinstance(value, Tagged) else value


def encode_row(row: dict[str, Any]) -> bytes:
    if not isinstance(row, Row):
        return _ENCODER.encode(row)
    return _ENCODER.encode(dict(row) if row.label is None else [dict(row), row.label])


def decode_row(data: bytes, layout: FrameLayout | None) -> dict[str, Any]:
    stored = decode_cells(data)
    cells, label = stored if isinstance(stored, list) else (stored, None)
    if layout is None:
        return dict(cells)
    row = Row(cells)
    row.label, row.layout = label, layout
    return row


def _from_tag(node: dict[str, Any]) -> Any:
    match node.get(_TAG):
        case [str(kind), str(text), *details] if len(node) == 1 and kind in _MAKERS:
            return Tagged(kind, text, *details).value()
    return node


def _pandas() -> Any:
    return importlib.import_module("pandas")


def _interval(_: str, left: Any, right: Any, closed: str) -> Any:
    if isinstance(left, datetime):
        left, right = _pandas().Timestamp(left), _pandas().Timestamp(right).astimezone(left.tzinfo)
    return _pandas().Interval(left, right, closed)


_ENCODER = msgspec.json.Encoder(enc_hook=lambda it: {_TAG: [it.kind, it.text, *it.details]})
_MAKERS: dict[str, Callable[..., Any]] = {
    "bytes": base64.b64decode,
    "float": float,
    "Decimal": Decimal,
    "UUID": UUID,
    "Path": Path,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "datetime": datetime.fromisoformat,
    "timedelta": lambda _, *parts: timedelta(*parts),
    "Timestamp": lambda text: _pandas().Timestamp(text),
    "Timedelta": lambda text: _pandas().Timedelta(text),
    "Period": lambda _, ordinal, unit: _pandas().Period(ordinal=ordinal, freq=unit),
    "Interval": _interval,
}
