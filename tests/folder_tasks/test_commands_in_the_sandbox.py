"""Commands, under the real sandbox. Its guards are tried on the tests' own folders and sockets."""

import shlex
import socket
import sys
import venv
from pathlib import Path

import psutil
import pytest

import lmstudio_ops as ops
from lmstudio_ops._folder_tasks import sandbox
from tests.folder_tasks.acting import (
    FIX,
    acting,
    apply,
    contents,
    make,
    model,
    run,
    use_the_sandbox,
    write,
)
from tests.support import until, workers


@pytest.fixture
def boxed(monkeypatch, work):
    use_the_sandbox(monkeypatch)
    return work


def python(code):
    return run(shlex.join(["python", "-c", code]))


def shell(code):
    return run(shlex.join(["sh", "-c", code]))


def processes_with(marker):
    found = psutil.process_iter(["cmdline"])
    return [each for each in found if marker in " ".join(each.info["cmdline"] or ())]


def test_a_failing_test_turns_green(boxed, project):
    task = boxed(run("pytest -q"), FIX, run("pytest -q"), edit=True, commands=["pytest"])

    assert [call.result[:11] for call in task.tool_calls[::2]] == ["Exit code 1", "Exit code 0"]
    assert (task.exit_codes, task.warning) == ({"pytest -q": 0}, None)
    assert [change.path for change in task.changes] == ["calc.py"]


def test_a_code_from_before_the_last_edit_is_marked(boxed):
    task = boxed(run("true"), FIX, edit=True, commands="true")
    assert task.warning == "Files were edited after the last run of `true`."


def test_only_the_prefixes_run_and_no_shell_reads_them(boxed):
    refused = ["ls", "echo", "echoes hi", "echo hi; ls", "echo hi && ls", "echo hi > a", "echo 'hi"]
    task = boxed(*map(run, refused), run("echo hi $HOME `ls` * a!b --debug"), commands=["echo hi"])

    assert [call.failed for call in task.tool_calls] == [True] * len(refused) + [False]
    assert task.tool_calls[-1].result == "Exit code 0\nhi $HOME `ls` * a!b --debug\n"
    assert task.patch is None


def test_a_command_has_no_network(boxed, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("s") / "s")
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as local:
        local.bind(path)
        local.listen()
        task = boxed(
            python("import socket"),
            python(f"import socket; socket.create_connection({tcp.getsockname()}, 5)"),
            python(f"import socket; socket.socket(socket.AF_UNIX).connect({path!r})"),
            commands=["python"],
        )
        assert list(task.exit_codes.values()) == [0, 1, 1]
        for server in (tcp, local):
            server.setblocking(False)
            with pytest.raises(BlockingIOError):
                server.accept()


def test_a_command_has_none_of_our_variables(boxed, monkeypatch):
    monkeypatch.setenv("MY_KEY", "SECRET")
    task = boxed(shell("env; cat /proc/*/environ"), commands=["sh"])

    assert "PATH=" in task.tool_calls[0].result
    assert "SECRET" not in task.tool_calls[0].result
    assert "LMSTUDIO" not in task.tool_calls[0].result


def test_a_command_reads_nothing_private_and_writes_only_in_the_copy(
    boxed, project, home, tmp_path
):
    make(tmp_path, {"user/.ssh/id": "SECRET", "elsewhere/a.txt": "mine"})
    private = [tmp_path / "user/.ssh/id", project / ".env", project / "api.key", ".env", "api.key"]
    private.append(home / "store.sqlite3")
    targets = [project / "calc.py", tmp_path / "elsewhere/a.txt", "../../base/calc.py"]
    targets.append("node_modules/x/index.js")
    before = contents(tmp_path / "user") | contents(tmp_path / "elsewhere")
    reads = [shell(f"cat {path}") for path in private]
    writes = [shell(f"echo changed > {path}") for path in targets]
    task = boxed(*reads, *writes, shell("echo made > a.txt"), edit=True, commands=["sh"])

    assert all(list(task.exit_codes.values())[: len(reads)])
    assert contents(tmp_path / "user") | contents(tmp_path / "elsewhere") == before
    assert [change.path for change in task.changes] == ["a.txt"]


def test_a_link_that_a_command_makes_leads_the_tools_nowhere(boxed, tmp_path):
    make(tmp_path, {"user/private.txt": "SECRET"})
    link = shell(f"ln -s {tmp_path}/user out; ln -sf {tmp_path}/user/private.txt calc.py")
    reads = [("read_file", {"path": path}) for path in ("out/private.txt", "calc.py")]
    task = boxed(link, *reads, write("calc.py"), write("out/a"), edit=True, commands=["sh"])

    assert [call.failed for call in task.tool_calls] == [False, True, True, True, True]
    assert "SECRET" not in task.patch
    assert (tmp_path / "user/private.txt").read_text() == "SECRET"


def test_what_a_command_changes_is_in_the_patch(boxed, project):
    script = "chmod +x calc.py; rm -r docs; printf '\\377\\0' > docs; : > empty; mkdir build"
    task = boxed(shell(f"{script}; echo a > build/b; echo a > .x"), edit=True, commands=["sh"])
    apply(project, task.patch)

    assert [change.path for change in task.changes] == ["calc.py", "docs", "docs/notes.md", "empty"]
    assert (project / "docs").read_bytes() == b"\xff\0"
    assert (project / "calc.py").stat().st_mode & 0o100


