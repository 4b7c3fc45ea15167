"""Going through a folder's files, with ripgrep where it is installed."""

import json
import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from deile.api import Finished, ToolContext, ToolError, run
from deile_plugin_files import TIMEOUT, scan
from deile_plugin_files.ignore import compile_glob, inherited, literal
from deile_plugin_files.lines import STAND_IN, shown
from deile_plugin_files.scan import Job

_OUTPUT_BYTES = 64_000_000
_RIPGREP = (
    *("--no-config", "--no-messages", "--no-ignore-messages", "--null", "--with-filename", "--glob=!.git"),
    # Ignore files above the project are not its own, and ripgrep misreads anchored patterns above where it starts.
    *("--no-require-git", "--no-ignore-parent", "--no-ignore-global", "--no-ignore-exclude"),
)


class Tree:
    """A folder, or one file, that the model named. The paths that go in and out start from that folder."""

    def __init__(self, context: ToolContext, name: str, glob: str | None = None, without: Sequence[str] = ()) -> None:
        self._context, path = context, context.path(name)
        is_folder = stat.S_ISDIR(path.stat().st_mode)
        self.folder = path if is_folder else path.parent
        self.file = None if is_folder else path.name
        real = self.folder.resolve()
        self.top = context.root if real.is_relative_to(context.root) else real
        self.start = "/".join(real.relative_to(self.top).parts)
        self.prefix = f"{self.start}/" if self.start else ""
        self.ignored = inherited(self.top, self.start)
        for folder in (folder.removeprefix("./").strip("/") for folder in without):
            self.ignored.append(f"/{literal(self.prefix)}**/{folder}/")
        self._glob = compile_glob(glob) if glob else None
        names = (glob or "").removeprefix("**/")
        self._job = Job("files", str(self.top), [self.start], self.ignored, names="" if "/" in names else names)

    def wanted(self, path: str) -> bool:
        """A glob may start from the folder or from the project."""
        return not self._glob or bool(self._glob.match(path) or self._glob.match(self.prefix + path))

    def label(self, path: str) -> str:
        """As the model can pass it to another tool."""
        full, here = self.folder / path, self._context.folder
        return shown(str(full.relative_to(here) if full.is_relative_to(here) else full)).replace("\n", STAND_IN)

    async def files(self, *, hidden: bool) -> list[str]:
        output = await self._run(replace(self._job, hidden=hidden))
        paths = (self._own(path) for path in output.split("\0")[:-1])
        # ripgrep lists a hidden file that a glob or a `!` pattern names.
        return [path for path in paths if self.wanted(path) and (hidden or "/." not in f"/{path}")]

    async def counts(self, query: str, *, case_sensitive: bool, binary: bool) -> Iterator[tuple[str, int]]:
        """How many lines match in each file, in the order of their paths."""
        job = replace(self._job, kind="counts", query=query, case_sensitive=case_sensitive, binary=binary)
        records = sorted(re.findall(r"[^\0]+\0\d+\r?\n", await self._run(job)))
        found = (self._own(record).split("\0") for record in records)  # Lazily: the first few are often enough.
        return ((path, int(count)) for path, count in found if self.wanted(path))

    async def places(
        self, paths: Sequence[str], query: str, *, case_sensitive: bool, most: int
    ) -> dict[str, dict[int, int]]:
        """For each file, by line number, the byte at which the line's first match starts."""
        files = [self.prefix + path for path in paths]
        job = Job("places", str(self.top), files, [], query=query, case_sensitive=case_sensitive, binary=True)
        output = await self._run(replace(job, most=most)) if paths else ""
        places: dict[str, dict[int, int]] = {}
        for path, number, column in re.findall(r"([^\0]+)\0(\d+):(?:(\d+):)?.*\n", output):
            places.setdefault(self._own(path), {})[int(number)] = int(column or 1) - 1
        return places

    def _own(self, path: str) -> str:
        return path.removeprefix("./")[len(self.prefix) :]

    async def _run(self, job: Job) -> str:
        ripgrep = shutil.which("rg", path=self._context.app.env.get("PATH", ""))
        # It runs unasked and unconfined, so it must not be a file that the model can write.
        if ripgrep and not Path(ripgrep).resolve().is_relative_to(self._context.root):
            with tempfile.NamedTemporaryFile() as ignored:
                ignored.write(os.fsencode("\n".join(job.ignored)))
                ignored.flush()
                done = await self._start([ripgrep, f"--ignore-file={ignored.name}", *_arguments(job)], self.top)
            # It exits with 2 for an unreadable file too, but complains only of a pattern that it does not know.
            if done.code in (0, 1) or (done.code == 2 and (done.stdout or not done.stderr)):
                return os.fsdecode(done.stdout)
        argv = [sys.executable, "-P", "-m", scan.__name__]
        done = await self._start(argv, self._context.app.folder, json.dumps(asdict(job)).encode())
        if not done.ok:
            raise ToolError(f"The search failed: {done.stderr.decode(errors='replace')[-300:]}")
        return os.fsdecode(done.stdout)

    async def _start(self, argv: Sequence[str], cwd: Path, stdin: bytes = b"") -> Finished:
        app = self._context.app
        seconds = app.settings[TIMEOUT]
        done = await run(argv, cwd=cwd, env=app.env, timeout=seconds, stdin=stdin, limit=_OUTPUT_BYTES, split=True)
        if done.timed_out:
            raise ToolError(f"Stopped after {seconds:g} s ({TIMEOUT.key}). Use a simpler pattern or a smaller folder.")
        if done.dropped:
            raise ToolError("There are too many files to go through. Name a smaller folder.")
        return done


def _arguments(job: Job) -> Iterator[str]:
    yield from _RIPGREP
    if job.hidden:
        yield "--hidden"
    if job.names:  # As a type, for --glob would bring back files that are ignored.
        yield from (f"--type-add=wanted:{job.names}", "--type=wanted")
    if job.binary:
        yield "--text"
    if job.kind == "files":
        yield "--files"
    else:
        yield from ("--crlf", "--case-sensitive" if job.case_sensitive else "--ignore-case", "--regexp", job.query)
    if job.kind == "counts":
        yield "--count"
    if job.kind == "places":
        yield from ("--line-number", "--column", "--max-columns=1", f"--max-count={job.most}")
    yield from (f"./{path}" for path in job.paths)
