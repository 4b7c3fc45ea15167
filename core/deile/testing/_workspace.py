"""A temporary home directory and project, in which tests run the `deile` command."""

from __future__ import annotations

import json
import os
import sqlite3
import subprocess
import sys
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from deile._settings.sources import leaves
from deile.testing._script import Call
from deile.testing._server import ModelServer


@dataclass(frozen=True)
class Ran:
    """The exit code and output of a finished `deile` command."""

    code: int
    stdout: str
    stderr: str

    @property
    def events(self) -> list[dict[str, Any]]:
        """The lines of a `--json` run."""
        return [json.loads(line) for line in self.stdout.splitlines()]

    @property
    def result(self) -> dict[str, Any]:
        return self.events[-1]


class Workspace:
    """A home directory and a project, isolated from the real user's keys, settings and git configuration."""

    def __init__(self, root: Path, server: ModelServer | None = None) -> None:
        root = root.resolve()
        self.project = root / "project"
        self.home = root / "home"
        self.server = server
        self.deile_home = self.home / ".deile"
        for directory in (self.project, self.deile_home, root / "tmp"):
            directory.mkdir(parents=True)
        self.env = {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "HOME": str(self.home),
            "TMPDIR": str(root / "tmp"),
            "LANG": "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CEILING_DIRECTORIES": str(root),
            "DEILE_MODEL_RETRY_DELAY_S": "0.01",
        }
        if server:
            self.env |= {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "x"}

    def write(self, files: Mapping[str, str | bytes]) -> None:
        for name, content in files.items():
            path = self.project / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)

    def commit(self, files: Mapping[str, str | bytes], message: str = "A change") -> str:
        """Write and commit these files, creating the repository first if there is none. Returns the commit."""
        if not (self.project / ".git").exists():
            self.git("init", "--quiet", "--initial-branch", "main")
        self.write(files)
        self.git("add", "--force", "--", *files)
        self.git("-c", "user.name=Test", "-c", "user.email=test@example.invalid", "commit", "--quiet", "-m", message)
        return self.git("rev-parse", "HEAD")

    def git(self, *arguments: str) -> str:
        process = subprocess.run(["git", *arguments], cwd=self.project, env=self.env, capture_output=True, check=True)
        return process.stdout.decode().rstrip("\n")

    def configure(self, settings: Mapping[str, object]) -> None:
        """Add dotted keys to the user's settings.json."""
        path = self.deile_home / "settings.json"
        before = json.loads(path.read_text("utf-8")) if path.exists() else {}
        for key, holder, name in leaves(before, settings):  # `deile settings set` writes the same key nested.
            if key in settings:
                del holder[name]
        path.write_text(json.dumps(before | dict(settings)), "utf-8")

    def start(self, *arguments: str, cwd: Path | None = None, **options: Any) -> subprocess.Popen[str]:
        """Start `deile`, for a test that interrupts it. `options` go to `subprocess.Popen`."""
        pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [sys.executable, "-P", "-m", "deile", *arguments]
        return subprocess.Popen(command, cwd=cwd or self.project, env=self.env, encoding="utf-8", **(pipes | options))

    def deile(self, *arguments: str, stdin: str = "", cwd: Path | None = None) -> Ran:
        with self.start(*arguments, cwd=cwd, stdin=subprocess.PIPE) as process:
            try:
                stdout, stderr = process.communicate(stdin, timeout=600)
            finally:
                process.kill()
        return Ran(process.returncode, stdout, stderr)

    def use_tools(self, *calls: Call, yes: bool = True) -> list[dict[str, Any]]:
        """Have the model make these calls in one turn. Returns their `tool_finished` events, with `ok` and `text`."""
        script = self.home / "script.jsonl"
        lines = [{"calls": [vars(call) for call in calls]}, {"text": "Done."}]
        script.write_text("\n".join(map(json.dumps, lines)), "utf-8")
        options = ["--yes"] if yes else []
        ran = self.deile("--json", "--model", f"replay:{script}", *options, "Use the tools.")
        if ran.code != 0:
            raise AssertionError(f"deile exited with {ran.code}: {ran.stderr}")
        return [event for event in ran.events if event["type"] == "tool_finished"]

    def open_issue(self, title: str, body: str = "", *labels: str) -> int:
        options = [word for label in labels for word in ("--label", label)]
        return int(self.deile("issue", "new", "--json", "--title", title, "--body", body, *options).result["number"])

    def issue(self, number: int) -> dict[str, Any]:
        """The issue, as `deile issue show --json` prints it."""
        return self.deile("issue", "show", "--json", str(number)).result

    def ledger(self, kind: str) -> list[dict[str, Any]]:
        """The stored records of one kind, oldest first, without their bodies."""
        with closing(sqlite3.connect(self.deile_home / "deile.db", timeout=30)) as store:
            rows = store.execute("SELECT data FROM ledger WHERE kind = ? ORDER BY id", (kind,)).fetchall()
        return [json.loads(data) for (data,) in rows]
