"""Finding a table's header below any titles, and naming its columns. Text and workbooks alike."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import attrs

from lmstudio_ops._inputs.columns import claim, fold, listed
from lmstudio_ops._values.errors import InvalidInputError

HEADER_SEARCH_ROWS = 50


@attrs.frozen
class Candidate:
    """A row that may be the header. In a text file, that is when it is split at `separator`."""

    separator: str
    line: int
    cells: list[str]
    filled: int
    matches: int


class Columns:
    """The names in a header. A column past its last name is kept wherever it is filled."""

    def __init__(self, cells: Sequence[str], width: int, path: Path, fields: Sequence[str]) -> None:
        named = [cell.strip() for cell in cells]
        while len(named) > 1 and not named[-1]:
            named.pop()
        self.names = _distinct(named, path, fields)
        taken = set(map(fold, self.names))
        self._spare = [claim(f"column_{n + 1}", taken) for n in range(len(self.names), width)]

    def row(self, cells: Sequence[Any]) -> dict[str, Any]:
        row = dict(zip(self.names, cells, strict=False))
        if self._spare:
            unnamed = zip(self._spare, cells[len(self.names) :], strict=False)
            row.update((name, cell) for name, cell in unnamed if str(cell).strip())
        return row


def first_rows(
    rows: Iterable[tuple[int, list[str]]], fields: Sequence[str], separator: str = ""
) -> list[Candidate]:
    """The first filled rows, of those that are given with their line numbers."""
    wanted = set(map(fold, fields))

    def candidate(line: int, cells: list[str]) -> Candidate:
        cells = [cell[:1000] for cell in cells]  # only names matter, and a cell can be megabytes
        names = [name for name in (fold(_unquoted(cell)) for cell in cells) if name]
        return Candidate(separator, line, cells, len(names), len(wanted & set(names)))

    every = (candidate(line, cells) for line, cells in rows)
    return list(islice((row for row in every if row.filled), HEADER_SEARCH_ROWS))


def choose_header(readings: Sequence[list[Candidate]], path: Path) -> Candidate:
    """The header, among the first rows of each way to read the file."""

    def merit(rows: list[Candidate]) -> tuple[int, ...]:
        row = _below_titles(rows)
        is_even = all(len(other.cells) == len(row.cells) for other in rows if other.line > row.line)
        # The earlier row wins, since the wrong separator can cut a field's name out of the data.
        return row.matches, row.filled > 1, -row.line, is_even, row.filled

    header = _below_titles(max(readings, key=merit))
    if not header.matches:
        for row in (row for rows in readings for row in rows if row.matches):
            # It may as well be data that happens to equal a field, so it is not taken on trust.
            raise InvalidInputError(
                f"The header of {path} seems to be line {header.line}, with the columns "
                f"{listed(header.cells)}, but the template's fields are on line {row.line}.",
                f"Correct the fields, or delete what is above line {row.line} if it is the header.",
            )
    return header


def _unquoted(cell: str) -> str:
    """A cell without the quotes that the csv module leaves on it after a space."""
    return cell[2:-1] if cell.startswith(' "') and cell.endswith('"') else cell


def _below_titles(rows: list[Candidate]) -> Candidate:
    """The first row that has the template's fields and only titles above it."""
    candidates = []
    widest = 0
    for index, row in enumerate(rows):
        if row.matches and (row.filled > widest or (widest == 1 and _is_set_apart(rows, index))):
            candidates.append(index)
        if not row.cells[0].startswith("#") or row.matches:
            widest = max(widest, row.filled)
    if candidates:
        best = max(candidates, key=lambda index: rows[index].matches)
        # A title can be the very word that a column is called.
        if rows[best].filled == 1 and rows[best].cells[0].strip() and best + 1 in candidates:
            below = rows[best + 1]
            if below.filled > 1 and {len(r.cells) for r in rows[best + 2 :]} == {len(below.cells)}:
                return below
        return rows[best]

    # Without the fields to go by, only what is plainly a title is passed over.
    for row, below in pairwise(rows):
        alone = row.filled == 1 and row.cells[0].strip() and below.filled > 1
        padded_or_apart = len(row.cells) > 1 or below.line > row.line + 1
        if not (row.cells[0].startswith("# ") or (alone and padded_or_apart)):
            return attrs.evolve(row, matches=0)
    return attrs.evolve(rows[-1], matches=0)


def _is_set_apart(rows: list[Candidate], index: int) -> bool:
    """Whether an empty line divides a row from a few above it, and does not divide all rows."""
    gaps = [below.line > above.line + 1 for above, below in pairwise(rows[index - 1 :])]
    return 0 < index <= 3 and gaps[0] and (len(gaps) == 1 or not all(gaps))


def _distinct(cells: list[str], path: Path, fields: Sequence[str]) -> list[str]:
    """A distinct name for each column, so that no cell is lost."""
    needed = set(map(fold, fields))
    taken = set(map(fold, cells))
    names: dict[str, None] = {}
    for number, cell in enumerate(cells, 1):
        if cell in names and fold(cell) in needed:
            raise InvalidInputError(
                f"{path} has two columns named {cell!r}.", "Rename the one that you do not mean."
            )
        name = cell
        if not cell or cell in names:
            name = claim(cell or f"column_{number}", taken)
        names[name] = None
    return list(names)
