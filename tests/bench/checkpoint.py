"""A checkpoint of 50,000 files after a small change, against `git status`. Exits 1 if it takes over 3 times as long."""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from search import FILES, build

from deile.testing import Workspace, call

ROUNDS = 9
TARGET = 3.0


def checkpoint_ms(workspace: Workspace, number: int) -> float:
    """The whole of a turn's first write, of which the checkpoint is nearly all."""
    workspace.write({"package0/part0/module0.py": f"changed = {number}\n"})
    workspace.use_tools(call("write_file", file_path=f"new{number}.txt", content="new\n"))
    return float(workspace.ledger("tool.run")[-1]["ms"])


def status_ms(workspace: Workspace) -> float:
    started = time.perf_counter()
    workspace.git("status")
    return (time.perf_counter() - started) * 1000


def main() -> int:
    with tempfile.TemporaryDirectory() as directory:
        workspace = Workspace(Path(directory))
        build(workspace)
        workspace.git("config", "gc.auto", "0")
        workspace.git("add", "--all")
        workspace.commit({"README": "A large tree.\n"})
        first = checkpoint_ms(workspace, 0)
        pairs = [(checkpoint_ms(workspace, number + 1), status_ms(workspace)) for number in range(ROUNDS)]
        if len(workspace.ledger("undo.ended")) != ROUNDS + 1:
            sys.exit("Checkpoints were not taken.")
    ours, theirs = (median(times) for times in zip(*pairs, strict=True))
    times = f"{ours:.0f} ms, git status {theirs:.0f} ms, ratio {ours / theirs:.2f} (target {TARGET})"
    print(f"checkpoint of {FILES:,} files: {times}; the very first took {first / 1000:.1f} s")
    return int(ours > TARGET * theirs)


if __name__ == "__main__":
    sys.exit(main())
