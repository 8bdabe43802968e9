"""The schema of a structured answer, and the answer checked against it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any, get_origin

import msgspec
import msgspec.inspect

from lmstudio_ops._inputs.hints import convert, describe, init_fields, is_pydantic
from lmstudio_ops._inputs.pydantic_fields import field_of
from lmstudio_ops._inputs.stricter import make_stricter
from lmstudio_ops._values.errors import BadAnswerError, InvalidInputError
from lmstudio_ops._values.options import is_annotation
from lmstudio_ops._values.wording import (
    python_only,
)

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_KINDS = (
    "Pass "
    + python_only("an attrs class, a dataclass, a pydantic model, an Enum, a Literal, list[X], or ")
    + "a JSON Schema such as "
    '{"type": "object", "properties": {"label": {"type": "string"}}, "required": ["label"]}.'
)
_RETRY = "Try again, use a simpler schema, or use a larger model."
_SHAPING = {"type", "properties", "items", "enum", "const", "anyOf", "oneOf", "allOf", "$ref"}


def json_schema(schema: object) -> dict[str, Any]:
    """A checked JSON Schema whose root is not a reference. The result is the caller's to keep."""
    if is_annotation(schema):
        encoded = _from_class(schema)
    elif isinstance(schema, Mapping):
        try:
            encoded = _checked(json.dumps(schema, allow_nan=False, default=_as_dict))
        except InvalidInputError:
            raise
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidInputError(f"The schema is not JSON: {error}.", _KINDS) from None
    else:
        raise InvalidInputError(f"The schema cannot be {schema!r:.60}.", _KINDS)
    return msgspec.json.decode(encoded, type=dict[str, Any])


def stricter_schema(cls: type) -> dict[str, Any] | None:
    """A class's schema with its bounds and the forms of its dates and times, if it has any."""
    encoded = _stricter(cls)
    return None if encoded is None else msgspec.json.decode(encoded, type=dict[str, Any])


@lru_cache(maxsize=256)
def _stricter(cls: Any) -> bytes | None:
    schema = json_schema(cls)
    try:
        make_stricter(schema, cls, schema.get("$defs", {}))
        bounded = _bounds_of(cls)
    except Exception as error:  # pydantic has many errors for this.
        raise _no_schema(cls, error) from None
    if bounded:
        bounded.add_to(schema)
    return None if schema == json_schema(cls) else msgspec.json.encode(schema)


def schema_fields(schema: dict[str, Any]) -> list[str]:
    """The names of the top-level properties, in order."""
    names = list(schema.get("properties", ()))
    for keyword in ("allOf", "anyOf", "oneOf"):
        for branch in schema.get(keyword, ()):
            if isinstance(branch, dict):
                names += _inlined(branch, schema).get("properties", ())
    return list(dict.fromkeys(names))


def class_fields(cls: Any) -> dict[str, str]:
    """The fields of a schema's class: each one's name in JSON, and as an attribute."""
    if is_pydantic(cls):
        names = {}
        for name, field in cls.model_fields.items():
            alias = field.validation_alias
            names[alias if isinstance(alias, str) else name] = name
        return names
    info = msgspec.inspect.type_info(cls)
    return {field.encode_name: field.name for field in getattr(info, "fields", ())}


def parse_answer(text: str, schema: dict[str, Any]) -> Any:
    """The answer as plain data that matches a schema from `json_schema`."""
    validator = _validator(msgspec.json.encode(schema))
    try:
        data = msgspec.json.decode(text)
        if validator.is_valid(data):
            return data
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        cause = f"The answer is not JSON: {error}." if text.strip() else "The answer is empty."
        raise BadAnswerError(cause, _RETRY, answer=text) from None

    from jsonschema.exceptions import best_match

    fault = best_match(validator.iter_errors(data))
    raise BadAnswerError(
        f"The answer does not match the schema at {fault.json_path}: {_brief(fault.message)}.",
        _RETRY,
        answer=text,
    )


def to_type(data: Any, cls: type, text: str) -> Any:
    """An instance of the class, made from what `parse_answer` gave for `text`."""
    try:
        value, bounded = convert(data, cls), _bounds_of(cls)
        if bounded:
            bounded.check(value)
        return value
    except Exception as error:  # A class's validators may raise anything.
        raise BadAnswerError(
            f"The answer is not a valid {_name(cls)}: {_brief(str(error) or repr(error))}.",
            "State the rule in the prompt or in the field's type, so that the model can keep it.",
            answer=text,
        ) from error


_bounds_of = lru_cache(maxsize=256)(field_of)  # of the items of a list[X]


