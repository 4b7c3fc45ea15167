"""The modes of an issue, the choices that workers make without asking, and labels in two languages."""

import re

import pytest
from team import BLOCKED, DONE, FIXED, NEW_TEST, NOVA, said, status

from deile.testing import answer

pytestmark = pytest.mark.slow

CHOICE = {"text": "Halves round up", "alternative": "round to even"}


def plan_id(team, number):
    return re.search(r"approve ([0-9a-f]{12})", status(team.issue(number)))[1]


def test_in_the_mode_plan_no_code_is_written_until_a_person_approves_that_very_plan(team):
    team.model.on("acceptance", files={"test_new.py": NEW_TEST}, plan="Change `double` in **calc.py**.")
    team.model.on("acceptance", "Keep it small", files={"test_new.py": NEW_TEST}, plan="One line.", choices=[CHOICE])
    team.model.on("implement", files={"calc.py": FIXED}, summary="Fixed.")
    number = team.site.open_issue("double is wrong", "", [NOVA, "~modo:plano"])
    team.run()
    first = plan_id(team, number)
    [plan] = said(team.issue(number))
    assert "> Change `double` in **calc.py**." in plan
    assert "five doubled is not ten" in plan

    team.site.comment(number, f"@deile-one reject {first} Keep it small")
    team.run()
    team.site.comment(number, f"@deile-one approve {first}")
    team.run()
    assert "Nothing was done" in said(team.issue(number))[-1]
    assert team.model.briefs("implement") == []

    team.site.comment(number, f"@deile-one approve {plan_id(team, number)}")
    team.run()
    [brief] = team.model.briefs("implement")
    assert ("One line." in brief, team.pull(number).state) == (True, "merged")
    assert "- Halves round up. The alternative: round to even\n\nTo change one" in team.pull(number).body
    assert "Chose for #1: Halves round up" in team.workspace.deile("inbox", "list").stdout


@pytest.mark.soak
def test_solve_takes_a_mode_and_the_plan_is_approved_in_the_terminal(project):
    project.server.script(answer("classify", verdict="clear", type="bug", repeat=True))
    ran = project.solve("double(5) gives 7", "--mode", "plan")
    assert (ran.code, "need your approval" in ran.result["text"], project.briefs("implement")) == (1, True, [])

    assert project.workspace.deile("pipeline", "approve", "1").code == 0
    project.fix()
    assert project.solve("1").code == 0


@pytest.mark.soak
@pytest.mark.parametrize("is_started", [False, True])
def test_in_the_mode_review_only_a_writer_can_take_the_approval_away(team, is_started):
    number = team.site.open_issue("Add it", "", [NOVA, "~mode:review"])
    if is_started:
        team.run()
    team.site.label(number, "~mode:review", remove=True, by="stranger")
    team.site.label(number, "~mode:fast", by="stranger")
    team.run()
    assert (team.unmoved, "mode is `review`" in status(team.issue(number))) == (True, True)

    team.site.review(team.pull(number).number, "", approve=True)
    team.run()
    assert team.pull(number).state == "merged"


@pytest.mark.soak
def test_a_label_overrides_the_default_mode_but_not_the_rule_on_merging(team):
    team.configure(mode="review")
    free = team.site.open_issue("Add it", "", [NOVA, "~mode:auto"])
    held = team.site.open_issue("Add more", "", [NOVA])
    team.run()
    team.configure(mode="auto", merge="ask")
    ruled = team.site.open_issue("Add the rest", "", [NOVA, "~mode:auto"])
    team.run()
    assert [team.pull(number).state for number in (free, held, ruled)] == ["merged", "open", "open"]


@pytest.mark.soak
def test_the_mode_fast_skips_refinement_and_follow_ups_and_no_check(team):
    team.configure(mode="fast")
    team.model.on("classify", verdict="vague", type="feature")
    number = team.site.open_issue("Add something", "", ["~workflow:new"])
    team.run()

    assert [brief.split()[1] for brief in team.model.briefs()] == ["classify", "acceptance", "implement", "pr_review"]
    assert len(team.workspace.ledger("pipeline.proof")) == 1
    assert team.issue(number).labels == {"~workflow:done"}


@pytest.mark.soak
@pytest.mark.parametrize(
    ("options", "queued", "blocked", "done"),
    [((), NOVA, BLOCKED, "~workflow:done"), (("--labels", "pt"), "~workflow:new", "~workflow:blocked", DONE)],
)
def test_the_repositorys_labels_are_used_and_an_instruction_in_the_other_language_is_understood(
    team, options, queued, blocked, done
):
    assert team.workspace.deile("pipeline", "init", *options).code == 0
    number, stopped = (
        team.site.open_issue("Add it", "", [queued]),
        team.site.open_issue("Not this", "", [queued, blocked]),
    )
    team.run()

    assert (team.issue(number).labels, team.issue(stopped).labels) == ({done}, {queued, blocked})
    other = team.workspace.deile("pipeline", "init", "--labels", "en" if options else "pt")
    assert (other.code, "already has the labels" in other.stderr) == (2, True)
