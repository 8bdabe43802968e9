"""Tool parameters whose default or bounds are given with pydantic's `Field`."""

from __future__ import annotations

import importlib.util
import inspect
import typing
from contextlib import suppress
from typing import Any


class PydanticField:
    """One such parameter, as the only field of a model."""

    def __init__(self, parameter: inspect.Parameter) -> None:
        import pydantic
        from pydantic_core import PydanticUndefined

        default = PydanticUndefined if parameter.default is parameter.empty else parameter.default
        config = pydantic.ConfigDict(arbitrary_types_allowed=True, populate_by_name=True)
        self._model: Any = pydantic.create_model(
            "Argument", __config__=config, value=(parameter.annotation, default)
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

    def describe(self, schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
        """pydantic's schema for the parameter, or the one given if it has none."""
        import pydantic

        with suppress(pydantic.PydanticUserError):
            whole = self._model.model_json_schema(by_alias=False)
            definitions.update(whole.get("$defs", {}))
            return {k: v for k, v in whole["properties"]["value"].items() if k != "title"}
        return schema


def field_of(parameter: inspect.Parameter) -> PydanticField | None:
    if _is_pydantics(parameter.default, "pydantic.fields") or _has_bounds(parameter.annotation):
        return PydanticField(parameter) if importlib.util.find_spec("pydantic") else None
    return None


def _has_bounds(annotation: Any) -> bool:
    notes = getattr(annotation, "__metadata__", ())
    if any(_is_pydantics(note, "pydantic", "annotated_types") for note in notes):
        return True
    return any(map(_has_bounds, typing.get_args(annotation)))


def _is_pydantics(value: object, *modules: str) -> bool:
    return type(value).__module__.startswith(modules)
