"""`deile solve` with no settings on other people's projects. Only the model is scripted."""

import re

import pytest
from corpus.projects import PROJECTS

# How each ecosystem's runners say that some tests passed. The fault may fail others, so the exit code tells nothing.
RAN_TESTS = {
    "python": re.compile(r"[1-9]\d* passed|Ran [1-9]\d* tests"),
    "node": re.compile(r"[1-9]\d* (passing|passed|tests passed)|^ *ok \d+|Asserts: .*passed", re.MULTILINE),
    "go": re.compile(r"^(ok|FAIL)\s+\S+\s+[\d.]+s$", re.MULTILINE),
    "rust": re.compile(r"[1-9]\d* passed"),
    "jvm": re.compile(r"Tests run: [1-9]"),
    "c": re.compile(r"[1-9]\d*% tests passed|# PASS: +[1-9]"),
}
QUICK = ("six", "fnv")
CASES = [pytest.param(name, marks=[] if name in QUICK else [pytest.mark.soak]) for name in PROJECTS]


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("name", CASES)
def test_a_spoilt_fix_is_refused_and_the_right_one_merges(workspace, server, name):
    project = PROJECTS[name]
    project.unpack(workspace)
    base = workspace.git("rev-parse", "main")

    project.script(workspace, server, spoilt=True, run_tests=True)
    spoilt = project.solve(workspace, "A first try")
    assert (spoilt.code, workspace.git("rev-parse", "main")) == (1, base), spoilt.result
    if project.stops:
        assert project.stops in spoilt.result["text"] and not server.requests
        return
    assert "failed" in [check["outcome"] for check in spoilt.result["evidence"]], spoilt.result
    first_run = next(event for event in spoilt.events if event["type"] == "tool_finished")
    assert first_run["name"] == "run_tests" and RAN_TESTS[project.ecosystem].search(first_run["text"]), first_run[
        "text"
    ]

    project.script(workspace, server, acceptance=True)
    right = project.solve(workspace, "A second try")
    assert right.code == 0, right.result
    assert right.result["merged"] == workspace.git("rev-parse", "main") != base
    assert sorted(workspace.git("diff", "--name-only", base, "main").split("\n")) == sorted(
        {project.file, *project.tests}
    )
