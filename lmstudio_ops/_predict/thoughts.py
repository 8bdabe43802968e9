"""Keeping a model's thoughts out of its answer, where LM Studio has not."""

from __future__ import annotations

import re

from lmstudio_ops._predict.check_answer import is_json
from lmstudio_ops._values.events import Event, ReasoningDelta, TextDelta
from lmstudio_ops._wire.rounds import Emit

_OPENING, _CLOSING = "<think>", "</think>"
_INTERNAL = r"__LM_STUDIO_INTERNAL_LSEP_SYNTHETIC_REASONING_END_[0-9a-f]+__"
_INTERNAL_MARK = re.compile(_INTERNAL)
END_MARK = re.compile(f"{_CLOSING}|{_INTERNAL}")
_BLANK_LINES = re.compile(r"\A\s*\n")
_QUOTES = tuple("`'\"\u2018\u201c(")


class ThoughtFilter:
    """Passes on the events of one round, without what stands between thoughts and answer.

    Args:
        may_think: Blank lines before the answer are the template's even if no thoughts come.
        opened: The template has opened the thoughts. Text is then held back until it is known
            to be thoughts or answer.
    """

    def __init__(self, emit: Emit, *, may_think: bool, opened: bool) -> None:
        self._emit, self._may_think, self._opened = emit, may_think, opened
        self._held: list[str] = []
        self._answering = False
        self.thought = False

    def emit(self, event: Event) -> None:
        if isinstance(event, TextDelta) and not self._answering:
            self._before_answer(event.text)
        elif isinstance(event, ReasoningDelta):
            self._think(_INTERNAL_MARK.sub("", event.text))
        else:
            self._emit(event)

    def finish(self) -> None:
        """Pass on as answer what is still held back."""
        held, self._held = "".join(self._held), []
        if held:
            self._emit(TextDelta(held))

    def _think(self, text: str) -> None:
        self.thought = True
        if text:
            self._emit(ReasoningDelta(text))

    def _before_answer(self, piece: str) -> None:
        self._held.append(piece)
        may_be_thinking = self._opened and not self.thought
        if not piece.strip() or (may_be_thinking and ">" not in piece):
            return
        text = "".join(self._held)
        if may_be_thinking:
            thoughts, mark, text = text.partition(_CLOSING)
            if not mark:
                return
            self._think(thoughts)
        elif _INTERNAL_MARK.match(text.lstrip()):
            self._think("")
            text = _INTERNAL_MARK.sub("", text, count=1)
        if self.thought or self._may_think:
            text = _BLANK_LINES.sub("", text)
        self._held = [text]
        if text.strip():
            self._answering = True
            self.finish()


def split(text: str, *, thought_apart: bool) -> tuple[str, str] | None:
    """The thoughts and the answer, if the text is both. One that talks about the tags is not.

    Args:
        thought_apart: Thoughts have come separately, so a tag after some text is part of that.
    """
    mark = END_MARK.search(text)
    if mark is None or is_json(text):
        return None
    before = text[: mark.start()]
    after = text[mark.end() :]
    thoughts = before.lstrip().removeprefix(_OPENING)
    if before.endswith(_QUOTES) or before.count("```") % 2 or not after.strip():
        return None
    if mark[0] == _CLOSING:
        if _OPENING in thoughts or (thought_apart and thoughts):
            return None
        ends_line = re.match(r"[ \t]*\r?\n", after)
        joins_words = not before.endswith(" ") and re.match(r"[\w{\[]", after)
        if not (ends_line or joins_words):
            return None
    return thoughts.strip(), _BLANK_LINES.sub("", after)


def split_opened(text: str) -> tuple[str, str]:
    """The thoughts and any answer, of a text that is known to begin with thoughts."""
    marks = list(END_MARK.finditer(text))
    unquoted = [mark for mark in marks if not text.endswith(_QUOTES, 0, mark.start())] or marks
    start, end = unquoted[0].span() if marks else (len(text), len(text))
    return text[:start].lstrip().removeprefix(_OPENING).strip(), _BLANK_LINES.sub("", text[end:])


def split_before_json(text: str) -> tuple[str, str] | None:
    """Under a schema, whatever leads up to a mark and JSON is thoughts."""
    thoughts, answer = split_opened(text)
    return (thoughts, answer) if is_json(answer) and not is_json(text) else None
