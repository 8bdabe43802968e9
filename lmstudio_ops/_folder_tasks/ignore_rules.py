"""Which files git ignores. The folder need not be a repository, and git need not be installed."""

from __future__ import annotations

import functools
import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern


class _Rule(NamedTuple):
    """A line of a .gitignore. One that begins with "!" takes an earlier one back."""

    pattern: re.Pattern[str]
    ignores: bool
    is_for_folders: bool


def repository_of(folder: Path) -> Path | None:
    """The top of the git repository that a folder is in."""
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)


class IgnoreRules:
    """The rules that hold in a folder: its own, its repository's and the user's."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._top = folder, repository_of(folder) or folder
        self._rules_in = functools.cache(lambda each: _read(each / ".gitignore"))
        self._general = [_read(self._top / ".git" / "info" / "exclude"), _read(_users_file())]
        below_top = [each for each in (folder, *folder.parents) if self._top in each.parents]
        if any(self._matches(each, is_folder=True) for each in below_top):
            self._top = folder  # the user has named it, so it is no part of that repository
            del self._general[0]

    def ignores(self, name: str, *, is_folder: bool) -> bool:
        """Whether a path from the folder is ignored, given that its parents are not."""
        return self._matches(self._folder / name, is_folder=is_folder)

    def _matches(self, path: Path, *, is_folder: bool) -> bool:
        depth = len(path.parts) - len(self._top.parts)
        nearest_first = [(self._rules_in(each), each) for each in path.parents[:depth]]
        for rules, start in nearest_first + [(each, self._top) for each in self._general]:
            name = "/".join(path.parts[len(start.parts) :]) if rules else ""
            for rule in reversed(rules):
                found = rule.pattern.search(name) if is_folder or not rule.is_for_folders else None
                if found and not found.lastindex:  # else it has matched only a folder above
                    return rule.ignores
        return False


def _users_file() -> Path:
    """The user's own rules. No setting of the repository is read, for it may be a stranger's."""
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", "config", "--global", "--includes", "--path", "core.excludesFile"]
        named = subprocess.check_output(
            command,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd=Path.home(),
            timeout=10,
        )
        return Path(os.fsdecode(named.strip()))
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git", "ignore")


def _read(file: Path) -> list[_Rule]:
    rules = []
    if os.path.isfile(file):  # noqa: PTH113 (Path's can raise)
        for line in file.read_text("utf-8-sig", "surrogateescape").splitlines():
            is_for_folders = line.rstrip(" ").endswith("/")
            with suppress(ValueError):  # git passes over a line that makes no sense
                parsed = GitIgnoreSpecPattern(line.rstrip(" ")[:-1] if is_for_folders else line)
                if parsed.regex:
                    rules.append(_Rule(parsed.regex, bool(parsed.include), is_for_folders))
    return rules
