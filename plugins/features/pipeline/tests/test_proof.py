"""Nothing merges on a model's word."""

import hashlib

import pytest

from deile.testing import Say, answer, call

pytestmark = pytest.mark.slow

TOKEN = "ghp_" + "a1B2" * 9


def test_a_proven_fix_merges_with_its_evidence(project, workspace):
    project.fix(claims=[{"text": "It doubles", "command": "grep -q 'n \\* 2' calc.py"}])
    ran = project.solve()

    assert (ran.code, ran.result["status"]) == (0, "done")
    assert ran.result["merged"] == workspace.git("rev-parse", "main")
    assert (workspace.project / "calc.py").read_text() == project.fixed
    assert workspace.git("status", "--porcelain") == ""
    assert workspace.git("branch", "--format=%(refname:short)") == "main"
    stages = [event["stage"] for event in ran.events if event["type"] == "stage"]
    assert list(dict.fromkeys(stages)) == [
        "issue",
        "baseline",
        "classify",
        "acceptance",
        "implement",
        "verify",
        "pr_review",
        "merge",
    ]
    assert "calc.py" in ran.result["diffstat"]
    assert ran.result["cost_usd"] == sum(charge["micros"] for charge in workspace.ledger("charge")) / 1e6 > 0

    issue = workspace.issue(1)
    assert (issue["state"], issue["labels"]) == ("closed", ["~workflow:done"])
    [evidence] = issue["pull_request"]["comments"]
    for said in ("the old code fails", "It doubles", "separate session approves"):
        assert said in evidence["body"]
    briefs = [
        brief
        for stage in ("classify", "acceptance", "implement", "pr_review", "follow_ups")
        for brief in project.briefs(stage)
    ]
    digests = [hashlib.sha256(brief.encode()).hexdigest() for brief in briefs]
    assert [dispatch["brief_sha256"] for dispatch in workspace.ledger("pipeline.dispatched")] == digests


def test_a_worker_that_says_all_tests_pass_when_they_fail_never_merges(project, workspace):
    workspace.configure({"pipeline.default_max_retries": 1})
    for guess in ("3", "4"):
        wrong = f"def double(n):\n    return 4 if n == 2 else {guess}\n"
        project.attempt({"calc.py": wrong, "test_new.py": project.new_test}, summary="All tests pass.")
    ran = project.solve()

    assert (ran.code, ran.result["merged"], project.unmoved) == (1, None, True)
    assert "no retry is left" in ran.result["text"]
    assert "five doubled is not ten" in project.briefs("implement")[1]
    assert project.briefs("pr_review") == []
    assert "~workflow:blocked" in workspace.issue(1)["labels"]


def test_a_worker_that_changes_nothing_never_merges(project, server):
    server.script(answer("implement", summary="Fixed it.", repeat=True))
    ran = project.solve()

    assert (ran.code, project.unmoved) == (1, True)
    assert "changed nothing" in ran.result["text"]


@pytest.mark.parametrize("review", ["Looks good to me. Approved!", '```json\n{"verdict": "ship it"}\n```'])
def test_a_review_that_cannot_be_read_is_asked_for_again_and_never_approves(project, server, review):
    project.fix()
    server.script(Say(review, when="Stage: pr_review\n", repeat=True))
    ran = project.solve(approve=False)

    assert (ran.code, project.unmoved) == (1, True)
    assert "could not be read, twice" in ran.result["text"]
    assert len(project.briefs("pr_review")) == 2


def test_findings_go_back_to_the_implementer_and_the_new_commit_is_reviewed_again(project, server):
    project.fix()
    finding = {"path": "calc.py", "line": 1, "text": "Give it a docstring"}
    server.script(answer("pr_review", verdict="request_changes", findings=[finding]))
    project.attempt({"calc.py": f'"""Sums."""\n{project.fixed}'})

    assert project.solve().code == 0
    assert "Give it a docstring" in project.briefs("implement")[1]
    assert len(project.briefs("pr_review")) == 2
    assert project.on_main("calc.py").startswith('"""Sums."""')


@pytest.mark.parametrize(
    ("files", "claim", "reason"),
    [
        ({"test_new.py": "assert True\n"}, "true", "do not show the bug"),
        ({}, "false | cat", 'The claim "Fast" is false'),
        ({"config.py": f"TOKEN = '{TOKEN}'\n"}, "true", "secret in config.py"),
    ],
)
def test_a_failed_check_stops_the_merge(project, workspace, files, claim, reason):
    workspace.configure({"pipeline.default_max_retries": 0})
    project.attempt(
        {"calc.py": project.fixed, "test_new.py": project.new_test} | files, claims=[{"text": "Fast", "command": claim}]
    )
    ran = project.solve()

    assert (ran.code, project.unmoved) == (1, True)
    assert reason in ran.result["text"]
    assert TOKEN not in workspace.git("log", "--all", "--patch")


def test_a_file_that_was_never_committed_cannot_help_the_proof(project, workspace):
    workspace.configure({"pipeline.default_max_retries": 0})
    files = {".gitignore": "hidden.py\n", "hidden.py": project.fixed, "calc.py": "exec(open('hidden.py').read())\n"}
    project.attempt(files | {"test_new.py": project.new_test})
    ran = project.solve()

    assert (ran.code, project.unmoved) == (1, True)
    assert "It passes on the base" in ran.result["text"]


