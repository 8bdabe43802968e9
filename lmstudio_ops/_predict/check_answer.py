"""Whether what a model wrote is an answer."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import attrs
import msgspec

from lmstudio_ops._values.errors import BadAnswerError, restated
from lmstudio_ops._values.models import Model
from lmstudio_ops._values.options import Generation
from lmstudio_ops._values.replies import NEARLY_FULL, Reply
from lmstudio_ops._values.wording import (
    either,
    keyword,
    option,
    sentences,
)
from lmstudio_ops._wire import engines
from lmstudio_ops._wire.rounds import RoundResult, Target

_CAP = option("max_output_tokens")
_RAISE_CAP = either("Raise " + _CAP, "Try again")
_FENCED = re.compile(r"(`{3,})(?:json)?(.*)\1", re.DOTALL | re.IGNORECASE)
_GARBLES = "LM Studio is reported to garble the answers of gpt-oss under a schema."


class EmptyAnswerError(BadAnswerError):
    """The model stopped by itself with nothing written, as a sick engine does for any prompt."""


def check_answer(
    written: Reply,
    last: str,
    ending: RoundResult,
    parse: Callable[[str], Any] | None,
    target: Target,
    generation: Generation,
) -> Reply:
    """The finished reply, or an error that says why there is none.

    Args:
        written: All that the model wrote.
        last: The text of the last round.
        parse: Checks the text against the schema, if there is one.
    """
    stats, context_length = ending.stats, target.instance.context_length
    used = (stats.prompt_tokens or 0) + (stats.output_tokens or 0) or None
    capped, parsed = ending.stopped_by == "cap", None
    if parse and not last.strip() and not capped:
        # Some reasoning models put their JSON where their thoughts go.
        with suppress(BadAnswerError):
            parsed = parse(unfenced(written.reasoning))
            last = unfenced(written.reasoning)
            written = attrs.evolve(written, answer=last, reasoning="")
    elif parse and last.strip():
        if capped:
            raise BadAnswerError(
                "The answer was cut off by " + _CAP + ", so its JSON may be incomplete.",
                _RAISE_CAP + ".",
                answer=written.answer,
            )
        written = attrs.evolve(written, answer=written.answer.removesuffix(last) + unfenced(last))
        parsed = _parse_for(target.model, parse, unfenced(last))
    if not last.strip():
        if written.reasoning and ending.is_at_stop_string:
            cause = "One of the strings in " + option("stop") + " ended the model's thoughts."
            raise BadAnswerError(cause, "Leave it out, or turn the model's reasoning off.")
        raise _empty(written, capped)
    fraction = used / context_length if used and context_length else None
    warnings = engines.ignored_options(target.model, target.instance, generation)
    if generation.reasoning == "off" and written.reasoning.strip():
        warnings.append("The model thought although its reasoning was turned off.")
    if parse and engines.garbles_schemas(target.model):
        warnings.append(_GARBLES)
    if fraction and fraction >= NEARLY_FULL:
        warnings.append(f"The context is {fraction:.0%} full ({used} of {context_length} tokens).")
    return Reply(
        model=written.model,
        answer=written.answer,
        reasoning=written.reasoning,
        tool_calls=written.tool_calls,
        parsed=parsed,
        truncated=capped,
        stats=stats,
        context_used_tokens=used,
        context_length=context_length,
        context_fraction=fraction,
        warning=" ".join(warnings) or None,
    )


def unfenced(text: str) -> str:
    """The text without a code fence around all of it."""
    fenced = _FENCED.fullmatch(text.strip())
    return fenced[2].strip() if fenced else text


def is_json(text: str) -> bool:
    try:
        msgspec.json.decode(unfenced(text))
    except (msgspec.DecodeError, ValueError, RecursionError):
        return False
    return True


def _parse_for(model: Model, parse: Callable[[str], Any], text: str) -> Any:
    try:
        return parse(text)
    except BadAnswerError as error:
        if engines.garbles_schemas(model):
            raise restated(error, advice=sentences(_GARBLES, "Use another model.")) from None
        raise


def _empty(written: Reply, capped: bool) -> BadAnswerError:
    if capped and written.reasoning:
        return BadAnswerError(
            "The model spent its whole " + _CAP + " on reasoning, and gave no answer.",
            _RAISE_CAP + either(", or pass " + keyword("reasoning", "off"), "") + ".",
        )
    cause = "The model's answer is empty."
    if capped:
        return BadAnswerError(cause, _RAISE_CAP + ".", answer=written.answer)
    return EmptyAnswerError(cause, "Try again, or reword the prompt.", answer=written.answer)
