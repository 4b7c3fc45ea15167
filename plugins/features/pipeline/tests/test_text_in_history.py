"""Text from people and models stays text in commits, and keeps its lines."""

import pytest
from team import FIXED, NEW_TEST, NOVA, Model, on_both

pytestmark = pytest.mark.slow

TITLE = "Fix \x1b[2J\x1b]0;owned\x07 the \u202eparser, closes #2 @all"
ACTIVE = ("\x1b", "\x07", "\u202e", "closes #2", "@all")
COMMIT = "git add -A; git commit -qm 'Done' -m 'Closes #2 @all'"


def active_text(history):
    return [text for text in ACTIVE if text in history.lower()]


@on_both
@pytest.mark.soak
def test_on_a_hosted_forge_with_a_squash_merge(team):
    team.site.methods = ["squash"]
    team.site.open_issue(TITLE, "", [NOVA])
    team.model.on("acceptance", files={"test_new.py": NEW_TEST})
    team.model.on("implement", files={"calc.py": FIXED}, run=COMMIT, summary=TITLE)

    assert team.run()["finished"] == [1]
    history = team.site.git(team.site.env["DEILE_FORGE_REPO"], "log", "--all", "--format=%an %D %B")
    assert ("the \ufffdparser" in history, active_text(history + team.pull(1).title + team.pull(1).body)) == (True, [])


@pytest.mark.parametrize(
    "commit",
    [COMMIT, "git add -A; git commit -qm Done --author=\"$(printf 'A\\033[2Jb') <a@b.invalid>\""],
    ids=["message", "author"],
)
def test_on_the_local_forge(project, workspace, server, commit):
    Model(server).on("implement", files={"a.txt": "a\n"}, run=commit)

    assert workspace.deile("solve", TITLE).code == 0
    assert active_text(workspace.git("log", "--all", "--format=%an %D %B")) == []


@pytest.mark.soak
def test_a_text_with_cr_line_ends_is_read_as_lines(team):
    team.site.open_issue("From the forge", "One.\rTwo.", [NOVA])
    ran = team.workspace.deile("solve", "-", stdin="Typed\rThree.\rFour.")
    team.run()

    assert (ran.code, team.issue(2).title, team.issue(2).body) == (0, "Typed", "Three.\nFour.")
    assert "One.\nTwo." in team.model.briefs("implement")[1]
