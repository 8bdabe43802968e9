"""What every public value shares."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, TypeVar

import attrs
import msgspec

T = TypeVar("T")


class Presenter(Protocol):
    """Turns values into text and HTML. The package sets `Value._presenter` to one on import."""

    def describe(self, value: Value, brief: bool, iso_times: bool) -> dict[str, str]: ...
    def value_repr(self, value: Value) -> str: ...
    def value_html(self, value: Value) -> str: ...
    def list_repr(self, values: Sequence[Any], total: int = 0) -> str: ...
    def list_html(self, values: Sequence[Any], total: int = 0) -> str | None: ...


class Value:
    """A frozen snapshot, whose repr stays short however much text it holds."""

    __slots__ = ()
    _presenter: ClassVar[Presenter]

    def describe(self, *, brief: bool = False, iso_times: bool = False) -> dict[str, str]:
        """Its fields as people read them, such as `{"size": "2.5 GB"}`. For display only.

        Args:
            brief: Only the columns that it has in a table, with long text shortened.
            iso_times: Times in ISO 8601 and UTC, in place of local times and ages.
        """
        return self._presenter.describe(self, brief, iso_times)

    def __repr__(self) -> str:
        return self._presenter.value_repr(self)

    def _repr_html_(self) -> str:
        return self._presenter.value_html(self)


class Listing(list[T]):
    """A list of values, which shows as a table in a notebook and has a short repr."""

    def __repr__(self) -> str:
        return Value._presenter.list_repr(self)

    def _repr_html_(self) -> str | None:
        return Value._presenter.list_html(self)

    if not TYPE_CHECKING:  # the types are the list's own

        def __getitem__(self, index: Any) -> Any:
            found = super().__getitem__(index)
            return Listing(found) if isinstance(index, slice) else found


class Wanted(NamedTuple):
    """Which work a list is to have: so many, that ran since a time, with a status if one is set."""

    limit: int
    since: float = 0
    status: str | None = None

    def takes(self, status: str, last_ran: float) -> bool:
        is_running = status in ("queued", "running", "downloading")
        return self.status in (None, status) and (is_running or last_ran >= self.since)


def fields_of(value: Any) -> Mapping[str, Any] | None:
    """The fields of a mapping, or of an object of any class that can serve as a schema."""
    kind = type(value)
    if isinstance(value, Mapping):
        return value
    if hasattr(kind, "model_fields"):  # pydantic
        return fields_of(value.root) if _is_root_model(value) else dict(value)
    if attrs.has(kind):
        names = list(attrs.fields_dict(kind))
    elif dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    elif hasattr(kind, "__struct_fields__"):  # msgspec
        names = kind.__struct_fields__
    else:
        return None
    return {name: getattr(value, name) for name in names}


def as_cell(item: Any) -> Any:
    """A value as a table holds it: objects become dicts, and enum members their values."""
    if isinstance(item, enum.Enum):
        return as_cell(item.value)
    if item is msgspec.UNSET:
        return None
    if isinstance(item, str):
        return str(item)
    if _is_root_model(item):
        return as_cell(item.root)
    if isinstance(item, list | tuple):
        return [as_cell(each) for each in item]
    if isinstance(item, set | frozenset):
        return sorted(map(as_cell, item), key=repr)
    fields = fields_of(item)
    if fields is None:
        return item
    cells = {}
    for name, each in fields.items():
        key = name.value if isinstance(name, enum.Enum) else name
        cells[key] = as_cell(each)
    return cells


def _is_root_model(value: Any) -> bool:
    return getattr(type(value), "__pydantic_root_model__", False) is True


def moment(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)


def size_text(size_bytes: float) -> str:
    """A size as people read it, in the decimal units that LM Studio shows."""
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size_bytes >= scale:
            return f"{size_bytes / scale:.1f} {unit}"
    return f"{size_bytes:.0f} B"
