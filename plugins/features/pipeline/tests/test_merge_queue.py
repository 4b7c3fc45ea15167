"""Ready changes are tested together, and merged in order."""

import pytest
from bench.merge_queue import ISSUES, TARGET, count_full_runs
from team import BLOCKED, NOVA, on_both

pytestmark = pytest.mark.slow

CLASH = "import os\nassert not os.path.exists('done-2.txt'), 'done-2.txt must not exist'\n"


def queue_issues(team, count):
    """They become ready in order. The base moves during the first review, so that the first cannot merge at once."""
    team.configure(max_parallel=1, max_follow_ups=0)
    team.model.on("pr_review", ": Add 1\n", verdict="approve", before=lambda: team.site.push({"other.txt": "x\n"}))
    return [team.site.open_issue(f"Add {index}", "", [NOVA]) for index in range(1, count + 1)]


def batches(team):
    """Each batch once: its issues, and whether it passed."""
    stored = {str(batch): batch for batch in team.workspace.ledger("pipeline.batch_tested")}.values()
    return [([change["issue"] for change in batch["changes"]], not batch["failure"]) for batch in stored]


def after_the_first_merge(team, act):
    def after(request):
        if request.method == "PUT" and request.path.endswith("/merge"):
            team.site.after = lambda request: None
            act()

    team.site.after = after


@pytest.mark.timeout(600)
@pytest.mark.soak
def test_eight_independent_issues_take_at_most_twelve_full_test_runs(workspace, server):
    assert ISSUES + 1 <= count_full_runs(workspace, server) <= TARGET == 12


@on_both
@pytest.mark.soak
def test_each_commit_is_proven_once_and_one_run_covers_the_batch(team):
    numbers = queue_issues(team, 3)

    assert team.run()["finished"] == numbers
    assert (batches(team), len(team.workspace.ledger("pipeline.proof"))) == ([(numbers, True)], 3)
    heads = [change["head"] for change in team.workspace.ledger("pipeline.batch_tested")[0]["changes"]]
    requested = [request["head"] for request in team.workspace.ledger("pipeline.merging")]
    assert list(dict.fromkeys(requested)) == heads  # A request that the forge delays is recorded again.


@pytest.mark.soak
def test_a_failing_batch_is_bisected_and_only_the_culprit_goes_back(team):
    numbers = queue_issues(team, 4)
    team.model.on("implement", ": Add 3\n", files={"test_three.py": CLASH})
    # It can copy the file only if its clone has the new base.
    team.model.on("implement", "done-2.txt must not exist", run="cp done-2.txt done-3.txt && echo > test_three.py")

    assert team.run()["finished"] == numbers
    assert batches(team) == [([1, 2, 3, 4], False), ([1, 2], True), ([3], False), ([4, 3], True)]
    assert (len(team.model.briefs("implement")), team.site.files()["done-3.txt"]) == (5, "done\n")


@pytest.mark.soak
def test_a_claim_must_still_hold_in_the_batch(team):
    queue_issues(team, 2)
    team.configure(default_max_retries=0)
    claims = [{"text": "It is alone", "command": "test ! -e done-1.txt"}]
    team.model.on("implement", ": Add 2\n", files={"done-2.txt": "x\n"}, claims=claims)
    result = team.run()

    assert (result["finished"], '"It is alone" is false' in result["waiting"]["2"]) == ([1], True)


@pytest.mark.soak
def test_a_change_that_conflicts_with_one_ahead_is_left_out(team):
    queue_issues(team, 3)
    team.configure(default_max_retries=0)
    team.model.on("implement", ": Add 2\n", files={"done-1.txt": "other\n"})
    result = team.run()

    assert (result["finished"], batches(team)) == ([1, 3], [([1, 3], True)])
    assert "conflicts with its base" in result["waiting"]["2"]


@pytest.mark.parametrize("how", ["blocked", "pushed to", "the base moves"])
@pytest.mark.soak
def test_the_rest_are_tested_again_if_the_batch_no_longer_holds(team, how):
    queue_issues(team, 3)
    team.configure(default_max_retries=0, merge_wait_s=3600)
    acts = {
        "blocked": lambda: team.site.label(3, BLOCKED),
        "pushed to": lambda: team.site.push({"test_red.py": "assert False\n"}, "auto/issue-3"),
        "the base moves": lambda: team.site.push({"test_late.py": CLASH}),
    }
    after_the_first_merge(team, acts[how])
    finished = team.run()["finished"]

    if how == "the base moves":
        assert (finished, batches(team)[1:]) == ([1, 3], [([2, 3], False), ([2], False), ([3], True)])
    else:
        assert (finished, batches(team)[1:]) == ([1, 2], [([2], True)])


@pytest.mark.soak
def test_it_waits_for_no_change_that_needs_a_person(team):
    queue_issues(team, 2)
    team.configure(merge_wait_s=3600)
    team.model.on("implement", ": Add 2\n", files={".github/workflows/ci.yml": "on: []\n"})
    result = team.run("--once")

    assert (result["finished"], "needs your approval" in result["waiting"]["2"]) == ([1], True)


@pytest.mark.soak
def test_a_change_that_the_forge_refuses_holds_up_no_other(team):
    queue_issues(team, 2)
    team.site.require_approval()
    team.model.on(
        "pr_review",
        ": Add 2\n",
        verdict="approve",
        before=lambda: team.site.review(team.pull(2).number, "Yes.", approve=True),
    )
    result = team.run()

    assert (result["finished"], "the merge is waiting" in result["waiting"]["1"]) == ([2], True)


def test_solve_waits_for_no_other_issue(team):
    queue_issues(team, 2)
    team.configure(merge_wait_s=3600)
    team.run("--once", "--only", "classify")

    assert team.workspace.deile("solve", "1").code == 0
    assert (batches(team), team.workspace.ledger("pipeline.enqueued")) == ([([1], True)], [])


@pytest.mark.soak
def test_a_change_that_touches_other_files_on_the_new_base_is_proven_again(team):
    notes = "".join(f"line {index}\n" for index in range(20))
    team.site.push({"notes.txt": notes})
    team.configure(protected_paths=["secret/*"])
    team.site.open_issue("Add it", "", [NOVA])
    team.model.on("implement", files={"notes.txt": f"{notes}more\n"})

    def move_the_file():
        git = team.workspace.git
        git("clone", "--quiet", team.site.url, ".")
        (team.workspace.project / "secret").mkdir()
        git("mv", "notes.txt", "secret/notes.txt")
        git("-c", "user.name=Test", "-c", "user.email=test@example.invalid", "commit", "--quiet", "-m", "Move it")
        git("push", "--quiet")

    team.model.on("pr_review", verdict="approve", before=move_the_file)

    assert "protected paths: secret/notes.txt" in team.run()["waiting"]["1"]


@pytest.mark.soak
def test_the_forges_own_queue_is_used_instead(team):
    team.site.queue, team.site.rules = [], [{"type": "merge_queue"}]
    numbers = queue_issues(team, 2)
    team.run("--once")
    assert (len(team.site.queue), team.workspace.ledger("pipeline.enqueued")) == (2, [])

    team.site.run_queue()
    assert team.run()["finished"] == numbers