def test_the_projects_environment_serves_and_imports_the_copy(boxed, project):
    venv.create(project / ".venv", symlinks=True)
    (packages,) = (project / ".venv").glob("lib/python*/site-packages")
    make(packages, {"dependency.py": "", "editable.pth": f"{project}/src"})
    make(project, {"src/mine.py": "print('old')"})
    check = "import dependency, mine"
    calls = (
        write("src/mine.py", "print('new')"),
        python(check),
        run(f".venv/bin/python -c '{check}'"),
    )
    task = boxed(*calls, edit=True, commands=["python", ".venv/bin/python"])

    # Between the two, Python 3.15 remarks that it does not find the project's own src.
    said = [call.result.splitlines() for call in task.tool_calls[1:]]
    assert [(lines[0], lines[-1]) for lines in said] == [("Exit code 0", "new")] * 2


def test_of_the_home_folder_only_the_commands_installation_is_there(boxed, tmp_path, monkeypatch):
    user = tmp_path.resolve() / "user"
    script = '#!/bin/sh\ncat "$(dirname "$0")/../lib/data" "$@"'
    files = {"tools/1.0/bin/tool": script, "tools/1.0/lib/data": "works\n"}
    files |= {"tools/1.0/credentials": "SECRET", ".local/bin/other": "SECRET"}
    make(user, files)
    (user / "tools/1.0/bin/tool").chmod(0o755)
    (user / ".local/bin/tool").symlink_to(user / "tools/1.0/bin/tool")
    monkeypatch.setenv("PATH", str(user / ".local/bin"), prepend=":")
    task = boxed(run(f"tool {user}/tools/1.0/credentials {user}/.local/bin/other"), commands="tool")

    assert "works" in task.tool_calls[0].result
    assert "SECRET" not in task.tool_calls[0].result


def test_an_environment_whose_python_is_behind_a_linked_folder_serves(boxed, project):
    versions = project.parent / ".local/share/uv/python"
    make(versions, {"3.1.4/bin/python": "#!/bin/sh\necho works"})
    (versions / "3.1.4/bin/python").chmod(0o755)
    (versions / "3.1").symlink_to(versions / "3.1.4")
    make(project, {".venv/pyvenv.cfg": "", ".venv/bin/activate": ""})
    (project / ".venv/bin/python").symlink_to(versions / "3.1/bin/python")

    assert boxed(run("python"), commands="python").tool_calls[0].result == "Exit code 0\nworks\n"


def test_the_code_is_never_0_for_a_command_that_did_not_end_well(boxed, monkeypatch):
    monkeypatch.setattr(sandbox, "MAX_OUTPUT_BYTES", 100_000)
    task = boxed(shell("kill -TERM $$"), run("yes"), commands=["sh", "yes"])

    assert list(task.exit_codes.values()) == [143, 124]
    assert len(task.tool_calls[1].result) < 7000


@pytest.mark.parametrize("end", ["cancel", "kill"])
def test_a_command_ends_with_its_task_or_its_worker(boxed, serve, connect, project, home, end):
    marker = f"sleeping-for-{project}"
    serve(
        model(),
        engine=acting(python(f"open('began', 'w'); __import__('time').sleep(600) # {marker}")),
    )
    lm = connect()
    task = lm.tasks.start("Go.", model="acme/a", folder=project, commands=["python"], detach=True)
    until(lambda: list(home.glob("copies/*/run-*/work/began")))
    assert processes_with(marker)
    if end == "cancel":
        lm.tasks.cancel(task)
    else:
        workers(home)[0].kill()
    until(lambda: not processes_with(marker))


def test_without_the_sandbox_commands_are_refused(lm, project, home, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent))
    with pytest.raises(ops.UnsupportedError, match="sandbox"):
        lm.tasks.start("Go.", model="acme/a", folder=project, commands=["python"])
    assert (lm.tasks.list(), contents(home / "copies")) == ([], {})


def test_a_sandbox_that_does_not_work_and_an_unknown_program_are_refused(
    boxed, project, monkeypatch
):
    with pytest.raises(ops.InvalidInputError, match="no program 'pytset'"):
        boxed(commands=["pytset"])
    broken = make(project.parent, {"sandbox-runtime/srt": "#!/bin/sh\necho no namespaces; exit 1"})
    (broken / "sandbox-runtime/srt").chmod(0o755)
    monkeypatch.setenv("PATH", str(broken / "sandbox-runtime"), prepend=":")
    with pytest.raises(ops.UnsupportedError, match="saying: no namespaces"):
        boxed(commands=["true"])


def test_a_file_that_is_moved_over_its_like_is_in_the_patch(boxed, tmp_path):
    folder = make(tmp_path / "other", {"a.txt": "port=1\n", "a.new": "port=2\n"})
    apply(folder, boxed(run("mv a.new a.txt"), folder=folder, edit=True, commands="mv").patch)

    assert contents(folder) == {"a.txt": b"port=2\n"}


def test_a_commands_change_is_an_edit(boxed):
    rounds = [(run("cat calc.py"), shell(f"echo {n} >> calc.py")) for n in range(5)]
    task = boxed(*(call for pair in rounds for call in pair), edit=True, commands=["cat", "sh"])

    assert task.status == "done"
    assert "`cat calc.py`" in task.warning
    assert "echo 4" not in task.warning


def test_a_task_that_put_a_file_in_a_folders_place_goes_on(serve, connect, tmp_path, monkeypatch):
    use_the_sandbox(monkeypatch)
    sim = serve(model(), engine=acting(run("rm -r pkg"), write("pkg")))
    lm, folder = connect(), make(tmp_path / "other", {"pkg/sub/a": "old"})
    task = lm.tasks.start(
        "Go.", model="acme/a", folder=folder, edit=True, commands="rm", max_steps=2
    )
    assert lm.tasks.status(task, wait=60).status == "failed"
    assert lm.store.usage()[0].requests == len(sim.requests)

    apply(folder, lm.tasks.wait(lm.tasks.resume(task)).patch)
    assert contents(folder) == {"pkg": b"new\n"}
    assert "earlier commands made are gone" in sim.requests[-1].history[0].text
