"""The panel on a terminal, beside a running pipeline."""

import re

import pytest
from office import free_port
from terminal import Terminal

DOWN, RIGHT = "\x1b[B", "\x1b[C"
WEATHER = """
import click
from deile.api import with_app

@click.command()
@with_app
async def weather(app):
    app.out.result({"rows": [{"town": "[bold]Lisbon\\x1b]0;owned\\x07"}]})

@hookimpl
def deile_commands():
    pane = Pane("w", "Weather", ("weather",), columns={"town": "Town"})
    return [CommandSpec("weather", "acme_weather:weather", "Sky.", panes=(pane,))]
"""


class Panel(Terminal):
    def do(self, keys, then):
        """Press keys, and wait for a pattern to be on the screen."""
        self.press(keys)
        return self.wait(lambda shown: re.search(then, shown))


@pytest.fixture
def panel(office, request):
    def start(*options, workspace=office.workspace):
        started = Panel(workspace, "panel", *options, columns=130, rows=30)
        request.addfinalizer(started.close)
        return started

    return start


@pytest.mark.soak
def test_a_change_in_the_matrix_alters_the_next_dispatch(office, panel):
    with office.daemon():
        screen = panel()
        screen.do("", "The pipeline runs")
        screen.do("d", "follow_ups")
        screen.do(f"{DOWN * 3}{RIGHT * 2}\r", "Model for implement")
        screen.do("nowhere:x\r", "nowhere.*\n(.*\n)*.*provider|provider.*nowhere")
        screen.do("\r", "Model for implement")
        screen.do("openai:gpt-5.4-mini\r", "implement +deile +openai:gpt-5.4-mini")
        screen.do("p", "Items at once +│")
        screen.do("5\r", "Items at once: 5")
        office.queue("Add it")
        screen.do("3", "Merged")
        screen.do("t", "openai:gpt-5.4-mini")
        screen.do("", "█")
        screen.do("1", r"pipeline-\w{8}")
        screen.do("M", "All is well")
        screen.do("?", "On every screen")
        screen.do("x", r"(?s)\A(?!.*On every screen)")
        screen.press("q")
        assert screen.exit_code() == 0
    models = {(request.prompt.split()[1], request.body["model"]) for request in office.server.requests}

    assert models == {
        ("classify", "gpt-5.4"),
        ("acceptance", "gpt-5.4"),
        ("implement", "gpt-5.4-mini"),
        ("pr_review", "gpt-5.4"),
    }


@pytest.mark.soak
def test_a_remote_panel_says_when_the_pipeline_is_down_recovers_and_takes_answers(office, panel, tmp_path):
    office.workspace.configure({"pipeline.status_port": free_port()})
    office.model.on("implement", run="echo at-work; sleep 600", summary="Done.")
    office.run("Vague export")
    remote = type(office.workspace)(tmp_path / "remote")
    with office.daemon() as daemon:
        remote.env["DEILE_PIPELINE_ADMIN_TOKEN"] = daemon.tokens[1]
        screen = panel("--url", daemon.address, workspace=remote)
        screen.do("", "Waiting for an answer: Which format")
    screen.do("", "does not answer")
    with office.daemon():
        screen.do("", "The pipeline runs")
        screen.do("4", "Recommended: CSV")
        screen.do("a", "Esc cancels")
        screen.do("JSON\r", "Nothing is waiting")
        screen.do("2", "bash_execute echo at-work")
        screen.do("P", "deile unpause")
        assert office.workspace.deile("Say hello").code == 3


def test_a_local_panel_says_when_no_pipeline_runs_and_shows_a_plugins_pane_as_text(office, panel, add_plugin):
    add_plugin("weather", WEATHER)
    screen = panel()
    screen.do("", "No pipeline is running")
    with office.daemon():
        screen.do("", "The pipeline runs")
    screen.do("w", r"\[bold\]Lisbon")
    screen.do("R", "how many days")
    screen.do("30\r", "permanent")
    screen.do("y\r", "Deleted the messages and checkpoints of 0")

    assert b"\x1b]0;owned" not in screen.raw


def test_the_route_runs_only_what_is_declared_and_the_readers_token_changes_nothing(office):
    with office.daemon() as daemon:
        replies = [
            daemon.reader.post("panel", json={"pane": "Dispatch"}),
            daemon.reader.post("panel/action", json={"pane": "Pipeline", "key": "P"}),
            daemon.admin.post("panel", json={"pane": "env"}),
            daemon.admin.post("panel/action", json={"pane": "Workers", "key": "l", "row": {"name": "claude"}}),
            daemon.admin.post("panel/action", json={"pane": "Dispatch", "key": "p", "answer": "0"}),
        ]

    assert [reply.status_code for reply in replies] == [200, 403, 400, 400, 400]
    assert office.workspace.deile("panel").code == 2
