"""Writes a JUnit report for each run of unittest's text runner, which Django's runner uses too.

It runs in the project's interpreter, which may be as old as Python 3.6.
"""

import os
import re
import sys
import traceback
import unittest
from pathlib import Path
from typing import Any

RUNNING = "DEILE_UNITTEST_RUNNING"
NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# How unittest describes a failure outside any test: `setUpClass (package.module.Class)`.
FIXTURE = re.compile(r"(\w+) \((.+)\)")


def install(reports: Path) -> None:
    runner_class: Any = unittest.TextTestRunner
    run_tests = runner_class.run

    def run(runner: Any, tests: Any) -> Any:
        if RUNNING in os.environ or os.environ.get("PYTEST_CURRENT_TEST"):
            return run_tests(runner, tests)
        report = Report(Path(os.environ["DEILE_PYTHON_DIRECTORY"]))
        make_result = runner._makeResult
        path = reports / f"unittest-{os.getpid()}-{len(list(reports.iterdir()))}.xml"
        path.write_text("<testsuite>")  # A run that never ends leaves a report that is cut short.
        runner._makeResult = lambda: report.watch(make_result())
        os.environ[RUNNING] = "1"
        try:
            result = run_tests(runner, tests)
        finally:
            os.environ.pop(RUNNING, None)
            del runner._makeResult
        report.write(path)
        return result

    runner_class.run = run


class Report:
    def __init__(self, directory: Path) -> None:
        # Imported late: it is not needed by a program that only uses unittest.mock.
        from xml.etree import ElementTree

        self.xml = ElementTree
        self.directory = directory
        self.suite = ElementTree.Element("testsuite")
        self.current: Any = None
        self.case: Any = None

    def watch(self, result: Any) -> Any:
        listeners = {
            "addSuccess": self.element_for,
            "addFailure": self.failed,
            "addError": self.failed,
            "addSubTest": self.subtest_ended,
            "addSkip": self.skipped,
            "addExpectedFailure": lambda test, error: self.skipped(test, "expected failure"),
            "addUnexpectedSuccess": lambda test: self.add(test, "failure", "unexpected success"),
        }
        for name, listener in listeners.items():
            setattr(result, name, call_both(listener, getattr(result, name)))
        return result

    def failed(self, test: Any, error: Any) -> None:
        has_run = isinstance(test, unittest.TestCase) and not is_module_placeholder(test)
        self.add(test, "failure" if has_run else "error", format_error(error))

    def subtest_ended(self, test: Any, subtest: Any, error: Any) -> None:
        if error is not None:
            self.add(test, "failure", f"{subtest}\n{format_error(error)}")

    def skipped(self, test: Any, reason: str) -> None:
        if hasattr(test, "test_case"):  # One skipped subtest does not skip the others.
            self.element_for(test.test_case)
        else:
            self.add(test, "skipped", str(reason))

    def add(self, test: Any, tag: str, text: str) -> None:
        self.xml.SubElement(self.element_for(test), tag).text = NOT_XML.sub("?", text)

    def element_for(self, test: Any) -> Any:
        if test is not self.current:
            source, names = locate(test)
            file = self.relative(source)
            module = file.rpartition(".")[0].replace("/", ".")
            if file:
                names = [module, *names]
            elif not names:
                names = [test.id()]
            *group, name = names
            attributes = {"classname": ".".join(group), "name": NOT_XML.sub("?", name), "file": file}
            self.current = test
            self.case = self.xml.SubElement(self.suite, "testcase", attributes)
        return self.case

    def relative(self, source: str) -> str:
        path = os.path.relpath(source, str(self.directory)) if source else ""
        return "" if path.startswith("..") or "site-packages" in path else path

    def write(self, path: Path) -> None:
        self.xml.ElementTree(self.suite).write(str(path), encoding="utf-8")


def call_both(listener: Any, method: Any) -> Any:
    def both(*arguments: Any) -> Any:
        listener(*arguments)
        return method(*arguments)

    return both


def format_error(error: Any) -> str:
    kind, value, frames = error
    while frames is not None and "__unittest" in frames.tb_frame.f_globals:
        frames = frames.tb_next
    return "".join(traceback.format_exception(kind, value, frames))


def is_module_placeholder(test: Any) -> bool:
    """Whether unittest's loader made up this test, for a module that fails to import or that skips itself."""
    return type(test).__module__ == "unittest.loader"


def locate(test: Any) -> "tuple[str, list[str]]":
    """A test's file, and its class and name in that file."""
    if hasattr(test, "_dt_test"):
        return test._dt_test.filename or "", [test._dt_test.name]
    if is_module_placeholder(test):
        return module_file(test._testMethodName), []
    if not isinstance(test, unittest.TestCase):
        match = FIXTURE.fullmatch(test.id())
        if not match:
            return "", [test.id()]
        if match[1].endswith("Module"):
            return module_file(match[2]), [match[1]]
        module, _, class_name = match[2].rpartition(".")
        return module_file(module), [class_name, match[1]]
    kind = type(test)
    prefix = f"{kind.__module__}.{kind.__qualname__}."
    name = test.id()[len(prefix) :] if test.id().startswith(prefix) else test.id()
    return module_file(kind.__module__), [kind.__qualname__, name]


def module_file(name: str) -> str:
    loaded = getattr(sys.modules.get(name), "__file__", None)
    if loaded:
        return str(loaded)
    stem = name.replace(".", "/")
    candidates = (Path(entry, stem + ending) for entry in sys.path for ending in (".py", "/__init__.py"))
    return next((str(path) for path in candidates if path.is_file()), "")
