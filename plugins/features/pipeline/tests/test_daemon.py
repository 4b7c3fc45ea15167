"""The daemon: its slots, its stop, its routes, and how it survives a failing forge or key."""

import base64
import copy
import ctypes
import hmac
import json
import os
import shutil
import signal
import socket
import struct
import threading
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path

import httpx
import pytest
from sites.loopback import Reply
from team import BLOCKED, DONE, NOVA, eventually, on_both, said

from deile.testing import Fail, Say, call

pytestmark = pytest.mark.slow

VIEWS = [f"/v1/pipeline-status{path}" for path in ("", "/backlog", "/recent", "/ledger", "/reaper-preview")]
HOUR = 3600


class Watched:
    """A running daemon, as a monitor sees it."""

    def __init__(self, team, process):
        self.process = process
        self.address = eventually(lambda: [event for event in self.events if event["type"] == "watching"])[0]["address"]
        files = team.workspace.deile_home.glob("pipeline/*/token")
        self.token = team.workspace.env.get("DEILE_PIPELINE_STATUS_TOKEN") or next(files).read_text()
        self.http = httpx.Client(base_url=self.address, timeout=60, trust_env=False, verify=False)
        self.bearer = {"Authorization": f"Bearer {self.token}"}

    @property
    def events(self):
        assert self.process.poll() is None, self.process.log.read_text()
        return [json.loads(line) for line in self.process.log.read_text().split("\n")[:-1] if line.startswith("{")]

    def view(self, path=""):
        return self.http.get(f"/v1/pipeline-status{path}", headers=self.bearer).raise_for_status().json()

    def entry(self, number):
        return next((entry for entry in self.view("/backlog")["items"] if entry["number"] == number), {})

    def health(self):
        return self.http.get("/v1/health").json()

    def force_tick(self):
        assert self.http.post("/v1/pipeline/force-tick", headers=self.bearer).status_code == 202

    def pass_ticks(self, count):
        goal = self.view()["ticks"] + count
        eventually(lambda: self.view()["ticks"] > goal)


@contextmanager
def watched(team, *options):
    with team.daemon("--json", *options) as process:
        daemon = Watched(team, process)
        with daemon.http:
            yield daemon


@pytest.fixture
def release():
    yield (event := threading.Event())
    event.set()


def attempts(team):
    """Everything that counts against an issue."""
    return [
        record for kind in ("setback", "stalled", "blocked") for record in team.workspace.ledger(f"pipeline.{kind}")
    ]


