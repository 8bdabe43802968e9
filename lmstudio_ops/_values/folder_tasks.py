"""What a task in a folder is given, and what it has done so far."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

import msgspec

from lmstudio_ops._values.replies import FileChange
from lmstudio_ops._values.requests import Message


class Commands(msgspec.Struct, frozen=True):
    """The commands that a task may run, as they were found by the process that started it.

    Attributes:
        prefixes: The words with which each must begin.
        programs: The file that each first word stands for, unless it is one of the folder's.
        path: The `PATH` of a command.
        readable: What they may read of the places that are `private`.
        sandbox: The sandbox's program, and `sandbox_path` the `PATH` that it needs.
    """

    prefixes: tuple[tuple[str, ...], ...]
    programs: dict[str, str]
    path: str
    private: tuple[str, ...]
    readable: tuple[str, ...]
    sandbox: str
    sandbox_path: str


class FolderSpec(msgspec.Struct, frozen=True):
    """All that a task in a folder was started with, apart from its request.

    Attributes:
        copy: The name of its private copy, if it has one.
        prefix: The way to the folder from the top of its git repository, if it is below that.
    """

    folder: str
    edit: bool
    max_steps: int
    max_minutes: float
    commands: Commands | None = None
    copy: str | None = None
    prefix: str = ""


class Content(NamedTuple):
    """A file as it stands in the private copy."""

    data: bytes
    is_executable: bool = False


Edits: TypeAlias = dict[str, Content | None]
"""The files that differ from the user's, by path. `None` stands for one that was deleted."""


class Patch(NamedTuple):
    """Edits in the form that `git apply` takes, with a summary."""

    text: str
    changes: tuple[FileChange, ...]


class Step(msgspec.Struct, frozen=True):
    """One answer of the model, with the calls that it made and their results."""

    message: Message
    output_tokens: int = 0
    prompt_tokens: int = 0
    edits: tuple[bool, ...] = ()  # whether each call changed a file


class Progress(msgspec.Struct):
    """How far a task in a folder has come.

    Attributes:
        first_step: Where it was last resumed. Its limits count from there, as do its `seconds`.
        exit_codes: The last one of each command.
        outdated: The commands since whose last run the model has changed a file.
    """

    first_step: int = 0
    seconds: float = 0
    exit_codes: dict[str, int] = {}
    outdated: set[str] = set()
    changes: tuple[FileChange, ...] = ()
