"""One project's agent neither sees nor deletes another's work, and reads no hidden file."""

import sqlite3
from contextlib import closing

import pytest

import lmstudio_ops as ops
from tests.folder_tasks.acting import make

ASK = {"model": "acme/a", "prompt": "Go"}


@pytest.fixture
def agents(sim, open_agent, tmp_path):
    folders = [make(tmp_path / name, {"a.txt": name}) for name in ("shop", "shop-2")]
    return [open_agent(allow=[str(folder)]) for folder in folders]


def listed(agent):
    return [
        len(agent(tool)[key])
        for tool, key in (
            ("task_status", "tasks"),
            ("batch_status", "batches"),
            ("session_get", "sessions"),
        )
    ]


def test_lists_names_and_all_cover_one_project(agents, lm):
    ours, theirs = agents
    task = ours("task_start", **ASK, wait_seconds=60)
    ours("batch_start", **ASK, files=["a.txt"], name="n", wait_seconds=60)

    assert (listed(ours), listed(theirs)) == ([1, 1, 1], [0, 0, 0])
    assert "no batch" in theirs.error("batch_status", batch_id="n")
    assert theirs("session_delete", all=True)["deleted"] == 0
    theirs("batch_start", **ASK, files=["a.txt"], name="n", wait_seconds=60)
    answers = [agent("batch_status", batch_id="n")["results"][0]["answer"] for agent in agents]
    assert ["SHOP-2" in answer for answer in answers] == [False, True]
    assert ours("task_status", task_id=task["task_id"])["answer"] == "GO"
    assert [batch.name for batch in lm.batches.list()] == ["n", "n"]


def test_a_script_and_the_agent_of_its_folder_share_their_work(
    sim, agents, lm, tmp_path, monkeypatch
):
    ours, theirs = agents
    agents_batch = ours("batch_start", **ASK, files=["a.txt"], name="agent", wait_seconds=60)
    assert lm.batches.status("agent").id == agents_batch["batch_id"]
    assert (
        lm.batches.start("{text}", ["x"], model="acme/a", name="agent").id
        != agents_batch["batch_id"]
    )

    monkeypatch.chdir(tmp_path / "shop")
    scripts = lm.batches.wait(lm.batches.start("{text}", ["x"], model="acme/a", name="script"))
    assert ours("batch_status", batch_id="script")["batch_id"] == scripts.id
    assert "no batch" in theirs.error("batch_status", batch_id="script")


def test_work_from_before_the_upgrade_is_listed_and_resumed_but_not_swept_away(
    sim, agents, lm, home
):
    lm.tasks.wait(lm.tasks.start("a", model="acme/a", new_session=True))
    source = make(home.parent / "shop", {"a.py": "pass\n"}) / "a.py"
    batch = lm.batches.wait(lm.batches.start("Go", [source], model="acme/a", name="n"))
    with closing(sqlite3.connect(home / "store.sqlite3")) as db, db:
        for table in ("tasks", "batches", "sessions"):
            db.execute(f"UPDATE {table} SET started_in = NULL")  # as the migration leaves it

    assert list(map(listed, agents)) == [[1, 1, 1]] * 2
    again = agents[0]("batch_start", prompt="Go", files=["a.py"], name="n", wait_seconds=60)
    assert (again["batch_id"], len(sim.prompts)) == (batch.id, 2)
    assert "by session_id" in agents[1]("session_delete", all=True)["note"]
    assert len(lm.sessions.list()) == 1


def test_without_allow_no_hidden_file_is_read_even_by_name(sim, open_agent, folder):
    make(folder, {".env": "SECRET", "a/.ssh/id": "SECRET", "rows.csv": "files\n.env\n"})
    (folder / "link.txt").symlink_to(".env")
    agent = open_agent()
    for name in (
        ".env",
        "a/.ssh/id",
        "a/.ssh",
        "link.txt",
        ".e*",
        "a/.ssh/*",
        "*.txt",
        "a/../.env",
    ):
        for tool in ("chat", "task_start", "batch_start"):
            assert "hidden" in agent.error(tool, **ASK, files=[name]), (tool, name)
    assert "hidden" in agent.error("batch_start", **ASK, rows_file="rows.csv")
    assert "hidden" in agent.error("task_start", **ASK, folder="a/.ssh")
    assert sim.prompts == []
    assert "SECRET" in open_agent(allow=[str(folder)])("chat", **ASK, files=[".env"])["answer"]


def test_a_name_deletes_no_other_projects_batch(agents, lm, tmp_path, monkeypatch):
    _, theirs = (
        agent("batch_start", **ASK, files=["a.txt"], name="n", wait_seconds=60) for agent in agents
    )
    with pytest.raises(ops.NotFoundError, match=theirs["batch_id"]):
        lm.batches.status("n")

    monkeypatch.chdir(tmp_path / "shop")
    lm.batches.delete("n")
    with pytest.raises(ops.NotFoundError, match="another project's"):
        lm.batches.delete("n")
    assert [batch.id for batch in lm.batches.list()] == [theirs["batch_id"]]


def test_a_scripts_batch_is_listed_where_its_rows_came_from(agents, lm, tmp_path, monkeypatch):
    for name in ("shop", "shop-2"):
        monkeypatch.chdir(tmp_path / name)
        lm.batches.wait(lm.batches.start("{text}", [name], model="acme/a", name="n"))

    assert [len(agent("batch_status")["batches"]) for agent in agents] == [0, 1]


def test_a_status_says_why_it_lacks_the_rows_of_another_run(agents, lm, tmp_path, monkeypatch):
    agents[0]("batch_start", **ASK, files=["a.txt"], name="n", wait_seconds=60)
    monkeypatch.chdir(tmp_path / "shop")
    lm.batches.wait(lm.batches.start("{text}", ["other"], model="acme/a", name="n"))

    assert "Another run has started" in agents[0]("batch_status", batch_id="n")["next"]


@pytest.mark.parametrize(
    "change", [{"prompt": "Other"}, {"model": "nope"}, {"temperature": 0.5}, {"output": "a.csv"}]
)
def test_a_retry_by_name_drops_no_setting(agents, change):
    same = ASK | {"name": "n", "stop": ["!"], "wait_seconds": 60}
    agents[0]("batch_start", **same, files=["a.txt"])

    assert agents[0]("batch_start", **same, retry_failed=True)["status"] == "done"
    (name,) = change
    assert f"another {name}" in agents[0].error("batch_start", **same | change, retry_failed=True)


def test_a_script_that_only_another_project_has_blocks_no_task(sim, open_agent, folder):
    agent = open_agent(settings={"commands": ("./check.sh",)})

    assert agent("task_start", **ASK, folder=".", edit=True, wait_seconds=60)["status"] == "done"
