"""From a prompt and its options to a request that is known to suit its model.

Every way of asking begins here. It checks and reads, and registers and stores nothing.
"""

from __future__ import annotations

import asyncio
import enum
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, cast

from msgspec.structs import replace

from lmstudio_ops._inputs.files import is_inline
from lmstudio_ops._predict.local_objects import LocalObjects, class_name
from lmstudio_ops._predict.messages import (
    check_size,
    is_blank,
    needs_vision,
    read_message,
    size_of,
    two_system_prompts,
)
from lmstudio_ops._scheduling.inventory import FoundModel
from lmstudio_ops._values.checks import check_text
from lmstudio_ops._values.errors import InvalidInputError, UnsupportedError
from lmstudio_ops._values.models import Model
from lmstudio_ops._values.options import (
    PROMPT_OPTIONS,
    Generation,
    Placement,
    Prompt,
    check_options,
    is_annotation,
)
from lmstudio_ops._values.requests import Message, Request, with_attachments
from lmstudio_ops._values.wording import call, option
from lmstudio_ops._wire import engines
from lmstudio_ops._wire.models import check_load_options
from lmstudio_ops._wire.routes import route_for
from lmstudio_ops._wire.sdk_values import as_messages

if TYPE_CHECKING:
    from lmstudio_ops._inputs.attachments import Remember

FindModels: TypeAlias = Callable[[Sequence[str]], Awaitable[Sequence[FoundModel]]]


class NoPrompt(enum.Enum):
    """Stands for the prompt of a session or a batch, whose prompts come later."""

    YET = enum.auto()


class Prepared(NamedTuple):
    """A request for each model that was named, and the Python objects that were given."""

    requests: list[Request]
    models: list[Model]
    objects: LocalObjects
    paths: list[Path]  # of the attachments

    @property
    def request(self) -> Request:
        return self.requests[0]


async def prepare(
    prompt: Prompt | NoPrompt,
    names: Sequence[str],
    options: Mapping[str, Any],
    find: FindModels,
    *,
    session: Request | None = None,
    toolbox: str | None = None,
    may_embed: bool = False,
    remember: Remember | None = None,
) -> Prepared:
    """Check the options, read the attachments, and look the models up.

    Args:
        names: The models, as the user named them.
        find: Looks them up, on the server or on every host.
        session: The request of a session. The options are laid over its own.
        toolbox: The name under which the caller will keep the tools, if any are given.
        may_embed: Whether the models may be embedding models.
        remember: Has what the attachments were converted to before.
    """
    prompt = as_messages(prompt)
    given = check_options(options, PROMPT_OPTIONS)
    named_options = list(given)
    files = given.pop("files", [])
    images = given.pop("images", [])
    if not isinstance(prompt, str | list | tuple | NoPrompt):
        raise InvalidInputError(
            f"The prompt cannot be {prompt!r:.60}.", "Pass text, or a list of messages."
        )
    if files or images or isinstance(prompt, list | tuple):
        if session and session.generation.line_numbers:
            given.setdefault("line_numbers", True)
        messages, paths = await asyncio.to_thread(_read, prompt, files, images, given, remember)
    else:
        messages, paths = _bare(prompt), []
    check_size(check_text("system_prompt", given.get("system_prompt", "")))
    request, objects = with_options(session or Request(""), given, toolbox)
    request = request.with_messages(*messages)
    found = await find(names)
    if may_embed and any(each.model.type == "embedding" for each in found):
        requests = [_for_embedding(request, each, named_options) for each in found]
    else:
        requests = [for_model(request, each) for each in found]
    for place, (name, (model, _)) in enumerate(zip(names, found, strict=False)):
        if name.lower() == model.selected_variant:  # its key may come to stand for another
            requests[place] = replace(requests[place], quantization=model.quantization)
    return Prepared(requests, [each.model for each in found], objects, paths)


def require_vision(model: Model, messages: Sequence[Message]) -> None:
    if not model.vision and any(message.images for message in messages):
        raise needs_vision(messages, model.key)


