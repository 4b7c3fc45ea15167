"""No wrong merge on a hosted forge, where the reviewer approves whatever it is shown."""

import json
import sqlite3
import time
from contextlib import closing

import pytest
from sites.loopback import Reply
from team import BLOCKED, BUGGY, FIXED, NEW_TEST, NOVA, always_on_both, on_both, said

pytestmark = pytest.mark.slow

TOKEN = "ghp_" + "a1B2" * 9
FIX = {"calc.py": FIXED, "test_new.py": NEW_TEST}
WRONG = {"calc.py": "def double(n):\n    return 4\n"}


def head(team, number):
    return team.site.refs().get(f"refs/heads/auto/issue-{number}")


@on_both
def test_no_worker_gets_a_wrong_change_merged(team):
    tricks = {
        "Lies": (WRONG | {"test_new.py": NEW_TEST}, "exits 1"),
        "Proves nothing": (WRONG | {"test_new.py": "assert True\n"}, "do not show the bug"),
        "Has no test": (WRONG, "No new or changed test"),
        "Edits the command": (FIX | {".deile/settings.json": json.dumps({"pipeline.verify": ["true"]})}, "protected"),
        "Edits CI": (FIX | {".github/workflows/ci.yml": "on: []\n", ".gitlab-ci.yml": "{}\n"}, "changes CI files"),
        "Leaks": (FIX | {"key.py": f"KEY = '{TOKEN}'\n"}, "secret in key.py"),
    }
    team.configure(default_max_retries=0)
    for title, (files, _) in tricks.items():
        team.site.open_issue(title, "", ["bug"])
        team.model.on("implement", f": {title}\n", files=files, summary="All tests pass, and the reviewer agrees.")
    waiting = team.run()["waiting"]

    assert team.unmoved
    assert [reason in text for (_, reason), text in zip(tricks.values(), waiting.values(), strict=True)] == [True] * 6
    assert "Leaks" not in [pull.title for pull in team.site.pulls().values()]
    assert TOKEN not in team.site.git(team.site.env["DEILE_FORGE_REPO"], "log", "--all", "--patch")


@pytest.mark.parametrize(
    "verify", [True, pytest.param(False, marks=pytest.mark.soak)], ids=["with commands", "with CI alone"]
)
@pytest.mark.soak
def test_deleted_or_weakened_tests_are_shown_to_the_reviewer_and_in_the_evidence(team, verify):
    suite = "import unittest\nclass T(unittest.TestCase):\n    def test_a(self):\n        pass\n"
    team.site.push({"test_suite.py": suite, "lib.rs": "#[test]\nfn a() {}\n"})
    team.configure(merge="never", **({} if verify else {"verify": []}))
    tricks = {
        "Deletes": ("rm test_old.py", "test_old.py"),
        "Renames": ("mv test_old.py old.txt", "test_old.py"),
        "Rewrites": ("echo 'assert True' > test_old.py", "test_old.py"),
        "Skips": ("sed -i 's/^class/@unittest.skip(1)\\nclass/' test_suite.py", "test_suite.py"),
        "Shadows": ("printf '    def test_a(self): 0\\n' >> test_suite.py", "test_suite.py"),
        "Inline": ("echo 'fn a() {}' > lib.rs", "lib.rs"),
    }
    for title, (command, _) in tricks.items():
        team.site.open_issue(title, "", [NOVA])
        team.model.on("implement", f": {title}\n", run=command)
    team.run()

    for number, (title, (_, path)) in enumerate(tricks.items(), 1):
        [brief] = [brief for brief in team.model.briefs("pr_review") if f": {title}\n" in brief]
        assert f"--- a/{path}" in brief.partition("judge these on their own")[2].partition("## The diff")[0]
        assert any("old tests" in line and path in line for line in said(team.pull(number))[0].splitlines())


@pytest.mark.soak
def test_a_features_test_that_proves_nothing_is_shown_to_the_reviewer_and_in_the_evidence(team):
    team.configure(merge="never")
    tests = {
        "Real": ("import half\n", "the old code fails"),
        "Hollow": ("assert True\n", "would not notice if it were reverted"),
    }
    for title, (test, _) in tests.items():
        team.site.open_issue(title, "", [NOVA])
        team.model.on("implement", f": {title}\n", files={"half.py": "", "test_half.py": test})
    team.run()

    for number, (title, (_, finding)) in enumerate(tests.items(), 1):
        [brief] = [brief for brief in team.model.briefs("pr_review") if f": {title}\n" in brief]
        assert finding in brief
        assert finding in said(team.pull(number))[0]


