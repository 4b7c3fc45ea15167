"""A checkpoint of 50,000 files after a small change, against `git status`. Exits 1 if it takes over 3 times as long."""

import json
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from search import FILES, build

from deile.testing import Workspace, call

ROUNDS = 9
TARGET = 3.0


def step_ms(workspace: Workspace, number: int) -> tuple[float, float]:
    """A file tool's whole call, and what undo adds to a command that may change any file."""
    workspace.write({"package0/part0/module0.py": f"changed = {number}\n"})
    write = call("write_file", file_path=f"new{number}.txt", content="new\n")
    commands = [call("bash_execute", command=text) for text in ("true", f"env touch made{number}.txt", "true")]
    script = workspace.home / "script.jsonl"
    script.write_text(json.dumps({"calls": [vars(one) for one in (write, *commands)]}) + '\n{"text": "Done."}')
    with workspace.start("--json", "--yes", "--model", f"replay:{script}", "Use the tools.") as process:
        assert process.stdout
        times = [time.perf_counter() for line in process.stdout if json.loads(line)["type"].startswith("tool_")]
    write_s, _, command_s, plain_command_s = (end - start for start, end in zip(times[::2], times[1::2], strict=True))
    return write_s * 1000, (command_s - plain_command_s) * 1000


def status_ms(workspace: Workspace) -> float:
    started = time.perf_counter()
    workspace.git("status")
    return (time.perf_counter() - started) * 1000


def main() -> int:
    with tempfile.TemporaryDirectory() as directory:
        workspace = Workspace(Path(directory))
        build(workspace)
        workspace.git("init", "--quiet")
        workspace.git("config", "gc.auto", "0")
        workspace.git("add", "--all")
        workspace.commit({"README": "A large tree.\n"})
        _, first = step_ms(workspace, 0)
        rows = [(*step_ms(workspace, number + 1), status_ms(workspace)) for number in range(ROUNDS)]
        if len(workspace.ledger("undo.ended")) != 2 * (ROUNDS + 1):
            sys.exit("Checkpoints were not taken.")
    write, command, theirs = (median(times) for times in zip(*rows, strict=True))
    ours = command / 2
    times = f"{ours:.0f} ms, git status {theirs:.0f} ms, ratio {ours / theirs:.2f} (target {TARGET})"
    print(f"checkpoint of {FILES:,} files: {times}; the very first took {first / 1000:.1f} s")
    print(f"a whole step, with its two checkpoints: a command {command:.0f} ms, a file tool {write:.0f} ms")
    return int(max(ours, write) > TARGET * theirs)


if __name__ == "__main__":
    sys.exit(main())
