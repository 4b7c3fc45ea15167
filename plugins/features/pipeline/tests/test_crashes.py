"""A seeded sample of the crashes in tests/soak."""

import crashing
import pytest
from four_issues import FourIssues
from hard_issue import HardIssue
from ten_issues import TenIssues

pytestmark = pytest.mark.slow

SHARES = {"store commit": 0.01, "forge write": 0.03, "git push": 0.08, "model call": 0.1}
"""About as many crashes of each kind."""


@pytest.mark.soak
@pytest.mark.timeout(600)
def test_ten_issues_end_the_same_after_a_sample_of_crashes(team):
    with TenIssues(team) as ten:
        hit, _ = crashing.run(team.workspace, share=SHARES, seed=1)

    ten.check()
    assert {point.kind for point in hit} == set(crashing.KINDS)


@pytest.mark.timeout(600)
@pytest.mark.soak
def test_a_failing_batch_and_a_revert_end_the_same_after_a_sample_of_crashes(team):
    steps = ["enqueued", "dequeued", "test_batch", "merge", "open_revert", "test_revert", "merge_revert", "reopen"]
    with FourIssues(team) as four:
        hit, _ = crashing.run(team.workspace, share=0.3, seed=1, steps=steps)

    four.check()
    assert {point.step for point in hit} >= {"test_batch", "merge", "open_revert", "reopen"}


@pytest.mark.soak
def test_the_hard_issue_ends_well_despite_a_seeded_sample_of_crashes(team):
    hard = HardIssue(team)
    hit, _ = crashing.run(team.workspace, share=0.03, seed=1)
    hard.check()
    assert hit


def solve_despite_crashes(team, **plan):
    """Kill `solve` and repeat the same command, until it exits with 0. Then there must be one issue, merged once."""
    hit, _ = crashing.run(team.workspace, command=("solve", "Add it"), **plan)

    [issue] = team.site.issues().values()
    assert ("~workflow:done" in issue.labels, [pull.state for pull in team.site.pulls().values()]) == (True, ["merged"])
    return hit


@pytest.mark.soak
def test_solve_that_is_killed_after_its_merge_finishes_the_same_issue_and_pays_for_nothing_twice(team):
    at = [("after", kind) for kind in ("store commit", "forge write", "git push")]
    hit = solve_despite_crashes(team, at=at, steps=["merge", "finish", "settle"])

    assert {point.step for point in hit} == {"merge", "finish", "settle"}
    assert len(team.model.briefs()) == len(set(team.model.briefs())) == 5


@pytest.mark.soak
@pytest.mark.timeout(600)
def test_solve_that_is_killed_at_every_point_finishes_one_issue(team):
    team.workspace.configure({"model.max_output_tokens": 500})  # Each killed call is charged for its longest reply.
    assert {point.kind for point in solve_despite_crashes(team)} == set(crashing.KINDS)


def test_the_same_text_opens_a_new_issue_only_once_the_first_is_reported_and_the_base_has_moved(team):
    def solve():
        ran = team.workspace.deile("solve", "--json", "Add it")
        return ran.code, ran.result["issue"]

    team.model.on("follow_ups", issues=[], before=lambda: solving.kill())
    with team.workspace.start("solve", "Add it") as solving:
        solving.communicate()
    team.site.push({"other.txt": "by someone else\n"})
    team.model.on("follow_ups", issues=[])
    assert solve() == (0, 1)

    code, second = solve()
    calls = len(team.server.requests)
    assert (code, second > 1) == (0, True)
    assert (solve(), len(team.server.requests)) == ((0, second), calls)
