"""The whole pipeline, unattended, on a real Gitea."""

import pytest
from team import Team
from ten_issues import TenIssues


@pytest.mark.timeout(600)
def test_ten_issues_end_in_the_right_state(workspace, server, gitea_site):
    team = Team(workspace, server, gitea_site)
    with TenIssues(team) as ten:
        team.run()

    assert ten.check()["charged by estimate"] == 0
    ten.check_each_job_once()
