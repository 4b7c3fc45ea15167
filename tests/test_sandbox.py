"""The real sandboxes, as root and as an ordinary user."""

import os
import socket

import pytest

from deile.testing import call

KEY = "key-that-only-the-parent-holds"


@pytest.fixture(params=["bubblewrap", "landlock"])
def backend(request, workspace, tmp_path):
    workspace.configure({"sandbox.mode": "on"})
    if request.param == "landlock":  # As where the system lets nobody make a user namespace.
        (tmp_path / "bwrap").write_text("#!/bin/sh\nexit 1\n")
        (tmp_path / "bwrap").chmod(0o755)
        workspace.env["PATH"] = f"{tmp_path}:{workspace.env['PATH']}"
    return request.param


@pytest.fixture(params=["root", "ordinary"])
def user(request, workspace, monkeypatch):
    """Whoever runs the tests becomes the other one in a user namespace, with that user's capabilities."""
    uid = 0 if request.param == "root" else os.getuid() or 1000
    if uid != os.getuid():
        start = workspace.start

        def start_as_user(*arguments, **options):
            return start(*arguments, preexec_fn=lambda: become(uid), **options)

        monkeypatch.setattr(workspace, "start", start_as_user)
    return uid


def become(uid):
    import ctypes

    maps = {"setgroups": "deny", "uid_map": f"{uid} {os.getuid()} 1", "gid_map": f"{uid} {os.getgid()} 1"}
    assert ctypes.CDLL(None).unshare(0x10000000) == 0
    for name, text in maps.items():
        os.write(os.open(f"/proc/self/{name}", os.O_WRONLY), text.encode())


def run(workspace, *commands):
    return workspace.use_tools(*(call("bash_execute", command=command) for command in commands))


def test_a_command_writes_only_in_the_project_and_finds_no_key(workspace, backend, user):
    workspace.env["OPENAI_API_KEY"] = KEY
    (workspace.home / ".ssh").mkdir()
    for path in (".ssh/id_ed25519", ".deile/.env", "notes.txt"):
        (workspace.home / path).write_text(f"KEY={KEY if path != 'notes.txt' else ''}\n")
    allowed = [f'test "$(id -u)" = {user}', "mkdir a && touch a/b && mv a/b c", 'touch "$TMPDIR/t"', "cat ~/notes.txt"]
    refused = ["touch ~/new", "echo x >> ~/notes.txt", "truncate -s 0 ~/notes.txt", "rm ~/notes.txt"]
    refused += ["ln -s ~ up && touch up/new", "ln ~/notes.txt hard", "touch ~/.ssh/authorized_keys"]
    refused += [f"grep -qa {KEY[:12]} {place}" for place in ("~/.ssh/id_ed25519", "~/.deile/.env", "/proc/*/environ")]
    refused += ["head -c 6 ~/.deile/deile.db", "env | grep OPENAI_API_KEY"]
    results = run(workspace, *allowed, *refused)

    assert [command for command, result in zip(allowed + refused, results, strict=True) if result["ok"]] == allowed
    assert (workspace.home / "notes.txt").read_text() == "KEY=\n"
    status = workspace.deile("sandbox", "status", "--json")
    assert (status.code, status.result["backend"]) == (0, backend)


def test_the_network_is_on_until_a_setting_turns_it_off(workspace, backend):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connect = f"exec 3<>/dev/tcp/127.0.0.1/{listener.getsockname()[1]}"
        assert run(workspace, connect)[0]["ok"]
        workspace.configure({"sandbox.network": False})
        assert not run(workspace, connect)[0]["ok"]


def test_a_folder_can_be_opened_for_writing(workspace, backend):
    (workspace.home / "cache").mkdir()
    workspace.configure({"sandbox.writable": ["~/cache"]})

    assert [result["ok"] for result in run(workspace, "touch ~/cache/a", "touch ~/a")] == [True, False]


def test_keys_in_the_projects_env_file_are_hidden_or_a_warning_says_not(workspace, backend):
    workspace.write({".env": f"ANTHROPIC_API_KEY={KEY}\n"})
    [found] = run(workspace, "grep -q ANTHROPIC .env")

    assert found["ok"] == (backend == "landlock") == (".env" in workspace.deile("sandbox", "status").stderr)


def test_status_tells_the_truth_when_nothing_confines(workspace):
    workspace.configure({"sandbox.mode": "off"})
    ran = workspace.deile("sandbox", "status", "--json")

    assert (ran.code, ran.result["backend"]) == (1, None)
    assert all(check["can"] for check in ran.result["checks"])
