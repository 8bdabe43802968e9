"""A batch's results to the file that a command names, or to standard output."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

import lmstudio_ops as ops
from lmstudio_ops._cli.commands import Run, on_interrupt

SUFFIXES = ".csv .tsv .jsonl .ndjson .xlsx .parquet .npy"
_AS_TEXT = (None, "jsonl", "openai", "csv", "tsv")


def check_before_the_run(output: str, rows: str) -> None:
    """Refuse now what `export` would refuse in the morning."""
    if output == "-":
        return
    path = Path(os.path.expanduser(output))  # noqa: PTH111 (Path's can raise)
    if path.suffix.lower() not in SUFFIXES.split():
        raise ops.InvalidInputError(
            f"--output cannot be {output}.", f"End it in one of {SUFFIXES}."
        )
    if not os.access(path.parent, os.W_OK) or os.path.isdir(path):  # noqa: PTH112
        raise ops.InvalidInputError(f"--output {output} cannot be written.", "Check its folder.")
    if os.path.realpath(path) == os.path.realpath(rows):
        raise ops.InvalidInputError(f"--output {output} is the input.", "Write to another name.")


def require_no_row(output: str, rows: str) -> None:
    """Refuse an output that is in the folder whose files are the rows."""
    if Path(output).is_file() and rows != "-" and not Path(rows).is_file():
        files = map(os.path.realpath, ops.list_files(rows))
        if os.path.realpath(output) in files:
            cause = f"--output {output} is one of the input's files."
            raise ops.InvalidInputError(cause, "Write to another folder, or delete it.")


def check_format(run: Run, output: str, models: list[str], hosts: list[str] | None) -> None:
    """Have the library say, from a plan of one row, whether these models can have such a file."""
    if output != "-":
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, Path(output).name)
            run.lm.batches.plan("{text}", ["text"], model=models, hosts=hosts, output=path)


def export(run: Run, id: str, path: str, format: str | None) -> Path | None:
    """Give the file, or `None` if the results were printed."""
    with on_interrupt("The export was interrupted."):
        if path != "-":
            return run.lm.batches.export(id, path, format=format)
        if format not in _AS_TEXT:
            raise ops.InvalidInputError(f"--format {format} cannot be printed.", "Name a file.")
        with tempfile.TemporaryDirectory() as folder, run.writing() as writer:
            written = run.lm.batches.export(id, Path(folder, "results"), format=format or "jsonl")
            with written.open(encoding="utf-8-sig", newline="") as file:
                while text := file.read(2**20):
                    writer.write(text)
    return None
