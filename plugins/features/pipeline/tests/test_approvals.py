"""Where a person decides, and how they answer."""

import json

import pytest

from deile.testing import answer

pytestmark = pytest.mark.slow


def test_a_protected_path_waits_for_an_approval_which_the_yes_flag_does_not_give(project, workspace):
    project.attempt({".github/workflows/ci.yml": "on: push\n"})
    ran = project.solve("Add CI", "--yes", kind="feature")
    assert (ran.code, project.unmoved) == (1, True)
    explanation = workspace.deile("pipeline", "explain", "1").stdout
    assert "protected paths: .github/workflows/ci.yml" in explanation
    assert "Phase: awaiting_approval" in explanation

    assert workspace.deile("pipeline", "approve", "1", "--commit", "0000000").code == 1
    assert workspace.deile("pipeline", "approve", "1").code == 0
    assert project.solve("1").code == 0


@pytest.mark.parametrize(
    ("settings", "kind", "reason"),
    [
        ({"pipeline.verify": []}, "feature", "Nothing is proven"),
        ({}, "bug", "fails on the old code"),
        ({"pipeline.merge": "never"}, "feature", "so merge it yourself"),
        ({"pipeline.ci": "required"}, "feature", "this forge runs no CI"),
    ],
)
def test_a_change_that_needs_a_person_does_not_merge_unanswered(project, workspace, settings, kind, reason):
    workspace.configure(settings)
    if kind == "bug":  # It goes back once, and the implementer still adds no test.
        project.attempt({"calc.py": project.fixed})
        project.attempt({})
    else:
        project.fix()
    ran = project.solve(kind=kind)

    assert (ran.code, project.unmoved) == (1, True)
    assert reason in ran.result["text"]


def test_an_approval_is_bound_to_its_commit(project, workspace):
    workspace.configure({"pipeline.merge": "ask"})
    project.fix()
    project.solve()
    workspace.deile("pipeline", "approve", "1")
    workspace.git("checkout", "--quiet", "auto/issue-1")
    later = workspace.commit({"extra.py": "x = 1\n"})
    workspace.git("checkout", "--quiet", "main")
    ran = project.solve("1")

    assert (ran.code, project.unmoved) == (1, True)
    assert f"Commit {later[:8]} needs your approval" in ran.result["text"]
    assert "extra.py" in project.briefs("pr_review")[1]


@pytest.mark.soak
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


def test_a_vague_issue_continues_once_a_comment_explains_it(project, workspace, server):
    server.script(answer("classify", verdict="vague", type="bug", reason="Which function?"))
    server.script(answer("refine", question={"text": "Which function?"}), answer("refine"))
    assert "Which function?" in project.solve("It is broken").result["text"]
    assert project.briefs("implement") == []

    workspace.deile("issue", "comment", "1", "double(5) should be ten")
    project.fix()
    assert project.solve("1").code == 0
    assert "double(5) should be ten" in project.briefs("implement")[0]
    assert "needs a person's decision" not in project.briefs("implement")[0]


def test_an_untrusted_project_cannot_choose_the_commands_that_run(project, workspace, server):
    workspace.commit({".deile/settings.json": json.dumps({"pipeline": {"verify": ["true"]}})})
    ran = workspace.deile("solve", "--yes", "Anything")

    assert (ran.code, server.requests) == (2, [])
    assert "deile trust" in ran.stderr


def test_settings_hooks_and_paths_written_as_in_gitignore_are_protected(project, workspace):
    workspace.configure({"pipeline.protected_paths": ["./infra/", "/deploy.sh", "**/keys.txt"]})
    paths = [".env", ".husky/post-merge", "deploy.sh", "infra/main.tf", "keys.txt"]
    project.attempt(dict.fromkeys(paths, "# new\n"))

    assert f"protected paths: {', '.join(paths)}." in project.solve(kind="feature").result["text"]


@pytest.mark.soak
def test_new_commands_get_a_new_proof_and_its_questions_a_new_review(project, workspace):
    workspace.configure({"pipeline.verify": []})
    project.attempt({"calc.py": project.fixed, "test_old.py": project.new_test})
    assert "Nothing is proven" in project.solve().result["text"]

    workspace.configure({"pipeline.verify": ["python3 -SB test_old.py"]})
    assert project.solve("1").code == 0
    assert "judge these on their own" in project.briefs("pr_review")[1]


def test_a_rejected_commit_that_comes_back_needs_a_new_approval(project, workspace):
    workspace.configure({"pipeline.merge": "ask"})
    project.fix()
    project.solve()
    for verdict in ("approve", "reject", "reset"):
        assert workspace.deile("pipeline", verdict, "1").code == 0
    workspace.git("branch", "--delete", "--force", "auto/issue-1")
    project.attempt({})
    ran = project.solve("1")

    assert (ran.code, project.unmoved) == (1, True)
    assert "rejected this commit before" in ran.result["text"]


def test_a_branch_that_is_reset_to_its_base_has_not_merged(project, workspace):
    workspace.configure({"pipeline.merge": "never"})
    project.fix()
    project.solve()
    workspace.git("branch", "--force", "auto/issue-1", "main")
    ran = project.solve("1")

    assert (ran.code, ran.result["merged"], workspace.issue(1)["state"]) == (1, None, "open")


def test_a_squash_merge_by_hand_finishes_the_issue_at_no_cost(project, workspace, server):
    workspace.configure({"pipeline.merge": "never"})
    project.fix()
    project.solve()
    calls = project.calls
    squashed = workspace.commit({"calc.py": project.fixed, "test_new.py": project.new_test})
    assert "already contains this change" in project.solve("1").result["text"]

    workspace.git("branch", "--delete", "--force", "auto/issue-1")
    assert (project.solve("1").result["merged"], project.calls) == (squashed, calls)


def test_a_fast_forward_by_hand_is_not_blamed_for_the_commit_after_it(project, workspace):
    workspace.configure({"pipeline.merge": "never"})
    project.fix()
    project.solve()
    workspace.git("merge", "--ff-only", "auto/issue-1")
    head = workspace.git("rev-parse", "main")
    workspace.commit({"test_later.py": "assert False\n"})
    ran = project.solve("1")

    assert (ran.code, ran.result["merged"]) == (0, head)
