import os
import pty
import select
import subprocess
import textwrap
from contextlib import suppress

import pytest


@pytest.fixture
def add_plugin(workspace, tmp_path):
    """Put a one-module plugin where Python finds it, as pip would."""
    site = tmp_path / "site"
    workspace.env["PYTHONPATH"] = str(site)

    def add(name, source):
        info = site / f"acme_{name}-1.0.dist-info"
        info.mkdir(parents=True, exist_ok=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: acme-{name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[deile]\n{name} = acme_{name}\n")
        (site / f"acme_{name}.py").write_text("from deile.hookspecs import *\n" + textwrap.dedent(source))

    return add


class Terminal:
    """`deile` on a pseudo-terminal."""

    def __init__(self, workspace, *arguments):
        self._ours, theirs = pty.openpty()
        self.process = workspace.start(*arguments, stdin=theirs, stdout=theirs, stderr=theirs)
        os.close(theirs)
        self._unread = ""

    def until(self, text):
        """What is shown up to this text."""
        while text not in self._unread:
            assert select.select([self._ours], [], [], 120)[0], self._unread
            try:
                self._unread += os.read(self._ours, 1 << 16).decode(errors="replace")
            except OSError:
                pytest.fail(f"It ended without showing {text!r}:\n{self._unread}")
        shown, _, self._unread = self._unread.partition(text)
        return shown

    def type(self, line):
        os.write(self._ours, f"{line}\n".encode())

    def close(self):
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
        self.process.kill()
        os.close(self._ours)


@pytest.fixture
def terminal(workspace, request):
    def start(*arguments):
        started = Terminal(workspace, *arguments)
        request.addfinalizer(started.close)
        return started

    return start
