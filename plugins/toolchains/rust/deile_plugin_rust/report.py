"""Turns the output of `cargo test` into test results. Stable Rust has no machine-readable report."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from deile.api import ProjectDirectory, TestResult

# The line with which Cargo starts a test binary (its source file and executable) or a crate's doctests (its name).
TARGET = re.compile(r"^ {5}Running (?:unittests )?(\S.*?\.rs) \((.+)\)$|^ {3}Doc-tests (\S+)$", re.MULTILINE)
START = re.compile(r"^running (\d+) tests?$", re.MULTILINE)
SUMMARY = re.compile(r"^test result: \w+\. (\d+) passed; (\d+) failed; (\d+) ignored; (\d+) measured", re.MULTILINE)
# A line such as `test name ... FAILED`. The groups are the name, and the outcome if it is `ignored` or `FAILED`.
TEST = re.compile(
    r"test (\S+|\S+ - .*?\(line \d+\))(?: - (?:should panic|compile fail|compile))? +\.\.\. (ignored.*|FAILED)?"
)
# A doctest's name: `FILE - ITEM (line N)`.
DOCTEST = re.compile(r"(\S+) - (.*?) ?\(line (\d+)\)")
BUILD_FAILED = re.compile(
    r"^error: (?:could not compile|failed to run custom build command for) `([^` ]+)", re.MULTILINE
)


def read_results(project: ProjectDirectory, log: str) -> list[TestResult] | None:
    targets = list(TARGET.finditer(log))
    starts = [target.start() for target in targets] + [len(log)]
    results = _build_errors(log[: starts[0]])
    for target, end in zip(targets, starts[1:], strict=True):
        output = log[target.end() : end]
        source_path, program, doctest_crate = target.groups()
        if doctest_crate:
            results += _name_doctests(list(_target_results(f"doctests of {doctest_crate}", output)))
        else:
            root = _crate_root(project, source_path, program)
            results += [_name_test(project, root, result) for result in _target_results(root, output)]
    return results if results or targets else None


def _build_errors(log: str) -> list[TestResult]:
    diagnostics = re.split(r"^(?=error|warning)", log, flags=re.MULTILINE)
    errors = [text.strip() for text in diagnostics if text.startswith("error")]
    message = "\n\n".join(dict.fromkeys(errors))
    location = re.search(r"--> (\S+\.rs):\d+", message)
    crates = dict.fromkeys(BUILD_FAILED.findall(log))
    return [TestResult(f"build of {crate}", "error", message, location[1] if location else "") for crate in crates]


def _target_results(target: str, output: str) -> Iterator[TestResult]:
    """The results of one test program. If it crashed or lists no tests, a result named `target` represents it."""
    target_failed = re.search(r"^error: (doc)?test failed", output, re.MULTILINE)
    position = 0
    # From the 2024 edition on, doctests come in two runs.
    while start := START.search(output, position):
        expected = int(start[1])
        # A test's own output may contain a summary line, so take the one whose counts add up.
        summaries = SUMMARY.finditer(output, start.end())
        summary = next((line for line in summaries if sum(map(int, line.groups())) == expected), None)
        if summary is None and not target_failed:
            raise ValueError(f"The test program for {target} exited before its {expected} tests had finished.")
        if summary is None:
            yield from _results_before_crash(output[start.end() :])
            yield TestResult(target, "failed", output.strip())
            return
        results = _run_results(output[start.end() : summary.start()])
        counts = Counter(result.outcome for result in results)
        passed_matches = counts["passed"] == int(summary[1])
        failed_matches = counts["failed"] + counts["error"] == int(summary[2])
        if not (passed_matches and failed_matches):
            raise ValueError(
                f"The output for {target} does not name each of its {expected} tests. Is Cargo set to be quiet?"
            )
        yield from results
        position = summary.end()
    if position == 0:  # The target has `harness = false`, so only its exit code is known.
        if target_failed:
            yield TestResult(target, "failed", output.strip())
        else:
            yield TestResult(target, "passed")


def _results_before_crash(output: str) -> Iterator[TestResult]:
    for test in TEST.finditer(output):
        if test[2] == "FAILED":
            yield TestResult(test[1], "failed")
        elif output.startswith("ok\n", test.end()):
            yield TestResult(test[1], "passed")


def _run_results(output: str) -> list[TestResult]:
    # Output of a test's child process can come between a name and its outcome, so failures come from the final list.
    progress = re.split(r"^(?:failures|successes):$", output, maxsplit=1, flags=re.MULTILINE)[0]
    details, has_failures, listed = output.rpartition("\nfailures:\n")
    failed = {line.strip() for line in listed.splitlines()} if has_failures else set()
    parts = re.split(r"^---- (.+) stdout ----$", details, flags=re.MULTILINE)
    messages = dict(zip(parts[1::2], parts[2::2], strict=True))
    results = {}
    for name, ending in TEST.findall(progress):
        if name in failed:
            message = messages.get(name, "").strip()
            results[name] = TestResult(name, "error" if "Couldn't compile the test." in message else "failed", message)
        elif ending.startswith("ignored"):
            results[name] = TestResult(name, "skipped", ending.removeprefix("ignored").strip(", "))
        else:
            results[name] = TestResult(name, "passed")
    return list(results.values())


def _crate_root(project: ProjectDirectory, path_in_package: str, program: str) -> str:
    """The path of the test program's root source file, relative to the project.

    Cargo prints `src/lib.rs` for every member of a workspace, but the program's `.d` file has the full path.
    """
    for line in project.read(f"{program}.d").splitlines()[:1]:
        for source in line.partition(": ")[2].split():
            if source.endswith(path_in_package):
                return source.removeprefix(f"{project.path}/")
    crate = posixpath.basename(program).rpartition("-")[0]
    return path_in_package if project.has(path_in_package) else f"{crate}/{path_in_package}"


def _name_test(project: ProjectDirectory, root: str, result: TestResult) -> TestResult:
    if result.name == root:
        return replace(result, file=root)
    file, directory = root, posixpath.dirname(root)
    for module in result.name.split("::")[:-1]:
        directory = posixpath.join(directory, module)
        file = next(filter(project.has, (f"{directory}.rs", f"{directory}/mod.rs")), file)
    return replace(result, name=f"{root}::{result.name}", file=file)


def _name_doctests(results: list[TestResult]) -> Iterator[TestResult]:
    """Names each doctest by its position among its item's examples, since line numbers change with every edit."""
    located = []
    for result in results:
        found = DOCTEST.fullmatch(result.name)
        if found:
            file, item, line_number = found.groups()
            located.append((int(line_number), posixpath.normpath(file), item or "crate", result))
        else:
            yield result
    seen: Counter[tuple[str, str]] = Counter()
    for _, file, item, result in sorted(located, key=lambda entry: entry[:3]):
        seen[file, item] += 1
        yield replace(result, name=f"{file} - {item} (example {seen[file, item]})", file=file)
