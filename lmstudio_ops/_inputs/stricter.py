"""What msgspec leaves out of a schema: the forms of dates and times, and pydantic's bounds."""

from __future__ import annotations

from typing import Any

from msgspec import inspect as shapes

from lmstudio_ops._inputs.pydantic_fields import field_in

_DATE = "[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"
# JSON Schema's own formats demand an offset, which the model would have to make up.
_TIME = (
    "([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]([.][0-9]{1,6})?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])?"
)
_PATTERNS = {shapes.DateTimeType: f"^{_DATE}T{_TIME}$", shapes.TimeType: f"^{_TIME}$"}


def make_stricter(schema: dict[str, Any], annotation: Any, definitions: dict[str, Any]) -> None:
    """Add them to an annotation's schema, and to the definitions that it refers to."""
    seen: set[tuple[int, int]] = set()

    def visit(node: Any, shape: shapes.Type) -> None:
        if not isinstance(node, dict) or (id(node), id(shape)) in seen:
            return
        seen.add((id(node), id(shape)))
        for branch in node.get("anyOf", ()):
            visit(branch, shape)
        visit(definitions.get(node.get("$ref", "").rpartition("/")[2]), shape)
        if type(shape) in _PATTERNS and node.get("type") == "string" and "format" not in node:
            node.setdefault("pattern", _PATTERNS[type(shape)])
        for child, child_shape in _children(node, shape):
            visit(child, child_shape)
        _add_bounds(node, shape)

    visit(schema, shapes.type_info(annotation))


def _add_bounds(node: dict[str, Any], shape: Any) -> None:
    fields = getattr(shape, "fields", ())
    for field, (child, _) in zip(fields, _children(node, shape), strict=False):
        bounded = field_in(shape.cls, field.name)
        if bounded and child is not None:
            bounded.add_to(child)


def _children(node: dict[str, Any], shape: shapes.Type) -> list[tuple[Any, shapes.Type]]:
    """Each type inside a shape, with the part of the schema that describes it."""
    if isinstance(shape, shapes.Metadata):
        return [(node, shape.type)]
    if isinstance(shape, shapes.UnionType):
        return [(node, member) for member in shape.types]
    if isinstance(shape, shapes.CollectionType):
        return [(node.get("items"), shape.item_type)]
    if isinstance(shape, shapes.DictType):
        return [(node.get("additionalProperties"), shape.value_type)]
    if isinstance(shape, shapes.TupleType):
        return list(zip(node.get("prefixItems", ()), shape.item_types, strict=False))
    fields = getattr(shape, "fields", ())
    if "prefixItems" in node:
        return list(zip(node["prefixItems"], (field.type for field in fields), strict=False))
    return [(node.get("properties", {}).get(field.encode_name), field.type) for field in fields]
