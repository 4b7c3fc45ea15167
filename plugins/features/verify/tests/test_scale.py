"""A proof stays bounded in test runs and in bytes, however large the diff or the suite, and says what it left out."""

import json

import pytest

pytestmark = [pytest.mark.soak, pytest.mark.timeout(900)]

# Tests run in a sandbox, so the runs are counted in a directory that it may write to.
COUNTS_RUNS = """
def pytest_collection_finish(session):
    with open({log!r}, "a") as log:
        log.write(f"{{len(session.items)}}\\n")
"""
# pytest would take minutes to report this many failures.
FAILS_AFTER_THE_FIX = """
from calc import double
failure = "" if double(5) == 7 else "<failure>" + "A long explanation. " * 20 + "</failure>"
cases = "".join(f"<testcase name='test_{{n}}'>{{failure}}</testcase>" for n in range(20_000))
open("report.xml", "w").write(f"<testsuite>{{cases}}</testsuite>")
open({log!r}, "a").write("20000\\n")
raise SystemExit(bool(failure))
"""


@pytest.fixture
def prove(project, workspace):
    """Returns how many tests each run had, the checks by name and outcome, and the report's summary."""
    log = workspace.home.parent / "runs" / "log"
    log.parent.mkdir()
    workspace.configure({"sandbox.writable": [str(log.parent)]})

    def run(base, change, *options):
        workspace.commit({"conftest.py": COUNTS_RUNS.format(log=str(log)), **base})
        report = workspace.home / "proof.md"
        _, checks = project.prove(change, "--markdown", str(report), *options)
        assert len(json.dumps(project.result["checks"])) < 30_000  # The pipeline stores these.
        assert report.stat().st_size < 20_000
        summary = report.read_text("utf-8").partition("<details>")[0]
        assert len(summary) < 3_000
        return list(map(int, log.read_text().split())), checks, summary

    return run


def modules(count, operator):
    return {f"parts/m{n}.py": f"def f{n}(x):\n    return x {operator} 3\n" for n in range(count)}


@pytest.mark.parametrize("files", [500, 700])
def test_a_diff_of_hundreds_of_files(prove, files):
    test = (
        f"import importlib, pytest\n@pytest.mark.parametrize('n', range({files}))\ndef test_part(n):\n"
        "    assert getattr(importlib.import_module(f'parts.m{n}'), f'f{n}')(5) == 15\n"
    )
    runs, checks, summary = prove(modules(files, "+"), {**modules(files, "*"), "test_parts.py": test})
    # The base, the change, four repeats, the old code, a control and thirty reverts.
    assert len(runs) <= 38
    assert summary.startswith("**✓ Proven in part.**") and "verify.max_reverts" in summary and "and 460 more" in summary
    assert ("beyond the first 500 source files" in summary) == (files > 500)
    assert "and 20 more" in checks["noticed", "passed"]


def test_hundreds_of_files_that_no_test_notices(prove):
    runs, checks, summary = prove(modules(500, "+"), modules(500, "*"))
    assert len(runs) <= 32
    assert ("noticed", "failed") in checks and "and 25 more" in summary and "and 460 more" in summary


def test_a_suite_of_twenty_thousand_tests_runs_in_full_twice(project, prove):
    red = "import pytest\n@pytest.mark.parametrize('n', range(300))\ndef test_red(n):\n    assert False\n"
    body = "".join(f"def test_{n}():\n    assert double(2) == 4\n" for n in range(200))
    suite = {f"test_many_{n}.py": f"from calc import double\n{body}" for n in range(100)}
    runs, _, summary = prove({**suite, "test_red.py": red}, project.fix, "--bug")
    assert len([count for count in runs if count > 20_000]) == 2 and len(runs) <= 8
    assert summary.startswith("**✓ Proven.** 20,002 tests pass") and "300 failed" in summary
    assert "test_red.py::test_red[0]" in summary and "and at least 95 more" in summary


def test_a_change_that_breaks_twenty_thousand_tests(project, workspace, prove):
    workspace.configure({"pipeline.verify": ["python3 run.py"], "pipeline.test_report": "report.xml"})
    runner = FAILS_AFTER_THE_FIX.format(log=str(workspace.home.parent / "runs/log"))
    runs, checks, summary = prove({"run.py": runner}, {"calc.py": project.fixed}, "--bug")
    assert len(runs) <= 8  # The base and the change, and six runs to see whether the base is flaky.
    assert "20,000 tests fail" in summary and "and 19,990 more" in checks["verify", "failed"]
