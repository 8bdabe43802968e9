"""Writing results to a file, all or nothing."""

from __future__ import annotations

import codecs
import csv
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import msgspec

from lmstudio_ops._inputs.columns import claim, fold
from lmstudio_ops._inputs.files import import_for
from lmstudio_ops._inputs.formula_guard import guarded
from lmstudio_ops._inputs.parquet import write_parquet
from lmstudio_ops._inputs.plain import as_written, cell_text
from lmstudio_ops._inputs.workbook_writing import write_workbook
from lmstudio_ops._values.cells import FrameLayout
from lmstudio_ops._values.errors import InvalidInputError, OpsError

FORMATS = ("csv", "tsv", "jsonl", "xlsx", "parquet", "npy", "openai")
_SEPARATORS = {"csv": ",", "tsv": "\t"}
Protect: TypeAlias = Callable[[Path], str | None]
"""Says what a file is to the batch, if it is one that must not be replaced."""


def format_of(path: Path) -> str:
    suffix = path.suffix.lower().removeprefix(".").replace("ndjson", "jsonl")
    if suffix not in FORMATS:
        raise InvalidInputError(
            f"The format of {path} cannot be written.",
            "End the name in .csv, .tsv, .jsonl, .xlsx, .parquet or, for vectors, .npy.",
        )
    return suffix


def require_writer(path: Path) -> None:
    """Refuse now a file that could not be written later, for want of the extra."""
    library = {"xlsx": "xlsxwriter", "parquet": "pyarrow"}.get(format_of(path))
    if library:
        import_for(path.name, library)


def write_table(
    file: BinaryIO,
    path: Path,
    format: str,
    header: Sequence[str],
    rows: Callable[[], Iterable[Sequence[Any]]],
    layout: FrameLayout | None,
) -> None:
    if format == "xlsx":
        write_workbook(file, path, header, rows())
    elif format == "parquet":
        write_parquet(file, path, header, rows, layout)
    elif format == "jsonl":
        write_lines(file, (dict(zip(header, row, strict=True)) for row in rows()))
    else:
        # Without the byte-order mark, Excel reads the file in the machine's code page.
        text = codecs.getwriter("utf-8-sig")(file)
        writer = csv.writer(text, delimiter=_SEPARATORS[format], lineterminator="\r\n")
        writer.writerow(map(_cell, header))
        writer.writerows(map(_cell, row) for row in rows())


def write_lines(file: BinaryIO, lines: Iterable[Any]) -> None:
    encode = msgspec.json.Encoder(enc_hook=as_written).encode
    file.writelines(encode(line) + b"\n" for line in lines)


def output_names(outputs: Sequence[str], inputs: Sequence[str]) -> list[str]:
    """The outputs' names, with `output_` before those that a reader would take for an input's."""
    clashing = set(map(fold, inputs))
    taken = clashing | set(map(fold, outputs))
    return [claim(f"output_{name}", taken) if fold(name) in clashing else name for name in outputs]


def _cell(value: Any) -> str:
    text = cell_text(value)
    return text if isinstance(value, int | float) else guarded(text)


@contextmanager
def replacing(
    path: Path,
    protect: Protect,
    *,
    on_whole: Callable[[Path], None] = lambda _: None,
    make_folder: bool = False,
) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once it is whole and on the disk."""
    # Through a link, so that the link stays one.
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".export-{os.urandom(8).hex()}.tmp")
    try:
        check_target(path, protect)
        if make_folder:
            target.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("xb") as file:
            # Before any text is in it. Some file systems have no modes to copy.
            with suppress(OSError):
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        on_whole(temporary)
        check_target(path, protect)  # writing can take minutes
        temporary.replace(target)
    except OpsError:
        raise
    except OSError as error:
        raise InvalidInputError(
            f"{path} cannot be written: {error.strerror or error}.",
            "Check that its folder exists and has room, and that no program has the file open.",
        ) from None
    finally:
        with suppress(OSError):
            temporary.unlink()


def check_target(path: Path, protect: Protect) -> None:
    target = Path(os.path.realpath(path))
    if not os.path.exists(target):  # noqa: PTH110 (Path's can raise)
        return
    role = protect(target)
    if role:
        raise InvalidInputError(f"{path} is {role}.", "Write to another name.")
    if not (target.is_file() and os.access(target, os.W_OK)):
        raise InvalidInputError(
            f"{path} is read-only or is not a regular file.", "Write to another name."
        )
