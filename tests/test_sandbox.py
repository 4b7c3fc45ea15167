"""The real sandboxes, as root and as an ordinary user."""

import os
import socket
import subprocess
import sys
import tempfile

import pytest

from deile._system import landlock, sandbox
from deile.testing import call

KEY = "key-that-only-the-parent-holds"


def require(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this system lacks {what}")


@pytest.fixture(params=["bubblewrap", "landlock"])
def backend(request, workspace, tmp_path, needs):
    workspace.configure({"sandbox.mode": "on"})
    if request.param == "bubblewrap":
        needs("bwrap")
        require(sandbox.backend() == "bubblewrap", "the namespaces that bubblewrap uses")
    else:  # As where the system lets nobody make a user namespace.
        require(landlock.abi() >= landlock.NETWORK_ABI, "Landlock with rules for the network")
        (tmp_path / "bwrap").write_text("#!/bin/sh\nexit 1\n")
        (tmp_path / "bwrap").chmod(0o755)
        workspace.env["PATH"] = f"{tmp_path}:{workspace.env['PATH']}"
    return request.param


@pytest.fixture(params=["root", "ordinary"])
def user(request, workspace, monkeypatch):
    """Whoever runs the tests becomes the other one in a user namespace, with that user's capabilities."""
    uid = 0 if request.param == "root" else os.getuid() or 1000
    if uid != os.getuid():
        require(can_become(uid), "user namespaces")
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


def can_become(uid):
    try:
        return subprocess.run(["true"], preexec_fn=lambda: become(uid), check=False).returncode == 0
    except subprocess.SubprocessError:
        return False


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


def test_without_the_network_no_protocol_gets_out_and_ordinary_work_continues(workspace, backend):
    workspace.configure({"sandbox.network": False})
    python = f"{sys.executable} -c 'import socket as s, multiprocessing as m; %s'"
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        multipath = python % f's.socket(proto=262).connect(("127.0.0.1", {tcp.getsockname()[1]}))'
        local = python % "s.socket(s.AF_UNIX); m.Pool(1).map(abs, [1])"
        results = run(workspace, multipath, local, f"echo out > /dev/udp/127.0.0.1/{udp.getsockname()[1]}")

        assert [result["ok"] for result in results[:2]] == [False, True]
        with pytest.raises(BlockingIOError):
            udp.recv(9, socket.MSG_DONTWAIT)


def test_a_directory_can_be_opened_for_writing(workspace, backend):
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


def test_status_does_not_take_a_directory_that_was_opened_for_a_breach(workspace, backend):
    workspace.configure({"sandbox.writable": [workspace.env["TMPDIR"]]})
    ran = workspace.deile("sandbox", "status")

    assert (ran.code, "cannot write anywhere else" in ran.stdout) == (0, True)


def test_a_docker_socket_is_out_of_reach_wherever_it_is(workspace, needs):
    needs("bwrap")
    with tempfile.TemporaryDirectory() as folder, socket.create_server(f"{folder}/s", family=socket.AF_UNIX):
        connect = f"python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"{folder}/s\")'"
        assert run(workspace, connect)[0]["ok"]
        workspace.env["DOCKER_HOST"] = f"unix://{folder}/s"
        assert not run(workspace, connect)[0]["ok"]
