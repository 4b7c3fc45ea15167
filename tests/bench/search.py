"""find_in_files on 50,000 files, against ripgrep alone. Exits 1 if it takes over 1.5 times as long."""

import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from deile.testing import Workspace, call
from deile_plugin_files.ripgrep import bundled_ripgrep

FILES = 50_000
ROUNDS = 9
TARGET = 1.5
QUERIES = {"in 20 files": "needle_[0-9]+", "in every file": "import os"}
RIPGREP = shutil.which("rg") or bundled_ripgrep()


def build(workspace: Workspace) -> None:
    generator = random.Random(0)
    rows = [f"    value_{n} = compute(item_{n * 7}, limit={n % 97})\n" for n in range(1000)]
    rows = [f"    value_{n} = compute(item_{n * 7}, limit={n % 97})\n" for n in range(1000)]
    for n in range(FILES):
        text = "import os\n" + "".join(generator.choices(rows, k=50)) + (f"needle_{n}\n" if n % 2500 == 0 else "")
        workspace.write({f"package{n // 1000}/part{n // 50 % 20}/module{n}.py": text})


def ripgrep_ms(workspace: Workspace, query: str) -> float:
    argv = [RIPGREP, "--ignore-case", "--line-number", query, "."]
    started = time.perf_counter()
    subprocess.run(argv, cwd=workspace.project, env=workspace.env, stdout=subprocess.DEVNULL, check=True)
    return (time.perf_counter() - started) * 1000


def tool_ms(workspace: Workspace, query: str) -> float:
    [result] = workspace.use_tools(call("find_in_files", query=query))
    if result["text"].count(".py:") < 20:
        sys.exit(f"find_in_files missed matches: {result['text']}")
    return float(workspace.ledger("tool.run")[-1]["ms"])


def main() -> int:
    ratios = []
    with tempfile.TemporaryDirectory() as directory:
        workspace = Workspace(Path(directory))
        build(workspace)
        for name, query in QUERIES.items():
            ripgrep_ms(workspace, query)  # Warms the page cache.
            pairs = [(tool_ms(workspace, query), ripgrep_ms(workspace, query)) for _ in range(ROUNDS)]
            ours, theirs = (median(times) for times in zip(*pairs, strict=True))
            ratio = ours / theirs
            ratios.append(ratio)
            times = f"find_in_files {ours:.0f} ms, ripgrep {theirs:.0f} ms"
            print(f"search of {FILES:,} files, matches {name}: {times}, ratio {ratio:.2f} (target {TARGET})")
    return int(max(ratios) > TARGET)


if __name__ == "__main__":
    sys.exit(main())
