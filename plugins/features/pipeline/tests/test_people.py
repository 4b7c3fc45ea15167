"""Where a person decides, and how they answer."""

import json

import pytest

from deile.testing import answer


def test_a_protected_path_waits_for_a_yes_which_the_yes_flag_does_not_give(project, workspace):
    project.attempt({".github/workflows/ci.yml": "on: push\n"})
    ran = project.solve("Add CI", "--yes", kind="feature")
    assert (ran.code, project.unmoved) == (1, True)
    assert "protected paths: .github/workflows/ci.yml" in workspace.deile("pipeline", "explain", "1").stdout

    assert workspace.deile("pipeline", "approve", "1", "--commit", "0000000").code == 1
    assert workspace.deile("pipeline", "approve", "1").code == 0
    assert project.solve("1").code == 0


@pytest.mark.parametrize(
    ("settings", "kind", "reason"),
    [
        ({"pipeline.verify": []}, "feature", "Nothing is proven"),
        ({}, "bug", "No test fails on the old code"),
        ({"pipeline.merge": "never"}, "feature", "the merge is yours to make"),
        ({"pipeline.ci": "required"}, "feature", "this forge runs no CI"),
    ],
)
def test_silence_approves_nothing(project, workspace, settings, kind, reason):
    workspace.configure(settings)
    project.attempt({"calc.py": project.fixed})
    ran = project.solve(kind=kind)

    assert (ran.code, project.unmoved) == (1, True)
    assert reason in ran.result["text"]


def test_a_yes_is_bound_to_its_commit(project, workspace):
    workspace.configure({"pipeline.merge": "ask"})
    project.fix()
    project.solve()
    workspace.deile("pipeline", "approve", "1")
    workspace.git("checkout", "--quiet", "auto/issue-1")
    later = workspace.commit({"extra.py": "x = 1\n"})
    workspace.git("checkout", "--quiet", "main")
    ran = project.solve("1")

    assert (ran.code, project.unmoved) == (1, True)
    assert f"Commit {later[:8]} needs your yes" in ran.result["text"]
    assert "extra.py" in project.briefs("pr_review")[1]


def test_a_rejection_blocks_until_a_reset_and_its_reason_reaches_the_implementer(project, workspace):
    workspace.configure({"pipeline.merge": "ask"})
    project.fix()
    project.solve()
    assert workspace.deile("pipeline", "reject", "1", "--reason", "Use a shift.").code == 0
    assert "Blocked" in project.solve("1").result["text"]
    assert workspace.deile("pipeline", "approve", "1").code == 2

    workspace.deile("pipeline", "reset", "1")
    workspace.configure({"pipeline.merge": "auto"})
    project.attempt({"calc.py": "def double(n):\n    return n << 1\n"})
    assert project.solve("1").code == 0
    assert "Use a shift." in project.briefs("implement")[1]


def test_a_vague_issue_goes_on_once_a_comment_explains_it(project, workspace, server):
    server.script(answer("classify", verdict="vague", type="bug", reason="Which function?"))
    assert "Which function?" in project.solve("It is broken").result["text"]
    assert project.briefs("implement") == []

    workspace.deile("issue", "comment", "1", "double(5) should be ten")
    workspace.deile("pipeline", "reset", "1")
    project.fix()
    assert project.solve("1").code == 0
    assert "double(5) should be ten" in project.briefs("implement")[0]
    assert "Blocked" not in project.briefs("implement")[0]


def test_an_untrusted_project_cannot_choose_the_commands_that_run(project, workspace, server):
    workspace.commit({".deile/settings.json": json.dumps({"pipeline": {"verify": ["true"]}})})
    ran = workspace.deile("solve", "--yes", "Anything")

    assert (ran.code, server.requests) == (2, [])
    assert "deile trust" in ran.stderr
