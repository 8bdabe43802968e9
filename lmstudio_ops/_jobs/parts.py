"""Cutting a row's long file or cell into parts that fit the model."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple, TypeAlias

import attrs
import msgspec
from msgspec.structs import replace

from lmstudio_ops._inputs.attachments import Remember
from lmstudio_ops._inputs.splitting import cut
from lmstudio_ops._predict.counting import Counts
from lmstudio_ops._store import fingerprints
from lmstudio_ops._values import outlines
from lmstudio_ops._values.errors import ContextOverflowError
from lmstudio_ops._values.requests import Message, Part, Request, RowRequest, scan_notice
from lmstudio_ops._values.wording import option

Count: TypeAlias = Callable[[Sequence[Request], Sequence[str]], Counts]
"""Counts prompts and bare texts, from the thread that reads the rows."""

_LEAST_TOKENS = 16
_ROUNDED_FROM, _ROUNDED_TO = 1024, 128  # so that a small change to a prompt moves no cut
_SEAM_TOKENS = 4  # a text can take more tokens inside a prompt than by itself


class RowInput(NamedTuple):
    """A row with the files and images that it attaches."""

    row: dict[str, Any]
    attached: Message | None = None
    origin: str | None = None  # stands for the folders of those files


@attrs.frozen
class _Long:
    """The text of a row that is to be cut: a cell, or one of its files."""

    given: RowInput
    text: str
    column: str | None = None
    place: int = 0  # among the files
    uses: int = 1  # in one prompt

    def replaced_by(self, piece: str) -> RowInput:
        row, attached, _ = self.given
        if self.column is not None:
            row = copy(row)
            row[self.column] = piece
            return self.given._replace(row=row)
        assert attached is not None
        files = list(attached.files)
        files[self.place] = replace(files[self.place], text=piece, source=None)
        left_out = {page for page in self.scanned_pages if scan_notice(page) not in piece}
        name = files[self.place].name
        images = [p for p in attached.images if not (p.name == name and p.page in left_out)]
        attached = replace(attached, files=tuple(files), images=tuple(images))
        return self.given._replace(attached=attached)

    @property
    def scanned_pages(self) -> list[int]:
        attached = self.given.attached
        if self.column is not None or attached is None:
            return []
        name = attached.files[self.place].name
        return [picture.page for picture in attached.images if picture.name == name]


@attrs.frozen
class Splitter:
    """Cuts the rows of one batch.

    Attributes:
        like: The batch's request for its first model, with the attachments of every row.
        part_tokens: The size of a part. Unset, it is what the prompt leaves of `prompt_tokens`.
        prompt_tokens: The context, less the room for an answer.
        remember: Has the cuts of an earlier start, which so needs no tokenizer.
    """

    like: Request
    part_tokens: int | None
    prompt_tokens: int
    count: Count
    remember: Remember

    def parts(
        self,
        index: int,
        given: RowInput,
        cells: Mapping[str, int],
        build: Callable[[RowInput], Sequence[RowRequest]],
    ) -> Iterator[tuple[RowInput, Part]]:
        """The row once for each part.

        Args:
            cells: The columns whose text goes into a prompt, and how often.
            build: Makes a row's requests.

        Raises:
            ContextOverflowError: The rest of the prompt leaves no room for a part.
        """
        long = _longest(given, cells)
        if long is None:
            yield given, Part(index, 1, 1)
            return
        pieces = self._pieces(long, build)
        for number, piece in enumerate(pieces, 1):
            part = Part(index, number, len(pieces), long.column, None if long.column else piece)
            yield long.replaced_by(piece) if len(pieces) > 1 else given, part

    def _pieces(self, long: _Long, build: Callable[[RowInput], Sequence[RowRequest]]) -> list[str]:
        rests = [] if self.part_tokens else _around(long, build)
        shared = self.like.messages[0] if self.like.messages else None
        prompts = [rest.within(self.like, shared) for rest in rests]
        most = max(map(outlines.most_tokens, prompts), default=0)
        surely_fits = self.part_tokens or (self.prompt_tokens - most) // long.uses
        if len(long.text.encode()) < surely_fits and not long.scanned_pages:
            return [long.text]

        def make() -> bytes:
            capacity = self.part_tokens or self._room_beside(prompts) // long.uses
            return msgspec.json.encode(list(map(len, self._cut(long, capacity))))

        known_by = [
            *(self.like.model, self.part_tokens or self.prompt_tokens, long.uses, long.text),
            fingerprints.of_options(self.like.generation, None, shared) if rests else None,
            *map(fingerprints.of_row, rests),
        ]
        key = hashlib.blake2b(msgspec.json.encode(known_by)).digest()
        ends = itertools.accumulate(msgspec.json.decode(self.remember(key, make)), initial=0)
        return [long.text[start:end] for start, end in itertools.pairwise(ends)]

    def _room_beside(self, prompts: Sequence[Request]) -> int:
        counts = self.count(prompts, ()).prompts
        images = map(outlines.image_tokens, prompts)
        rest = max(map(sum, zip(counts, images, strict=True)), default=0)
        room = self.prompt_tokens - rest - _SEAM_TOKENS
        if room < _LEAST_TOKENS:
            raise ContextOverflowError(
                f"Without its longest file or cell, the prompt has {rest} tokens, and the context "
                f"has room for {self.prompt_tokens} beside the answer.",
                option("split")
                + " cuts one file or cell of a row. Give the others rows of their own.",
                tokens=rest,
            )
        return room - room % _ROUNDED_TO if room >= _ROUNDED_FROM else room

    def _cut(self, long: _Long, capacity: int) -> list[str]:
        """A document with scans that does not fit has each of them as a part of its own."""

        def count(texts: Sequence[str]) -> list[int]:
            return self.count((), texts).texts

        pages, text = long.scanned_pages, long.text
        if not pages:
            return cut(text, capacity, count)
        if count([text])[0] + outlines.PAGE_TOKENS * len(pages) <= capacity:
            return [text]
        pieces: list[str] = []
        for page in pages:
            before, notice, text = text.partition(scan_notice(page))
            if pieces and not before.strip():
                pieces[-1] += before
            elif before:
                pieces += cut(before, capacity, count)
            pieces.append(notice)
        return pieces + cut(text, capacity, count) if text else pieces


def _around(long: _Long, build: Callable[[RowInput], Sequence[RowRequest]]) -> list[RowRequest]:
    """The requests that have the long text, with one letter in its place."""
    requests, others = (build(long.replaced_by(letter)) for letter in "xy")
    return [one for one, other in zip(requests, others, strict=True) if one != other]


def _longest(given: RowInput, cells: Mapping[str, int]) -> _Long | None:
    texts = [_Long(given, given.row[column], column, uses=uses) for column, uses in cells.items()]
    files = given.attached.files if given.attached else ()
    texts += [_Long(given, file.text, place=place) for place, file in enumerate(files)]
    return max(texts, key=lambda each: (len(each.scanned_pages), len(each.text)), default=None)
