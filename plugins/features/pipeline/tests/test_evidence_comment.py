"""The evidence comment on a pull request."""

import json

from team import NOVA, said


def test_the_comment_and_the_commit_status_have_the_same_verdict(team):
    number = team.site.open_issue("Add it", "", [NOVA])
    team.run()
    pull = team.pull(number)
    shown = said(pull)[0].partition("<details>")[0]
    [status] = [request for request in team.site.requests if request.method == "POST" and "/statuses/" in request.path]
    assert f"\n{json.loads(status.body)['description']}\n" in shown.replace("**", "").replace("✓ ", "")
    assert "Proven." in shown and "separate session approves" in shown and "Cost so far:** $" in shown
