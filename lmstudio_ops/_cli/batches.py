"""`lmstudio-ops batches`."""

from __future__ import annotations

import sys
from itertools import islice
from typing import Annotated, Any

import typer

import lmstudio_ops as ops
from lmstudio_ops._cli import exporting
from lmstudio_ops._cli.commands import Run, command, group
from lmstudio_ops._cli.errors import RowsFailedError
from lmstudio_ops._cli.jobs import JobCommands
from lmstudio_ops._cli.options import (
    PROMPT,
    Limit,
    Since,
    Timeout,
    Wait,
    identifier,
    model_option,
    optional,
)
from lmstudio_ops._cli.reading import ask_to_type, read_json, read_prompt, read_template, read_time

app = group("batches", "Run one template over many rows.")

_TABLE_ROWS = 50
_ID = identifier("A batch's id or name.", lambda lm: (b.name or b.id for b in lm.batches.list()))
Id = Annotated[str, _ID]


def _show_end(run: Run, batch: ops.Batch) -> None:
    run.result(batch, batch.id)
    _require_all_rows(run, batch)
    skipped = f", but for {batch.skipped:,} that had nothing to ask" if batch.skipped else ""
    export = run.hint("batches", "export", batch.name or batch.id, "out.csv")
    run.note(f"All rows are done{skipped}. Save them with {export}.")


def _require_all_rows(run: Run, batch: ops.Batch) -> None:
    name = batch.name or batch.id
    if batch.failed:
        raise RowsFailedError(
            f"{batch.failed:,} of the {batch.total:,} rows of {name} failed.",
            f"See why with {run.hint('batches', 'results', name, '--failed')}, "
            f"and run them again with {run.hint('batches', 'retry-failed', name)}.",
        )


BATCH = JobCommands("batches", "batch", _show_end)


Template = Annotated[
    str,
    typer.Argument(
        metavar="TEMPLATE", help="The prompt, with {column} fields; - reads standard input."
    ),
]
Rows = Annotated[
    str | None,
    typer.Argument(
        metavar="ROWS",
        help="A table, a text or JSON file, a folder or a quoted glob; - reads standard input.",
    ),
]
Output = Annotated[
    str | None,
    typer.Option("--output", "-o", metavar="PATH", help="Wait, and export; - prints JSON Lines."),
]
AsTemplates = Annotated[
    bool,
    typer.Option(
        "--messages", help="The template is JSON, or a file of it: messages, or templates by name."
    ),
]
Models = Annotated[list[str], model_option("The model. Repeat it to compare several.")]


_OF_ANY_BATCH = {
    "name": optional(str, "--name", "NAME", "Starting a name again resumes it."),
    "sample": optional(int, "--sample", "N", "Run only so many rows, which a full run reuses."),
    "dedupe": optional(
        bool, "--dedupe/--no-dedupe", "", "Answer equal rows once. The default at temperature 0."
    ),
    "hosts": optional(
        list[str], "--host", "URL", "Spread the rows over these servers. Repeatable."
    ),
}
_OF_TEMPLATES = {
    **_OF_ANY_BATCH,
    "template_file": optional(str, "--template-file", "PATH", "The template. Then give only ROWS."),
    "split": optional(bool, "--split", "", "Cut long files or cells into parts that fit."),
    "split_tokens": optional(int, "--split-tokens", "N", "Cut them into parts of so many tokens."),
    "sheet": optional(str, "--sheet", "NAME", "The workbook's sheet, if several are filled."),
    "encoding": optional(str, "--encoding", "NAME", "The text file's, such as cp1252."),
    "allowed_folders": optional(
        list[str],
        "--allow-folder",
        "PATH",
        "Where rows may attach files from, if not the rows' own folder.",
    ),
    "attach": optional(
        bool, "--attach/--no-attach", "", "Attach what the columns files and images name."
    ),
    "attach_hidden": optional(
        bool, "--attach-hidden/--no-attach-hidden", "", "Let rows attach hidden files."
    ),
    **PROMPT,
}
_OF_REQUESTS = _OF_ANY_BATCH | {
    name: PROMPT[name] for name in ("reasoning", "context_length", "reload")
}


@command(app, _OF_TEMPLATES)
def start(
    run: Run,
    model: Models,
    template: Template,
    rows: Rows = None,
    messages: AsTemplates = False,
    output: Output = None,
    wait: Wait = False,
    timeout: Timeout = None,
    **options: Any,
) -> None:
    """Check and queue every row, and print the batch's id."""
    text, rows = _template_and_rows(
        run, template, rows, options.pop("template_file", None), messages
    )
    if output is not None:
        exporting.check_before_the_run(output, rows)
        if "name" not in options:  # a name's own exports are no rows of it
            exporting.require_no_row(output, rows)
        exporting.check_format(run, output, model, options.get("hosts"))
    with BATCH.starting(run):
        source = _source(run, rows)
        batch = run.lm.batches.start(text, source, model=model, detach=True, **_with_split(options))
    _started(run, batch, output, None, wait, timeout)


@command(app, _OF_TEMPLATES)
def plan(
    run: Run,
    model: Models,
    template: Template,
    rows: Rows = None,
    messages: AsTemplates = False,
    **options: Any,
) -> None:
    """Show what start would do, and run nothing."""
    text, rows = _template_and_rows(
        run, template, rows, options.pop("template_file", None), messages
    )
    run.details(run.lm.batches.plan(text, _source(run, rows), model=model, **_with_split(options)))


