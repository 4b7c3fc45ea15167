"""The real daemon on a real Gitea: killed at random moments, and beside a second one."""

import random
import threading
import time
from collections import Counter

import pytest
from team import NOVA, Team, eventually, opens
from ten_issues import AUTHORISED, BUG, ENGLISH, PORTUGUESE, RED, VAGUE, WITH_FOLLOW_UP, TenIssues

pytestmark = pytest.mark.timeout(1800)

SEED, KILLS, IN_A_COMMAND = 1, 30, 6
MILESTONES = ("classified", "refined", "implemented", "delivered", "reviewed", "merged", "followed_up", "settled")
"""Every run records 78 of these or more."""
HUNG = "sleep 86400"


@pytest.fixture
def team(workspace, server, gitea_site):
    return Team(workspace, server, gitea_site)


def test_the_daemon_is_killed_at_thirty_random_moments(team, tmp_path):
    """A moment is a random delay after a random milestone, so the kills spread over the run at any speed."""
    chance, gates = random.Random(SEED), tmp_path / "gates"
    moments = sorted(chance.sample(range(66), KILLS - IN_A_COMMAND))
    # While its gate is there, an implementer's command hangs, with a child that has left its process group.
    with TenIssues(team, first=f"if [ -e {gates}/$N ]; then setsid {HUNG} $N & {HUNG} $N; fi") as ten:
        gates.mkdir()
        ten.killed_in_requests = True
        for title in chance.sample([BUG, VAGUE, ENGLISH, PORTUGUESE, RED, AUTHORISED, WITH_FOLLOW_UP], IN_A_COMMAND):
            (gates / str(ten.numbers[title])).touch()

        def hung():
            return sorted(line.split()[-1] for line in ten.processes().values() if line.startswith(HUNG))

        def due():
            return moments and sum(len(ten.records(f"pipeline.{kind}")) for kind in MILESTONES) >= moments[0]

        steps = Counter()
        for _ in range(KILLS):
            with team.daemon() as daemon:
                eventually(lambda: "Watching" in daemon.log.read_text() and (hung() or due()), 300)
                time.sleep(chance.uniform(0, 1))
                commands = hung()
                assert daemon.poll() is None, daemon.log.read_text()
            assert not ten.finished
            eventually(lambda: not ten.processes(), 60)
            (gates / commands[0]).unlink() if commands else moments.pop(0)
            steps.update(step for (step,) in ten.rows("SELECT reason FROM pipeline_items WHERE waits_on = 'work'"))
        assert (moments, list(gates.iterdir())) == ([], [])
        team.run()

    print(f"\nReal Gitea: {KILLS} kills, {IN_A_COMMAND} of them in a worker's command. Steps cut short: {dict(steps)}")
    print(f"  Model calls: {ten.check()}")


def test_a_second_daemon_with_the_same_home_is_refused(team):
    number, refused = team.site.open_issue("Add it", "", [NOVA]), threading.Event()
    team.model.on("implement", before=lambda: refused.wait(600), files={"it.txt": "it\n"})
    with team.daemon():
        eventually(lambda: team.model.briefs("implement"), 600)
        seconds = [team.workspace.deile("pipeline", "run", *options) for options in ([], ["--until-idle"], ["--once"])]
        refused.set()
        eventually(lambda: team.workspace.ledger("pipeline.settled"), 600)

    assert [(second.code, "already running" in second.stderr) for second in seconds] == [(1, True)] * 3
    assert team.pull(number).state == "merged"
    stages = [brief.split()[1] for brief in team.model.briefs()]
    assert stages == ["classify", "acceptance", "implement", "pr_review", "follow_ups"]
    print("\nReal Gitea, one home: 3 more daemons were refused, and the first did each job once.")


def test_two_daemons_with_their_own_homes_do_each_job_once(team):
    with TenIssues(team) as ten:
        ten.workspaces.append(other := team.elsewhere("second"))
        with team.daemon(), team.daemon(workspace=other):
            eventually(lambda: ten.finished, 1200)

    ten.check()
    ten.check_each_job_once()
    shares = Counter(request.headers["authorization"] for request in team.server.requests if opens(request))
    assert len(shares) == 2
    print(f"\nReal Gitea, two homes: {shares.total()} jobs done once each, shared as {sorted(shares.values())}.")
