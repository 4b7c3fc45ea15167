"""Reading JUnit XML."""

import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree

from junitparser import Error, Failure, Skipped, TestCase

from deile.api import TestResult

MAX_BYTES = 100_000_000


def find_reports(patterns: Iterable[str], directory: Path, allowed: Sequence[Path]) -> list[Path]:
    """The report files that match the glob patterns.

    A test could leave a link to any file, so only regular files inside the `allowed` directories count.
    """
    names = {name for pattern in patterns for name in glob.glob(pattern, root_dir=directory, recursive=True)}  # noqa: PTH207
    paths = {Path(os.path.realpath(directory / name)) for name in names}
    return sorted(path for path in paths if path.is_file() and any(map(path.is_relative_to, allowed)))


def read_reports(paths: Sequence[Path]) -> list[TestResult]:
    """The test results in these JUnit files.

    Raises `ValueError` for a report that is too large, cut short or not JUnit's.
    """
    if sum(path.stat().st_size for path in paths) > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES // 1_000_000} MB")
    return [result for path in paths for result in _read(path)]


def _read(path: Path) -> Iterator[TestResult]:
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, LookupError) as error:
        raise ValueError(f"{path.name} is cut short or is not XML ({error})") from None
    if root.tag not in ("testsuites", "testsuite"):
        raise ValueError(f"{path.name} is not a JUnit report")
    for element in root.iter("testcase"):
        case = TestCase.fromelem(element)  # type: ignore[no-untyped-call]
        yield _result(case, element.get("file", ""))


def _result(case: TestCase, file: str) -> TestResult:
    name = _name(case.classname or "", case.name or "", file)
    details = list(case.result)
    output = "\n".join(detail.text or detail.message or "" for detail in details)
    # Java's runners call an unexpected exception in a test's body an error, and give its type.
    if any(isinstance(detail, Failure) or (isinstance(detail, Error) and detail.type) for detail in details):
        if len(output) < 200:  # CTest keeps a failing test's output apart.
            output = f"{output}\n{case.system_out or ''}"
        return TestResult(name, "failed", output.strip(), file)
    if any(isinstance(detail, Error) for detail in details):
        return TestResult(name, "error", output.strip(), file)
    if any(isinstance(detail, Skipped) for detail in details):
        return TestResult(name, "skipped", details[0].message or output, file)
    return TestResult(name, "passed", file=file)


def _name(group: str, name: str, file: str) -> str:
    """As the runner's command line takes it, where the report says enough."""
    module = file.rpartition(".")[0].replace("/", ".")
    if module and not group and name == module:
        return file
    if module and f"{group}.".startswith(f"{module}."):
        classes = group.removeprefix(module).split(".")[1:]
        return "::".join([file, *classes, name])
    return name if group in ("", name) else f"{group}.{name}"
