"""Stands in for ripgrep, and prints what it would. It runs as a program, so that a runaway pattern can be stopped."""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal

from deile_plugin_files.ignore import compile_glob, walk


@dataclass(frozen=True)
class Job:
    """`files` names the files under a folder, `counts` counts their matching lines, `places` finds those in files."""

    kind: Literal["files", "counts", "places"]
    top: str
    paths: list[str]
    ignored: list[str]
    hidden: bool = True
    names: str = ""
    """A glob for file names."""
    query: str = ""
    case_sensitive: bool = False
    binary: bool = False
    most: int = 0


def _records(job: Job) -> Iterator[str]:
    top, pattern = Path(job.top), re.compile(job.query, 0 if job.case_sensitive else re.IGNORECASE)
    for path in job.paths if job.kind == "places" else _files(job):
        with suppress(OSError, _Binary):
            if job.kind == "files":
                yield f"{path}\0"
            elif job.kind == "places":
                for number, match in islice(_matches(top / path, pattern, job.binary), job.most):
                    column = len(match.string[: match.start()].encode(errors="surrogateescape")) + 1
                    yield f"{path}\0{number}:{column}:\n"
            elif count := sum(1 for _ in _matches(top / path, pattern, job.binary)):
                yield f"{path}\0{count}\n"


def _files(job: Job) -> Iterator[str]:
    names = compile_glob(job.names or "*")
    for path, entry in walk(Path(job.top), job.paths[0], job.ignored, hidden=job.hidden, deep=True):
        if entry.is_file(follow_symlinks=False) and names.match(entry.name):
            yield path


class _Binary(Exception):
    pass


def _matches(path: Path, pattern: re.Pattern[str], binary: bool) -> Iterator[tuple[int, re.Match[str]]]:
    with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="\n") as file:
        for number, line in enumerate(file, 1):
            if not binary and "\0" in line:
                raise _Binary
            if match := pattern.search(line.removesuffix("\n").removesuffix("\r")):
                yield number, match


if __name__ == "__main__":
    sys.stdout.buffer.writelines(map(os.fsencode, _records(Job(**json.load(sys.stdin)))))
