"""Rows in, results out, and what a nightly script needs."""

import csv
import json
import re
import sys
from datetime import UTC, datetime, timedelta

import pytest

from lmstudio_ops.testing import SimModel
from tests.support import TOKEN, until

START = ["batches", "start", "-m", "acme/a"]


@pytest.mark.parametrize(
    "piped",
    [
        "id,text\n1,café\n2,two\n".encode(),
        "\ufeffid;Text\r\n1;café\r\n\r\n2;two\r\n".encode(),
        "id\ttext\n1\tcafé\n2\ttwo\n".encode("utf-16"),
        '{"id": 1, "text": "café"}\n\n{"id": 2, "text": "two"}'.encode(),
        '[{"id": 1, "text": "café"}, {"id": 2, "text": "two"}]'.encode(),
    ],
    ids=["csv", "from a spreadsheet", "utf-16", "json lines", "json"],
)
def test_rows_from_standard_input_go_to_standard_output(sim, cli, piped):
    ended = cli(*START, "Say {text}", "-", "--output", "-", stdin=piped)
    found = [(int(record["id"]), record["answer"]) for record in ended.records]
    assert found == [(1, "SAY CAFÉ"), (2, "SAY TWO")]


def test_the_library_takes_an_open_binary_file(lm, tmp_path):
    (tmp_path / "rows").write_text("text\none\n")
    with (tmp_path / "rows").open("rb") as file:
        batch = lm.batches.wait(lm.batches.start("{text}", file, model="acme/a"))
    assert [result.answer for result in lm.batches.results(batch)] == ["ONE"]


def test_bad_rows_on_standard_input_are_named_so(sim, cli):
    ended = cli(*START, "{text}", "-", stdin=b'{"text": "one"}\n{"text": oops}\n', code=2)
    assert "standard input" in ended.err
    assert "ine 2" in ended.err
    commented = b'// exported today\n{"text": "one"}\n'
    assert "Line 1 of standard input" in cli(*START, "{text}", "-", stdin=commented, code=2).err
    assert "standard input" in cli(*START, "{text}", "-", code=2).err
    assert "--template-file" in cli(*START, "-", "-", code=2).err
    assert sim.prompts == []


def test_piped_rows_attach_nothing_outside_the_working_folder(sim, cli, tmp_path_factory):
    secret = tmp_path_factory.mktemp("elsewhere") / "secret.txt"
    secret.write_text("private")
    rows = json.dumps({"text": "one", "files": str(secret)}).encode()
    assert "--allow-folder" in cli(*START, "{text}", "-", stdin=rows, code=2).err


def test_a_template_comes_from_a_file(sim, cli, tmp_path):
    (tmp_path / "prompt.txt").write_bytes("\ufeffSay\r\n{text}\r\n".encode())
    flag = ["--template-file", "prompt.txt"]
    ended = cli(*START, *flag, "-", "-o", "-", stdin=b"text\none\n")
    assert (ended.json["answer"], sim.prompts) == ("SAY\nONE", ["Say\none"])
    assert "Both" in cli(*START, *flag, "{text}", "rows.csv", code=2).err
    assert "absent.txt" in cli(*START, "--template-file", "absent.txt", "rows.csv", code=2).err


def test_output_waits_and_exports_also_when_rows_fail(serve, cli, tmp_path):
    serve(script=lambda prompt: "" if prompt == "bad" else prompt.upper())
    (tmp_path / "rows.csv").write_text("text\none\nbad\n")
    cli(*START, "{text}", "rows.csv", "--output", "out.csv", code=9)
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        found = [(row["answer"], bool(row["error"])) for row in csv.DictReader(file)]
    assert found == [("ONE", False), ("", True)]


@pytest.mark.parametrize("output", ["out.doc", "absent/out.csv", "rows.csv", "out.npy"])
def test_an_output_that_cannot_be_written_is_refused_before_the_run(sim, cli, tmp_path, output):
    (tmp_path / "rows.csv").write_text("text\none\n")
    assert output[-4:] in cli(*START, "{text}", "rows.csv", "--output", output, code=2).err
    assert cli("batches", "list").out == ""


def test_a_nightly_export_is_no_row_of_the_next_night(sim, cli, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "one.md").write_text("One.")
    for _ in range(2):
        cli(*START, "Sum up.", "notes", "--name", "notes", "--output", "notes/summaries.jsonl")
    assert len((tmp_path / "notes" / "summaries.jsonl").read_text().splitlines()) == 1
    assert len(sim.prompts) == 1


def test_an_openai_batch_file_goes_through_a_pipe(sim, cli):
    body = {"model": "acme/a", "messages": [{"role": "user", "content": "hi"}]}
    line = {"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": body}
    ended = cli("batches", "start-requests", "-", "-o", "-", stdin=json.dumps(line).encode())
    assert ended.json["response"]["body"]["choices"][0]["message"]["content"] == "HI"


