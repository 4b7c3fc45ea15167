"""Checkpoints of 50,000 files: the very first, and one after a small change.

Exits 1 if either takes over 3 times as long as `git status`, or if a longer history or a large asset makes the first
one slower or larger.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from search import FILES, build

from deile.testing import Call, Workspace, call

ROUNDS = 7
TARGET = 3.0
COMMITS = 200
ASSET_BYTES = 1_000_000_000
TIME_GROWTH = 1.5
"""The files to copy stay the same, so this is only room for noise."""
DISK_GROWTH = 1.05


class First(NamedTuple):
    """The cost of a project's first command, which takes two checkpoints."""

    ms: float
    cpu_s: float
    """Of the whole run."""
    disk_mb: float


def call_times_ms(workspace: Workspace, *calls: Call) -> list[float]:
    script = workspace.home / "script.jsonl"
    script.write_text(json.dumps({"calls": [vars(one) for one in calls]}) + '\n{"text": "Done."}')
    ended_before = len(workspace.ledger("undo.ended")) if (workspace.deile_home / "deile.db").exists() else 0
    with workspace.start("--json", "--yes", "--model", f"replay:{script}", "Use the tools.") as process:
        assert process.stdout
        times = [time.perf_counter() for line in process.stdout if json.loads(line)["type"].startswith("tool_")]
    changing_calls = [one for one in calls if one != call("bash_execute", command="true")]
    if len(workspace.ledger("undo.ended")) != ended_before + len(changing_calls):
        sys.exit("Checkpoints were not taken.")
    return [(end - start) * 1000 for start, end in zip(times[::2], times[1::2], strict=True)]


def commands(name: str) -> list[Call]:
    """A command that may change any file, between two that take no checkpoint."""
    return [call("bash_execute", command=text) for text in ("true", f"env touch made-{name}.txt", "true")]


def children_cpu_s() -> float:
    times = os.times()
    return times.children_user + times.children_system


def first_command(workspace: Workspace, name: str) -> First:
    stores = workspace.deile_home / "checkpoints"
    shutil.rmtree(stores, ignore_errors=True)
    started = children_cpu_s()
    _, command, plain_command = call_times_ms(workspace, *commands(name))
    disk_mb = sum(file.stat().st_size for file in stores.rglob("*")) / 1e6
    return First(command - plain_command, children_cpu_s() - started, disk_mb)


def step_ms(workspace: Workspace, number: int) -> tuple[float, float]:
    """A file tool's whole call, and what undo adds to a command that may change any file."""
    workspace.write({"package0/part0/module0.py": f"changed = {number}\n"})
    write = call("write_file", file_path=f"new{number}.txt", content="new\n")
    write_ms, _, command, plain_command = call_times_ms(workspace, write, *commands(str(number)))
    return write_ms, command - plain_command


def add_history(workspace: Workspace, commits: int) -> None:
    """Add commits that each rewrite one file. The last deletes it, so that the work tree stays the same."""
    generator = random.Random(commits)
    header = b"commit refs/heads/main\ncommitter Test <test@example.invalid> 0 +0000\ndata 0\n"
    changes = [b"M 644 inline history.bin\ndata 50000\n%b\n" % generator.randbytes(50_000) for _ in range(commits)]
    stream = header + b"from refs/heads/main^0\n" + header.join([*changes, b"D history.bin\n"])
    command = ["git", "fast-import", "--quiet"]
    subprocess.run(command, input=stream, cwd=workspace.project, env=workspace.env, check=True)


def add_asset(workspace: Workspace) -> None:
    with (workspace.project / "asset.bin").open("wb") as file:
        file.truncate(ASSET_BYTES)
    workspace.git("-c", "core.compression=0", "add", "asset.bin")  # As large in the repository as a video would be.
    workspace.commit({"README": "A large tree, with an asset.\n"})


def status_ms(workspace: Workspace) -> float:
    started = time.perf_counter()
    workspace.git("status")
    return (time.perf_counter() - started) * 1000


def main() -> int:
    with tempfile.TemporaryDirectory() as directory:
        workspace = Workspace(Path(directory))
        build(workspace)
        workspace.git("init", "--quiet", "--initial-branch", "main")
        workspace.git("config", "gc.auto", "0")
        workspace.git("add", "--all")
        workspace.commit({"README": "A large tree.\n"})
        add_history(workspace, COMMITS)
        first = first_command(workspace, "first")
        rows = [(*step_ms(workspace, number), status_ms(workspace)) for number in range(ROUNDS)]
        add_history(workspace, 9 * COMMITS)
        grown = {"ten times the history": first_command(workspace, "history")}
        add_asset(workspace)
        grown["that and a 1 GB asset"] = first_command(workspace, "asset")

    write, command, theirs = (median(times) for times in zip(*rows, strict=True))
    ours = command / 2
    for name, ms in (("checkpoint", ours), ("first checkpoint", first.ms - ours)):
        times = f"{ms:.0f} ms, git status {theirs:.0f} ms, ratio {ms / theirs:.2f} (target {TARGET})"
        print(f"{name} of {FILES:,} files: {times}")
    print(f"a whole step, with its two checkpoints: a command {command:.0f} ms, a file tool {write:.0f} ms")
    print(f"the run with the first checkpoint: {first.cpu_s:.1f} s of CPU, {first.disk_mb:.1f} MB of disk")
    missed = max(ours, write, first.ms - ours) > TARGET * theirs
    for name, cost in grown.items():
        time_ratio, disk_ratio = cost.cpu_s / first.cpu_s, cost.disk_mb / first.disk_mb
        cpu = f"{cost.cpu_s:.1f} s of CPU, ratio {time_ratio:.2f} (target {TIME_GROWTH})"
        disk = f"{cost.disk_mb:.1f} MB, ratio {disk_ratio:.2f} (target {DISK_GROWTH})"
        print(f"first checkpoint with {name}: {cost.ms - ours:.0f} ms; {cpu}; {disk}")
        missed = missed or time_ratio > TIME_GROWTH or disk_ratio > DISK_GROWTH
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
