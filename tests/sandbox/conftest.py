"""The real sandboxes, as root and as an ordinary user."""

import ctypes
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from team import Model

from deile._sandbox.landlock_launcher import can_filter_connections
from deile.internal import sandbox_support
from deile.testing import call


def require(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this system lacks {what}")


@pytest.fixture(params=["bubblewrap", "landlock"])
def backend(request, workspace, install, needs):
    workspace.configure({"sandbox.mode": "on"})
    if request.param == "bubblewrap":
        needs("bwrap")
        require(sandbox_support(workspace.deile_home).backend == "bubblewrap", "the namespaces that bubblewrap uses")
    else:  # As where the system lets nobody make a user namespace.
        require(can_filter_connections(), "Landlock with rules for the network")
        install("bwrap", "exit 1")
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
    maps = {"setgroups": "deny", "uid_map": f"{uid} {os.getuid()} 1", "gid_map": f"{uid} {os.getgid()} 1"}
    assert ctypes.CDLL(None).unshare(0x10000000) == 0
    for name, text in maps.items():
        os.write(os.open(f"/proc/self/{name}", os.O_WRONLY), text.encode())


def can_become(uid):
    try:
        return subprocess.run(["true"], preexec_fn=lambda: become(uid), check=False).returncode == 0
    except subprocess.SubprocessError:
        return False


@pytest.fixture
def install(workspace, tmp_path):
    """Put a shell script on the PATH."""
    directory = tmp_path / "programs"
    directory.mkdir()
    workspace.env["PATH"] = f"{directory}:{workspace.env['PATH']}"

    def write(name, script):
        (directory / name).write_text(f"#!/bin/sh\n{script}\n")
        (directory / name).chmod(0o755)

    return write


@pytest.fixture
def run(workspace):
    """Have the model run these commands in a conversation. Returns their results."""
    return lambda *commands: workspace.use_tools(*(call("bash_execute", command=command) for command in commands))


@pytest.fixture
def solve(workspace, server):
    """Run `deile solve` with a worker that runs a command. Returns the run, and what the model saw of that command."""
    workspace.commit({"README.md": "A project.\n", ".gitignore": ".env\n"})

    def solve_with(command, verify="true"):
        workspace.configure({"pipeline.verify": [verify], "model.preferred": "openai:gpt-5.4"})
        Model(server).on("implement", files={"done.txt": "done\n"}, run=command, summary="Done.")
        ran = workspace.deile("solve", "Add done.txt")
        return ran, "".join(result for request in server.requests for result in request.results)

    return solve_with


class _Recorder(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((f"{self.command} {self.path}", self.headers, body))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"served")

    do_POST = do_GET

    def do_CONNECT(self):
        """As a proxy, it plays the server at the other end of the tunnel too."""
        self.server.requests.append((f"CONNECT {self.path}", self.headers, b""))
        self.send_response(200)
        self.end_headers()
        self.handle_one_request()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def listener(request):
    """Starts a web server on loopback. It has `port`, and `requests`: the first line, headers and body of each."""

    def start():
        started = ThreadingHTTPServer(("127.0.0.1", 0), _Recorder)
        started.requests, started.port = [], started.server_port
        threading.Thread(target=started.serve_forever, args=(0.02,)).start()
        request.addfinalizer(started.server_close)
        request.addfinalizer(started.shutdown)
        return started

    return start