def test_cancel_and_delete_take_several_ids_and_a_wrong_one_changes_nothing(sim, lm, cli):
    sim.hold()
    ids = [lm.tasks.start("one two", model="acme/a").id for _ in range(2)]
    until(lambda: sim.held == 2)
    cli("tasks", "cancel", ids[0], "t_999", code=5)
    assert len(lm.tasks.list(status="running")) == 2
    cli("tasks", "cancel", ids[0])
    cli("tasks", "delete", *ids, code=6)
    cli("tasks", "cancel", *ids)
    assert len(lm.tasks.list(status="cancelled")) == 2
    assert cli("tasks", "delete", *ids).out.split() == ids

    names = ["first", "second"]
    for name in names:
        lm.batches.start("{text}", ["one two"], model="acme/a", name=name)
    cli("batches", "cancel", *names), cli("batches", "delete", *names)
    cli("sessions", "delete", *(lm.sessions.start("acme/a").id for _ in range(2)))
    assert lm.tasks.list() + lm.batches.list() + lm.sessions.list() == []


def test_times_in_a_pipe_are_iso_8601(sim, lm, cli):
    lm.tasks.wait(lm.tasks.start("one", model="acme/a"))
    lm.batches.wait(lm.batches.start("{text}", ["one"], model="acme/a"))
    lm.sessions.start("acme/a")
    for group in ("tasks", "batches", "sessions"):
        cells = cli(group, "list", "--since", "1h").out.rstrip("\n").split("\t")
        times = [datetime.fromisoformat(cell) for cell in cells if re.match(r"\d{4}-", cell)]
        assert [abs(datetime.now(UTC) - each) < timedelta(hours=1) for each in times] == [True]
        assert cli(group, "list", "--since", "2200-01-01").out == ""
    assert "--since cannot be 'last week'" in cli("tasks", "list", "--since=last week", code=2).err


def test_a_repeated_url_is_an_error(sim, serve, cli):
    other = serve()
    for arguments in (
        ["models", "list", "--url", sim.url, "--url", other.url],
        ["--url", sim.url, "models", "list", "--url", other.url],
    ):
        assert "--url" in cli(*arguments, code=2).err


def test_a_batch_is_called_by_the_name_that_was_typed(sim, cli):
    sim.hold()
    id = cli(*START, "{text}", "-", "--name", "night", stdin=b"text\none two\n").id
    errors = [
        cli("batches", "wait", "night", "--timeout", "0.01", code=124).err,
        cli("batches", "delete", "night", code=6).err,
    ]
    cli("batches", "cancel", "night")
    errors.append(cli("batches", "wait", "night", code=8).err)
    assert [error for error in errors if id in error or "night" not in error] == []


def test_use_sends_openais_clients_to_the_server_without_the_users_own_key(serve, cli, monkeypatch):
    pytest.importorskip("openai")
    serve(SimModel("acme/a"), token=TOKEN)
    monkeypatch.setenv("LM_API_TOKEN", TOKEN)
    monkeypatch.setenv("OPENAI_API_KEY", "the user's key for OpenAI")
    code = (
        "import os, openai\n"
        "assert os.environ['OPENAI_BASE_URL'].startswith('http://127.0.0.1:')\n"
        "hi = [{'role': 'user', 'content': 'hi'}]\n"
        "reply = openai.chat.completions.create(model='acme/a', messages=hi)\n"
        "print(reply.choices[0].message.content)"
    )
    assert (
        cli("models", "use", "acme/a", "--wait", "5", "--", sys.executable, "-c", code).id == "HI"
    )


def test_the_store_is_summed_up_moved_and_pruned(sim, lm, serve, cli):
    task = lm.tasks.wait(lm.tasks.start("one two", model="acme/a"))
    serve()
    assert "lmstudio-ops store move" in cli("tasks", "status", task.id, code=5).err
    assert cli("store", "move", sim.url).id == task.id
    assert cli("store", "usage", "--since", "7d").out.split("\t")[:4] == ["acme/a", "1", "4", "2"]
    assert cli("store", "prune", "--older-than", "30d").out == ""
    assert cli("store", "prune", "--older-than", "0s", "--dry-run").id == task.id
    assert cli("store", "prune", "--older-than", "0s", "--json").json["tasks"] == [task.id]
    assert cli("store", "usage").out == ""


def test_an_output_that_the_job_cannot_have_is_refused_before_the_run(sim, cli, tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/sums.csv").write_text("earlier")

    assert "input's files" in cli(*START, "Sum up.", "docs", "-o", "docs/sums.csv", code=2).err
    assert "embeddings" in cli("batches", "start-requests", "a.jsonl", "-o", "a.npy", code=2).err
    assert "--wait" in cli("tasks", "start", "Hi", "-m", "acme/a", "--output", "-", code=2).err
    assert sim.prompts == []
