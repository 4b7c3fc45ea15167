"""Reads the lines that automake's test harness prints, such as `PASS: parser`."""

import os
import re
from pathlib import Path
from typing import Literal

from deile.api import TestResult

OUTCOMES: dict[str, Literal["passed", "failed", "error", "skipped"]] = {
    "PASS": "passed",
    "FAIL": "failed",
    "XPASS": "failed",
    "ERROR": "error",
    "SKIP": "skipped",
    "XFAIL": "skipped",
}
RESULT_LINE = re.compile(rf"({'|'.join(OUTCOMES)}): (\S.*)")
DIRECTORY_LINE = re.compile(r"\S*make(?:\[\d+\])?: (Entering|Leaving) directory [`'](.*)'")
MAX_OUTPUT_BYTES = 20_000


def read_results(root: Path, log: str) -> list[TestResult] | None:
    directories = ["."]
    results: dict[str, TestResult] = {}
    for line in log.splitlines():
        change = DIRECTORY_LINE.fullmatch(line)
        result = RESULT_LINE.fullmatch(line)
        if change:
            if change[1] == "Entering":
                directories.append(os.path.relpath(change[2], root.resolve()))
            elif len(directories) > 1:
                directories.pop()
        elif result:
            program, _, case = result[2].partition(" ")
            path = os.path.normpath(Path(directories[-1], program))
            # Drop a TAP test's number, which changes when another test is added before it.
            title = re.sub(r"^\d+ (- )?(?=\S)| # (SKIP|TODO).*", "", case)
            name = f"{path} {title}".strip()
            outcome = OUTCOMES[result[1]]
            if name not in results or results[name].outcome == "passed":
                results[name] = TestResult(name, outcome, "" if outcome == "passed" else _test_log(root, path))
    return list(results.values()) or None


def _test_log(root: Path, program: str) -> str:
    for name in (program, re.sub(r"\.\w+$", "", program)):
        log = (root / f"{name}.log").resolve()
        if log.is_relative_to(root.resolve()) and log.is_file():
            with log.open("rb") as file:
                file.seek(max(0, log.stat().st_size - MAX_OUTPUT_BYTES))
                return file.read().decode(errors="replace")
    return ""
