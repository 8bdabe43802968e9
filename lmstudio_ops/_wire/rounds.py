"""What a route gives back for one round of a prediction."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

import msgspec

from lmstudio_ops._values.events import Event
from lmstudio_ops._values.models import Instance, Model
from lmstudio_ops._values.replies import Stats, ToolCall
from lmstudio_ops._values.requests import Chain

Emit: TypeAlias = Callable[[Event], None]


class Target(NamedTuple):
    """The instance that is to answer, and its model."""

    model: Model
    instance: Instance


class Token(NamedTuple):
    """A token that was written, and the log-probabilities of the likeliest in its place."""

    text: str
    log_probability: float
    candidates: dict[str, float]


class RoundResult(msgspec.Struct, frozen=True):
    """How one round of a prediction ended. Its text has gone out as events."""

    stats: Stats
    stopped_by: Literal["model", "cap", "context"]
    requested: tuple[ToolCall, ...] = ()  # tools for us to run
    chain: Chain | None = None
    quantization: str | None = None  # of the model that answered
    as_written: str = ""  # with `requested`: the text with its thoughts and their tags
    tokens: tuple[Token, ...] = ()  # if their probabilities were asked for, and came

    @property
    def is_at_stop_string(self) -> bool:
        return self.stats.stop_reason == "stopStringFound"
