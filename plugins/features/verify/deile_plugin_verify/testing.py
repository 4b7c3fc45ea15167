"""Running one test command, and reading the outcome of each test from its report."""

import asyncio
import posixpath
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from deile.api import Reporting, TestResult, Toolchain
from deile.internal import temporary_directory
from deile_plugin_verify import junit
from deile_plugin_verify.environments import ReadyCheckout
from deile_plugin_verify.limits import Execution
from deile_plugin_verify.paths import within
from deile_plugin_verify.plan import Step, load_toolchains
from deile_plugin_verify.project import Directory
from deile_plugin_verify.text import shorten, without_colour
from deile_support.verification import CommandResult

NO_TEST = "runs no test"
NO_REPORT = "ended with no test report"
_OUTPUT_CHARACTERS = 8_000
_TEST_OUTPUT_CHARACTERS = 3_000
_TESTS_WITH_OUTPUT = 100
# An option that makes a test runner stop early after a failure.
_FAIL_FAST = re.compile(r"\s(-[qvs]*x[qvs]*|--exitfirst|--maxfail|--bail|--?failfast|--fail-fast)\b")
# A shell command that only prepares for the next one.
_PREPARES = re.compile(r"\s*(cd|export|source|\.|set|echo|mkdir)\s")
# make exits 0 having run nothing as soon as a directory has the name of its target.
_NOTHING_RAN = re.compile(r"g?make\S*: (Nothing to be done for )?[`'](tests?|check)'( is up to date)?\.")


async def run_tests(
    ready: ReadyCheckout,
    step: Step,
    only: Sequence[str],
    report: str,
    variables: Mapping[str, str],
    *,
    linters: bool = True,
) -> CommandResult | None:
    """Runs one test command, and reads its report.

    Returns None if `only` names nothing in the step's directory. `report` is the user's glob for JUnit files.
    """
    toolchains = load_toolchains(ready.shell.app)
    directory = Directory(ready.project, step.directory)
    selection = tests_only = None
    if step.origin:
        toolchain = toolchains[step.origin.toolchain]
        if only:
            paths = [path for name in only if (path := within(name, step.directory))]
            if not paths:
                return None
            selection = toolchain.select(directory, step.origin.suite, paths)
        if not (selection or linters):
            tests_only = toolchain.tests_only(directory, step.origin.suite)
    command = selection or tests_only or step.command
    shown = str(replace(step, command=command))
    ready.shell.progress(f"Running `{shown[:200]}`")
    with temporary_directory() as reports:
        reporters, added = [], dict(variables)
        for name, toolchain in toolchains.items():
            (reports / name).mkdir()
            if reporting := toolchain.reporting(directory, command, reports / name):
                reporters.append((toolchain, reporting, reports / name))
                command = reporting.command
                added |= reporting.variables
        globs = [report] if report else [glob for _, reporting, _ in reporters for glob in reporting.junit]
        allowed = (ready.project.root, reports)
        for stale in junit.find_reports(globs, directory.path, allowed):  # A change could commit a report of its own.
            stale.unlink()
        done = await ready.shell.run(replace(step, command=command), added, reports)
        files = junit.find_reports(globs, directory.path, allowed)
        tests, problem = await asyncio.to_thread(_read, directory, done, files, [] if report else reporters)
    required = bool(report) or any(reporting.required for _, reporting, _ in reporters)
    if tests is None and not problem:
        if required:
            problem = NO_REPORT
        elif done.code == 0 and _NOTHING_RAN.fullmatch(done.output.strip()):
            problem = NO_TEST
    return replace(
        command_result(ready, shown, done),
        kind="test",
        suite=str(step),
        tests=None if tests is None else _tidy(ready, step.directory, tests),
        problem=done.limit or problem,
        stops_early=not step.origin and (not required or _stops_early(step.command)),
        test_one=str(replace(step, command=step.origin.suite.test_one)) if step.origin else "",
        toolchain=step.origin.toolchain if step.origin else "",
        selected=selection not in (None, step.command),
    )


def _stops_early(command: str) -> bool:
    earlier = command.split("&&")[:-1]
    return bool(_FAIL_FAST.search(command)) or not all(_PREPARES.match(part) for part in earlier)


def command_result(ready: ReadyCheckout, command: str, done: Execution) -> CommandResult:
    output = _clean(ready, done.output, _OUTPUT_CHARACTERS)
    return CommandResult(done.code, output, command, problem=done.limit, seconds=done.seconds)


def _read(
    directory: Directory, done: Execution, files: Sequence[Path], reporters: Sequence[tuple[Toolchain, Reporting, Path]]
) -> tuple[list[TestResult] | None, str]:
    """The results, or None if there is no report, and what is wrong with the report."""
    try:
        found = [junit.read_reports(files)] if files else []
        for toolchain, _, reports in reporters:
            if (results := toolchain.results(directory, reports, done.log)) is not None:
                found.append(list(results))
    except (ValueError, OSError) as error:
        return None, f"left a test report that cannot be used: {str(error).rstrip('.')}"
    return ([test for results in found for test in results] if found else None), ""


def _tidy(ready: ReadyCheckout, directory: str, tests: Sequence[TestResult]) -> tuple[TestResult, ...]:
    """The results, with names that are unique and the same in any checkout, and with output of a bounded size."""
    seen: Counter[str] = Counter()
    tidy, with_output, root = [], 0, f"{ready.project.root}/"
    for test in tests:
        name = test.name.replace(root, "")[:1000]
        if directory:
            name = f"{directory}/{name}" if test.file and name.startswith(test.file) else f"{directory}: {name}"
        seen[name] += 1
        if seen[name] > 1:
            name = f"{name} #{seen[name]}"
        output = ""
        if test.outcome == "skipped":
            output = _clean(ready, test.output, 200)
        elif test.outcome != "passed" and with_output < _TESTS_WITH_OUTPUT:
            with_output += 1
            output = _clean(ready, test.output, _TEST_OUTPUT_CHARACTERS)
        file = posixpath.normpath(posixpath.join(directory, test.file)).removeprefix(root) if test.file else ""
        tidy.append(TestResult(name, test.outcome, output, file))
    return tuple(tidy)


def _clean(ready: ReadyCheckout, text: str, size: int) -> str:
    plain = ready.shell.app.redact(without_colour(text))
    for root in (ready.project.root, ready.environment / "checkout"):
        plain = plain.replace(f"{root}/", "")
    return shorten(plain, size)
