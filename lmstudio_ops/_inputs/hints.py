"""From type annotations to JSON Schema, and from JSON data to the annotated types."""

from __future__ import annotations

import dataclasses
import typing
from collections.abc import Sequence
from functools import lru_cache
from pathlib import PurePath
from typing import Any

import attrs
import msgspec
from msgspec import inspect as shapes

from lmstudio_ops._inputs.pydantic_fields import field_in


def is_pydantic(cls: object) -> bool:
    """Whether this is a pydantic model, without importing pydantic."""
    return isinstance(cls, type) and hasattr(cls, "model_validate_json")


def describe(annotations: Sequence[Any]) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """A schema for each annotation, and the `$defs` that they refer to.

    Raises:
        TypeError: JSON cannot express one of them.
        NameError: One names a class that cannot be found.
    """
    definitions: dict[str, Any] = {}

    def describe_other(cls: Any) -> dict[str, Any]:
        if is_pydantic(cls):
            schema: dict[str, Any] = cls.model_json_schema()
            for name, definition in schema.pop("$defs", {}).items():
                define(name, definition)
            return schema
        if isinstance(cls, type) and issubclass(cls, PurePath):
            return {"type": "string"}
        raise TypeError(f"JSON has no form for {getattr(cls, '__name__', cls)}")

    def define(name: str, definition: dict[str, Any]) -> None:
        known = definitions.setdefault(name, definition)
        # The two libraries word the same enum differently.
        values = [sorted(map(repr, each.get("enum", ()))) for each in (known, definition)]
        if known != definition and not (values[0] and values[0] == values[1]):
            raise TypeError(f"two different classes are named {name}")

    schemas, components = msgspec.json.schema_components(annotations, schema_hook=describe_other)
    for name, definition in components.items():
        define(name, definition)
    result = msgspec.json.decode(msgspec.json.encode([schemas, definitions]))
    _fit_for_grammars(result)
    return result[0], result[1]


def _fit_for_grammars(node: Any) -> None:
    if isinstance(node, dict):
        # llama.cpp reads `items` in place of `prefixItems`, and `maxItems` says the same.
        if node.get("items") is False and "maxItems" in node:
            del node["items"]
        # A class has only its fields. Left open, a small model adds keys until its context is full.
        if node.get("type") == "object" and node.get("properties"):
            node.setdefault("additionalProperties", False)
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            _fit_for_grammars(child)


def convert(data: Any, annotation: Any) -> Any:
    """JSON data as the annotated type. Raises whatever the type's own checks raise."""
    if isinstance(annotation, type):
        shape = _shape_of_class(annotation)
    else:
        shape = shapes.type_info(annotation)
    return _convert_plain(_with_objects(data, shape), annotation)


def _convert_plain(data: Any, annotation: Any) -> Any:
    return msgspec.convert(data, annotation, strict=False, str_keys=True, dec_hook=_convert_other)


_shape_of_class = lru_cache(maxsize=256)(shapes.type_info)
_MAPPINGS = (shapes.DataclassType, shapes.StructType, shapes.TypedDictType, shapes.DictType)
_SEQUENCES = (shapes.CollectionType, shapes.TupleType, shapes.NamedTupleType)


def _with_objects(data: Any, shape: shapes.Type) -> Any:
    """The data, with each attrs class and dataclass in it made by calling the class.

    msgspec fills a class without calling it, which would skip attrs' converters.
    """
    if not isinstance(data, dict | list):
        return data
    if isinstance(shape, shapes.Metadata):
        return _with_objects(data, shape.type)
    if isinstance(shape, shapes.UnionType):
        kinds = _MAPPINGS if isinstance(data, dict) else _SEQUENCES
        for member in shape.types:
            inner = member.type if isinstance(member, shapes.Metadata) else member
            if isinstance(inner, kinds):
                return _with_objects(data, inner)
        return data
    if isinstance(data, list):
        return _items_with_objects(data, shape)
    if isinstance(shape, shapes.DictType):
        return {key: _with_objects(item, shape.value_type) for key, item in data.items()}
    data = dict(data)
    for field in getattr(shape, "fields", ()):
        if field.encode_name in data:
            data[field.encode_name] = _checked_field(data[field.encode_name], field, shape)
    if isinstance(shape, shapes.DataclassType):
        return _call_class(typing.get_origin(shape.cls) or shape.cls, data)
    return data


def _items_with_objects(items: list[Any], shape: shapes.Type) -> list[Any]:
    if isinstance(shape, shapes.CollectionType):
        return [_with_objects(item, shape.item_type) for item in items]
    if isinstance(shape, shapes.TupleType):
        known = list(map(_with_objects, items, shape.item_types))
    else:
        fields = zip(items, getattr(shape, "fields", ()), strict=False)
        known = [_checked_field(item, field, shape) for item, field in fields]
    return known + items[len(known) :]  # msgspec reports a wrong length


def _checked_field(data: Any, field: shapes.Field, owner: Any) -> Any:
    """As `_with_objects`, once the field has met pydantic's bounds, which msgspec passes over."""
    data = _with_objects(data, field.type)
    bounded = field_in(owner.cls, field.name)
    if bounded:
        try:
            bounded.check(_convert_plain(data, bounded.annotation))
        except ValueError as error:
            raise ValueError(f"{field.encode_name}: {error}") from None
    return data


def _call_class(cls: type, data: dict[str, Any]) -> Any:
    arguments = {}
    for name, (argument, hint) in (init_fields(cls) or {}).items():
        if name in data:
            arguments[argument] = _convert_plain(data[name], hint)
    return cls(**arguments)


def _convert_other(cls: Any, data: Any) -> Any:
    if is_pydantic(cls):
        # As JSON, because a strict model takes a date from a string only there.
        return cls.model_validate_json(msgspec.json.encode(data))
    return cls(data)


@lru_cache(maxsize=256)
def init_fields(cls: type) -> dict[str, tuple[str, Any]] | None:
    """The argument and type of each field that an attrs class or a dataclass is made from."""
    if attrs.has(cls):
        names = {field.name: field.alias for field in attrs.fields(cls) if field.init}
    elif dataclasses.is_dataclass(cls):
        names = {field.name: field.name for field in dataclasses.fields(cls) if field.init}
    else:
        return None
    hints = typing.get_type_hints(cls, include_extras=True)
    return {name: (argument, hints.get(name, Any)) for name, argument in names.items()}