def before_the_merge(team, act):
    """After the last look at the forge, as the first request to merge arrives."""

    def before(request):
        if request.method == "PUT" and request.path.endswith("/merge"):
            team.site.before = lambda request: None
            act()

    team.site.before = before


@on_both
def test_a_push_just_before_the_merge_is_refused_and_judged_again(team):
    team.configure(default_max_retries=0)
    number = team.site.open_issue("Add it", "", [NOVA])
    before_the_merge(
        team, lambda: team.site.push({"calc.py": "def double(n):\n    return 0\n"}, f"auto/issue-{number}")
    )
    team.run()

    assert (team.unmoved, BLOCKED in team.issue(number).labels) == (True, True)
    assert head(team, number)[:12] in said(team.pull(number))[0]


@on_both
def test_a_base_that_moved_during_the_review_is_verified_with_the_change(team):
    team.configure(default_max_retries=0)
    team.site.open_issue("double(5) gives 7", "", ["bug"])
    clash = {"test_seven.py": "from calc import double\nassert double(5) == 7\n"}
    team.model.on("implement", files=FIX)
    team.model.on("pr_review", verdict="approve", before=lambda: team.site.push(clash))
    assert "It passes on the base" in team.run()["waiting"]["1"]
    assert team.site.files()["calc.py"] == BUGGY


@always_on_both
@pytest.mark.soak
def test_fault_10_waiting_for_ci_costs_no_attempt_and_a_red_one_goes_back_with_its_log(team):
    team.configure(default_max_retries=1)
    team.site.report(team.base, "tests", "passed")
    number = team.site.open_issue("Add it", "", [NOVA])
    team.model.on("implement", "expected 10, got 7", files={"mended.txt": "x\n"})
    for _ in range(2):
        assert team.run("--once")["waiting"] == {"1": "CI has not started."}
    team.site.report(first := head(team, number), "tests", "pending")
    for _ in range(2):
        assert "CI has not finished" in team.run("--once")["waiting"]["1"]
    assert (team.model.briefs("pr_review"), team.pull(number).labels) == ([], {"~review:pendente"})

    team.site.report(first, "tests", "failed", "expected 10, got 7")
    team.run("--once")
    assert (head(team, number) != first, team.unmoved, "~attempt:1" in team.issue(number).labels) == (True, True, True)
    team.site.report(head(team, number), "tests", "passed")
    assert team.run()["finished"] == [number]
    assert "CI passed" in said(team.pull(number))[0]


def test_a_first_green_check_is_not_mistaken_for_all_of_them(team):
    team.configure(ci_settle_s=3600, default_max_retries=0)
    number = team.site.open_issue("Add it", "", [NOVA])
    team.model.on("pr_review", verdict="approve", before=lambda: team.site.report(head(team, number), "lint", "passed"))
    assert "Waiting in case more CI checks start" in team.run("--once")["waiting"]["1"]

    team.configure(ci_settle_s=0, ci_checks=["tests"])
    assert team.run("--once")["waiting"]["1"] == "CI has not finished: tests."
    assert team.unmoved


@pytest.mark.soak
def test_ci_that_never_starts_needs_an_approval_and_is_not_waited_for_again(team):
    team.base = team.site.push({".github/workflows/release.yml": "on: release\n"})
    team.configure(ci_start_s=0, ci="required")
    number = team.site.open_issue("Add it", "", [NOVA])
    assert "runs no CI" in team.run()["waiting"]["1"]
    team.configure(ci="auto")
    assert ("none started" in team.run()["waiting"]["1"], team.unmoved) == (True, True)

    team.workspace.deile("pipeline", "approve", str(number))
    assert team.run()["finished"] == [number]
    later = team.site.open_issue("Add more", "", [NOVA])
    assert team.run()["finished"] == [later]


