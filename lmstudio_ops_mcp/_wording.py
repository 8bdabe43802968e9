"""The library's messages in an agent's terms: tools for calls, and only arguments that it has."""

import json
from collections.abc import Container, Mapping
from typing import Any

import lmstudio_ops as ops

HOW_TO_ALLOW = "The user can allow a folder by starting this MCP server with --allow FOLDER."
_MAX_CHARACTERS = 1500

TOOL_FOR_CALL = {
    "batches.cancel": "batch_cancel",
    "batches.export": "`lmstudio-ops batches export` in the user's shell",
    "batches.list": "batch_status",
    "batches.results": "batch_status",
    "batches.retry_failed": "batch_start with retry_failed=true",
    "batches.start": "batch_start",
    "downloads.list": "server_status",
    "downloads.search": "search_models",
    "downloads.start": "download_model",
    "embed": "embed",
    "models.list": "list_models",
    "models.load": "load_model",
    "models.unload": "unload_model",
    "models.use": "`lmstudio-ops models use` in the user's shell",
    "server.start": "server_start",
    "sessions.compact": "session_compact",
    "sessions.list": "session_get",
    "store.move": "`lmstudio-ops store move` in the user's shell",
    "tasks.cancel": "task_cancel",
    "tasks.list": "task_status",
    "tasks.resume": "task_start",
}
_PHRASES = {
    "python": "",
    "allow a folder": HOW_TO_ALLOW,
    "attach as a row": "pass it in files, or ",
    "commands": "have the user correct this MCP server's --command",
    "go on in a folder": "To have it begin anew with a larger max_steps or max_minutes, use ",
    "instance": "instance_id",
    "session": "session_id",
    "token": "have the user set LM_API_TOKEN for this MCP server",
    "url": "--url",
}


class ForAgent(ops.Vocabulary):
    """Spells messages for an agent that would call a tool with these arguments again."""

    def __init__(self, arguments: Container[str] = ()) -> None:
        self._arguments = arguments

    def call(self, name: str, arguments: Mapping[str, Any]) -> str | None:
        tool = TOOL_FOR_CALL.get(name)
        if tool is None or not arguments:
            return tool
        return f"{tool} with {' and '.join(_argument(*each) for each in arguments.items())}"

    def option(self, name: str, value: Any) -> str | None:
        return _argument(name, value) if name in self._arguments else None

    def phrase(self, name: str) -> str | None:
        return _PHRASES.get(name)

    def error(self, *sentences: str) -> str:
        """An error's message, without its middle if it is very long. The advice is at the end."""
        message = " ".join(self.reword(each) for each in sentences if each)
        excess, half = len(message) - _MAX_CHARACTERS, _MAX_CHARACTERS // 2
        if excess > 0:
            message = f"{message[:half]} [{excess:,} characters left out] {message[-half:]}"
        return message.encode(errors="replace").decode()  # a file's name need not be valid Unicode


def _argument(name: str, value: Any) -> str:
    return name if value is None else f"{name}={json.dumps(value)}"
