"""The batches manager."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, Unpack

from lmstudio_ops._background import log
from lmstudio_ops._inputs.export import FORMATS
from lmstudio_ops._jobs.batch_input import NewBatch
from lmstudio_ops._jobs.hosts.access import read_hosts
from lmstudio_ops._managers.jobs import Jobs
from lmstudio_ops._managers.results import AsyncResults
from lmstudio_ops._managers.state import id_of, listing, model_name
from lmstudio_ops._managers.streams import AsyncStream
from lmstudio_ops._store import batch_names, labels
from lmstudio_ops._values.base import Listing
from lmstudio_ops._values.batches import Batch, BatchPlan, RowStatus
from lmstudio_ops._values.checks import (
    FLAG,
    Moment,
    check_optional,
    one_of,
)
from lmstudio_ops._values.errors import InvalidInputError
from lmstudio_ops._values.failures import Failure
from lmstudio_ops._values.models import AnyModel
from lmstudio_ops._values.option_types import PromptOptions
from lmstudio_ops._values.options import PROMPT_OPTIONS, StrPath, Templates, takes
from lmstudio_ops._values.replies import TaskStatus
from lmstudio_ops._values.wording import (
    call,
    either,
)


class AsyncBatches(Jobs[Batch]):
    """One template over many rows. Wherever an id is wanted, the batch's name serves too."""

    _KIND = "batch"
    _HOW_TO_GO_ON = (
        "Go on by starting it again with the same name"
        + either(", or with " + call("batches.retry_failed"), "")
        + "."
    )

    @takes(PROMPT_OPTIONS)
    async def start(
        self,
        template: Templates,
        rows: Iterable[Any] | StrPath | BinaryIO,
        *,
        model: AnyModel | Sequence[AnyModel],
        name: str | None = None,
        sample: int | None = None,
        dedupe: bool | None = None,
        split: bool | int = False,
        sheet: str | None = None,
        encoding: str | None = None,
        output: StrPath | None = None,
        detach: bool = False,
        allowed_folders: Sequence[StrPath] | None = None,
        attach: bool = True,
        attach_hidden: bool | None = None,
        hosts: Sequence[str] | Mapping[str, str | None] | None = None,
        dask_client: Any = None,
        **options: Unpack[PromptOptions],
    ) -> Batch:
        """Check every row, queue them and return. The options are `PromptOptions`.

        Args:
            template: The prompt, with `{column}` fields: text, a list of messages, or a mapping of
                name to either. `system_prompt` may have fields too.
            rows: Mappings, strings or paths of files to attach; a folder or a glob; a pandas or
                polars frame; or the path of a CSV, TSV, text, JSON, JSON Lines or Parquet file, or
                of a workbook; or a binary stream of CSV, JSON Lines or text. The columns `files`
                and `images` attach what they name.
            model: An embedding model gives each row a `vector`.
                With several, every row runs on each, one model after the other.
            name: Starting a name again resumes it, and runs only rows that have no result yet.
            sample: Run only so many rows, evenly spread. A full run of the same name reuses them.
            dedupe: Whether equal rows share one answer. Unset, they do at temperature 0, unless
                there are tools or integrations.
            split: Cut each row's longest file or cell into parts that fit the context, or into
                parts of so many tokens. The model is loaded to count them.
            sheet: The name of a workbook's sheet, which is needed if several are filled.
            encoding: That of a text file. Unset, it is detected.
            output: A file to export to before the batch reads as done, whichever process runs it.
                It replaces no file but one that this batch wrote.
            detach: Hand the batch to the shared worker, so that it outlives this process.
            allowed_folders: Where the files that rows attach must be, with links followed. Unset,
                it is the folder of a file of rows, and the working folder for a data frame.
            attach: False takes columns named `files` and `images` as plain data.
            attach_hidden: Whether the rows of a table may attach hidden files. Unset, only with
                `allowed_folders`.
            hosts: The servers to spread the rows over, in place of this client's own: their URLs,
                or a mapping of URL to token.
            dask_client: Your own Dask client, in place of a cluster inside this process. Without
                `hosts`, each worker uses the LM Studio of its own machine.
        """
        new = NewBatch(
            template=template,
            rows=rows,
            models=_model_names(model),
            options=options,
            name=name,
            sample=sample,
            dedupe=dedupe,
            split=split,
            sheet=sheet,
            encoding=encoding,
            output=output,
            detach=detach,
            allowed_folders=allowed_folders,
            attach=attach,
            attach_hidden=attach_hidden,
            hosts=read_hosts(hosts, dask_client),
        )
        return await self._runtime.batches.start(new)

    @takes(PROMPT_OPTIONS)
    async def plan(
        self,
        template: Templates,
        rows: Iterable[Any] | StrPath | BinaryIO,
        *,
        model: AnyModel | Sequence[AnyModel],
        name: str | None = None,
        sample: int | None = None,
        dedupe: bool | None = None,
        split: bool | int = False,
        sheet: str | None = None,
        encoding: str | None = None,
        output: StrPath | None = None,
        detach: bool = False,
        allowed_folders: Sequence[StrPath] | None = None,
        attach: bool = True,
        attach_hidden: bool | None = None,
        hosts: Sequence[str] | Mapping[str, str | None] | None = None,
        dask_client: Any = None,
        **options: Unpack[PromptOptions],
    ) -> BatchPlan:
        """What `start` would do with these arguments. It checks every row, and runs nothing."""
        new = NewBatch(
            template=template,
            rows=rows,
            models=_model_names(model),
            options=options,
            name=name,
            sample=sample,
            dedupe=dedupe,
            split=split,
            sheet=sheet,
            encoding=encoding,
            output=output,
            detach=detach,
            allowed_folders=allowed_folders,
            attach=attach,
            attach_hidden=attach_hidden,
            hosts=read_hosts(hosts, dask_client),
        )
        return await self._runtime.batches.plan(new)

    async def start_requests(
        self,
        source: Iterable[Mapping[str, Any]] | StrPath | BinaryIO,
        *,
        model: AnyModel | None = None,
        name: str | None = None,
        sample: int | None = None,
        dedupe: bool | None = None,
        detach: bool = False,
        hosts: Sequence[str] | Mapping[str, str | None] | None = None,
        dask_client: Any = None,
        reasoning: str | None = None,
        context_length: int | None = None,
        reload: bool | None = None,
    ) -> Batch:
        """As `start`, for requests in OpenAI's Batch format, each with its own options.

        Args:
            source: A JSON Lines file, or its lines as mappings.
            model: Runs every request, in place of the models that they name.
            reasoning: For the requests that have no `reasoning_effort`.

        Raises:
            UnsupportedError: A request has an option that cannot be honoured. Nothing has run.
        """
        new = NewBatch(
            rows=source,
            models=[] if model is None else [model_name(model)],
            options={"reasoning": reasoning, "context_length": context_length, "reload": reload},
            name=name,
            sample=sample,
            dedupe=dedupe,
            detach=detach,
            hosts=read_hosts(hosts, dask_client),
        )
        return await self._runtime.batches.start(new)

    async def status(self, id: str | Batch, *, wait: float = 0) -> Batch:
        """A snapshot, after waiting up to `wait` seconds for the end. Failure is a value here."""
        return await self._status(id, wait)

    async def wait(
        self, id: str | Batch, *, timeout: float | None = None, progress: bool = False
    ) -> Batch:
        """The batch once every row has ended; see its `failed`. Stopping the wait never stops it.

        If rows have failed, it logs one warning with their causes. If this client has started the
        batch too, it takes over from an owner that dies.

        Raises:
            JobFailedError: It was stopped early by an error, cancelled or interrupted.
            WaitTimeoutError: `timeout` seconds passed.
        """
        batch = await self._wait(id, timeout, progress)
        if batch.failed:
            causes = ", ".join(f"{count:,} {kind}" for kind, count in batch.failures.items())
            counts = f"{batch.failed:,} of the {batch.total:,} rows"
            log.warning("%s of %s failed: %s.", counts, batch.name or batch.id, causes)
        return batch

    def watch(self, id: str | Batch) -> AsyncStream[Batch]:
        """A snapshot at each change, up to the last."""
        return self._watch(id)

    async def list(
        self, *, status: TaskStatus | None = None, since: Moment | None = None, limit: int = 20
    ) -> Listing[Batch]:
        """Batches, the last started or resumed first.

        Args:
            since: Only those that have run since a time, or within a `timedelta`.
        """
        return Listing(
            await self._runtime.batches.recent(listing(limit, since, status, TaskStatus))
        )

    async def cancel(self, id: str | Batch) -> Batch:
        """Stop a batch and its generation. Its results stay, and it can be resumed."""
        await self._runtime.batches.cancel(await self._number(id))
        return await self._status(id, 0)

    def results(
        self, id: str | Batch, *, first: int = 0, status: RowStatus | None = None
    ) -> AsyncResults:
        """Every row's result as it stands, in input order, without waiting.

        A row that has not ended has the status `queued` or `running`.

        Args:
            first: The index of the row to begin at.
            status: Only the rows that have it.
        """
        return AsyncResults(self._state, id, first, status)

    async def count_labels(self, id: str | Batch) -> dict[str, int]:
        """How many of the rows that are done have each label, the commonest first.

        Labels are the `choices`, a schema's enums and booleans as `"field=value"`, or else the
        answers themselves if they are few and short. For other batches it is empty.
        """
        number = await self._number(id)
        return await self._runtime.db.run_in_thread(
            lambda db, _: db.transact(False, labels.counts, number)
        )

    async def export(self, id: str | Batch, path: StrPath, *, format: str | None = None) -> Path:
        """Write the input columns, the answer or the schema's fields, and the error, atomically.

        Args:
            path: Ends in `.csv`, `.tsv`, `.jsonl`, `.xlsx`, `.parquet` or, for vectors, `.npy`.
                It cannot be a file that the batch reads.
            format: One of those suffixes, whatever the path's, or `"openai"` for OpenAI's Batch
                output.
        """
        format = check_optional("format", format, one_of(*FORMATS))
        return await self._runtime.batches.export(await self._number(id), path, format)

    async def retry_failed(
        self,
        id: str | Batch,
        *,
        detach: bool | None = None,
        tools: Sequence[Callable[..., Any]] | Callable[..., Any] | None = None,
        hosts: Sequence[str] | Mapping[str, str | None] | None = None,
        dask_client: Any = None,
    ) -> Batch:
        """Run the failed rows again, and any that have not run.

        Args:
            detach: Unset, as it was started.
            tools: Its functions, if another client started it.
            hosts: Unset, those that it had. Another client must give their tokens again.
            dask_client: Likewise.
        """
        number = await self._number(id)
        detach = check_optional("detach", detach, FLAG)
        given = read_hosts(hosts, dask_client)
        return await self._runtime.batches.retry_failed(number, detach, tools, given)

    async def delete(self, id: str | Batch) -> None:
        """Remove a batch that is not running, with all its rows and results, from the store.

        Raises:
            BusyError: It is running.
        """
        number = await self._runtime.db.read(batch_names.find_own, id_of(id, "id", "batch"))
        await self._runtime.batches.delete(number)

    async def _look(self, job: Batch | str, *, has_waiter: bool) -> tuple[Batch, Failure | None]:
        stored = await self._runtime.batches.get(await self._number(job), has_waiter=has_waiter)
        return stored.batch, stored.failure

    async def _number(self, batch: Batch | str) -> int:
        return await self._runtime.db.read(batch_names.find, id_of(batch, "id", "batch"))


def _model_names(model: Any) -> Sequence[str]:
    if isinstance(model, str) or not isinstance(model, Iterable):
        return [model_name(model)]
    names = [model_name(each) for each in model]
    if not names:
        raise InvalidInputError("The list of models is empty.", "Name at least one.")
    return names
