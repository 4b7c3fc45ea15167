"""`Workspace.deile`, in a fork of a process that has imported the SDKs and other libraries, but nothing of DEILE's.

Those imports are over half of the suite's time. The command is otherwise the real one, in a process of its own.
"""

import atexit
import functools
import gc
import importlib
import json
import os
import runpy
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
_PATIENCE_S = 600


@contextmanager
def starter():
    """Gives a stand-in for `Workspace.deile`. A test that tunes Python or its launch gets the cold start."""
    from deile.testing import Ran, Workspace

    cold = Workspace.deile

    def deile(workspace, *arguments, stdin="", cwd=None):
        env, paths = workspace.env, workspace.env.get("PYTHONPATH", "").split(os.pathsep)
        tuned = [name for name in env if name.startswith(("PYTHON", "LC_")) and name != "PYTHONPATH"]
        if (
            tuned
            or "start" in vars(workspace)
            or env.get("LANG") != "C.UTF-8"
            or any(Path(path, "sitecustomize.py").exists() for path in paths)
        ):
            return cold(workspace, *arguments, stdin=stdin, cwd=cwd)
        asked = json.dumps([arguments, env, str(cwd or workspace.project)], default=str).encode()
        code, *outputs = _run(address, asked, stdin.encode())
        return Ran(code, *(text.decode().replace("\r\n", "\n") for text in outputs))

    with tempfile.TemporaryDirectory(dir="/tmp") as folder, socket.socket(socket.AF_UNIX) as listening:
        listening.bind(address := f"{folder}/socket")
        listening.listen(64)
        options = {"env": {"LANG": "C.UTF-8"}, "stdin": subprocess.DEVNULL, "pass_fds": [listening.fileno()]}
        with subprocess.Popen([sys.executable, "-P", __file__, str(listening.fileno())], **options) as parent:
            try:
                yield deile
            finally:
                parent.kill()


def _run(address, asked, stdin):
    (source, feed), (out, out_end), (err, err_end) = os.pipe(), os.pipe(), os.pipe()
    outputs = {}

    def give():
        with suppress(BrokenPipeError), os.fdopen(feed, "wb") as pipe:
            pipe.write(stdin)

    def take(end):
        with os.fdopen(end, "rb") as pipe:
            outputs[end] = pipe.read()

    with socket.socket(socket.AF_UNIX) as line:
        line.settimeout(_PATIENCE_S)
        line.connect(address)
        socket.send_fds(line, [b"."], theirs := [source, out_end, err_end])
        for end in theirs:
            os.close(end)
        line.sendall(asked + b"\n")
        jobs = [(give, ()), (take, (out,)), (take, (err,))]
        threads = [threading.Thread(target=job, args=given, daemon=True) for job, given in jobs]
        for thread in threads:
            thread.start()
        code = int(line.recv(16))
    for thread in threads:
        thread.join()
    return code, outputs[out], outputs[err]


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
    # The line closes early only if the test has given up.
    threading.Thread(target=lambda: line.recv(1) or os.kill(command, signal.SIGKILL), daemon=True).start()
    ended = os.waitid(os.P_PID, command, os.WEXITED | os.WNOWAIT)  # Unreaped, its id cannot pass to another.
    with suppress(OSError):
        line.sendall(str(ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status).encode())
    os._exit(0)


if __name__ == "__main__":
    for name in LIBRARIES.split():
        importlib.import_module(name)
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
