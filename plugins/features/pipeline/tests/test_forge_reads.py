"""The forge is read once between slow steps, and again after each."""

import pytest
from team import BLOCKED, DONE, NOVA

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("team", "expected"), [("github", 101), pytest.param("gitlab", 89, marks=pytest.mark.soak)], indirect=["team"]
)
def test_the_number_of_requests_that_take_an_issue_to_its_merge(team, expected):
    number = team.site.open_issue("Add it", "", [NOVA])

    team.run("--once")

    assert DONE in team.issue(number).labels
    paths = [request.path for request in team.site.requests]
    # Who may write is asked again each minute, so those requests depend on the machine's speed.
    assert sum(not any(part in path for part in ("/permission", "/members/", "/users")) for path in paths) == expected
    assert not any(b"Stopped" in request.body for request in team.site.requests)


def test_a_comment_made_while_the_base_is_tested_reaches_the_first_brief(team):
    number = team.site.open_issue("Add it", "", [NOVA])

    def comment_after_the_status(request):  # Posting the status is the last request before the base's tests run.
        if b"deile:status" in request.body:
            team.site.after = lambda request: None
            team.site.comment(number, "Use tabs.")

    team.site.after = comment_after_the_status
    team.model.on(
        "classify", verdict="clear", type="feature", reason="Clear.", before=lambda: team.site.label(number, BLOCKED)
    )
    team.run("--once")

    [brief] = team.model.briefs()  # The label that was added during that stage stopped the next.
    assert "Use tabs." in brief
