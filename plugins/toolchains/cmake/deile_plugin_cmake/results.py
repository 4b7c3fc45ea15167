"""Reads CTest's JUnit report, which calls a test skipped even when its program was never built."""

from pathlib import Path
from xml.etree import ElementTree

from deile.api import TestResult

REPORT_PREFIX = "ctest-"
MAX_REPORT_BYTES = 256 * 1024 * 1024


def read_results(reports: Path) -> list[TestResult] | None:
    files = sorted(reports.glob(f"{REPORT_PREFIX}*.xml"))
    if not files:
        return None
    results: list[TestResult] = []
    for file in files:
        if file.stat().st_size > MAX_REPORT_BYTES:
            raise ValueError(f"the report of ctest is larger than {MAX_REPORT_BYTES // 2**20} MB")
        try:
            results += map(_result, ElementTree.parse(file).iter("testcase"))
        except ElementTree.ParseError as error:
            raise ValueError(f"the report of ctest is cut short or damaged: {error}") from error
    return results


def _result(case: ElementTree.Element) -> TestResult:
    name = case.get("name", "")
    status = case.get("status")
    if status == "run":
        return TestResult(name, "passed")
    reason = "".join(detail.get("message", "") for detail in case if detail.tag in ("failure", "skipped"))
    output = f"{reason}\n{case.findtext('system-out', '')}".strip()
    if status == "fail":
        return TestResult(name, "failed", output)
    skipped_on_purpose = status == "disabled" or reason.startswith("SKIP_")
    return TestResult(name, "skipped" if skipped_on_purpose else "error", output)
