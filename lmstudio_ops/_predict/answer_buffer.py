"""A prediction's answer as it grows."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from lmstudio_ops._store.attempts import Piece
from lmstudio_ops._values.events import (
    Event,
    LoadProgress,
    PromptProgress,
    ReasoningDelta,
    TextDelta,
)
from lmstudio_ops._values.replies import Phase, Reply, ToolCall


class Mark(NamedTuple):
    """How many pieces an answer had when one of its rounds began."""

    answer: int
    reasoning: int
    is_after_call: bool


class AnswerBuffer:
    """Collects the events of one prediction, and knows which of them have yet to be stored.

    Args:
        listener: Gets every event. What it has seen cannot be taken back by a new try.
        on_change: Called at the first change since the last `saved`.
        on_call: Stores that a tool is being called. A call of our own waits for its result.
    """

    def __init__(
        self,
        model: str,
        *,
        listener: Callable[[Event], None] | None = None,
        on_change: Callable[[], None] | None = None,
        on_call: Callable[[Sequence[ToolCall]], Awaitable[None]] | None = None,
    ) -> None:
        self.model = model
        self.phase: Phase = "queued"
        self.answer: list[str] = []
        self.reasoning: list[str] = []
        self.tool_calls: list[ToolCall] = []
        self.tokens = 0  # pieces of text, of which most are one token, over all tries
        self.changed = False
        self._listener, self._on_change = listener, on_change
        self._on_call = on_call
        self._storing_call: Awaitable[None] | None = None
        self._saved_answer = self._saved_reasoning = 0
        self._restarted = self._calls_changed = self._after_call = False

    @property
    def began(self) -> bool:
        return bool(self.answer or self.reasoning)

    @property
    def can_restart(self) -> bool:
        """Whether a new try would neither repeat a tool's action nor take back text."""
        return not self.tool_calls and not (self._listener and self.began)

    @property
    def is_streamed(self) -> bool:
        return self._listener is not None

    @property
    def length(self) -> int:
        """How many pieces and calls have come."""
        return len(self.answer) + len(self.reasoning) + len(self.tool_calls)

    def emit(self, event: Event) -> None:
        stored = True
        if isinstance(event, TextDelta):
            if self._after_call:  # a paragraph of its own, apart from what led up to the call
                self._after_call = False
                if self.answer:
                    event = TextDelta(f"\n\n{event.text}")
            self.answer.append(event.text)
            self.phase = "answering"
            self.tokens += 1
        elif isinstance(event, ReasoningDelta):
            self.reasoning.append(event.text)
            self.phase = "thinking"
            self.tokens += 1
        elif isinstance(event, PromptProgress | LoadProgress):
            self.set_phase("loading" if isinstance(event, LoadProgress) else "reading the prompt")
            stored = False  # only its phase is, so each further step is no change
        elif isinstance(event, ToolCall):
            if event.result is not None:
                self.tool_calls.pop()
            self.tool_calls.append(event)
            self.phase = "calling tools"
            self._calls_changed = self._after_call = True
            if self._on_call and not self._storing_call:
                self._storing_call = self._on_call(self.tool_calls)
        if self._listener:
            self._listener(event)
        if stored and not self.changed:
            self._mark_changed()

    async def until_call_is_stored(self) -> None:
        if self._storing_call:
            await self._storing_call

    def report_load(self, fraction: float) -> None:
        self.emit(LoadProgress(fraction))

    def set_phase(self, phase: Phase) -> None:
        if phase != self.phase:
            self.phase = phase
            self._mark_changed()

    def restart(self) -> None:
        self.answer, self.reasoning = [], []
        self._saved_answer = self._saved_reasoning = 0
        self._restarted = True
        self.phase = "queued"
        self._mark_changed()

    def mark(self) -> Mark:
        return Mark(len(self.answer), len(self.reasoning), self._after_call)

    def rewind(self, mark: Mark) -> None:
        """Drop the text that has come since, and keep the calls."""
        answer, reasoning = self.answer[: mark.answer], self.reasoning[: mark.reasoning]
        self.restart()
        self.answer, self.reasoning, self._after_call = answer, reasoning, mark.is_after_call

    def take_back(self, start: int, thoughts: str, answer: str) -> None:
        """Put thoughts and an answer in the place of the answer's pieces from `start` on."""
        kept, reasoning, phase = self.answer[:start], self.reasoning, self.phase
        self.restart()
        self.answer, self.reasoning, self.phase = kept, [*reasoning, thoughts], phase
        if answer:
            self.answer.append(f"\n\n{answer}" if kept else answer)

    def so_far(self) -> Reply:
        return Reply(
            model=self.model,
            answer="".join(self.answer),
            reasoning="".join(self.reasoning),
            tool_calls=tuple(self.tool_calls),
        )

    def unsaved(self) -> Piece:
        calls = Reply(model=self.model, tool_calls=tuple(self.tool_calls))
        return Piece(
            self.phase,
            "".join(self.answer[self._saved_answer :]),
            "".join(self.reasoning[self._saved_reasoning :]),
            self.tokens,
            self._restarted,
            calls if self._calls_changed else None,
        )

    def saved(self) -> None:
        self._saved_answer = len(self.answer)
        self._saved_reasoning = len(self.reasoning)
        self.changed = self._restarted = self._calls_changed = False

    def _mark_changed(self) -> None:
        self.changed = True
        if self._on_change:
            self._on_change()
