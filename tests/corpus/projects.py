"""A real project with a fault, as a repository with default settings, and a scripted model that fixes it."""

import os
import shlex
import tarfile
import tomllib
from dataclasses import dataclass
from pathlib import Path

from corpus.downloads import from_debian, from_pypi, sha256
from corpus.java import set_up_maven

from deile.testing import Ran, Say, answer, call

MACHINE_VARIABLES = ("PIP_", "UV_", "SSL_", "REQUESTS_CA", "HTTP_PROXY", "HTTPS_PROXY", "NPM_", "NODE_EXTRA_CA")


@dataclass(frozen=True)
class Project:
    name: str
    ecosystem: str
    source: str
    sha256: str
    file: str
    line: int
    right: str
    fault: str
    spoilt: str
    tests: dict
    stops: str = ""

    def unpack(self, workspace):
        """Make the workspace a repository whose one commit has the fault."""
        archive = from_pypi(self.source) if self.ecosystem == "python" else from_debian(self.source)
        assert sha256(archive) == self.sha256, f"{archive} is not the archive that was chosen."
        with tarfile.open(archive) as opened:
            opened.extractall(workspace.home / "unpacked", filter="data")
        [top] = (workspace.home / "unpacked").iterdir()
        top.replace(workspace.project)
        workspace.env |= {
            name: value for name, value in os.environ.items() if name.upper().startswith(MACHINE_VARIABLES)
        }
        workspace.env |= {
            "NO_PROXY": "127.0.0.1",
            "RUSTUP_HOME": os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup")),
        }
        # Install scripts download from hosts that are no registry.
        (workspace.home / ".npmrc").write_text("ignore-scripts=true\n")
        if self.ecosystem == "jvm":
            set_up_maven(workspace)
        workspace.git("init", "--quiet", "--initial-branch", "main")
        # An upstream archive holds what its repository tracks, ignored or not. A PyPI archive also holds built files.
        workspace.git("add", "--all", *([] if self.ecosystem == "python" else ["--force"]))
        workspace.commit({self.file: self._edited(workspace.project, self.right, self.fault)}, "The project")

    def script(self, workspace, server, *, spoilt=False, run_tests=False, acceptance=False):
        """The implementer changes the line, and adds the test unless the acceptance stage has.

        With `run_tests` it first calls that tool.
        """
        fix = {self.file: self._edited(workspace.project, self.fault, self.spoilt if spoilt else self.right)}
        add_tests = self._apply_command(workspace, {})
        implement = self._apply_command(workspace, fix, with_tests=not acceptance)
        server.script(
            answer("classify", verdict="clear", type="bug", reason="Clear."),
            *([Say("", [add_tests], when="Stage: acceptance\n")] if acceptance else []),
            answer("acceptance"),
            Say("", [*([call("run_tests")] if run_tests else []), implement], when="Stage: implement\n"),
            answer("implement", summary="Fixed it, with a test."),
            *([answer("implement", summary="No more to do.")] * 2 if spoilt else []),
            answer("pr_review", verdict="approve"),
            answer("follow_ups", issues=[]),
        )

    def solve(self, workspace, text):
        """With no limit on its time, for some projects' tests are long."""
        with workspace.start("solve", "--json", "--model", "openai:gpt-5.4", text) as process:
            stdout, stderr = process.communicate()
        (workspace.home / "solve.jsonl").write_text(stdout)
        return Ran(process.returncode, stdout, stderr)

    def _apply_command(self, workspace, files, *, with_tests=True):
        files = dict(files)
        for path, text in self.tests.items() if with_tests else ():
            existing = workspace.project / path
            files[path] = files.get(path, existing.read_bytes() if existing.exists() else b"") + text.encode()
        before = workspace.git("rev-parse", "HEAD")
        workspace.write(files)
        for path in (path for path, content in files.items() if content.startswith(b"#!")):
            (workspace.project / path).chmod(0o755)
        workspace.git("add", "--force", *files)
        patch = workspace.git("diff", "--cached", "--binary") + "\n"
        workspace.git("reset", "--quiet", "--hard", before)
        return call("bash_execute", command=f"printf %s {shlex.quote(patch)} | git apply")

    def _edited(self, root, old, new):
        lines = (root / self.file).read_bytes().split(b"\n")
        assert lines[self.line - 1].count(old.encode()) == 1
        lines[self.line - 1] = lines[self.line - 1].replace(old.encode(), new.encode())
        return b"\n".join(lines)


_TABLE = tomllib.loads(Path(__file__).with_name("projects.toml").read_text("utf-8"))
PROJECTS = {name: Project(name, **fields) for name, fields in _TABLE.items()}
