"""Python functions as tools: describing them to the model, and calling them for it."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextvars
import copy
import functools
import hashlib
import inspect
import threading
import typing
from collections.abc import Callable, Iterable, Iterator, MappingView
from itertools import islice
from types import CodeType, SimpleNamespace
from typing import Any, NamedTuple

import attrs
import msgspec

from lmstudio_ops._inputs.columns import listed
from lmstudio_ops._inputs.data_frames import frame_rows, is_frame
from lmstudio_ops._inputs.hints import convert, describe
from lmstudio_ops._inputs.plain import to_plain
from lmstudio_ops._inputs.pydantic_fields import PydanticField, field_of
from lmstudio_ops._inputs.stricter import make_stricter
from lmstudio_ops._values.errors import InvalidInputError
from lmstudio_ops._values.options import ToolSpec
from lmstudio_ops._values.replies import ToolCall

MAX_RESULT_CHARACTERS = 1_000_000
_MAX_ERROR_CHARACTERS = 4_000


class _Parameter(NamedTuple):
    """A parameter that the model fills, with its annotation evaluated."""

    declared: inspect.Parameter
    field: PydanticField | None

    @property
    def required(self) -> bool:
        if self.field:
            return self.field.required
        return self.declared.default is self.declared.empty

    def default(self) -> Any:
        return self.field.default() if self.field else self.declared.default

    def value_of(self, data: Any) -> Any:
        """The argument for what the model wrote. Raises whatever the type's own checks raise."""
        try:
            value = convert(data, self.declared.annotation)
        except msgspec.ValidationError:
            # Some models send a list or an object as a string of JSON.
            if not (isinstance(data, str) and data.lstrip().startswith(("[", "{"))):
                raise
            value = convert(msgspec.json.decode(data), self.declared.annotation)
        return self.field.check(value) if self.field else value


@attrs.frozen
class Tool:
    """A function, and what the model is told of it.

    Attributes:
        spec: The description that identifies a result.
        stricter_spec: The one that is sent. It also has bounds, and the forms of dates.
    """

    spec: ToolSpec
    stricter_spec: ToolSpec
    parameters: tuple[_Parameter, ...] = attrs.field(repr=False)
    # The repr of a partial shows the arguments bound to it, which may be secrets.
    function: Callable[..., Any] = attrs.field(repr=False)

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def body(self) -> str:
        """A digest of its code, which changes when the function is edited."""
        code = getattr(_source_of(self.function), "__code__", None)
        return hashlib.blake2b(repr(_code_parts(code)).encode(), digest_size=8).hexdigest()


def describe_tools(functions: Iterable[Callable[..., Any]]) -> tuple[Tool, ...]:
    """Describe each function from its name, signature and docstring."""
    tools: dict[str, Tool] = {}
    for tool in map(_describe, functions):
        if tool.name in tools:
            raise InvalidInputError(f"Two tools are named {tool.name}.", "Rename or wrap one.")
        tools[tool.name] = tool
    return tuple(tools.values())


async def call_named(tools: Iterable[Tool], call: ToolCall) -> tuple[str, bool]:
    """As `call_tool`, for the tool that a model has named."""
    for tool in tools:
        if tool.name == call.name:
            return await call_tool(tool, call.arguments)
    return f"There is no tool named {call.name}.", True


async def call_tool(tool: Tool, arguments: dict[str, Any]) -> tuple[str, bool]:
    """Call a tool, and give the text for the model and whether the call failed.

    Cancelling abandons a plain function, which runs on to its end.
    """
    try:
        call = _bind(tool, arguments)
    except ValueError as error:
        return _failure(f"Invalid arguments for {tool.name}: {error}")
    try:
        if inspect.iscoroutinefunction(tool.function):
            result = call()
        else:
            result, raised = await _in_daemon_thread(lambda: _whole(call()), tool.name)
            if raised is not None:
                return _failure(_explain(raised))
        if inspect.isawaitable(result):
            result = await result
        result = to_plain(_whole(result), str)
        text = result if isinstance(result, str) else msgspec.json.encode(result).decode()
    except (Exception, SystemExit) as error:
        return _failure(_explain(error))
    if len(text) > MAX_RESULT_CHARACTERS:
        return _failure(
            f"{tool.name} ran, but its result has {len(text):,} characters, and the limit is "
            f"{MAX_RESULT_CHARACTERS:,}. Ask for less."
        )
    return text, False


def _whole(result: Any) -> Any:
    """A frame's rows or a generator's items, whose own text would show only a part, or none."""
    if is_frame(result):
        result = frame_rows(result)
    if isinstance(result, Iterator | MappingView | range):
        return list(islice(result, MAX_RESULT_CHARACTERS))  # type: ignore[arg-type]
    return result


