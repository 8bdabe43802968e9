"""The commands that a task may run: finding them at its start, and the tool that runs one."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from lmstudio_ops._folder_tasks import installations, sandbox
from lmstudio_ops._folder_tasks.file_tools import Reader
from lmstudio_ops._folder_tasks.ignore_rules import repository_of
from lmstudio_ops._folder_tasks.tree import Entry, is_installation
from lmstudio_ops._values.errors import InvalidInputError, UnsupportedError
from lmstudio_ops._values.folder_tasks import Commands, Progress
from lmstudio_ops._values.wording import either, option, phrase

_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")
_SHELL_OPERATOR = re.compile(r"[;|&]+|\d?[<>]+(&\d|/dev/null)?")


def find_commands(
    given: Sequence[str], folder: Path, found: Sequence[Entry], store: Path
) -> Commands:
    """Look the commands up now, since the worker that runs them may have another `PATH`."""
    srt = sandbox.find()
    prefixes = tuple(map(_words, given))
    top = repository_of(folder) or folder
    dependencies = [folder / each.name for each in found if each.kind == "dependencies"]
    above = [each for each in folder.parents if each.is_relative_to(top)]
    dependencies += filter(
        is_installation, (p / n for p in above for n in (".venv", "node_modules"))
    )
    dependencies = [Path(os.path.realpath(each)) for each in dependencies]
    own_path = [each / name for each in dependencies for name in ("bin", ".bin")]
    search = _joined([*filter(Path.is_dir, own_path), *os.get_exec_path()])

    programs, readable = {}, {*dependencies, *installations.needed_by(srt, search)}
    for name in {prefix[0] for prefix in prefixes}:
        program = _program(name, folder, search)
        is_own = program.is_relative_to(folder) and "/" in name
        if not is_own:
            programs[name] = str(installations.as_seen_inside(program))
        readable |= installations.needed_by(program, search)
    helpers = [Path(each) for each in map(shutil.which, sandbox.HELPERS) if each]
    for helper in helpers:  # of which some run inside the sandbox
        readable |= installations.needed_by(helper, search)

    private = _private_places(top, store)
    # The folder's own files are read in the copy. Its originals lie beside what is hidden.
    readable = {Path(os.path.realpath(each)) for each in readable}
    readable = {
        each
        for each in readable
        if any(place in each.parents for place in private)
        and not any(place.is_relative_to(each) for place in private)
        and (not each.is_relative_to(folder) or any(map(each.is_relative_to, dependencies)))
    }
    return Commands(
        prefixes,
        programs,
        path=_joined([*search.split(os.pathsep), *_SYSTEM_PATH]),
        private=sandbox.literal_paths(private),
        readable=sandbox.literal_paths(readable),
        sandbox=str(srt),
        sandbox_path=_joined([*(helper.parent for helper in helpers), *_SYSTEM_PATH]),
    )


class CommandRunner:
    """The tool `run_command`, and the exit codes that it has seen."""

    def __init__(self, commands: Commands, place: Path, progress: Progress, reader: Reader) -> None:
        self._commands, self._place = commands, place
        self._progress, self._reader = progress, reader
        self.latest = ""  # the command that last ran

    @property
    def allowed(self) -> str:
        return ", ".join(f"`{shlex.join(prefix)}`" for prefix in self._commands.prefixes)

    async def run_command(self, command: str) -> str:
        """Run a command at the top of the project, and get its exit code and output."""
        words = _words(command)
        if not any(words[: len(prefix)] == prefix for prefix in self._commands.prefixes):
            raise InvalidInputError("That is not allowed.", f"Begin with one of: {self.allowed}.")
        program = self._commands.programs.get(words[0], words[0])
        code, output = await sandbox.run(
            self._commands, [program, *words[1:]], self._place, self._reader.page_characters
        )
        self.latest = shlex.join(words)
        self._progress.exit_codes[self.latest] = code
        self._progress.outdated.discard(self.latest)
        return f"Exit code {code}\n{output}"


def _words(command: str) -> tuple[str, ...]:
    try:
        words = tuple(shlex.split(command))
    except ValueError as error:
        raise InvalidInputError(f"{command!r:.80} is no command: {error}.", "Correct it.") from None
    if not words or "\0" in command or any(map(_SHELL_OPERATOR.fullmatch, words)):
        raise InvalidInputError(
            f"{command!r:.80} is not one plain command.",
            "There is no shell, so leave out pipes, redirections and &&.",
        )
    return words


def _program(name: str, folder: Path, search: str) -> Path:
    found = shutil.which(folder / os.path.expanduser(name) if "/" in name else name, path=search)  # noqa: PTH111
    if found is None:
        raise InvalidInputError(
            f"There is no program {name!r:.80}, in the folder's environment or on the PATH.",
            "Install it, or "
            + either("correct " + option("commands"), phrase("commands", "correct the command"))
            + ".",
        )
    return Path(os.path.normpath(found))


def _private_places(project: Path, store: Path) -> list[Path]:
    """Where a command reads nothing. A path that looks like a pattern stands for its parent."""
    places = []
    for place in (Path(os.path.realpath(each)) for each in (Path.home(), project, store)):
        plain = next(each for each in (place, *place.parents) if sandbox.literal_paths([each]))
        if plain == plain.parent or (plain != place and place == Path(os.path.realpath(store))):
            raise UnsupportedError(
                f"The sandbox cannot be set up for the path {place}.",
                "Use a folder whose path has none of [ ] * ?.",
            )
        places.append(plain)
    return places


def _joined(folders: Sequence[Path | str]) -> str:
    """A `PATH`. A relative entry would find whatever the model has written."""
    absolute = (str(folder) for folder in folders if Path(folder).is_absolute())
    return os.pathsep.join(dict.fromkeys(absolute))
