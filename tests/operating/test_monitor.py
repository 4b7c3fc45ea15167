"""The watchers, their notifications, and the monitor's routes."""

import json

import pytest
from office import client
from team import eventually

from deile.api import Usage
from deile.testing import Fail, Say, call

pytestmark = pytest.mark.slow

TOKEN = "a-token-for-the-monitor"
SMOKE = """
from deile.api import Alarm, Watcher

class Smoke(Watcher):
    async def look(self):
        lines = (self.app.project / "smoke").read_text().split()
        return [Alarm(f"smoke:{line}", int(line[0]), f"Smoke in room {line}.") for line in lines]

@hookimpl
def deile_capabilities():
    return [CapabilitySpec("smoke", "acme_smoke:Smoke", ("Watcher",))]
"""


def check(office):
    return {alarm["fingerprint"].partition(":")[0]: alarm for alarm in office("monitor", "run", "--once")["alarms"]}


@pytest.mark.soak
def test_an_idle_day_calls_no_model_and_sends_nothing(office, notices):
    """After a merge, the day's 1,440 polls and 48 checks are made quickly, while the ledger's clock moves on."""
    office.run("Add it")
    office.workspace.env["DEILE_MONITOR_TOKEN"], calls = TOKEN, len(office.server.requests)
    with office.daemon() as daemon, office.running("monitor") as monitor, client(monitor.address, TOKEN) as http:
        for _ in range(48):
            before = http.get("monitor-status").json()["last_tick"]
            office.age(0.5)
            http.post("command", json={"command": "force-tick"})
            eventually(lambda before=before: http.get("monitor-status").json()["last_tick"] != before)
        while daemon.reader.get("pipeline-status").json()["ticks"] < 1440:
            daemon.reader.post("pipeline/force-tick")
        status = http.get("monitor-status").json()

    assert (len(office.server.requests), notices(), status["known_anomalies"]) == (calls, [], [])


def test_a_plugins_alarms_are_sent_once_most_urgent_first_and_at_most_eight_an_hour(office, notices, add_plugin):
    add_plugin("smoke", SMOKE)
    assert "could not run its check" in check(office)["blind"]["text"]
    office.age(5)
    office.workspace.write({"smoke": " ".join([*(f"2{letter}" for letter in "abcdefghi"), "0x", "1y"])})

    def sent_after(hours):
        before = len(notices())
        office.age(hours)
        check(office)
        return [text.partition(".")[0].rpartition(" ")[2] for text in notices()[before:]]

    assert sent_after(0) == ["0x", "1y", "2a", "2b", "2c", "2d", "2e", "2f"]
    assert sent_after(0.5) == ["0x"]
    assert sent_after(0.6) == ["0x", "2g", "2h", "2i"]
    office("monitor", "ack", "smoke:0x")
    assert sent_after(1) == ["1y"]
    office("monitor", "pause", "6h")
    assert sent_after(5) == []
    office("monitor", "resume")
    assert len(sent_after(0)) == 8
    office.workspace.write({"smoke": "0z 1z"})
    assert sent_after(0) == ["0z"]


def test_unanswered_abandoned_and_retried_items_raise_alarms(office):
    office.model.on("implement", "Hard", files={"calc.py": "broken("}, summary="Done.")
    office.model.on("implement", "Hard", "SyntaxError", step=Fail(400))
    office.queue("Vague export", "Hard")
    office.workspace.deile("pipeline", "run", "--once")
    assert list(check(office)) == ["struggling"]
    office.age(13)
    found = check(office)

    assert [found[name]["priority"] for name in ("unanswered", "orphan", "struggling")] == [2, 1, 1]
    assert "#2 for 13 h" in found["orphan"]["text"] and "#2 is on attempt 2" in found["struggling"]["text"]


def test_a_dead_pipeline_a_refused_key_and_a_costly_hour_are_urgent(office):
    office.model.on("classify", step=Say("Hm.", usage=Usage(200_000, 10)))
    office.workspace.configure({"monitor.cost_per_hour_usd": 0.25})
    office.run("Add it")
    office.workspace.configure({"monitor.pipelines": ["nowhere"]})
    office.model.on("classify", step=Fail(401))
    office.queue("Another")
    with office.daemon():
        eventually(lambda: "login" in check(office))
        assert "down" not in check(office)
    found = check(office)

    assert [found[name]["priority"] for name in ("down", "login", "cost")] == [0, 0, 0]
    assert "deile pause" in found["cost"]["text"]


