"""What a batch's `template` may be: text, a list of messages, or several of those by name."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeAlias

import msgspec

from lmstudio_ops._inputs.templates import Template
from lmstudio_ops._values.cells import Tagged, untagged
from lmstudio_ops._values.checks import builtin
from lmstudio_ops._values.errors import InvalidInputError

MAX_TEMPLATES = 1000
Cells: TypeAlias = Mapping[str, Any]
_KINDS = "Pass text such as 'Classify: {text}', a list of messages, or a mapping of name to either."


class PromptTemplate:
    """One prompt with fields. Its messages are checked once they are filled.

    Attributes:
        texts: Each of its texts, apart from the system's.
        system_texts: The system's.
    """

    def __init__(self, given: Any) -> None:
        self.texts: list[Template] = []
        self.system_texts: list[Template] = []
        self._form: Template | list[Any]
        if isinstance(given, str):
            self._form = Template(builtin(given))
            self.texts.append(self._form)
        elif isinstance(given, list | tuple) and all(isinstance(m, Mapping) for m in given):
            self._form = [self._message(message) for message in given]
        else:
            raise InvalidInputError(f"The template cannot be {given!r:.60}.", _KINDS)

    def fill(self, row: Cells, number: int) -> str | list[Any]:
        """A row's prompt, as text or as messages in OpenAI's form."""
        if not isinstance(self._form, Template):
            return _filled(self._form, row, number)  # type: ignore[no-any-return]
        return messages_in(self._form.whole_cell(row, number)) or self._form.render(row, number)

    def _message(self, message: Cells) -> dict[str, Any]:
        is_system = message.get("role") in ("system", "developer")
        texts = self.system_texts if is_system else self.texts

        def compiled(node: Any) -> Any:
            if isinstance(node, str):
                texts.append(Template(node))
                return texts[-1]
            if isinstance(node, list | tuple):
                return list(map(compiled, node))
            if not isinstance(node, Mapping):
                return node
            holding_text = node.keys() & {"content", "text", "image_url", "url"}
            return {**node, **{key: compiled(node[key]) for key in holding_text}}

        return dict(compiled(message))


def read_templates(given: Any) -> dict[str | None, PromptTemplate]:
    """The templates by name. A lone one has none."""
    if not isinstance(given, Mapping):
        return {None: PromptTemplate(given)}
    if given.keys() == {"role", "content"}:
        raise InvalidInputError("The template is one message.", "Put it in a list.")
    if not 0 < len(given) <= MAX_TEMPLATES:
        cause = f"There are {len(given):,} templates."
        raise InvalidInputError(cause, f"Pass from 1 to {MAX_TEMPLATES:,}.")
    for name in given:
        if not (isinstance(name, str) and name and name.isprintable()):
            raise InvalidInputError(f"A template cannot be named {name!r:.60}.", "Use a word.")
    return {builtin(name): PromptTemplate(template) for name, template in given.items()}


def _filled(node: Any, row: Cells, number: int, *, is_image: bool = False) -> Any:
    if isinstance(node, Template):
        cell = node.whole_cell(row, number) if is_image else None
        return cell.value() if isinstance(cell, Tagged) else node.render(row, number)
    if isinstance(node, list):
        parts = [_filled(item, row, number) for item in node]
        return [part for part in parts if not _is_missing_image(part)]
    if isinstance(node, dict):
        return {
            key: _filled(item, row, number, is_image=key in ("image_url", "url"))
            for key, item in node.items()
        }
    return node


def _is_missing_image(part: Any) -> bool:
    image = part.get("image_url") if isinstance(part, dict) else None
    return (image.get("url") if isinstance(image, dict) else image) == ""


def messages_in(cell: Any) -> list[Any] | None:
    """The messages in a cell, which in a CSV file are JSON."""
    if isinstance(cell, str) and cell.lstrip().startswith("[") and '"role"' in cell:
        with suppress(msgspec.DecodeError, RecursionError):
            cell = msgspec.json.decode(cell)
    if isinstance(cell, list) and all(isinstance(m, dict) and "role" in m for m in cell):
        return list(map(untagged, cell))
    return None