def processes_in(directory):
    """The names of those that work in this directory."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cwd").readlink().is_relative_to(directory):
                found.append((process / "comm").read_text().strip())
    return found


def test_fault_9_mentions_take_slots_too_and_light_work_does_not_queue(team, release):
    first, talk = team.site.open_issue("First", "", [NOVA]), team.site.open_issue("A note")
    team.site.comment(talk, "@deile-one what does double do?")
    team.model.on("classify", before=release.wait, verdict="clear", type="feature")
    team.model.on("implement", blocked="Enough.")
    team.model.on("implement", "what does double do", before=release.wait, summary="It adds two.")
    with watched(team) as daemon:
        eventually(lambda: len(team.model.briefs()) == 2)
        third = team.site.open_issue("Third", "", [NOVA, "~prioridade:0"])
        held = team.site.open_issue("Held", "", [NOVA, BLOCKED])
        eventually(lambda: daemon.entry(held).get("waits_on") == "person")
        team.site.close(held)
        eventually(lambda: team.issue(held).labels == {DONE})
        daemon.pass_ticks(2)

        assert (len(team.model.briefs()), daemon.entry(third)["waits_on"]) == (2, "slot")
        assert [entry["number"] for entry in daemon.view()["in_flight"]] == [first, talk]
        tasks = team.workspace.deile("tasks", "--json").result["tasks"]
        assert [(task["number"], task["stage"], task["worker"]) for task in tasks] == [
            (first, "classify", "deile"),
            (talk, "implement", "deile"),
        ]
        dispatches = {(record["item"], record["stage"]) for record in daemon.view("/ledger")["records"]}
        assert dispatches == {(f"#{first}", "classify"), (f"#{talk}", "implement")}
        assert talk in [event["issue"] for event in daemon.view("/recent")["events"]]

        team.configure(max_parallel=3)
        eventually(lambda: len(team.model.briefs()) == 3)
        release.set()
        assert "It adds two." in eventually(lambda: said(team.issue(talk)))[0]


def test_sigterm_leaves_no_process_and_the_restart_costs_no_attempt(team, tmp_path):
    number = team.site.open_issue("Add it", "", [NOVA])
    team.configure(default_max_retries=0)
    team.model.on("implement", files={"early.txt": "kept\n"}, run="trap '' TERM; sleep 600")
    with watched(team) as daemon:
        eventually(lambda: "sleep" in processes_in(tmp_path))
        daemon.process.send_signal(signal.SIGTERM)
        assert daemon.process.wait(120) == 0
    assert processes_in(tmp_path) == []

    team.model.on("implement", files={"late.txt": "added\n"}, summary="Done.")
    assert team.run()["finished"] == [number]
    assert {"early.txt", "late.txt"} <= team.site.files().keys()
    assert len({record["session"] for record in team.workspace.ledger("pipeline.started")}) == 1
    assert (attempts(team), len(team.model.briefs("classify"))) == ([], 1)


def test_the_status_routes_are_on_loopback_behind_a_token(team):
    team.configure(poll_interval=HOUR)
    with watched(team, "--identity", "night-shift") as daemon:
        [file] = team.workspace.deile_home.glob("pipeline/*/token")
        assert (daemon.address.startswith("http://127.0.0.1:"), file.stat().st_mode & 0o777) == (True, 0o600)
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": daemon.token}):
            replies = [daemon.http.get(path, headers=headers) for path in VIEWS]
            replies.append(daemon.http.post("/v1/pipeline/force-tick", headers=headers))
            assert {(reply.status_code, reply.json()["error"]["code"]) for reply in replies} == {(401, "UNAUTHORIZED")}
        assert daemon.health() == {"ok": True, "paused": False}
        assert daemon.http.post("/v1/webhook", content=b"{}").status_code == 404
        eventually(lambda: daemon.view()["last_tick"])

        number = team.site.open_issue("Held", "", [NOVA, BLOCKED])
        (file.parent / "77").mkdir()
        assert daemon.view("/reaper-preview") == {"claimed_elsewhere": [], "folders": ["77"]}
        status = daemon.view()
        assert (status["ticks"], status["items"], status["monitor_id"], status["error"]) == (1, 0, "night-shift", None)
        daemon.force_tick()
        eventually(lambda: "Blocked" in daemon.entry(number).get("text", ""))
        assert daemon.token not in daemon.process.log.read_text()


def test_a_port_that_was_asked_for_and_is_taken_is_an_error(team):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        team.configure(status_port=taken.getsockname()[1])
        ran = team.workspace.deile("pipeline", "start")

    assert (ran.code, "did not start" in ran.stderr, "pipeline.status_port" in ran.stderr) == (2, True, True)


@on_both
def test_a_signed_webhook_only_wakes_the_daemon(team):
    def signed(body, secret):
        if "GITLAB_TOKEN" in team.site.env:
            return {"X-Gitlab-Token": secret}
        return {"X-Hub-Signature-256": f"sha256={hmac.digest(secret.encode(), body, 'sha256').hex()}"}

    secret = team.workspace.env["DEILE_PIPELINE_WEBHOOK_SECRET"] = "the-webhooks-own-secret"
    team.workspace.env["DEILE_PIPELINE_STATUS_TOKEN"] = "a-token-of-my-choice"
    team.configure(poll_interval=HOUR)
    with watched(team) as daemon:
        eventually(lambda: daemon.view()["last_tick"])
        note, held = team.site.open_issue("A note"), team.site.open_issue("Held", "", [NOVA, BLOCKED])
        body = json.dumps({"action": "labeled", "issue": {"number": note, "labels": [{"name": NOVA}]}}).encode()
        large = body + b" " * 5_000_000
        refused = [(body, {}), (body, signed(body, "another")), (body, daemon.bearer), (large, signed(large, secret))]
        codes = [
            daemon.http.post("/v1/webhook", content=sent, headers=headers).status_code for sent, headers in refused
        ]
        assert (codes, daemon.view()["ticks"]) == ([401, 401, 401, 413], 1)

        assert daemon.http.post("/v1/webhook", content=body, headers=signed(body, secret)).status_code == 202
        eventually(lambda: daemon.entry(held).get("waits_on") == "person")
        assert (daemon.view()["ticks"], daemon.entry(note), team.server.requests) == (2, {}, [])
    assert list(team.workspace.deile_home.glob("pipeline/*/token")) == []


@pytest.mark.soak
def test_fault_11_a_forge_that_hangs_fails_or_limits_freezes_nothing_and_costs_no_attempt(team, release):
    def hang(request):
        release.wait()
        return "drop"

    def inject(fault):
        if fault not in injected:
            injected.append(fault)
            team.site.before = fault

    def wait_out(cause):
        eventually(lambda: cause in (daemon.view()["error"] or ""))
        daemon.pass_ticks(1)
        assert daemon.health() == {"ok": True, "paused": True}
        team.site.before = lambda request: None
        daemon.force_tick()

    number, injected = team.site.open_issue("Add it", "", [NOVA]), []
    down, limit = lambda request: Reply(503), lambda request: Reply(429, headers={"Retry-After": "0.2"})
    team.workspace.configure({"forge.timeout_s": 1, "pipeline.default_max_retries": 0})
    team.model.on("classify", before=lambda: inject(hang), verdict="clear", type="feature")
    team.model.on("implement", before=lambda: inject(down), files={"done.txt": "done\n"}, summary="Done.")
    team.model.on("pr_review", before=lambda: inject(limit), verdict="approve")
    with watched(team) as daemon:
        for cause in ("no whole reply in 1 s", "HTTP 503", "limits the rate"):
            wait_out(cause)
        eventually(lambda: DONE in team.issue(number).labels)
        eventually(lambda: daemon.health() == {"ok": True, "paused": False})

    assert attempts(team) == []
    assert [len(team.model.briefs(stage)) for stage in ("classify", "implement", "pr_review")] == [1, 1, 1]


@on_both
def test_fault_17_an_expired_token_is_named_and_a_new_one_needs_no_restart(team):
    [variable] = [name for name in team.site.env if name.endswith("_TOKEN")]
    old, keys = team.workspace.env.pop(variable), team.workspace.deile_home / ".env"
    keys.write_text(f"{variable}={old}\n")
    team.configure(poll_interval=0.05)
    team.model.on("implement", blocked="Enough.")
    with watched(team) as daemon:
        del team.site.passwords[old]
        assert f"rejected {variable}" in eventually(lambda: daemon.view()["error"])
        eventually(lambda: daemon.view()["pause_s"] > 1)
        assert daemon.health()["paused"]
        assert sum(variable in event["text"] for event in daemon.events) == 1

        number = team.site.open_issue("Add it", "", [NOVA])
        team.site.passwords["a-token-that-was-just-made"] = "deile-one"
        keys.write_text(f"{variable}=a-token-that-was-just-made\n")
        daemon.force_tick()
        eventually(lambda: BLOCKED in team.issue(number).labels)
        assert "Enough." in said(team.issue(number))[0]
        assert (daemon.view()["error"], daemon.view()["pause_s"]) == (None, 0.05)


@pytest.mark.soak
def test_fault_17_an_expired_model_key_is_retried_less_and_less_until_it_is_replaced(team):
    def classify(asked):
        if asked.headers["authorization"] != "Bearer the-new-model-key":
            return Fail(401, "The key has expired")
        return Say('```json\n{"verdict": "clear", "type": "feature"}\n```')

    number, keys = team.site.open_issue("Add it", "", [NOVA]), team.workspace.deile_home / ".env"
    keys.write_text(f"OPENAI_API_KEY={team.workspace.env.pop('OPENAI_API_KEY')}\n")
    team.configure(poll_interval=0.05, default_max_retries=0)
    team.model.on("classify", step=classify)
    with watched(team) as daemon:
        eventually(lambda: len(team.server.requests) >= 3 and daemon.entry(number)["waits_on"] == "error")
        daemon.pass_ticks(40)
        assert len(team.server.requests) <= 5
        assert "Check OPENAI_API_KEY" in daemon.entry(number)["text"]

        keys.write_text("OPENAI_API_KEY=the-new-model-key\n")
        eventually(lambda: DONE in team.issue(number).labels)
    assert attempts(team) == []


@pytest.mark.soak
def test_waiting_for_a_slot_between_two_failures_does_not_start_the_count_again(team):
    numbers = [team.site.open_issue(f"Add {name}", "", [NOVA]) for name in "abcd"]
    team.configure(poll_interval=0.05, default_max_retries=0, max_parallel=1)
    team.model.on("classify", step=lambda asked: Fail(401, "The key has expired"))
    with watched(team) as daemon:
        eventually(lambda: len(team.server.requests) >= 3 * len(numbers))
        daemon.pass_ticks(100)
        assert len(team.server.requests) <= 4 * len(numbers)
    edits = [request for request in team.site.requests if request.method == "PATCH"]
    assert len(edits) == len(numbers)  # An edit of the status comment at each try would wake the issue again.


@on_both
def test_an_idle_tick_makes_at_most_five_requests_and_no_model_call(team):
    team.site.open_issues(250)
    team.site.open_issues(20, [NOVA, BLOCKED])
    team.configure(poll_interval=HOUR)
    assert len(team.run()["waiting"]) == 20
    counts = [len(team.site.requests)]
    team.run("--once")
    counts.append(len(team.site.requests))
    with watched(team) as daemon:
        for _ in range(3):
            seen = eventually(lambda: daemon.view()["last_tick"])
            counts.append(len(team.site.requests))
            daemon.force_tick()
            eventually(lambda seen=seen: daemon.view()["last_tick"] != seen)

    assert all(1 <= after - before <= 5 for before, after in pairwise(counts)), counts
    assert team.server.requests == []


@pytest.mark.soak
def test_two_shards_take_the_issues_by_number(team):
    numbers, shards = [team.site.open_issue("The same title", "", [NOVA]) for _ in range(4)], []
    team.configure(shard_count=2)
    team.model.on("implement", blocked="Enough.")
    for index, name in enumerate(("even", "odd")):
        shards.append(shard := copy.copy(team.workspace))
        shard.env = {**shard.env, "DEILE_PIPELINE_SHARD_INDEX": str(index), "DEILE_PIPELINE_MONITOR_ID": name}
    with team.daemon(workspace=shards[0]), team.daemon(workspace=shards[1]):
        eventually(lambda: all(BLOCKED in team.issue(number).labels for number in numbers))

    assert [team.issue(number).labels & {"~by:even", "~by:odd"} for number in numbers] == [
        {"~by:odd"},
        {"~by:even"},
    ] * 2
    assert len(team.model.briefs("implement")) == 4
    team.configure(shard_index=2)
    assert "counts from 0" in team.run("--once", code=2)["text"]


def without_landlock():
    """Have the kernel tell this process that it has no Landlock, as an old one does."""
    load_number, if_equal, give, create_ruleset, no_such_call, allow = 0x20, 0x15, 6, 444, 0x50026, 0x7FFF0000
    rules = [(load_number, 0, 0, 0), (if_equal, 0, 1, create_ruleset), (give, 0, 0, no_such_call), (give, 0, 0, allow)]
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    prctl, no_new_privileges, set_filter = ctypes.CDLL(None).prctl, 38, 22
    assert prctl(no_new_privileges, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
    assert prctl(set_filter, ctypes.c_ulong(2), struct.pack("HP", len(rules), ctypes.addressof(program))) == 0


def replace_program(team, program, script):
    (directory := team.workspace.home / "bin").mkdir()
    (directory / program).write_text(f"#!/bin/sh\n{script}\n")
    (directory / program).chmod(0o755)
    team.workspace.env["PATH"] = f"{directory}{os.pathsep}{team.workspace.env['PATH']}"


@pytest.mark.soak
def test_the_daemon_runs_unconfined_on_a_hosted_forge_only_with_the_sandbox_turned_off(team):
    def run():
        with team.workspace.start("pipeline", "run", "--once", preexec_fn=without_landlock) as process:
            return process.communicate()[1], process.returncode

    number = team.site.open_issue("Add it", "", [NOVA])
    team.model.on("implement", blocked="Enough.")
    replace_program(team, "bwrap", "exit 1")
    stderr, code = run()
    assert (code, "Nothing on this machine can confine a worker" in stderr) == (2, True)
    assert (team.issue(number).labels, team.server.requests) == ({NOVA}, [])

    team.workspace.configure({"sandbox.mode": "off"})
    assert (run()[1], BLOCKED in team.issue(number).labels) == (0, True)


@pytest.mark.soak
def test_fault_18_unused_directories_are_removed_but_costs_and_unfinished_work_are_kept(team):
    kept, dropped = team.site.open_issue("Kept"), team.site.open_issue("Dropped", "", [NOVA])
    team.model.on("implement", files={"half.txt": "half\n"}, blocked="Enough.")
    team.run()
    assert team.workspace.deile("solve", str(kept)).code == 1
    charges, [directory] = team.workspace.ledger("charge"), team.workspace.deile_home.glob("pipeline/*/")
    for name in ("77", "pr-78"):
        shutil.copytree(directory / str(kept), directory / name)
    (directory / "77" / "implement").chmod(0o500)
    team.site.close(dropped)
    team.run()

    assert {path.name for path in directory.glob("*/")} == {"mirror.git", str(kept)}
    assert (directory / str(kept) / "implement" / "half.txt").exists()
    assert team.workspace.ledger("charge") == charges
    assert team.workspace.deile("pipeline", "explain", "--json", str(dropped)).result["cost_usd"] > 0


@on_both
def test_the_token_is_in_no_command_line_file_log_or_worker(team):
    def implement(asked):
        if not asked.results:
            return Say("", [call("bash_execute", command="env; cat .git/config; echo done > done.txt")])
        return Say('```json\n{"summary": "Done."}\n```')

    [token] = [value for name, value in team.site.env.items() if name.endswith("_TOKEN")]
    forms = [token, *(base64.b64encode(f"{user}:{token}".encode()).decode() for user in ("x-access-token", "oauth2"))]
    commands = team.workspace.home / "git-commands"
    replace_program(team, "git", f'{{ echo "$@" >> {commands}; }} 2> /dev/null\nexec {shutil.which("git")} "$@"')
    number = team.site.open_issue("Add it", f"I pasted {token} by mistake.", [NOVA])
    team.model.on("implement", step=implement)
    team.workspace.configure({"debug.enabled": True, "pipeline.gates": {"keyless": "! env | grep -e _TOKEN= -e Basic"}})
    with watched(team) as daemon:
        eventually(lambda: DONE in team.issue(number).labels)
        shown = [json.dumps(daemon.view(path.removeprefix(VIEWS[0]))) for path in VIEWS]

    [seen] = {result for request in team.server.requests for result in request.results}
    assert ("PATH=" in seen, "_TOKEN" in seen, "Authorization" in seen) == (True, False, False)
    assert f" {team.site.address}/" in commands.read_text()
    places = {path: path.read_text("latin-1") for path in team.workspace.home.rglob("*") if path.is_file()}
    places |= {"routes": str(shown), "model": str([request.body for request in team.server.requests])}
    assert [place for place, text in places.items() if any(form in text for form in forms)] == []
