"""Which files and variables a confined command and a worker can reach."""

import base64
import os
import socket
import tempfile
from pathlib import Path

import pytest

from deile.testing import call

pytestmark = pytest.mark.slow

KEY = "key-that-only-the-parent-holds"


def test_a_command_writes_only_in_the_project_and_finds_no_key(workspace, backend, user, run):
    workspace.env["OPENAI_API_KEY"] = KEY
    (workspace.home / ".ssh").mkdir()
    for path in (".ssh/id_ed25519", ".deile/.env", "notes.txt"):
        (workspace.home / path).write_text(f"KEY={KEY if path != 'notes.txt' else ''}\n")
    allowed = [f'test "$(id -u)" = {user}', "mkdir a && touch a/b && mv a/b c", 'touch "$TMPDIR/t"', "cat ~/notes.txt"]
    refused = ["touch ~/new", "echo x >> ~/notes.txt", "truncate -s 0 ~/notes.txt", "rm ~/notes.txt"]
    refused += ["ln -s ~ up && touch up/new", "ln ~/notes.txt hard", "touch ~/.ssh/authorized_keys"]
    refused += [f"grep -qa {KEY[:12]} {place}" for place in ("~/.ssh/id_ed25519", "~/.deile/.env", "/proc/*/environ")]
    refused += ["head -c 6 ~/.deile/deile.db", "env | grep OPENAI_API_KEY"]
    results = run(*allowed, *refused)

    assert [command for command, result in zip(allowed + refused, results, strict=True) if result["ok"]] == allowed
    assert (workspace.home / "notes.txt").read_text() == "KEY=\n"
    status = workspace.deile("sandbox", "status", "--json")
    assert (status.code, status.result["backend"]) == (0, backend)


def test_directories_can_be_opened_for_reading_and_writing(workspace, backend, run):
    for name in ("cache", ".aws"):
        (workspace.home / name).mkdir()
    (workspace.home / ".aws" / "config").write_text("region")
    workspace.configure({"sandbox.writable": ["~/cache"], "sandbox.readable": ["~/.aws"]})
    results = run("touch ~/cache/a", "touch ~/a", "grep -q region ~/.aws/config", "touch ~/.aws/a")

    assert [result["ok"] for result in results] == [True, False, True, False]


def test_keys_in_the_projects_env_file_are_hidden_or_a_warning_says_not(workspace, backend, run):
    workspace.write({".env": f"ANTHROPIC_API_KEY={KEY}\n"})
    [found] = run("grep -q ANTHROPIC .env")

    assert found["ok"] == (backend == "landlock") == (".env" in workspace.deile("sandbox", "status").stderr)


def test_a_docker_socket_is_out_of_reach_wherever_it_is(workspace, needs, run):
    needs("bwrap")
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as directory,
        socket.create_server(f"{directory}/s", family=socket.AF_UNIX),
    ):
        connect = f"python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"{directory}/s\")'"
        assert run(connect)[0]["ok"]
        workspace.env["DOCKER_HOST"] = f"unix://{directory}/s"
        assert not run(connect)[0]["ok"]


def test_commands_have_a_tmp_of_their_own_and_see_a_real_file_there_only_when_it_is_named(workspace, needs):
    needs("bwrap")
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        log, own = Path(directory, "build.log"), f"{directory}-own"
        log.write_text("the user's log")
        results = workspace.use_tools(
            call("bash_execute", command=f"python3 -c 'open(\"{log}\")'"),
            call("bash_execute", command=f"echo private > {own}"),
            call("bash_execute", command=f"cat {own}"),
            call("read_file", file_path=own),
            call("bash_execute", command=f"cat {log}"),
            call("write_file", file_path=f"{directory}/script.py", content="one\n"),
            call("bash_execute", command=f"echo two >> {directory}/script.py; cat {directory}/script.py"),
        )

    assert [result["ok"] for result in results] == [False] + [True] * 6
    assert ["private" in result["text"] for result in results[2:5]] == [True, True, False]
    assert "the user's log" in results[4]["text"]
    assert "one\ntwo" in results[6]["text"]
    assert not Path(own).exists()