def test_a_queue_that_does_not_move_is_stalled(office):
    office.model.on("classify", step=Fail(503))
    office.queue("Add it")
    with office.daemon() as daemon:
        eventually(lambda: "error" in daemon.reader.get("pipeline-status/backlog").text)
        assert "stalled" not in check(office)
        office.age(3)
        assert eventually(lambda: check(office).get("stalled"))["priority"] == 1


def test_a_remote_pipeline_is_watched_through_its_route(office, add_plugin, tmp_path):
    add_plugin("smoke", SMOKE)
    office.workspace.write({"smoke": "1a"})
    office.workspace.env["DEILE_PIPELINE_STATUS_TOKEN"] = TOKEN
    remote = type(office.workspace)(tmp_path / "remote")
    remote.env["DEILE_PIPELINE_STATUS_TOKEN"] = TOKEN
    with office.running("pipeline", "run") as daemon:
        remote.configure({"monitor.pipelines": [daemon.address]})
        [alarm] = remote.deile("monitor", "run", "--once", "--json").result["alarms"]
    [later] = remote.deile("monitor", "run", "--once", "--json").result["alarms"]

    assert (alarm["text"], later["priority"]) == ("Smoke in room 1a.", 0)


def test_only_what_sounds_like_a_promise_reaches_a_model_and_only_once(workspace, server):
    workspace.commit({"a.txt": "a"})
    workspace.configure({"model.preferred": "openai:gpt-5.4"})
    bodies = "Plain.", "```\n# follow-up: in code\n```", "Done.\n\nI will open an issue for the cache."
    for body in bodies:
        workspace.open_issue("Old work", body)
    workspace.deile("monitor", "run", "--once")
    for number in "123":
        workspace.deile("issue", "close", number)
    wishes = [{"title": f"Wish {number}"} for number in range(5)]
    server.script(Say(f"```json\n{json.dumps({'issues': wishes})}\n```"))
    for usd in (0, 50, 50):
        workspace.configure({"budget.daily_usd": {"openai": usd}})
        assert workspace.deile("monitor", "run", "--once").code == 0
    opened = workspace.deile("issue", "list", "--json").result["issues"]

    assert len(server.requests) == 1 and "the cache" in server.requests[0].prompt
    assert [(one["title"], one["labels"]) for one in opened] == [(f"Wish {n}", ["~origin:monitor"]) for n in range(3)]


def test_the_routes_take_commands_and_a_question_changes_nothing(workspace, server, office):
    workspace.env["DEILE_MONITOR_TOKEN"] = TOKEN
    attempts = [call("write_file", file_path="x.txt", content="x"), call("bash_execute", command="touch y.txt")]
    server.script(Say("", attempts), Say("Nothing is wrong."))
    with office.running("monitor") as monitor, client(monitor.address, TOKEN) as http:
        paused = http.post("command", json={"command": "pause 5m"}).json()
        bad = [http.post("command", json={"command": text}) for text in ("pause 9999h", "reboot", "ack")]
        asked = http.post("ask", json={"question": "Is anything wrong?"})
        route = f"ask/{asked.json()['request_id']}"
        eventually(lambda: http.get(route).json()["status"] != "running")

        assert (asked.status_code, http.get(route).json()) == (202, {"status": "done", "answer": "Nothing is wrong."})
        facts = server.requests[0].prompt
        assert 'deile pipeline status --offline:\n{"running": false' in facts
        assert 'deile cost --days=7:\n{"rows": []' in facts
        assert paused["accepted"] and http.get("monitor-status").json()["paused"]
        assert [reply.json()["error"]["code"] for reply in bad] == ["BAD_COMMAND"] * 3
        assert http.get("monitor-status", headers={"Authorization": "Bearer no"}).status_code == 401
        assert "already running for this project" in workspace.deile("monitor", "run", "--once").stderr
    assert workspace.git("status", "--short") == ""
