"""Writing a job's `output`, before the job reads as done and over no file but its own."""

from __future__ import annotations

import hashlib
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from lmstudio_ops._background import as_ours
from lmstudio_ops._inputs.export import check_target, replacing
from lmstudio_ops._inputs.files import to_path
from lmstudio_ops._predict.local_objects import class_of
from lmstudio_ops._store import attempts, batch_specs, outputs, steps
from lmstudio_ops._store.attempts import Job, JobResult
from lmstudio_ops._store.connection import Tx
from lmstudio_ops._store.database import Database
from lmstudio_ops._values.errors import BusyError, InvalidInputError, OpsError, StoreError, restated
from lmstudio_ops._values.failures import Failure
from lmstudio_ops._values.wording import call, option


def output_path(given: object) -> Path | None:
    return None if given is None else Path(os.path.realpath(to_path(given)))


def require_free(db: Tx, path: Path, batch: int | None = None) -> None:
    """Refuse, before anything runs, a path that could not be written at the end."""
    other = outputs.other_writer(db, os.fsencode(path), batch)
    if other:
        raise BusyError(
            f"{other} is going to write {path}.", "Choose another " + option("output") + "."
        )
    folder = next(each for each in path.parents if os.path.lexists(each))
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InvalidInputError(f"{path!s:.300} cannot be written.", "Check its folder.")
    check_target(path, partial(_foreign, outputs.written_by(db, "batch", batch)))


def lacks_class() -> OpsError:
    return InvalidInputError(
        "The worker lacks the schema's class, and would write " + option("output") + " without "
        "its defaults, converters and validators.",
        "Leave out " + option("output") + " and use " + call("batches.export") + " after the wait, "
        "or give a JSON Schema.",
    )


async def write_for_task(db: Database, job: Job, result: JobResult) -> JobResult:
    """The result once its patch, or else its answer, is in the file. If not, it has failed."""

    def write(tx: Tx, _: threading.Event) -> None:
        if job.output and tx.transact(False, attempts.is_current, job):
            patch = tx.transact(False, steps.patch_of, job.number)
            with _writing(tx, job.output, "task", job.number) as file:
                file.write((result.outcome.reply.answer if patch is None else patch).encode())

    try:
        await db.run_in_thread(write)
    except OpsError as error:
        return replace(result, failure=_not_written(error))
    return result


async def write_for_batch(db: Database, number: int) -> None:
    """Export a batch whose rows have all ended, and end it."""
    due = await db.read(outputs.due_for_batch, number)
    if due is None:
        return
    from lmstudio_ops._jobs import exporting

    def write(tx: Tx, unwanted: threading.Event) -> None:
        path = Path(os.fsdecode(due[0]))
        request = tx.transact(False, batch_specs.get, number).request
        if request.local.schema_class and class_of(request) is None:
            raise lacks_class()
        with _writing(tx, due[0], "batch", number) as file:
            tx.transact(False, exporting.write, number, file, path, None, due[1], unwanted)

    failure = None
    try:
        await db.run_in_thread(write)
    except StoreError:
        raise
    except Exception as error:
        failure = _not_written(as_ours(error))
    await db.write(outputs.end_batch, number, due, failure)
    db.changes.announce()


@contextmanager
def _writing(db: Tx, stored: bytes, kind: outputs.Kind, number: int) -> Iterator[BinaryIO]:
    path = Path(os.fsdecode(stored))
    if path != output_path(path):
        raise InvalidInputError(f"{path} has become a link since the start.", "Remove the link.")

    def note(whole: Path) -> None:
        """Before the file is in place, so that it is known for ours after any crash."""
        db.transact(True, outputs.note_written, kind, number, _digest(whole))

    protect = partial(_foreign, db.transact(False, outputs.written_by, kind, number))
    with replacing(path, protect, on_whole=note, make_folder=True) as file:
        yield file


def _foreign(ours: set[bytes], file: Path) -> str | None:
    if ours and file.is_file() and _digest(file) in ours:
        return None
    return "there already, and is not as this job wrote it"


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _not_written(error: OpsError) -> Failure:
    cause = "The work is stored, but its " + option("output") + " was not written. " + error.cause
    return Failure.of(restated(error, cause=cause))