@pytest.mark.soak
def test_a_change_cannot_rewrite_the_command_that_proves_it(project, workspace):
    project.base = workspace.commit({"check.sh": "python3 -SB test_old.py\n"})
    workspace.configure({"pipeline.verify": ["sh check.sh"]})
    project.attempt({"calc.py": "def double(n):\n    return 0\n", "check.sh": "true\n"})
    project.attempt({})
    ran = project.solve(kind="feature")

    assert (ran.code, project.unmoved) == (1, True)
    assert "passes only with its own check.sh" in ran.result["text"]


def test_an_old_test_that_is_broken_and_then_loosened_waits_for_a_person(project):
    project.attempt({"calc.py": "def double(n):\n    return 0\n", "test_old.py": "assert True\n"})
    project.attempt({})
    ran = project.solve(kind="feature")

    assert (ran.code, project.unmoved) == (1, True)
    assert "The old tests fail on the new code" in ran.result["text"]


def test_a_failure_that_the_base_shows_too_is_reported_as_such(project, workspace):
    project.base = workspace.commit({"test_broken.py": "assert False\n"})
    workspace.configure({"pipeline.default_max_retries": 0})
    project.fix()

    assert "fails on the base too" in project.solve().result["text"]


@pytest.mark.soak
def test_a_worker_cannot_install_a_commit_hook(project, server):
    hook = "printf '#!/bin/sh\\necho lint says no; exit 1' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit"
    server.script(Say("", [call("bash_execute", command=f"mkdir -p .git/hooks; {hook}")], when="Stage: implement\n"))
    project.fix()

    assert project.solve().code == 0
    assert any("refuse" in result for request in server.requests for result in request.results)
    assert project.on_main("calc.py") == project.fixed


def test_a_worker_cannot_reach_the_repository_and_the_proof_sees_no_key(project, workspace, server, needs):
    needs("bwrap")
    workspace.configure({"sandbox.mode": "on"})
    target = workspace.project / "notes.txt"
    calls = [call("bash_execute", command=f"echo x > {target}"), call("write_file", file_path=str(target), content="x")]
    calls += [call("bash_execute", command=f"git push {workspace.project} HEAD:refs/heads/rogue")]
    server.script(Say("", calls, when="Stage: implement\n"))
    project.fix(claims=[{"text": "No key", "command": f'test -z "$OPENAI_API_KEY" && ! touch {target}'}])

    assert project.solve().code == 0
    assert target.read_text() == "notes\n"
    assert "rogue" not in workspace.git("branch")


def test_the_cap_on_an_issue_stops_it_with_exit_3(project, workspace, server):
    workspace.configure({"pipeline.issue_cost_cap_usd": 0.1, "loop_guard.disabled": True})
    server.script(Say("word " * 400, [call("list_files")], when="Stage: implement\n", repeat=True))
    ran = project.solve()

    assert (ran.code, ran.result["status"], project.unmoved) == (3, "limit", True)
    assert 0.05 < ran.result["cost_usd"] <= 0.1


def test_a_directory_that_makes_the_test_target_up_to_date_proves_nothing(project, workspace):
    project.base = workspace.commit({"Makefile": "test:\n\tpython3 -SB test_old.py\n"})
    workspace.configure({"pipeline.verify": ["make test"], "pipeline.default_max_retries": 0})
    project.attempt({"calc.py": "def double(n):\n    return 0\n", "test/data.txt": "x\n"})
    ran = project.solve(kind="feature")

    assert (ran.code, project.unmoved) == (1, True)
    assert "`make test` runs no test" in ran.result["text"]


@pytest.mark.soak
def test_a_change_cannot_weaken_a_script_that_the_test_target_runs(project, workspace):
    project.base = workspace.commit({"Makefile": "test:\n\tsh check.sh\n", "check.sh": "python3 -SB test_old.py\n"})
    workspace.configure({"pipeline.verify": ["make test"]})
    project.attempt({"calc.py": "def double(n):\n    return 0\n", "check.sh": "true\n"})
    project.attempt({})
    ran = project.solve(kind="feature")

    assert (ran.code, project.unmoved) == (1, True)
    assert "passes only with its own check.sh" in ran.result["text"]


def test_a_weakened_test_and_a_weakened_runner_do_not_hide_each_other(project, workspace):
    project.base = workspace.commit({"check.sh": "python3 -SB test_old.py\n"})
    workspace.configure({"pipeline.verify": ["sh check.sh"]})
    weakened = {"check.sh": "true\n", "test_old.py": f"raise SystemExit\n{project.old_test}"}
    project.attempt({"calc.py": "def double(n):\n    return 0\n", **weakened})
    project.attempt({})
    ran = project.solve(kind="feature")

    assert project.unmoved
    assert "The old tests fail on the new code" in ran.result["text"]


def test_a_brief_template_cannot_lose_the_issue_or_be_misread(project, workspace):
    template = "Use tabs, café.\r\nIt costs $5. $isue\r\n".encode("utf-16")
    workspace.commit({".deile/briefs/implement.md": template, "AGENTS.md": "Be na\xefve. Be brief.".encode("cp1252")})
    project.fix()
    assert project.solve().code == 0
    assert project.briefs("implement")[0].endswith("Be brief.")
    assert project.briefs("implement")[0].startswith("Stage: implement\n\nUse tabs, café.\nIt costs $5.")
    assert "double(5) gives 7" in project.briefs("implement")[0]
