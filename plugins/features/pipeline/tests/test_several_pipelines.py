"""Several pipelines on one repository, which share no store."""

import re
import signal
import threading
import time
from collections import Counter

import pytest
from team import BLOCKED, DONE, NOVA, eventually, opens, said

from deile.testing import Say

pytestmark = pytest.mark.slow

STAGES = ("classify", "implement", "pr_review", "follow_ups")


@pytest.mark.soak
def test_fault_8_two_daemons_do_each_job_once(team):
    team.configure(max_parallel=1)
    numbers = [team.site.open_issue(f"Job {name}", "", [NOVA]) for name in "ABCD"]
    other, together = team.elsewhere("second"), threading.Barrier(2)
    team.model.on("classify", before=lambda: together.wait(100), verdict="clear", type="feature")
    team.model.on("classify", "Job C", verdict="clear", type="feature")
    team.model.on("classify", "Job D", verdict="clear", type="feature")
    with team.daemon(), team.daemon(workspace=other):
        eventually(lambda: len(team.model.briefs("follow_ups")) >= len(numbers))
        eventually(lambda: not [ref for ref in team.site.refs() if ref.startswith("refs/deile/claims/")])

    asked = [request for request in team.server.requests if opens(request)]
    jobs = Counter(
        (stage, name)
        for stage in STAGES
        for name in "ABCD"
        for brief in team.model.briefs(stage)
        if re.search(rf"^## Issue #\d+: Job {name}", brief, re.MULTILINE)
    )
    assert jobs == {(stage, name): 1 for stage in STAGES for name in "ABCD"}
    assert len({request.headers["authorization"] for request in asked}) == 2
    assert [(team.issue(n).labels, team.pull(n).state, len(said(team.pull(n)))) for n in numbers] == [
        ({DONE}, "merged", 1)
    ] * 4


def test_an_unresponsive_pipelines_item_is_taken_over_and_it_stops_when_it_comes_back(team):
    team.configure(reap_after_s=9, merge="never")
    number, back = team.site.open_issue("Add it", "", [NOVA]), threading.Event()
    team.model.on("implement", before=lambda: back.wait(200), files={"old.txt": "x\n"})
    with team.daemon() as old:
        eventually(lambda: team.model.briefs("implement"))
        old.send_signal(signal.SIGSTOP)
        team.model.on("implement", files={"new.txt": "x\n"})
        with team.daemon(workspace=team.elsewhere("second", reap_after_s=3)) as new:
            eventually(lambda: "merge it yourself" in new.log.read_text())
            assert team.issue(number).labels == {"~workflow:em_pr", "~by:default"}
            pushed = team.site.refs()[f"refs/heads/auto/issue-{number}"]
            back.set()
            old.send_signal(signal.SIGCONT)
            eventually(lambda: "has claimed this item" in old.log.read_text())

    assert team.site.refs()[f"refs/heads/auto/issue-{number}"] == pushed
    assert len(team.model.briefs("classify")) == 1
    assert {"old.txt", "new.txt"} & team.site.files(team.pull(number).branch).keys() == {"new.txt"}
    assert (team.workspace.ledger("pipeline.delivered"), len(team.workspace.ledger("pipeline.settled"))) == ([], 1)
    assert [path.name for path in team.workspace.deile_home.glob("pipeline/*/*/")] == ["mirror.git"]


@pytest.mark.soak
def test_the_third_takeover_blocks_the_item(team):
    team.configure(reap_after_s=1)
    number = team.site.open_issue("It kills whoever touches it", "", [NOVA])
    team.model.on("classify", step=Say("Hmm", fault="hang"))
    for takeovers in range(3):
        with team.daemon(workspace=team.elsewhere(f"victim-{takeovers}")):
            eventually(lambda takeovers=takeovers: len(team.model.briefs()) > takeovers)
        counts = {label for label in team.issue(number).labels if label.startswith("~attempt:")}
        assert counts == ({f"~attempt:{takeovers}"} if takeovers else set())
    with team.daemon():
        eventually(lambda: BLOCKED in team.issue(number).labels)

    [notice] = said(team.issue(number))
    assert "taken over from an unresponsive pipeline 3 times" in notice
    assert ("~attempt:3" in team.issue(number).labels, len(team.model.briefs())) == (True, 3)


@pytest.mark.soak
def test_a_pipeline_that_waits_for_a_person_keeps_its_claim(team):
    team.configure(reap_after_s=1, merge="never")
    number, patience_s = team.site.open_issue("Add it", "", [NOVA]), 8
    with team.daemon() as owner:
        eventually(lambda: "merge it yourself" in owner.log.read_text())
        with team.daemon(workspace=team.elsewhere("second", reap_after_s=patience_s)) as other:
            eventually(
                lambda: "has claimed this item" in other.log.read_text() or "~attempt:1" in team.issue(number).labels
            )
            time.sleep(patience_s + 2)

    assert (team.issue(number).labels, len(team.model.briefs("pr_review"))) == ({"~workflow:em_pr", "~by:default"}, 1)


@pytest.mark.soak
def test_a_pipeline_of_another_name_continues_with_the_pull_request_that_it_takes_over(team):
    team.configure(merge="never", monitor_id="first", reap_after_s=1)
    team.site.open_issue("Add it", "", [NOVA])
    team.run("--once")
    other = team.elsewhere("second", monitor_id="second", merge="auto")
    eventually(lambda: other.deile("pipeline", "run", "--once").code or not team.unmoved)

    assert [(pull.branch, pull.state) for pull in team.site.pulls().values()] == [("auto/first/issue-1", "merged")]


@pytest.mark.soak
def test_another_store_does_the_work_of_a_reopened_issue(team):
    number = team.site.open_issue("Add it", "", [NOVA])
    team.run()
    team.site.items[number].state = "open"
    team.site.label(number, NOVA)
    team.model.on("implement", files={"second.txt": "x\n"})

    assert team.elsewhere("second").deile("pipeline", "run", "--until-idle").code == 0
    assert "second.txt" in team.site.files()