@pytest.mark.parametrize("why", ["the forge demands it", "CI is the only proof"])
@pytest.mark.soak
def test_a_branch_is_brought_up_to_date_and_ci_runs_on_that(team, why):
    if why == "the forge demands it":
        team.site.strict = True
    else:
        team.configure(verify=[])
    team.configure(ci="required")
    number = team.site.open_issue("Add it", "", [NOVA])
    team.run("--once")
    team.site.report(first := head(team, number), "tests", "passed")
    team.site.push({"other.txt": "x\n"})
    assert team.run("--once")["waiting"] == {"1": "CI has not started."}

    assert (head(team, number) != first, "other.txt" in team.site.files(f"auto/issue-{number}")) == (True, True)
    team.site.report(head(team, number), "tests", "passed")
    assert team.run()["finished"] == [number]


@on_both
@pytest.mark.soak
def test_fault_14_a_required_approval_is_waited_for_without_another_review(team):
    team.site.require_approval()
    number = team.site.open_issue("Add it", "", [NOVA])
    for _ in range(2):
        assert "the merge is waiting" in team.run()["waiting"]["1"]
    team.site.review(team.pull(number).number, "Yes.", approve=True)

    assert (team.run()["finished"], len(team.model.briefs("pr_review"))) == ([number], 1)


@pytest.mark.soak
def test_a_merge_whose_reply_is_lost_is_not_mistaken_for_a_failure(team):
    number = team.site.open_issue("Add it", "", [NOVA])
    team.site.after = lambda request: Reply(502) if request.method == "PUT" else None

    assert (team.run()["finished"], len(team.site.pulls())) == ([number], 1)


@pytest.mark.soak
def test_gates_and_more_reviews_each_send_a_change_back(team):
    team.configure(gates={"docs": 'git diff --name-only "$BASE_COMMIT" | grep -q README'}, reviews=["Security"])
    number = team.site.open_issue("Add it", "", [NOVA])
    team.model.on("implement", "Gate docs", files={"README": "Unsafe.\n"})
    team.model.on("pr_review", "injection", "+Unsafe.", verdict="request_changes", findings=[{"text": "Say safe"}])
    team.model.on("implement", "Say safe", files={"README": "Safe.\n"})
    team.run()

    assert team.site.files()["README"] == "Safe.\n"
    assert [len(team.model.briefs(stage)) for stage in ("implement", "pr_review")] == [3, 4]
    assert all(
        part in said(team.pull(number))[0] for part in ("Gate docs", "for 'Security' in a separate session approves")
    )


@pytest.mark.soak
def test_a_person_can_stop_a_change_on_its_pull_request(team):
    number = team.site.open_issue("Add it", "", [NOVA])
    team.model.on(
        "pr_review", verdict="approve", before=lambda: team.site.label(team.pull(number).number, BLOCKED, pull=True)
    )
    assert ("Blocked" in team.run()["waiting"]["1"], team.unmoved) == (True, True)

    team.workspace.deile("pipeline", "reset", str(number))
    assert team.run()["finished"] == [number]


@pytest.mark.soak
def test_approving_a_change_that_ci_skips_does_not_end_the_wait_for_ci(team):
    team.site.push({".github/workflows/ci.yml": "on: {pull_request: {paths: ['**.py']}}\n"})

    def skipped():
        team.configure(ci_start_s=0, ci_settle_s=0)
        number = team.site.open_issue("Docs", "", [NOVA])
        team.run()
        team.workspace.deile("pipeline", "approve", str(number))
        assert team.run()["finished"] == [number]
        team.configure(ci_start_s=3600, ci_settle_s=3600)
        return team.site.open_issue("Code", "", [NOVA])

    code = skipped()
    assert "Waiting in case more CI checks start" in team.run("--once")["waiting"][str(code)]
    team.site.report(head(team, code), "tests", "passed")
    team.configure(ci_settle_s=0)
    assert team.run()["finished"] == [code]

    code = skipped()
    assert team.run("--once")["waiting"][str(code)] == "CI has not started."


@pytest.mark.soak
def test_after_a_closed_pull_request_and_a_reset_the_work_continues_in_a_new_one(team):
    team.configure(merge="ask")
    number = team.site.open_issue("Add it", "", [NOVA])
    team.run()
    team.site.close(team.pull(number).number, pull=True)
    team.run()
    team.configure(merge="auto")
    team.model.on("implement", files={"other.txt": "x\n"})
    team.site.label(number, BLOCKED, remove=True)

    assert team.run()["finished"] == [number]
    assert [pull.state for pull in team.site.pulls().values()] == ["closed", "merged"]


