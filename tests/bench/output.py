"""Peak memory of a run whose command prints 700 MB, against one that prints 1 KB. Exits 1 if it is 20 MB higher."""

import json
import os
import re
import sys
import tempfile
from pathlib import Path
from statistics import median

from deile.testing import Workspace, call

SMALL, LARGE = 1000, 700_000_000
ROUNDS = 3
TARGET_MB = 20
SOURCES = {"short lines": "yes 'a line of output'", "one line": "tr '\\0' x < /dev/zero"}


def peak_mb(workspace: Workspace, source: str, size: int) -> float:
    command = call("bash_execute", command=f"{source} | head -c {size}; exit 7", timeout=600)
    script, events = workspace.home / "script.jsonl", workspace.home / "events.jsonl"
    script.write_text(json.dumps({"calls": [vars(command)]}) + '\n{"text": "Done."}')
    arguments = ("--json", "--yes", "--model", f"replay:{script}", "Run it.")
    with events.open("w") as file, workspace.start(*arguments, stdout=file, stderr=None) as process:
        peak = os.wait4(process.pid, 0)[2].ru_maxrss
    [text] = [line["text"] for line in map(json.loads, events.read_text().splitlines()) if "ok" in line]
    dropped = sum(int(count.replace(",", "")) for count in re.findall(r"([\d,]+) bytes dropped", text))
    if not text.startswith("Exit code 7") or abs(dropped + len(text) - size) > 500:
        sys.exit(f"The result does not account for {size:,} bytes: {text[:200]}")
    return peak * (1 if sys.platform == "darwin" else 1024) / 1e6


def main() -> int:
    rises = []
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder))
        peak_mb(workspace, "yes", SMALL)  # The first run also makes the store, and may compile modules.
        for name, source in SOURCES.items():
            pairs = [[peak_mb(workspace, source, size) for size in (SMALL, LARGE)] for _ in range(ROUNDS)]
            small, large = (median(peaks) for peaks in zip(*pairs, strict=True))
            rises.append(rise := large - small)
            peaks = f"peak {large:.1f} MB against {small:.1f} MB for 1 KB"
            print(f"{LARGE // 10**6} MB of output in {name}: {peaks}, rise {rise:.1f} MB (target under {TARGET_MB})")
    return int(max(rises) >= TARGET_MB)


if __name__ == "__main__":
    sys.exit(main())
