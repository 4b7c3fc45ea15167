"""`Workspace.start`, in a fork of a process that has imported DEILE, the SDKs and other libraries.

Those imports are most of the suite's time. The command is otherwise the real one, in a process of its own. A fault in
the order of imports shows in the tests that start cold: those on a terminal, or with a real component.
"""

import atexit
import functools
import gc
import importlib.metadata
import json
import os
import pkgutil
import re
import runpy
import select
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

LIBRARIES = "openai anthropic google.genai httpx httpcore httpcore2 anyio._backends._asyncio aiosqlite click pluggy"
LIBRARIES += " dotenv.parser pathspec rich.console rich.table starlette.applications uvicorn"
LIBRARIES += " openai.resources.chat openai.resources.responses"
_LEFT_COLD = r"deile\.(__main__|testing)|deile_plugin_repl\."
_BUILT = ("deile", "openai.types.chat.chat_completion_chunk", "openai.types.completion_usage")
_PIPES = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
_DIGITS = 10


@contextmanager
def starter():
    """A stand-in for `Workspace.start`. A test that tunes Python, or passes more than pipes, gets the cold start."""
    from deile.testing import Workspace

    cold = Workspace.start

    def start(workspace, *arguments, cwd=None, **options):
        env, paths = workspace.env, workspace.env.get("PYTHONPATH", "").split(os.pathsep)
        tuned = [name for name in env if name.startswith(("PYTHON", "LC_")) and name != "PYTHONPATH"]
        if (
            tuned
            or options.keys() - _PIPES.keys()
            or env.get("LANG") != "C.UTF-8"
            or any(Path(path, "sitecustomize.py").exists() for path in paths)
        ):
            return cold(workspace, *arguments, cwd=cwd, **options)
        place = {"executable": address, "cwd": cwd or workspace.project, "env": env}
        return _Forked(arguments, encoding="utf-8", **place, **_PIPES | options)

    with tempfile.TemporaryDirectory(dir="/tmp") as folder, socket.socket(socket.AF_UNIX) as listening:
        listening.bind(address := f"{folder}/socket")
        listening.listen(64)
        options = {"env": {"LANG": "C.UTF-8"}, "stdin": subprocess.DEVNULL, "pass_fds": [listening.fileno()]}
        with subprocess.Popen([sys.executable, "-P", __file__, str(listening.fileno())], **options) as parent:
            listening.close()  # Or a test would wait for ever on a server that has died.
            try:
                yield start
            finally:
                parent.kill()


class _Forked(subprocess.Popen):
    """Its id and its exit status come over a socket, for it is another process's child."""

    def _execute_child(self, arguments, address, _preexec, _close, _passed, cwd, env, _info, _flags, _shell, *rest):
        ends = rest[:6]
        self._line = socket.socket(socket.AF_UNIX)
        self._line.connect(address)
        socket.send_fds(self._line, [b"."], [ends[0], ends[3], ends[5]])
        self._line.sendall(json.dumps([arguments, env, cwd], default=str).encode() + b"\n")
        self._close_pipe_fds(*ends)
        self.pid = self._number()

    def _number(self):
        return int(self._line.recv(_DIGITS, socket.MSG_WAITALL))

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        """One thread at a time, for the status comes only once. A scripted model's thread polls when it kills."""
        timeout = timeout and max(timeout, 0)
        if self._waitpid_lock.acquire(timeout=-1 if timeout is None else timeout):
            try:
                if self.returncode is None and select.select([self._line], [], [], timeout)[0]:
                    self.returncode = self._number()
                    self._line.close()
            finally:
                self._waitpid_lock.release()
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode


def _serve(listening):
    """Returns only in a process that is to be the command, with what it was asked."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        line, _ = listening.accept()
        if not os.fork():
            break
        line.close()
    listening.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    ends = socket.recv_fds(line, 1, 3)[1]
    with line.makefile("rb") as file:
        asked = json.loads(file.readline())
    if not (command := os.fork()):
        line.close()
        for number, end in enumerate(ends):
            os.dup2(end, number)
            os.close(end)
        return asked
    for end in ends:
        os.close(end)
    line.sendall(b"%*d" % (_DIGITS, command))
    # The line closes once the test has the status, or has given up.
    (closed := threading.Thread(target=lambda: line.recv(1) or os.kill(command, signal.SIGKILL))).start()
    ended = os.waitid(os.P_PID, command, os.WEXITED | os.WNOWAIT)  # Unreaped, its id cannot pass to another.
    with suppress(OSError):
        line.sendall(b"%*d" % (_DIGITS, ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status))
    closed.join()
    os.waitpid(command, 0)
    os._exit(0)


def _load():
    for name in LIBRARIES.split():
        importlib.import_module(name)
    for package in [
        "deile",
        "deile_support",
        *(point.module for point in importlib.metadata.entry_points(group="deile")),
    ]:
        for found in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
            if not re.match(_LEFT_COLD, found.name):
                importlib.import_module(found.name)
    models = [importlib.import_module("pydantic").BaseModel]
    for model in models:
        models += model.__subclasses__()
        if model.__module__.startswith(_BUILT):
            model.model_rebuild(raise_errors=False)


if __name__ == "__main__":
    _load()
    ssl.create_default_context = functools.cache(ssl.create_default_context)
    importlib.import_module("httpx").create_ssl_context()
    gc.freeze()
    arguments, env, cwd = _serve(socket.socket(fileno=int(sys.argv[1])))
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    sys.stdin = sys.__stdin__ = open(0, encoding="utf-8", errors="surrogateescape", closefd=False)  # noqa: SIM115
    sys.stdout = sys.__stdout__ = open(1, "w", encoding="utf-8", errors="surrogateescape", closefd=False)  # noqa: SIM115
    sys.stderr = sys.__stderr__ = open(2, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
    sys.path[:0] = filter(None, env.get("PYTHONPATH", "").split(os.pathsep))
    sys.argv[1:], tempfile.tempdir = arguments, None
    try:
        runpy.run_module("deile", run_name="__main__", alter_sys=True)
    except SystemExit as ending:
        if not isinstance(ending.code, int | None):
            raise
        # As Python ends, but for taking every library apart.
        threading._shutdown()
        atexit._run_exitfuncs()
        sys.stdout.flush()
        os._exit(ending.code or 0)
