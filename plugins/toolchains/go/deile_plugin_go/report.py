"""Turns the output of `go test -json` into test results."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from deile.api import ProjectDirectory, TestResult
from deile_plugin_go.modules import test_files

OUTCOMES: dict[str, Literal["passed", "failed", "skipped"]] = {"pass": "passed", "fail": "failed", "skip": "skipped"}
BUILD_FAILED = re.compile(r"FAIL\s+(\S+) \[(?:build|setup) failed\]")
COMPILER_MESSAGE = re.compile(r"^\s*(?:vet: )?(\S+\.go):\d+:\d+:|import cycle not allowed", re.MULTILINE)
HEAP_ADDRESS = re.compile(r"0x[0-9a-f]{10,12}\b")


@dataclass
class Package:
    """One run of a package's tests. The test named "" is the package itself."""

    name: str
    outcomes: dict[str, str] = field(default_factory=dict)
    output: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    build_failed: bool = False

    def record(self, event: dict[str, Any]) -> None:
        test = event.get("Test", "")
        action = event["Action"]
        if action == "output":
            text = event.get("Output", "")
            if not test and BUILD_FAILED.match(text):
                self.build_failed = True
            if not text.startswith("=== "):
                self.output[test].append(text)
        elif (action == "run" or action in OUTCOMES) and self.outcomes.get(test) != "fail":
            self.outcomes[test] = action


def read_results(project: ProjectDirectory, log: str) -> list[TestResult] | None:
    packages, compiler_output = _read_log(log)
    if not packages:
        # Before Go 1.24, a missing import stops the whole command before it reports on any package.
        return [_build_error("go build", compiler_output)] if COMPILER_MESSAGE.search(compiler_output) else None
    files = test_files(project)
    results: dict[str, TestResult] = {}
    for package in packages:
        for result in _package_results(package, compiler_output, files):
            # Subtests are often named after their input, which can hold a pointer or a path.
            name = HEAP_ADDRESS.sub(_hide_address, result.name).replace(str(project.path), ".")
            if name not in results or results[name].outcome in ("passed", "skipped"):
                results[name] = TestResult(name, result.outcome, result.output, result.file)
    return list(results.values())


def _hide_address(number: re.Match[str]) -> str:
    """Removes the digits of a number in Go's heap range, since a pointer differs in every run."""
    return "0x" if number[0].startswith(("0xc0", "0x140")) else number[0]


def _read_log(log: str) -> tuple[list[Package], str]:
    finished: list[Package] = []
    running: dict[str, Package] = {}
    compiler_output: list[str] = []
    for line in log.split("\n"):
        event = _parse_event(line)
        if event is None:
            failed = BUILD_FAILED.match(line)
            if failed:
                finished.append(Package(failed[1], build_failed=True))
            else:
                compiler_output.append(f"{line}\n")
        elif "Package" not in event:
            compiler_output.append(event.get("Output", ""))
        else:
            name = event["Package"]
            if name not in running:
                running[name] = Package(name)
            running[name].record(event)
            # An outcome with no test name is that of the package itself, and ends its run.
            if "" in running[name].outcomes:
                finished.append(running.pop(name))
    unfinished = running.keys() - {package.name for package in finished if package.build_failed}
    if unfinished:
        raise ValueError(f"The output of `go test` ends before the tests of {min(unfinished)} do.")
    return finished, "".join(compiler_output)


def _parse_event(line: str) -> dict[str, Any] | None:
    if not line.startswith("{"):
        return None
    try:
        event: dict[str, Any] = json.loads(line)
    except ValueError:
        return None
    return event if "Action" in event else None


def _package_results(package: Package, compiler_output: str, files: dict[tuple[str, str], str]) -> Iterator[TestResult]:
    if package.build_failed:
        yield _build_error(package.name, compiler_output)
        return
    tests = {test: action for test, action in package.outcomes.items() if test and not test.startswith("Benchmark")}
    package_output = "".join(package.output[""])
    package_action = package.outcomes[""]
    if package_action == "pass" and "run" in tests.values():
        raise ValueError(f"The tests of {package.name} exited before they had finished.")
    for test, action in tests.items():
        # A test with no outcome was running when its process crashed or timed out.
        outcome = OUTCOMES.get(action, "failed")
        output = "" if outcome == "passed" else "".join(package.output[test])
        if action == "run":
            output += package_output
        file = files.get((package.name, test.partition("/")[0]), "")
        yield TestResult(f"{package.name}::{test}", outcome, output, file)
    has_failed_test = any(action in ("fail", "run") for action in tests.values())
    if package_action == "fail" and not has_failed_test:
        yield TestResult(package.name, "error", package_output)
    elif package_action == "pass" and not re.search(r"PASS$", package_output, re.MULTILINE):
        yield TestResult(
            package.name, "error", f"The test program exited before it had run all tests.\n{package_output}"
        )


def _build_error(package: str, compiler_output: str) -> TestResult:
    sections = re.split(r"^(?=# )", compiler_output, flags=re.MULTILINE)
    package_sections = [
        section for section in sections if re.match(rf"# \[?{re.escape(package)}(_test)?[\s\]]", section)
    ]
    message = "".join(package_sections).strip() or compiler_output.strip()
    location = COMPILER_MESSAGE.search(message)
    file = (location[1] or "") if location else ""
    return TestResult(package, "error", message, file.removeprefix("./"))