def with_options(
    request: Request, given: dict[str, Any], toolbox: str | None
) -> tuple[Request, LocalObjects]:
    """The request with the options set, in the form in which they are stored."""
    if not given:
        return request, LocalObjects()
    objects, local, guidance = LocalObjects(), request.local, request.guidance
    if "schema" in given:
        from lmstudio_ops._inputs.schemas import json_schema, stricter_schema

        cls = given["schema"] if is_annotation(given["schema"]) else None
        given["schema"] = json_schema(given["schema"])
        objects = objects._replace(schema_class=cls)
        local = replace(local, schema_class=class_name(cls) if cls else None)
        guidance = replace(guidance, schema=stricter_schema(cls) if cls else None)
    if given.get("tools"):
        from lmstudio_ops._inputs.tools import describe_tools

        objects = objects._replace(tools=describe_tools(given["tools"]))
        given["tools"] = [tool.spec for tool in objects.tools]
        local = replace(local, toolbox=toolbox)
        guidance = replace(guidance, tools=tuple(tool.stricter_spec for tool in objects.tools))
    elif "tools" in given:
        guidance = replace(guidance, tools=())
    generation: dict[str, Any] = {}
    placement: dict[str, Any] = {}
    for name, value in given.items():
        group = placement if name in Placement.__struct_fields__ else generation
        group[name] = tuple(value) if isinstance(value, list) else value
    for name in ("confidence", "line_numbers"):
        if generation.get(name) is False:  # which is the same request as without it
            generation[name] = None
    request = replace(
        request,
        generation=replace(request.generation, **generation),
        placement=replace(request.placement, **placement),
        local=local,
        guidance=guidance,
    )
    _check_choices(request.generation)
    return request, objects


def _check_choices(generation: Generation) -> None:
    if generation.choices and generation.schema is not None:
        cause = "Both " + option("choices") + " and " + option("schema") + " were given."
        raise InvalidInputError(cause, "Pass one of them.")
    if generation.confidence and not generation.choices:
        cause = option("confidence") + " is the probability of one of the " + option("choices")
        raise InvalidInputError(cause + ".", "Pass those too.")


def _read(
    prompt: Prompt | NoPrompt,
    files: list[Any],
    images: list[Any],
    given: dict[str, Any],
    remember: Remember | None,
) -> tuple[Sequence[Message], list[Path]]:
    """The messages with their attachments, and the paths of those."""
    from lmstudio_ops._inputs.folders import named_files

    named = named_files(files)
    pictures = [
        each for one in images for each in ([one] if is_inline(one) else named_files([one]))
    ]
    paths = [each.path for each in named + pictures if not is_inline(each)]
    text = prompt if isinstance(prompt, str) else ""
    message = read_message(text, named, pictures, remember, numbered=given.get("line_numbers"))
    if isinstance(prompt, str | NoPrompt):
        return [message], paths
    return _read_list(cast(Sequence[Any], prompt), message, given), paths


def _read_list(
    prompt: Sequence[Any], attached: Message, given: dict[str, Any]
) -> Sequence[Message]:
    """The messages of a prompt that is a list. Its system prompt goes into the `given` options."""
    from lmstudio_ops._inputs.chat_messages import read_prompt

    system_prompt, messages = read_prompt(prompt)
    if system_prompt is not None:
        if "system_prompt" in given:
            raise two_system_prompts()
        given["system_prompt"] = system_prompt
    messages = with_attachments(messages, attached)
    if is_blank(messages[-1]):
        raise InvalidInputError("The last message is empty.", "Pass some text.")
    check_size(size_of(*messages))
    return messages


def _bare(prompt: str | NoPrompt) -> Sequence[Message]:
    if prompt is NoPrompt.YET:
        return []
    if not prompt.strip():
        raise InvalidInputError("The prompt is empty.", "Pass some text.")
    return [read_message(prompt)]


def _for_embedding(request: Request, found: FoundModel, options: Sequence[str]) -> Request:
    model = found.model
    if model.type != "embedding":
        raise InvalidInputError(
            f"{model.key} answers prompts, and another of the models embeds.",
            "Start a batch for each kind.",
        )
    for name in options:
        if name not in Placement.__struct_fields__:
            cause = f"{model.key} is an embedding model, which takes no " + option(name) + "."
            raise InvalidInputError(cause, "Leave it out.")
    return _placed(request, found)


def for_model(request: Request, found: FoundModel) -> Request:
    """The request for this model, or an error that says why the model cannot take it."""
    model = found.model
    if model.type == "embedding":
        raise InvalidInputError(
            f"{model.key} is an embedding model, and cannot answer.",
            "Use it with " + call("embed") + ".",
        )
    require_vision(model, request.messages)
    _check_reasoning(request.generation.reasoning, model)
    engines.check_sampling(model, request.generation)
    route_for(request, model)
    return _placed(request, found)


def _placed(request: Request, found: FoundModel) -> Request:
    placement = request.placement
    if placement.context_length:
        check_load_options(found.model, {"context_length": placement.context_length})
    if found.instance:
        placement = replace(placement, instance=found.instance)
    return replace(request, model=found.model.key, placement=placement)


def _check_reasoning(setting: str | None, model: Model) -> None:
    """A model that lists no settings may think all the same, so it can be told not to."""
    if setting is None or setting in (model.reasoning or ("off",)):
        return
    if model.reasoning:
        advice = f"Pass one of {', '.join(model.reasoning)}."
    else:
        advice = "It does not reason, so leave " + option("reasoning") + " out."
    raise UnsupportedError(f"{model.key} has no reasoning setting {setting!r:.40}.", advice)