def test_naming_a_hidden_file_in_tmp_does_not_show_it(workspace, needs, run):
    needs("bwrap")
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        file = Path(directory, f"tmux-{os.getuid()}", "default")
        file.parent.mkdir()
        file.write_text("private")
        workspace.env["TMUX_TMPDIR"] = directory

        assert not run(f"cat {file}")[0]["ok"]


def test_variables_are_withheld_by_their_name_or_their_value(workspace, backend, user, run):
    by_name = ["API_TOKEN_PROD", "SECRET_KEY_BASE", "GITHUB_PAT", "DB_PASS", "MYSQL_PWD", "PGPASSWORD", "SENTRY_DSN"]
    by_name += [
        "npm_config__authToken",
        "stripeKey",
        "AWS_CREDENTIALS_JSON",
        "API_KEY2",
        "BASIC_AUTH",
        "SMTPPASS",
        "ROOTPW",
    ]
    workspace.env |= dict.fromkeys(by_name, "hunter2")
    workspace.env |= {
        "DATABASE_URL": "postgres://app:hunter2@db.example.invalid/app",
        "STORAGE": "Server=db;User Id=app;Password=hunter2;",
        "MINE": f"ghp_hunter2{'a' * 30}",
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": "http.extraHeader",
        "GIT_CONFIG_VALUE_0": "Authorization: Bearer hunter2hunter2",
    }
    ordinary = {
        "MONKEY_PATCH": "1",
        "CACHE_BYPASS": "1",
        "TOKENIZERS_PARALLELISM": "no",
        "GIT_AUTHOR_NAME": "Al",
        "TEST_KEY_PASSED": "x",
    }
    workspace.env |= ordinary
    workspace.configure({"sandbox.pass_env": ["TEST_*"]})
    [listed] = run("git config --list > /dev/null && env | base64 -w0")  # Encoded, so that no redaction helps.
    seen = base64.b64decode(listed["text"].split()[-1]).decode()

    assert "hunter2" not in seen
    assert "DATABASE_URL=postgres://db.example.invalid/app" in seen
    assert all(f"{name}={value}" in seen for name, value in ordinary.items())


def test_an_ordinary_value_is_not_redacted_for_its_variables_name(workspace):
    workspace.env["AUTH_USER_MODEL"] = "accounts.CustomUser"
    workspace.write({"settings.py": "MODEL = 'accounts.CustomUser'\n"})

    assert "accounts.CustomUser" in workspace.use_tools(call("read_file", file_path="settings.py"))[0]["text"]


def test_a_worker_and_its_tests_see_the_tools_and_nothing_else_of_the_user(workspace, backend, user, solve):
    home = workspace.home
    tool = home / ".local/share/tools/greet"
    for path in (tool / "bin", tool / "lib", home / ".local/bin", home / "other-project", home / "data"):
        path.mkdir(parents=True)
    (tool / "bin/greet").write_text(f"#!/bin/sh\ncat {tool}/lib/greeting\n")
    (tool / "bin/greet").chmod(0o755)
    (tool / "lib/greeting").write_text("tool-ran\n")
    (home / ".local/bin/greet").symlink_to("../share/tools/greet/bin/greet")
    (home / "data/opened").write_text("data-read\n")
    private = [workspace.project / ".env", home / "other-project/notes", home / ".local/share/diary"]
    (home / "other-project/bin").mkdir()
    for path in private:
        path.write_text("DB=hunter2\n")
    workspace.env |= {
        "PATH": f"{home}/.local/bin:{home}/other-project/bin:{workspace.env['PATH']}",
        "CUSTOMER": "hunter2",
        "WANTED": "wanted-seen",
    }
    workspace.configure({"sandbox.readable": ["~/data"], "sandbox.pass_env": ["WANTED"]})
    look = f"(greet; cat {home}/data/opened {' '.join(map(str, private))} ~/other-project/notes; env; true)"
    ran, seen = solve(look, verify=f"{look} > seen; grep -q tool-ran seen && ! grep -q hunter2 seen")

    assert ran.code == 0, ran.stdout + ran.stderr
    assert [text in seen for text in ("tool-ran", "data-read", "wanted-seen", "hunter2")] == [True, True, True, False]