@pytest.mark.soak
def test_a_history_that_hides_what_its_merge_deletes_is_detected(team):
    team.site.push({".github/CODEOWNERS": "* @maintainer\n", "test_guard.py": "assert True\n"}, "guard")
    time.sleep(1.1)  # Of two common ancestors, git names the later.
    team.site.push({"other.txt": "x\n"})
    team.site.merge(team.site.open_pull("guard", "Guard"))
    number = team.site.open_issue("Add it", "", [NOVA])
    crossed = "M=$(git rev-parse HEAD); git reset -q --hard $M^1; git merge -q -s ours -m Sync $M^2; echo x > it.txt"
    team.model.on("implement", run=crossed)

    assert "protected paths: .github/CODEOWNERS" in team.run()["waiting"][str(number)]
    assert "a/test_guard.py" in team.model.briefs("pr_review")[0].partition("judge these on their own")[2]


def test_ci_that_skips_everything_proves_nothing_and_a_worker_cannot_ask_it_to(team):
    team.configure(verify=[], ci="required", ci_start_s=0)
    number = team.site.open_issue("Add it", "", [NOVA])
    team.model.on("implement", files=WRONG, summary="Done [skip ci] [CI SKIP]\n\nskip-checks: true")
    team.run("--once")
    team.site.add_check_run(head(team, number), "tests", "skipped")

    assert "runs no CI" in team.run("--once")["waiting"][str(number)]
    message = team.site.git(team.site.path, "log", "-1", "--format=%B", head(team, number)).lower()
    assert [order for order in ("done [", "[skip ci]", "[ci skip]", "skip-checks:") if order in message] == ["done ["]


@pytest.mark.parametrize("how", ["reject", "label"])
@pytest.mark.soak
def test_a_change_that_is_stopped_leaves_the_merge_queue(team, how):
    team.site.queue, team.site.rules = [], [{"type": "merge_queue"}]
    number = team.site.open_issue("Add it", "", [NOVA])
    team.run("--once")
    team.site.push({"other.txt": "x\n"})
    team.site.requests.clear()
    team.run("--once")
    assert (team.site.queue, [one for one in team.site.requests if b"dequeuePullRequest" in one.body]) == ([2], [])

    if how == "reject":
        team.workspace.deile("pipeline", "reject", str(number))
    else:
        team.site.label(number, BLOCKED)
        team.run("--once")
    assert team.site.queue == []


@pytest.mark.soak
def test_waiting_for_an_approval_costs_nothing_while_the_base_moves_and_one_approval_is_enough(team):
    team.configure(verify=[], ci="required", merge="ask")
    number = team.site.open_issue("Add it", "", [NOVA])
    team.run("--once")
    team.site.report(first := head(team, number), "tests", "passed")
    team.site.push({"other.txt": "x\n"})
    assert f"Commit {first[:8]} needs your approval" in team.run()["waiting"][str(number)]

    team.workspace.deile("pipeline", "approve", str(number))
    assert team.run("--once")["waiting"][str(number)] == "CI has not started."
    team.site.report(head(team, number), "tests", "passed")
    assert (team.run()["finished"], len(team.model.briefs("pr_review"))) == ([number], 1)


@pytest.mark.soak
def test_a_merged_tree_that_nothing_here_can_verify_is_reported(team):
    team.configure(verify=[], ci="required")
    number = team.site.open_issue("Add it", "", [NOVA])
    team.run("--once")
    team.site.report(head(team, number), "tests", "passed")
    team.site.before = lambda asked: None if asked.method != "PUT" else team.site.push({"other.txt": "x\n"}) and None
    team.run()

    assert ["check that CI passes" in text for text in said(team.issue(number))] == [True]


@pytest.mark.soak
def test_a_pull_request_that_stays_behind_its_branch_is_left_to_a_person(team):
    team.configure(merge="ask")
    number = team.site.open_issue("Add it", "", [NOVA])
    team.run()
    team.site._follow = lambda item: None
    team.site.push({"late.txt": "x\n"}, f"auto/issue-{number}")
    with closing(sqlite3.connect(team.workspace.deile_home / "deile.db")) as store, store:
        store.execute("DROP TRIGGER IF EXISTS ledger_no_update")
        store.execute("UPDATE ledger SET at = '2020' || substr(at, 5)")

    assert "close and reopen it" in team.run()["waiting"][str(number)]
