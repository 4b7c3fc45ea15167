"""A seeded sample of the crashes in tests/soak."""

import crashing
import pytest
from four_issues import FourIssues
from hard_issue import HardIssue
from ten_issues import TenIssues

SHARES = {"store commit": 0.01, "forge write": 0.03, "git push": 0.08, "model call": 0.1}
"""About as many crashes of each kind."""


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
