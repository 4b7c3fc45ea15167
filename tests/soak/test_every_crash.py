"""The ten issues, the four issues and the hard issue, with a crash before and after every side effect."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import crashing
import pytest
from crashing import KINDS, SIDES
from four_issues import FourIssues
from hard_issue import HardIssue
from sites.github import GitHubSite
from team import Team
from ten_issues import ENGLISH, PORTUGUESE, TenIssues

from deile.testing import ModelServer, Workspace

pytestmark = pytest.mark.timeout(3 * 3600)

# One run cannot hold them all: after a crash that follows a forge write, the record of that write may never be due.
RUNS = {
    "undisturbed": [],
    "before": [("before", kind) for kind in KINDS],
    "after-commits": [("after", KINDS[0])],
    "after-the-rest": [("after", kind) for kind in KINDS[1:]],
}
# Which of the ten issues go through the merge queue depends on timing. The four issues cover these records.
QUEUE_RECORDS = ("pipeline.base_compared", "pipeline.enqueued", "pipeline.dequeued", "pipeline.batch_tested")


def test_a_crash_before_and_after_every_side_effect(tmp_path):
    def run(name):
        with ModelServer() as server:
            site = GitHubSite(tmp_path / name / "forge")
            try:
                with TenIssues(team := Team(Workspace(tmp_path / name, server), server, site)) as ten:
                    economise(team)
                    hit, passed = crashing.run(team.workspace, at=RUNS[name])
                assert not server.rejected
                return _by_title(hit, site), _by_title(passed, site), Counter(ten.check())
            finally:
                site.stop()

    with ThreadPoolExecutor(len(RUNS)) as pool:
        (_, effects, _), *crashed = pool.map(run, RUNS)

    hit = [point for points, _, _ in crashed for point in points]
    report("GitHub's loopback server", hit, sum((calls for _, _, calls in crashed), Counter()))
    print(f"  An undisturbed run has {sum(point.side == 'after' for point in set(effects))} side effects.")
    assert _sorts(effects) - _sorts(hit) == set()
    assert {(point.side, point.kind) for point in hit} == set(crashing.EVERYWHERE)


def test_a_crash_at_every_side_effect_of_a_failing_batch_and_a_revert(tmp_path):
    def run(name):
        with ModelServer() as server:
            site = GitHubSite(tmp_path / name / "forge")
            try:
                with FourIssues(team := Team(Workspace(tmp_path / name, server), server, site)) as four:
                    economise(team)
                    hit, passed = crashing.run(team.workspace, at=RUNS[name])
                four.check()
                return hit, passed, len(server.requests)
            finally:
                site.stop()

    with ThreadPoolExecutor(len(RUNS)) as pool:
        (_, effects, _), *crashed = pool.map(run, RUNS)

    hit = [point for points, _, _ in crashed for point in points]
    report("The merge queue and a revert", hit, {"made": sum(calls for _, _, calls in crashed)})
    names = {(point.side, point.name) for point in hit}
    assert {(point.side, point.name) for point in effects} - names == set()
    assert {(side, kind) for side in SIDES for kind in (*QUEUE_RECORDS, "pipeline.revert_opened")} <= names


def test_a_crash_at_every_side_effect_of_acceptance_tests_a_dispute_and_candidates(tmp_path):
    def run(name):
        with ModelServer() as server:
            site = GitHubSite(tmp_path / name / "forge")
            try:
                hard = HardIssue(team := Team(Workspace(tmp_path / name, server), server, site))
                economise(team)
                hit, passed = crashing.run(team.workspace, at=RUNS[name])
                hard.check()
                return hit, passed, len(server.requests)
            finally:
                site.stop()

    with ThreadPoolExecutor(len(RUNS)) as pool:
        (_, effects, _), *crashed = pool.map(run, RUNS)

    hit = [point for points, _, _ in crashed for point in points]
    report("Acceptance tests, a dispute and candidates", hit, {"made": sum(calls for _, _, calls in crashed)})
    names = {(point.side, point.name) for point in hit}
    assert {(point.side, point.name) for point in effects} - names == set()
    assert {(side, f"pipeline.{kind}") for side in SIDES for kind in ("acceptance", "candidate")} <= names


def test_crashes_after_writes_to_a_real_gitea(workspace, server, gitea_site):
    """These are the crashes whose outcome rests on the forge: it has done something that DEILE has no record of."""
    with TenIssues(team := Team(workspace, server, gitea_site)) as ten:
        economise(team)
        hit, _ = crashing.run(workspace, at=[("after", "forge write"), ("after", "git push")], share=0.3, seed=1)

    report("Real Gitea, a seeded sample", hit, ten.check())
    assert {point.kind for point in hit} == {"forge write", "git push"}


def economise(team):
    """Make each restart cheaper: use one slot, and turn off the tools that this model never calls."""
    team.configure(max_parallel=1)
    team.workspace.configure({"plugins.disabled": ["files", "vision", "web"]})


def _by_title(points, site):
    """Name items by title: their numbers, and which of the two conflicting issues loses, vary from run to run."""
    issues = {issue.number: issue.title for issue in site.issues().values()}
    issues |= {number: "a rival" for number, title in issues.items() if title in (ENGLISH, PORTUGUESE)}
    names = {f"#{number}": title for number, title in issues.items()} | {
        f"!{pull.number}": f"the change for {issues[int(pull.branch.rpartition('-')[2])]}"
        for pull in site.pulls().values()
    }
    return [
        point
        if point.step == "daemon"
        else point._replace(which=f"{names[point.which.partition('@')[0]]}@{point.which}")
        for point in points
    ]


def _sorts(points):
    """What each item does, without what varies from run to run: its step and its batch."""
    kept = [point for point in points if point.step != "daemon" and not point.name.startswith(QUEUE_RECORDS)]
    return {(point.side, point.name, point.which.partition("@")[0]) for point in kept}


def report(where, hit, calls):
    counts = Counter((point.kind, point.side) for point in hit)
    print(f"\n{where}: {len(hit)} crashes. Model calls: {dict(calls)}")
    for kind in KINDS:
        print(f"  {kind}: {', '.join(f'{counts[kind, side]} {side}' for side in SIDES)}")
