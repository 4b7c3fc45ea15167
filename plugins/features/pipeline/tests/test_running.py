"""The daemon, the demo, and runs that are cut short."""

import signal
import threading

import pytest

from deile.testing import Fail, Say, answer, call

pytestmark = pytest.mark.slow


def test_the_demo_needs_no_key_and_catches_its_first_attempt(workspace):
    del workspace.env["OPENAI_API_KEY"], workspace.env["OPENAI_BASE_URL"]
    ran = workspace.deile("demo")

    assert ran.code == 0
    assert "replies are scripted" in ran.stderr
    assert ran.stderr.index("✗") < ran.stderr.index("Attempt 2") < ran.stderr.index("Merged into main")
    assert ran.stdout.splitlines()[-1].strip().startswith("deile solve ")
    assert list(workspace.project.iterdir()) == []


def test_the_live_demo_asks_the_users_model(workspace, server):
    server.script(answer("classify", verdict="vague", type="bug", reason="The live model says so."))
    ran = workspace.deile("demo", "--live")

    assert ran.code == 1
    assert "The live model says so" in ran.stderr
    assert "scripted" not in ran.stderr
    assert "See what was merged" not in ran.stdout


def test_the_daemon_merges_queued_issues_and_leaves_the_others(project, workspace, server):
    workspace.open_issue("Add alpha", "", "~workflow:nova")
    workspace.open_issue("Add beta", "", "feature", "~prioridade:0")
    workspace.open_issue("Only a note")
    server.script(
        answer("classify", verdict="clear", type="feature", repeat=True),
        answer("pr_review", verdict="approve", repeat=True),
        *(Say("", [call("write_file", file_path=n, content=n)], when=f"Add {n}") for n in ("alpha", "beta")),
        answer("implement", summary="Added.", repeat=True),
    )
    ran = workspace.deile("pipeline", "run", "--until-idle", "--json")

    assert (ran.code, ran.result["finished"]) == (0, [1, 2])
    assert (project.on_main("alpha"), project.on_main("beta")) == ("alpha\n", "beta\n")
    assert workspace.issue(3)["state"] == "open"
    calls = len(server.requests)
    assert workspace.deile("pipeline", "run", "--once").code == 0
    assert len(server.requests) == calls


@pytest.mark.parametrize(("stage", "how"), [("implement", signal.SIGINT), ("pr_review", signal.SIGKILL)])
def test_a_run_that_is_interrupted_continues_where_it_stopped(project, workspace, server, stage, how):
    reached = threading.Event()
    server.script(
        answer("classify", verdict="clear", type="bug"),
        Say("Thinking", when=f"Stage: {stage}\n", fault="hang", before=reached.set),
    )
    project.fix()
    with workspace.start("solve", "double(5) gives 7") as first:
        assert reached.wait(120)
        second = workspace.deile("pipeline", "run", "--once")
        first.send_signal(how)
        first.communicate()

    assert (second.code, "already running" in second.stderr) == (1, True)
    assert first.returncode == (130 if how == signal.SIGINT else -how)
    assert project.solve("1" if how == signal.SIGINT else "double(5) gives 7").code == 0
    assert [len(workspace.ledger(f"pipeline.{kind}")) for kind in ("classified", "delivered", "merged")] == [1, 1, 1]


def test_a_provider_that_fails_costs_the_issue_no_attempt(project, workspace, server):
    workspace.configure({"pipeline.default_max_retries": 0})
    server.script(Fail(402, "Insufficient balance", when="Stage: implement\n"))
    ran = project.solve()
    assert (ran.code, "deile solve 1" in ran.result["text"]) == (1, True)

    project.fix()
    assert project.solve("1").code == 0
