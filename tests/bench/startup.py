"""`deile --version` and `--help`, against a process that only loads click, pluggy and the entry points."""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median

ROUNDS = 21
TARGET = 2.0
DEILE = Path(sys.executable).with_name("deile")
FLOOR = "import click, pluggy, importlib.metadata as m; list(m.entry_points(group='deile'))"
COMMANDS = {"floor": [sys.executable, "-c", FLOOR], "--version": [DEILE, "--version"], "--help": [DEILE, "--help"]}


def milliseconds(argv: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run(argv, stdout=subprocess.DEVNULL, check=True)
    return (time.perf_counter() - started) * 1000


def main() -> int:
    rounds = [[milliseconds(argv) for argv in COMMANDS.values()] for _ in range(ROUNDS)]
    times = dict(zip(COMMANDS, map(median, zip(*rounds, strict=True)), strict=True))
    floor = times.pop("floor")
    for flag, ours in times.items():
        print(f"deile {flag}: {ours:.0f} ms, floor {floor:.0f} ms, ratio {ours / floor:.2f} (target {TARGET})")
    return int(max(times.values()) > TARGET * floor)


if __name__ == "__main__":
    sys.exit(main())
