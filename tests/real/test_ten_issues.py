"""The whole pipeline, unattended, on a real Gitea."""

import pytest
from team import DONE, NOVA, Team, said
from ten_issues import UNNOTICED, TenIssues


@pytest.mark.timeout(600)
@pytest.mark.soak
def test_ten_issues_end_in_the_right_state(workspace, server, gitea_site):
    team = Team(workspace, server, gitea_site)
    with TenIssues(team) as ten:
        team.run()

    assert ten.check()["charged by estimate"] == 0
    ten.check_each_job_once()


@pytest.mark.soak
def test_a_merge_that_gitea_did_not_report_ends_the_issue(workspace, server, gitea_site):
    team = Team(workspace, server, gitea_site)
    team.configure(merge="never")
    number = gitea_site.open_issue("Add it", "", [NOVA])
    team.run()
    workspace.git("clone", "--quiet", gitea_site.url, ".")
    who = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    workspace.git(*who, "merge", "--no-ff", "-m", "By hand", f"origin/auto/issue-{number}")
    workspace.git("push", "--quiet")
    gitea_site.push({"later.txt": "x\n"})
    team.run()

    assert (team.issue(number).state, team.issue(number).labels) == ("closed", {DONE})
    assert team.pull(number).state == "closed" and any(UNNOTICED in text for text in said(team.pull(number)))
    assert [merged["commit"] for merged in workspace.ledger("pipeline.merged")] == [workspace.git("rev-parse", "HEAD")]
    assert len(team.model.briefs("implement")) == 1
