"""Defaults and bounds that are given with pydantic's `Field`, outside a pydantic model."""

from __future__ import annotations

import importlib.util
import typing
from contextlib import suppress
from functools import lru_cache
from inspect import Parameter
from itertools import product
from typing import Any

# Types stay as we describe them. pydantic's datetime, for one, demands an offset.
_ABOUT_THE_TYPE = {
    *("type", "format", "title", "enum", "const", "$ref", "anyOf", "oneOf", "discriminator"),
    *("items", "prefixItems", "properties", "additionalProperties", "propertyNames"),
}


class PydanticField:
    """A tool's parameter or a class's field that has them, as the only field of a model."""

    def __init__(self, annotation: Any, default: Any) -> None:
        import pydantic
        from pydantic_core import PydanticUndefined

        self.annotation = annotation
        default = PydanticUndefined if default is Parameter.empty else default
        config = pydantic.ConfigDict(arbitrary_types_allowed=True, populate_by_name=True)
        self._model: Any = pydantic.create_model(
            "Argument", __config__=config, value=(annotation, default)
        )

    @property
    def required(self) -> bool:
        return bool(self._model.model_fields["value"].is_required())

    def default(self) -> Any:
        return self._model().value

    def check(self, value: Any) -> Any:
        """The value, once it has met the bounds."""
        import pydantic

        try:
            return self._model(value=value).value
        except pydantic.ValidationError as error:
            raise ValueError("; ".join(each["msg"] for each in error.errors())) from None

    def add_to(self, schema: dict[str, Any]) -> None:
        """Add its bounds, default and description to the schema of its type."""
        import pydantic

        with suppress(pydantic.PydanticUserError):  # it has no schema for the type
            whole = self._model.model_json_schema(by_alias=False)
            _add_notes(schema, whole["properties"]["value"])


def _add_notes(ours: Any, theirs: Any) -> None:
    if not (isinstance(ours, dict) and isinstance(theirs, dict)):
        return
    if "format" in ours:  # whose pattern is ours to choose
        theirs = {key: note for key, note in theirs.items() if key != "pattern"}
    ours.update({key: note for key, note in theirs.items() if key not in _ABOUT_THE_TYPE})
    for key in ("items", "additionalProperties"):
        _add_notes(ours.get(key), theirs.get(key))
    for pair in zip(ours.get("prefixItems", ()), theirs.get("prefixItems", ()), strict=False):
        _add_notes(*pair)
    for our, their in product(ours.get("anyOf", ()), theirs.get("anyOf", ())):
        if our.get("type") == their.get("type"):
            _add_notes(our, their)


def field_of(annotation: Any, default: Any = Parameter.empty) -> PydanticField | None:
    if _is_pydantics(default, "pydantic.fields") or _has_bounds(annotation):
        return PydanticField(annotation, default) if importlib.util.find_spec("pydantic") else None
    return None


@lru_cache(maxsize=1024)
def field_in(cls: Any, name: str) -> PydanticField | None:
    """The field of a dataclass or the like, if its annotation has bounds."""
    hint = typing.get_type_hints(typing.get_origin(cls) or cls, include_extras=True).get(name)
    if typing.get_origin(hint) in (typing.Required, typing.NotRequired):
        [hint] = typing.get_args(hint)
    return field_of(hint)


def _has_bounds(annotation: Any) -> bool:
    notes = getattr(annotation, "__metadata__", ())
    if any(_is_pydantics(note, "pydantic", "annotated_types") for note in notes):
        return True
    return any(map(_has_bounds, typing.get_args(annotation)))


def _is_pydantics(value: object, *modules: str) -> bool:
    return type(value).__module__.startswith(modules)
