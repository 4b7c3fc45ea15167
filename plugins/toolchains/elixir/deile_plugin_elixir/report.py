"""Reads what formatter.exs writes, and the compiler's errors."""

import base64
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

from deile.api import ProjectDirectory, TestResult

MAX_BYTES = 100_000_000
OUTCOMES: dict[str, Literal["passed", "failed", "error", "skipped"]] = {
    "passed": "passed",
    "failed": "failed",
    "error": "error",
    "skipped": "skipped",
}
DOCTEST = re.compile(r"(.* doctest .*) \((\d+)\)")
COMPILE_ERROR = re.compile(r"^== Compilation error in file (\S+) ==$", re.MULTILINE)


def read_results(project: ProjectDirectory, report: Path, log: str) -> list[TestResult] | None:
    errors = _compile_errors(project, log)
    if not report.is_file() or report.is_symlink():
        return errors or None
    if report.stat().st_size > MAX_BYTES:
        raise ValueError(f"ExUnit's report is larger than {MAX_BYTES // 1_000_000} MB.")
    results = []
    unfinished_runs = 0
    for line in report.read_bytes().splitlines():
        match [base64.b64decode(field).decode(errors="replace") for field in line.split(b"\t")]:
            case ["started"]:
                unfinished_runs += 1
            case ["finished"]:
                unfinished_runs -= 1
            case [outcome, module, name, file, output] if outcome in OUTCOMES:
                file = file.removeprefix(f"{project.path}/")
                results.append(TestResult(f"{module} {name}", OUTCOMES[outcome], output.strip(), file))
            case _:
                raise ValueError("ExUnit's report has a line that is cut short.")
    if unfinished_runs and not errors:
        raise ValueError("ExUnit stopped before the tests had finished.")
    return [*_renumber_doctests(results), *errors]


def _renumber_doctests(results: list[TestResult]) -> Iterator[TestResult]:
    """Numbers doctests within their function.

    ExUnit numbers them through the whole module, so one new example would rename all that follow it.
    """
    doctests = []
    for result in results:
        found = DOCTEST.fullmatch(result.name)
        if found:
            doctests.append((found[1], int(found[2]), result))
        else:
            yield result
    seen: Counter[str] = Counter()
    for function, _, result in sorted(doctests, key=lambda entry: entry[:2]):
        seen[function] += 1
        yield replace(result, name=f"{function} (example {seen[function]})")


def _compile_errors(project: ProjectDirectory, log: str) -> list[TestResult]:
    results = []
    for found in COMPILE_ERROR.finditer(log):
        # From Elixir 1.15 on, the cause is printed before this heading.
        earlier_log = log[: found.start()]
        cause = re.search(r"^ *error: ", earlier_log, re.MULTILINE)
        message = log[(cause or found).start() :].strip()
        # In an umbrella project, the path is relative to the application that was being compiled.
        file = found[1]
        applications = re.findall(r"^==> (\w+)$", earlier_log, re.MULTILINE)
        if applications and project.has(f"apps/{applications[-1]}/{file}"):
            file = f"apps/{applications[-1]}/{file}"
        results.append(TestResult(file, "error", message, file))
    return results
