"""The cells of one sheet of a workbook, as they are shown."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any, BinaryIO

from lmstudio_ops._inputs.merged_cells import Merge, open_document_merges


class Sheet:
    """A sheet without the empty columns on its left.

    Attributes:
        merges: Its merged cells, with their columns counted as `rows` gives them.
    """

    def __init__(self, cells: Any, merges: Iterable[Merge]) -> None:
        self._cells, self.name = cells, str(cells.name)
        edge = _left_edge(cells)
        self.is_empty, self._edge = edge is None, edge or 0
        self.merges: list[Merge] = []
        if not self.is_empty:
            left = cells.start[1] + self._edge
            self.merges = [
                Merge(first, last, column - left, end - left)
                for first, last, column, end in merges
                if left <= column <= cells.end[1]
            ]

    def rows(self, *, with_errors: bool = False) -> Iterator[list[Any]]:
        """A cell that is merged downwards stands in each of its rows that has something else."""
        starting = defaultdict(list)
        for merge in self.merges:
            if merge.last_row > merge.first_row:
                starting[merge.first_row].append(merge)
        above: dict[Merge, Any] = {}
        for line, whole in enumerate(self._cells.iter_rows(preserve_errors=with_errors)):
            cells = list(map(_as_shown, whole[self._edge :]))
            if above and is_filled(cells):
                above = {merge: cell for merge, cell in above.items() if merge.last_row >= line}
                for merge, cell in above.items():
                    cells[merge.first_column] = cell
            for merge in starting.get(line, ()):
                above[merge] = cells[merge.first_column]
            yield cells

    def filled_rows(self, *, first: int = 0, with_errors: bool = False) -> Iterator[list[Any]]:
        return filter(is_filled, islice(self.rows(with_errors=with_errors), first, None))


class SheetLoader:
    """Loads the sheets of a workbook that calamine has opened from a file."""

    def __init__(self, calamine: Any, book: Any, file: BinaryIO) -> None:
        self._calamine, self._book, self._file = calamine, book, file

    def load(self, name: str) -> Sheet:
        try:
            cells = self._book.get_sheet_by_name(name, load_merged_cells=True)
        except self._calamine.MergedCellsNotSupported:
            cells = self._book.get_sheet_by_name(name, load_merged_cells=False)
            return Sheet(cells, self._unreported_merges.get(name, ()))
        ranges = cells.merged_cell_ranges or ()
        return Sheet(cells, (Merge(top, end, left, right) for (top, left), (end, right) in ranges))

    @cached_property
    def _unreported_merges(self) -> dict[str, list[Merge]]:
        return open_document_merges(self._file)


def is_filled(cells: list[Any]) -> bool:
    return any(str(cell).strip() for cell in cells)


def _left_edge(sheet: Any) -> int | None:
    """The first column that has something in it, if any has."""
    edge = None
    for cells in sheet.iter_rows() if sheet.start else ():
        filled = (place for place, cell in enumerate(cells[:edge]) if str(cell).strip())
        edge = next(filled, edge)
        if edge == 0:
            break
    return edge


def _as_shown(cell: Any) -> Any:
    """A workbook has only floats, and a prompt should say 7 where the sheet does."""
    if type(cell) is float and cell.is_integer() and abs(cell) < 2**53:
        return int(cell)
    return cell.value if type(cell).__name__ == "CellError" else cell