@command(app, _OF_REQUESTS)
def start_requests(
    run: Run,
    source: Annotated[str, typer.Argument(metavar="FILE", help="In OpenAI's Batch format, or -.")],
    model: Annotated[
        str | None, model_option("In place of the models that the file names.")
    ] = None,
    output: Output = None,
    wait: Wait = False,
    timeout: Timeout = None,
    **options: Any,
) -> None:
    """Check and queue an OpenAI Batch file, and print the batch's id."""
    if output is not None:
        exporting.check_before_the_run(output, source)
        if output.lower().endswith(".npy"):
            raise ops.InvalidInputError(".npy is for a batch of embeddings.", "Use .jsonl.")
    with BATCH.starting(run):
        batch = run.lm.batches.start_requests(
            _source(run, source), model=model, detach=True, **options
        )
    is_lines = output == "-" or (output or "").lower().endswith(".jsonl")
    _started(run, batch, output, "openai" if is_lines else None, wait, timeout)


def _with_split(options: dict[str, Any]) -> dict[str, Any]:
    tokens = options.pop("split_tokens", None)
    if tokens is not None and tokens < 8:
        raise ops.InvalidInputError(f"--split-tokens cannot be {tokens}.", "Give 8 or more.")
    return options if tokens is None else options | {"split": tokens}


def _template_and_rows(
    run: Run, first: str, second: str | None, file: str | None, as_json: bool
) -> tuple[Any, str]:
    if file is not None and second is not None:
        raise ops.InvalidInputError("Both TEMPLATE and --template-file were given.", "Give one.")
    if file is not None:
        text, rows = read_template(file), first
    elif second is None:
        raise ops.InvalidInputError(
            "ROWS is missing.", "Give TEMPLATE and ROWS, in quotes if need be."
        )
    elif first == second == "-":
        cause = "TEMPLATE and ROWS cannot both be standard input."
        raise ops.InvalidInputError(cause, "Use --template-file.")
    else:
        text, rows = read_prompt(run, ["-"]) if first == "-" else first, second
    return read_json(text, "The template") if as_json else text, rows


def _source(run: Run, rows: str) -> Any:
    if rows != "-":
        return rows
    ask_to_type(run, "the rows")
    return sys.stdin.buffer


def _started(
    run: Run,
    batch: ops.Batch,
    output: str | None,
    format: str | None,
    wait: bool,
    timeout: float | None,
) -> None:
    if output is None:
        BATCH.started(run, batch, batch.id, wait, timeout)
        return
    batch = BATCH.wait(run, batch.id, timeout)
    written = exporting.export(run, batch.id, output, format)
    if written:
        run.result(batch, batch.id)
        run.note(f"Wrote {output}.")
    _require_all_rows(run, batch)


@command(app, name="list")
def recent(
    run: Run,
    status: Annotated[ops.TaskStatus | None, typer.Option(help="Only these.")] = None,
    since: Since = None,
    limit: Limit = 20,
) -> None:
    """List batches, the last run first."""
    found = run.lm.batches.list(status=status, since=read_time(since, "--since"), limit=limit)
    run.table(found, "There are no such batches." if status or since else "There are no batches.")


BATCH.add_verbs(app, _ID)


@command(app)
def results(
    run: Run,
    id: Id,
    first: Annotated[int, typer.Option(metavar="INDEX", help="Begin at this row, from 0.")] = 0,
    status: Annotated[ops.RowStatus | None, typer.Option(help="Only these rows.")] = None,
    failed: Annotated[bool, typer.Option("--failed", help="Short for --status failed.")] = False,
) -> None:
    """Show the rows as they stand, in input order.

    A terminal gets the first 50, and a pipe all. Long text is shortened, except with --json,
    which prints a line for each result.
    """
    with run.lm.batches.results(id, first=first, status="failed" if failed else status) as every:
        wanted = iter(every)
        if run.as_json or not run.on_terminal:
            for result in wanted:
                run.record(result, run.cells(result))
            return
        run.table(list(islice(wanted, _TABLE_ROWS)), "There are no such rows.")
        following = next(wanted, None)
        if following:
            run.note(f"There are more: add --first {following.index}, or export them all.")


@command(app)
def count_labels(run: Run, id: Id) -> None:
    """Show how many rows have each label."""
    counts = run.lm.batches.count_labels(id)
    run.result(counts, *(f"{rows}\t{' '.join(label.split())}" for label, rows in counts.items()))
    if not counts:
        run.note("Its answers are not labels.")


@command(app)
def export(
    run: Run,
    id: Id,
    path: Annotated[
        str,
        typer.Argument(
            metavar="PATH", help="Ends in .csv, .tsv, .jsonl, .xlsx, .parquet or .npy; or -."
        ),
    ],
    format: Annotated[
        str | None,
        typer.Option(
            "--format", metavar="NAME", help="One of those, or openai for its Batch output."
        ),
    ] = None,
) -> None:
    """Write the input columns and the answers to a file."""
    written = exporting.export(run, id, path, format)
    if written:
        run.result({"path": str(written)}, str(written))
    batch = run.lm.batches.status(id)
    missing = batch.total - batch.done - batch.skipped
    if missing:
        run.note(f"{missing:,} of {batch.total:,} rows have no answer; see the error column.")


@command(app)
def retry_failed(run: Run, id: Id, wait: Wait = False, timeout: Timeout = None) -> None:
    """Run the failed rows again, and any that have not run."""
    batch = run.lm.batches.retry_failed(id, detach=True)
    BATCH.started(run, batch, batch.id, wait, timeout)


@command(app)
def delete(run: Run, ids: Annotated[list[str], _ID]) -> None:
    """Remove batches that are not running, with their results."""
    BATCH.delete(run, ids)