def _explain(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def _failure(text: str) -> tuple[str, bool]:
    if len(text) > _MAX_ERROR_CHARACTERS:
        text = text[:_MAX_ERROR_CHARACTERS] + " [cut]"
    return text.encode("utf-8", "replace").decode(), True


def _unwrap(function: Any) -> tuple[Any, set[str]]:
    """The function under any partials, and the keywords that they have bound."""
    bound: set[str] = set()
    while isinstance(function, functools.partial):
        bound |= function.keywords.keys()
        function = function.func
    return function, bound


def _source_of(function: Any) -> Any:
    """The function that was written, under any partials, decorators and callable objects."""
    inner, _ = _unwrap(function)
    is_object = not (inspect.isroutine(inner) or hasattr(inner, "__wrapped__"))
    return inspect.unwrap(inner.__call__ if is_object else inner)


def _code_parts(value: object) -> object:
    """What code does, without where it stands in its file."""
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, [_code_parts(each) for each in value.co_consts]
    return sorted(map(repr, value)) if isinstance(value, frozenset) else value


def _describe(function: Callable[..., Any]) -> Tool:
    inner, _ = _unwrap(function)
    if not callable(inner) or isinstance(inner, type):
        kind = "class" if isinstance(inner, type) else type(inner).__name__
        raise InvalidInputError(f"A tool cannot be a {kind}.", "Pass a function.")
    name = getattr(function, "__name__", None) or getattr(inner, "__name__", type(inner).__name__)
    if name == "<lambda>":
        raise InvalidInputError(
            "A lambda cannot be a tool, because the model needs its name.", "Define it with def."
        )
    if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
        raise InvalidInputError(f"The tool {name} is a generator.", "Return a list instead.")
    try:
        parameters = _parameters(function)
        schemas, definitions = describe([parameter.annotation for parameter in parameters])
        filled = tuple(
            _Parameter(each, field_of(each.annotation, each.default)) for each in parameters
        )
    except Exception as error:  # Evaluating an annotation can raise anything.
        raise _cannot_describe(name, error) from None

    properties = {}
    for parameter, schema in zip(parameters, schemas, strict=True):
        for note in getattr(parameter.annotation, "__metadata__", ()):
            text = getattr(note, "description", note)
            if isinstance(text, str):
                schema["description"] = text
        properties[parameter.name] = schema
    schema = {
        "type": "object",
        "properties": properties,
        "required": [p.name for p in parameters if p.default is p.empty],
        "additionalProperties": False,
    }
    if definitions:
        schema["$defs"] = definitions
    documented = function if "__doc__" in getattr(function, "__dict__", ()) else inner
    about = inspect.getdoc(documented) or ""
    try:
        stricter = ToolSpec(name, about, _stricter(schema, filled))
    except Exception as error:  # pydantic has many errors for this.
        raise _cannot_describe(name, error) from None
    return Tool(ToolSpec(name, about, schema), stricter, filled, function)


def _cannot_describe(name: str, error: Exception) -> InvalidInputError:
    return InvalidInputError(
        f"The tool {name} cannot be described to the model: {error}.",
        "Give it named parameters with types that JSON can hold, defined at the top level "
        "of a module. Bind any others with functools.partial.",
    )


def _stricter(schema: dict[str, Any], parameters: Iterable[_Parameter]) -> dict[str, Any]:
    schema = copy.deepcopy(schema)
    properties, definitions = schema["properties"], schema.get("$defs", {})
    schema["required"] = [each.declared.name for each in parameters if each.required]
    for declared, field in parameters:
        make_stricter(properties[declared.name], declared.annotation, definitions)
        if field:
            field.add_to(properties[declared.name])
    return schema


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """The parameters that the model fills, with their annotations evaluated."""
    source = _source_of(function)
    bound = _unwrap(function)[1]
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_POSITIONAL:
            raise TypeError(f"it takes *{parameter.name}")
        # What a partial has bound is the user's choice, which the model must not override.
        if parameter.kind is parameter.VAR_KEYWORD or parameter.name in bound:
            continue
        # One by one, since the other annotations may name types imported only for checking.
        hint = Any if parameter.annotation is parameter.empty else parameter.annotation
        hints = typing.get_type_hints(
            SimpleNamespace(__annotations__={"hint": hint}),
            getattr(source, "__globals__", {}),
            include_extras=True,
        )
        parameters.append(parameter.replace(annotation=hints["hint"]))
    return parameters


def _bind(tool: Tool, arguments: object) -> Callable[[], Any]:
    """The call, ready to make. Raises ValueError with what the model should correct."""
    if not isinstance(arguments, dict):
        raise ValueError("they must be a JSON object.")
    known = tool.spec.parameters["properties"]
    unknown = [name for name in arguments if name not in known]
    if unknown:
        raise ValueError(f"there is no {listed(unknown)}. The parameters are: {listed(known)}.")
    positional, named = [], {}
    for parameter in tool.parameters:
        name, declared = parameter.declared.name, parameter.declared
        try:
            value = _argument(parameter, arguments)
        except Exception as error:  # A class's validators may raise anything.
            raise ValueError(f"{name}: {error}" if name in arguments else str(error)) from None
        if declared.kind is declared.POSITIONAL_ONLY:
            positional.append(value)
        elif name in arguments or parameter.field:
            named[name] = value
    return functools.partial(tool.function, *positional, **named)


def _argument(parameter: _Parameter, arguments: dict[str, Any]) -> Any:
    name = parameter.declared.name
    if parameter.required and name not in arguments:
        raise ValueError(f"{name} is missing.")
    if name not in arguments:
        return parameter.default()
    # Models send null for "not given", and `limit: int = None` is common.
    if arguments[name] is None and not parameter.required and parameter.default() is None:
        return None
    return parameter.value_of(arguments[name])


async def _in_daemon_thread(call: Callable[[], Any], name: str) -> tuple[Any, BaseException | None]:
    """The result or the exception. A pool's threads would be joined when the process exits."""
    outcome: concurrent.futures.Future[tuple[Any, BaseException | None]]
    outcome = concurrent.futures.Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result((call(), None))
            except BaseException as error:
                outcome.set_result((None, error))

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(run,), name=f"tool-{name}", daemon=True).start()
    return await asyncio.wrap_future(outcome)
