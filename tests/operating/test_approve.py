"""`deile approve NUMBER`, where the number can name an issue or a plan."""

import json

import pytest
from terminal import Terminal

from deile.testing import call

pytestmark = pytest.mark.slow


@pytest.fixture
def waiting_issue(office):
    """Issue 1 is waiting for approval of its merge."""
    office.workspace.configure({"pipeline.merge": "ask"})
    office.run("Add it")


def start_plan_with_a_waiting_step(workspace):
    step = {"id": "drop", "task": "Drop the table", "check": "true", "risky": True}
    file = workspace.home / "plan.json"
    file.write_text(json.dumps({"steps": [step]}))
    workspace.deile("plan", "create", "--file", str(file))
    assert workspace.deile("run").code == 1


def waiting(office):
    result = office("approve")
    return [merge["item"] for merge in result["merges"]], [step["step"] for step in result["waiting"]]


@pytest.mark.soak
def test_a_person_approves_the_waiting_issue_and_an_agent_cannot(office, waiting_issue):
    office.workspace.configure({"sandbox.mode": "off"})
    [by_agent] = office.workspace.use_tools(call("bash_execute", command="deile approve 1"))
    as_refusal = office.workspace.deile("approve", "1", "no")
    assert "Only a person" in by_agent["text"]
    assert as_refusal.code == 2 and "`deile pipeline reject 1`" in as_refusal.stderr
    assert waiting(office) == (["1"], [])

    assert office("approve", "1")["item"] == "1"
    office.run()
    assert office.merges == 1


@pytest.mark.soak
def test_an_issue_that_waits_for_an_answer_is_not_approved(office):
    office.run("Vague export")
    [question] = office("inbox")["asks"]
    ran = office.workspace.deile("approve", "1")

    assert ran.code == 2 and f"`deile inbox show {question['id']}`" in ran.stderr
    assert [ask["id"] for ask in office("inbox")["asks"]] == [question["id"]]


def test_when_an_issue_and_a_plan_both_wait_the_user_is_asked(office, waiting_issue, request):
    start_plan_with_a_waiting_step(office.workspace)
    without_terminal = office.workspace.deile("--yes", "approve", "1")
    assert without_terminal.code == 2 and waiting(office) == (["1"], ["drop"])
    assert "`deile approve 1 drop`" in without_terminal.stderr and "`deile inbox answer 1." in without_terminal.stderr

    screen = Terminal(office.workspace, "approve", "1")
    request.addfinalizer(screen.close)
    assert "2. step drop of plan 1" in screen.until("Approve which")
    screen.type("2")

    assert screen.exit_code() == 0
    assert waiting(office) == (["1"], [])


def test_a_forge_that_cannot_be_read_leaves_a_way_to_approve_the_step(office, waiting_issue):
    start_plan_with_a_waiting_step(office.workspace)
    office.workspace.configure({"forge.kind": "missing"})
    ran = office.workspace.deile("approve", "1")

    assert ran.code == 2 and "`deile approve 1 drop`" in ran.stderr
    assert office.workspace.deile("approve", "1", "drop").code == 0
