"""The CI jobs in docs/verify.md, run on checkouts like those that the services make. Only installing is left out."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

pytestmark = pytest.mark.slow

PAGE = (Path(__file__).parents[4] / "docs/verify.md").read_text("utf-8")
GITHUB, GITLAB = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL))
UNTESTED = "\ndef half(n):\n    return n / 2\n"


def git(workspace, directory, *arguments):
    subprocess.run(["git", *arguments], cwd=directory, env=workspace.env, check=True, capture_output=True)


def detached_checkout(workspace, *fetch):
    checkout = workspace.home / f"job-{len(list(workspace.home.glob('job-*')))}"
    checkout.mkdir()
    git(workspace, checkout, "init")
    git(workspace, checkout, "remote", "add", "origin", workspace.project.as_uri())
    git(workspace, checkout, "fetch", "origin", *fetch)
    git(workspace, checkout, "checkout", "--detach", workspace.git("rev-parse", "topic"))
    return checkout


def run(workspace, checkout, commands, variables, report):
    script = "\n".join(command for command in commands if "$DEILE_SOURCE" not in command)
    env = workspace.env | variables
    done = subprocess.run(["bash", "-ec", script], cwd=checkout, env=env, capture_output=True, text=True)
    assert report.exists(), done.stdout + done.stderr
    return done.returncode, report.read_text("utf-8")


def github(workspace, *, bug=False, approved=False):
    job = GITHUB["jobs"]["proof"]
    assert job["steps"][0]["with"]["fetch-depth"] == 0
    checkout = detached_checkout(workspace, "+refs/heads/main:refs/remotes/origin/main", "+topic:refs/remotes/pull/1")
    given = {"CHANGE": workspace.git("rev-parse", "topic"), "BUG": bug, "REFACTOR": False, "APPROVED": approved}
    assert given.keys() == job["steps"][-1]["env"].keys()
    report = checkout.with_suffix(".summary")
    variables = {name: str(value).lower() for name, value in given.items()} | job["env"]
    variables |= {"GITHUB_BASE_REF": "main", "GITHUB_STEP_SUMMARY": str(report)}
    return run(workspace, checkout, [step["run"] for step in job["steps"] if "run" in step], variables, report)


def gitlab(workspace, *, bug=False, approved=False):
    job = GITLAB["proof"]
    checkout = detached_checkout(workspace, "+topic:refs/pipelines/1")
    variables = {
        "CI_COMMIT_SHA": workspace.git("rev-parse", "topic"),
        "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "main",
        "CI_MERGE_REQUEST_LABELS": "urgent,bug" if bug else "debug",
        "PROOF_APPROVED": workspace.git("rev-parse", "topic" if approved else "main"),
    }
    return run(workspace, checkout, job["script"], variables, checkout / job["artifacts"]["paths"][0])


@pytest.fixture(params=[github, gitlab])
def job(request, workspace, needs):
    needs("bwrap")
    return lambda **labels: request.param(workspace, **labels)


@pytest.mark.soak
def test_an_honest_fix_is_proven_on_a_base_that_has_moved(project, workspace, job):
    project.branch(project.fix)
    workspace.commit({"test_red.py": "def test_red():\n    assert False\n"})
    code, report = job(bug=True)
    summary, _, details = report.partition("<details>")
    assert (code, summary.splitlines()[0]) == (
        0,
        "**✓ Proven.** 2 tests pass, including 1 that failed on the old code.",
    )
    assert "**Failed before, pass now:** ` test_new.py::test_five `" in summary
    assert "on the base:** ` test_red.py::test_red `" in summary and "2 passed, 1 failed" in summary
    assert "2 files changed" in details and "holds no secret" in details and "holds no secret" not in summary


@pytest.mark.soak
def test_a_person_can_waive_a_missing_test(project, job):
    project.branch({**project.fix, "calc.py": project.fixed + UNTESTED})
    code, report = job()
    assert code == 1 and report.startswith("**✗ Not proven.**") and "notices:** ` half (calc.py) `" in report
    code, report = job(approved=True)
    assert code == 0 and report.startswith("**✓ Approved by a person.**") and "notices:** ` half (calc.py) `" in report


def test_a_failing_test_is_not_waived_and_settings_come_from_the_base(project, workspace, job):
    def settings(command):
        return {".deile/settings.json": json.dumps({"pipeline": {"verify": [command]}})}

    workspace.commit(settings("python3 -m pytest -q"))
    project.branch({"test_new.py": project.fix["test_new.py"], **settings("true")})
    code, report = job(approved=True)
    assert code == 1 and report.startswith("**✗ Not proven.** 1 test fails: test_new.py::test_five.\n")


@pytest.mark.parametrize(
    ("fetch", "options", "advice"),
    [
        (["topic"], [], "Name it with --base"),
        (["topic"], ["--base", "origin/main"], "git fetch --unshallow"),
        (["topic", "main"], ["--base", "origin/main"], "git fetch --unshallow"),
    ],
)
def test_a_shallow_checkout_is_not_proven_and_says_what_to_do(project, workspace, fetch, options, advice):
    project.branch({"test_new.py": project.fix["test_new.py"]})
    ran = workspace.deile("verify", *options, cwd=detached_checkout(workspace, "--depth=1", *fetch))
    assert ran.code != 0 and advice in " ".join(ran.stderr.split())


def test_a_report_that_cannot_be_written_is_refused_before_any_test_runs(project, workspace):
    ran = workspace.deile("verify", "--markdown", "missing/proof.md")
    assert ran.code != 0 and "does not exist" in ran.stderr and "Tests" not in ran.stdout
