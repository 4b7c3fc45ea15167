"""Runs that share nothing but the forge: what an item has cost, and where it stands, travel with its claim."""

import re
import subprocess
import threading

import pytest
from jobs import Jobs
from team import BLOCKED, DONE, FIXED, NEW_TEST, NOVA, eventually, on_both, said, status

from deile.api import Usage
from deile.testing import Say, call

pytestmark = pytest.mark.slow

ONCE_EACH = dict.fromkeys(("classify", "acceptance", "implement", "pr_review", "follow_ups"), 1)
CLAIM = "refs/deile/claims/1"


def approve(team, number, commit):
    """As a person would: by copying the command from the status comment, with any invisible characters in it."""
    [command] = re.findall(f"`([^`]* approve {commit[:12]})`", team.issue(number).comments[0][1])
    team.site.comment(number, command)


def head(team, number):
    return team.site.refs()[f"refs/heads/auto/issue-{number}"]


def waiting_for_approval(team, *options):
    jobs = Jobs(team, *options)
    team.configure(merge="ask", reap_after_s=2700)
    number = team.site.open_issue("Add it", "", [NOVA])
    jobs.run()
    return jobs, number


@on_both
def test_a_run_with_a_fresh_home_goes_on_at_once_proves_again_and_pays_for_nothing_twice(team):
    jobs, number = waiting_for_approval(team, "--until-idle")
    approve(team, number, head(team, number))
    ran = jobs.run()

    assert (team.issue(number).labels, team.pull(number).state, jobs.stages()) == ({DONE}, "merged", ONCE_EACH)
    assert sum(event.get("text", "").startswith("Proving") for event in ran.events) == 1
    assert jobs.counted_micros() == pytest.approx(jobs.billed_micros(), abs=10)
    assert CLAIM not in team.site.refs()


@pytest.mark.soak
def test_the_job_that_merges_does_not_rely_on_an_earlier_proof(team):
    team.configure(verify=['test -z "$BROKEN" -o ! -e done-1.txt'])
    team.workspace.configure({"sandbox.pass_env": ["BROKEN"]})
    jobs, number = waiting_for_approval(team)
    approve(team, number, head(team, number))
    jobs.env = {"BROKEN": "1"}
    jobs.run()

    assert (team.unmoved, BLOCKED in team.issue(number).labels) == (True, True)


