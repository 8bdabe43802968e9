"""Adding up what the stored work has cost."""

from __future__ import annotations

from lmstudio_ops._store.connection import Tx
from lmstudio_ops._values.store import Usage

_OURS = "(server = :server OR batch IN (SELECT id FROM batches WHERE server = :server))"
# Each line is one request: its model, prompt tokens, output tokens and seconds.
_REQUESTS = f"""
SELECT model, prompt_tokens AS prompt, output_tokens AS output,
    coalesce(first_token, 0) + coalesce(output_tokens / nullif(speed, 0), 0) AS seconds
FROM tasks NOT INDEXED WHERE {_OURS} AND finished >= :since AND host IS NOT NULL AND NOT copied
    AND (kind != 'folder' OR status = 'done')
UNION ALL
-- A task that is done has the output of its steps in its own.
SELECT model, json_extract(CAST(body AS TEXT), '$.prompt_tokens'),
    iif(status = 'done', 0, json_extract(CAST(body AS TEXT), '$.output_tokens')), 0
FROM steps JOIN tasks ON id = task WHERE server = :server AND finished >= :since
UNION ALL
SELECT json_extract(CAST(request AS TEXT), '$.model'), prompt_tokens, output_tokens, seconds
FROM turns JOIN sessions ON id = session WHERE server = :server AND answered >= :since
"""


def by_model(db: Tx, since: float) -> list[Usage]:
    rows = db.execute(
        "SELECT model, count(*), total(prompt), total(output), total(seconds)"
        f" FROM ({_REQUESTS}) GROUP BY model ORDER BY model",
        {"server": db.server, "since": since},
    )
    return [
        Usage(
            model=model,
            requests=requests,
            prompt_tokens=int(prompt),
            output_tokens=int(output),
            seconds=seconds,
        )
        for model, requests, prompt, output, seconds in rows
    ]
