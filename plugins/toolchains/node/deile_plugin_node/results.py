"""Reads the test runners' reports, which all use the format of vitest's JSON reporter."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from deile.api import TestResult

OUTCOMES: dict[str, Literal["passed", "failed", "error", "skipped"]] = {
    "passed": "passed",
    "failed": "failed",
    "error": "error",
}
MAX_REPORT_BYTES = 256 * 1024 * 1024


def read_results(root: Path, reports: Path) -> list[TestResult] | None:
    """The test results in the `reports` directory. None if no runner started.

    A runner writes its name to `ID.run` when it starts, and its results to `ID.PART.json` when it ends.
    """
    runs = sorted(reports.glob("*.run"), key=lambda path: path.stat().st_mtime_ns)
    if not runs:
        return None
    results: list[TestResult] = []
    for run in runs:
        runner = run.read_text("utf-8", errors="replace")[:20]
        written = sorted(reports.glob(f"{run.stem}.*json"))
        if not written:
            raise ValueError(f"{runner} stopped before it reported on its tests")
        for report in written:
            results += _read_report(root, report, runner)
    return results


def _read_report(root: Path, report: Path, runner: str) -> list[TestResult]:
    if report.stat().st_size > MAX_REPORT_BYTES:
        raise ValueError(f"the report of {runner} is larger than {MAX_REPORT_BYTES // 2**20} MB")
    try:
        files = json.loads(report.read_bytes())["testResults"]
        return [result for file in files for result in _file_results(root, file)]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"the report of {runner} is cut short or damaged") from error


def _file_results(root: Path, file: dict[str, Any]) -> Iterator[TestResult]:
    real_root = str(root.resolve())
    path = os.path.relpath(os.path.realpath(file["name"]), real_root) if file["name"] else ""
    any_failed = False
    for test in file["assertionResults"]:
        titles = [title for title in (path, *test["ancestorTitles"], test["title"]) if title]
        outcome = OUTCOMES.get(test["status"], "skipped")
        any_failed |= outcome in ("failed", "error")
        output = "\n".join(map(str, test.get("failureMessages") or []))
        yield TestResult(" > ".join(titles).replace(real_root, "."), outcome, output, path)
    if file.get("status") == "failed" and not any_failed:
        yield TestResult(path, "error", file.get("message") or "", path)