def _name(cls: Any) -> str:
    return cls.__name__ if isinstance(cls, type) else repr(cls).removeprefix("typing.")


def _no_schema(cls: Any, error: Exception) -> InvalidInputError:
    return InvalidInputError(
        f"{_name(cls)} cannot be a schema: {error}.",
        "Give its fields types that JSON can hold, defined at the top level of a module.",
    )


def _brief(message: str) -> str:
    """Without the middle, since a validator quotes the whole value before its reason."""
    if len(message) <= 400:
        return message
    return f"{message[:200]} ... {message[-200:]}"


def _as_dict(value: object) -> dict[Any, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it holds {value!r:.60}")


@lru_cache(maxsize=256)
def _from_class(cls: Any) -> bytes:
    try:
        fields = None if is_pydantic(cls) else init_fields(cls)
        [root], definitions = describe([cls])
    except Exception as error:  # pydantic and msgspec have many errors for this.
        raise _no_schema(cls, error) from None
    schema = _inlined(root, {"$defs": definitions})
    is_label_or_list = "enum" in schema or (schema.get("type") == "array" and get_origin(cls))
    if not (schema.get("properties") or is_pydantic(cls) or is_label_or_list):
        raise InvalidInputError(f"{_name(cls)} has no fields to fill.", _KINDS)
    if fields is not None:
        # The class works out its other fields itself.
        schema["properties"] = {k: v for k, v in schema["properties"].items() if k in fields}
        schema["required"] = [name for name in schema.get("required", ()) if name in fields]
    if "$ref" in root and root["$ref"] not in _references([schema, definitions]):
        del definitions[root["$ref"].rpartition("/")[2]]
    return _checked(json.dumps(schema | ({"$defs": definitions} if definitions else {})))


@lru_cache(maxsize=256)
def _checked(encoded: str) -> bytes:
    from jsonschema import SchemaError

    schema = json.loads(encoded)
    try:
        _validator_class(schema).check_schema(schema)
    except SchemaError as error:
        raise InvalidInputError(
            f"The schema is not valid at {error.json_path}: {_brief(error.message)}.", _KINDS
        ) from None
    # JSON Schema ignores unknown keys, so {"label": "string"} would let any answer pass.
    if not _SHAPING & schema.keys():
        raise InvalidInputError("The schema has no 'type', so it would accept anything.", _KINDS)
    for reference in _references(schema):
        _inlined({"$ref": reference}, schema)
    return msgspec.json.encode(_inlined(schema, schema))


def _references(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        for keyword in ("$ref", "$dynamicRef"):
            if isinstance(node.get(keyword), str):
                yield node[keyword]
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from _references(child)


def _inlined(node: dict[str, Any], root: dict[str, Any]) -> dict[str, Any]:
    """`node`, with what its `$ref` points to in the place of that."""
    node = dict(node)
    seen = set()
    while (reference := node.pop("$ref", None)) is not None:
        if reference != "#" and not reference.startswith("#/"):
            raise InvalidInputError(
                "The schema has a $ref to something outside it, which is never fetched.",
                "Put that part under '$defs' and refer to it as '#/$defs/Name'.",
            )
        target = None if reference in seen else _follow(reference, root)
        seen.add(reference)
        if not isinstance(target, dict):
            raise InvalidInputError(
                f"The schema's $ref {reference!r:.100} leads to no schema.", "Correct it."
            )
        merged = target | node
        # What stands beside a reference adds to it.
        if "properties" in target and "properties" in node:
            merged["properties"] = target["properties"] | node["properties"]
        if "required" in target and "required" in node:
            merged["required"] = list(dict.fromkeys(target["required"] + node["required"]))
        node = merged
    return node


def _follow(reference: str, root: dict[str, Any]) -> Any:
    from referencing import Registry, Specification
    from referencing.exceptions import Unresolvable

    resolver = Registry().resolver_with_root(Specification.OPAQUE.create_resource(root))
    try:
        return resolver.lookup(reference).contents
    except (Unresolvable, ValueError, TypeError):
        return None


def _validator_class(schema: dict[str, Any]) -> type[Validator]:
    from jsonschema.validators import Draft202012Validator, validator_for

    named = schema if isinstance(schema.get("$schema"), str) else {}
    return validator_for(named, default=Draft202012Validator)


@lru_cache(maxsize=256)
def _validator(encoded: bytes) -> Validator:
    from referencing import Registry

    schema = msgspec.json.decode(encoded)
    # jsonschema's default registry would fetch a remote reference.
    return _validator_class(schema)(schema, registry=Registry())