@pytest.mark.soak
def test_work_that_a_killed_job_had_not_pushed_is_delivered_by_the_next_and_only_a_person_sees_it_before(team):
    jobs = Jobs(team)
    team.model.on("implement", files={".github/workflows/ci.yml": "on: push  # unpushed-words\n"}, summary="Added CI.")
    team.configure(ci="none")
    number = team.site.open_issue("Add CI", "", [NOVA])
    jobs.run()
    assert "**Waiting for an approval to push**" in status(team.issue(number))
    objects = team.site.git(team.site.path, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split()
    assert not any(b"unpushed-words" in _content(team, name) for name in objects)

    approve(team, number, jobs.last.ledger("pipeline.push_held")[0]["commit"])
    jobs.run()

    assert "unpushed-words" in team.site.files(f"auto/issue-{number}")[".github/workflows/ci.yml"]
    assert jobs.stages()["implement"] == 1


def _content(team, name):
    command = ["git", f"--git-dir={team.site.root}/{team.site.path}.git", "cat-file", "-p", name]
    return subprocess.run(command, capture_output=True, check=True).stdout


@pytest.mark.soak
@pytest.mark.parametrize("side", ["before", "after"])
@pytest.mark.parametrize(
    ("method", "path"), [("POST", "/pulls"), ("POST", "/statuses/"), ("PUT", "/merge"), ("DELETE", "em_pr")]
)
def test_a_job_that_is_killed_at_a_write_costs_no_stage(team, side, method, path):
    jobs = Jobs(team)
    team.model.on("implement", files={"calc.py": FIXED, "test_new.py": NEW_TEST}, summary="Fixed.")
    number = team.site.open_issue("Fix it", "", [NOVA])
    with jobs.new_home().start("pipeline", "run", "--ci") as job:

        def kill(request):
            if request.method == method and path in request.path and job.poll() is None:
                job.kill()
                job.wait()
                return "drop"
            return None

        setattr(team.site, side, kill)
        assert job.wait() == -9
    jobs.run()

    assert (team.issue(number).labels, team.pull(number).state, jobs.stages()) == ({DONE}, "merged", ONCE_EACH)


@pytest.mark.soak
def test_a_job_that_is_killed_just_after_a_stage_has_saved_its_result(team):
    jobs = Jobs(team)
    team.site.open_issue("Add it", "", [NOVA])
    with jobs.new_home().start("pipeline", "run", "--ci") as job:

        def kill(request):
            is_next_look = request.path.endswith("/issues/1") and team.model.briefs("implement")  # And not a poll.
            if is_next_look and job.poll() is None:
                job.kill()
                job.wait()

        team.site.before = kill
        assert job.wait() == -9
    jobs.run()

    assert jobs.stages() == ONCE_EACH


@pytest.mark.soak
def test_the_cap_holds_when_every_job_is_killed_in_the_middle_of_a_stage(team):
    jobs = Jobs(team)
    team.configure(issue_cost_cap_usd=1.5)
    number = team.site.open_issue("Add it", "", [NOVA])
    calls = threading.Semaphore(0)
    expensive = {"usage": Usage(1000, 20_000), "before": calls.release}
    team.model.on(
        "implement", step=lambda asked: Say("", [call("bash_execute", command=f"echo {id(asked)}")], **expensive)
    )
    while BLOCKED not in team.issue(number).labels:
        with jobs.new_home().start("pipeline", "run", "--ci") as job:
            for _ in range(2):
                eventually(lambda job=job: calls.acquire(blocking=False) or job.poll() is not None)
            job.kill()

    assert 600_000 < jobs.billed_micros() <= 1_500_000
    assert "pipeline.issue_cost_cap_usd" in said(team.issue(number))[-1]


@pytest.mark.soak
def test_a_providers_daily_cap_counts_the_issues_that_earlier_jobs_finished(team):
    jobs = Jobs(team)
    team.site.open_issue("Add it", "", [NOVA])
    jobs.run()
    team.workspace.configure({"budget.daily_usd": {"openai": (jobs.billed_micros() + 1000) / 1e6}})
    requests = len(team.server.requests)
    second = team.site.open_issue("Add more", "", [NOVA])
    jobs.run(code=3)

    assert len(team.server.requests) == requests
    assert "**Waiting for a fix** from whoever runs DEILE" in status(team.issue(second))


def _replace_state(team, content):
    def git(*arguments, stdin=b""):
        command = ["git", "-c", "user.name=x", "-c", "user.email=x@example.invalid", *arguments]
        directory = team.site.root / f"{team.site.path}.git"
        return subprocess.run(command, cwd=directory, input=stdin, capture_output=True, check=True).stdout.strip()

    blob = git("hash-object", "-w", "--stdin", stdin=content(git("cat-file", "blob", f"{CLAIM}:state")))
    tree = git("mktree", stdin=b"100644 blob " + blob + b"\tstate\n")
    git("update-ref", CLAIM, git("commit-tree", tree.decode(), stdin=git("log", "-1", "--format=%B", CLAIM)).decode())


@pytest.mark.parametrize(
    "damage",
    [
        "changed",
        pytest.param("emptied", marks=pytest.mark.soak),
        pytest.param("deleted", marks=pytest.mark.soak),
        pytest.param("another key", marks=pytest.mark.soak),
    ],
)
@pytest.mark.soak
def test_state_that_the_bot_did_not_write_is_not_used_until_a_person_chooses_to_start_again(team, damage):
    jobs, number = waiting_for_approval(team)
    if damage == "another key":
        jobs.env = {"DEILE_STATE_KEY": "a key that the first job lacked"}
    elif damage == "deleted":
        team.site.git(team.site.path, "update-ref", "-d", CLAIM)
    else:
        _replace_state(team, lambda state: state[:20] + b"x" + state[20:] if damage == "changed" else b"")
    team.configure(merge="auto")
    ran = jobs.run()

    cause = "has been deleted" if damage == "deleted" else "cannot be trusted"
    assert (cause in ran.stdout, cause in status(team.issue(number))) == (True, True)
    assert (team.unmoved, BLOCKED in team.issue(number).labels) == (True, True)

    team.site.label(number, BLOCKED, remove=True, by="stranger")
    jobs.run()
    assert jobs.stages()["pr_review"] == 1

    team.site.label(number, BLOCKED)
    team.site.label(number, BLOCKED, remove=True)
    jobs.run()
    assert (team.unmoved, "and with it the acceptance tests" in status(team.issue(number))) == (True, True)
    approve(team, number, head(team, number))
    jobs.run()
    assert (team.pull(number).state, jobs.stages()["implement"], jobs.stages()["pr_review"]) == ("merged", 1, 2)


@pytest.mark.soak
def test_a_second_job_leaves_an_item_to_the_one_that_is_running(team):
    jobs = Jobs(team)
    team.configure(reap_after_s=9)
    number, may_finish = team.site.open_issue("Add it", "", [NOVA]), threading.Event()
    team.model.on("implement", before=lambda: may_finish.wait(200), files={"done.txt": "x\n"})
    with jobs.new_home().start("pipeline", "run", "--ci") as first:
        eventually(lambda: team.model.briefs("implement"))
        second = jobs.run()
        may_finish.set()
        assert first.wait() == 0

    assert "It is running now" in second.result["waiting"]["1"]
    assert (team.issue(number).labels, jobs.stages()) == ({DONE}, ONCE_EACH)


@pytest.mark.soak
def test_a_job_ends_while_ci_runs_and_does_not_count_itself_as_ci(team):
    jobs = Jobs(team)
    team.base = team.site.push({".github/workflows/tests.yml": "on: push\n"})
    number = team.site.open_issue("Add it", "", [NOVA])
    jobs.run()
    assert "**Waiting for CI**" in status(team.issue(number))

    team.site.report(head(team, number), "deile-pipeline", "pending")
    team.site.report(head(team, number), "tests", "passed")
    jobs.run()
    assert (team.pull(number).state, jobs.stages()) == ("merged", ONCE_EACH)


@pytest.mark.soak
def test_the_pipelines_own_workflow_is_no_sign_that_the_project_has_ci(team):
    team.site.push({".github/workflows/deile-pipeline.yml": "on: issues\n"})
    number = team.site.open_issue("Add it", "", [NOVA])
    Jobs(team).run()
    assert team.pull(number).state == "merged"


def test_a_job_never_runs_the_code_of_a_fork(team):
    team.site.push({"test_fork.py": "raise SystemExit(1)\n"}, "theirs", fork=True)
    number = team.site.open_pull("theirs", "From a fork", fork=True)
    team.site.comment(number, "@deile-one review", pull=True)
    ran = Jobs(team).run()

    assert "never runs a fork's code" in said(team.site.pulls()[number])[0]
    assert ("Proving" in ran.stdout, team.server.requests) == (False, [])


@pytest.mark.soak
def test_an_approval_in_a_terminal_reaches_the_next_job(team):
    jobs, number = waiting_for_approval(team)
    assert team.workspace.deile("pipeline", "approve", str(number)).code == 0
    jobs.run()
    assert (team.pull(number).state, jobs.stages()) == ("merged", ONCE_EACH)


@pytest.mark.soak
def test_a_store_that_lasts_catches_up_with_what_a_job_did_meanwhile(team):
    jobs = Jobs(team)
    team.configure(merge="ask")
    number = team.site.open_issue("Add it", "", [NOVA])
    team.run()
    team.model.on("implement", "Rename it", files={"renamed.txt": "x\n"}, summary="Renamed.")
    team.site.comment(team.pull(number).number, "Rename it", pull=True)
    jobs.run()
    approve(team, number, head(team, number))
    team.run()

    assert ("renamed.txt" in team.site.files(), jobs.stages()) == (True, ONCE_EACH | {"implement": 2, "pr_review": 2})
    jobs.last = team.workspace
    assert jobs.counted_micros() == pytest.approx(jobs.billed_micros(), abs=20)
