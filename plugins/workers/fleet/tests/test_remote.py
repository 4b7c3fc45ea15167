"""The pipeline with a worker on another machine, through crashes of either side and a faulty network."""

import random
import shutil
import signal
import socket
import sqlite3
import threading
from contextlib import closing, contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from team import FIXED, NEW_TEST, VERIFY, eventually

from deile.api import Usage
from deile.testing import Say, call

pytestmark = pytest.mark.slow

DONE = Say('```json\n{"summary": "Done."}\n```')
COMMIT = "echo first > first.txt; git add .; git commit -qm First"


def run(command, **options):
    return Say("", [call("sh", command=command)], **options)


def script_steps(project, *steps):
    left = list(steps)
    project.model.on("implement", step=lambda request: left.pop(0) if left else DONE)


def blocking_command(project):
    """Return a command that blocks, and the file whose creation releases it."""
    return f"until [ -e {project.root}/go ]; do sleep 0.1; done", project.root / "go"


def fetched(project):
    return list(project.workspace.deile_home.glob("pipeline/*/1/implement/first.txt"))


def spent(project):
    return sum(charge["micros"] for charge in project.workspace.ledger("charge"))


def port_of(server):
    return int(server.url.rpartition(":")[2])


def test_every_stage_and_the_proof_run_remotely_and_only_new_commits_are_sent(project):
    project.workspace.commit({"large.bin": random.Random(0).randbytes(2_000_000)})
    project.workspace.configure({"pipeline.dispatchers.pr_review": "toy"})
    project.model.on("classify", verdict="clear", type="bug")
    project.model.on("acceptance", files={"test_new.py": NEW_TEST})
    project.model.on("implement", files={"calc.py": FIXED, ".toy-cache/x": "x"})
    del project.workspace.env["OPENAI_API_KEY"]
    keyless = project.new_machine("keyless")
    del keyless.env["OPENAI_API_KEY"]
    with (
        project.serving("toy", project.new_machine()) as toy,
        project.serving("deile", project.new_machine("other")),
        project.serving("verifier", keyless) as verifier,
        relayed(project, toy) as relay,
    ):
        ran = project.solve()
        proofs = verifier.http.get("sessions").json()["sessions"]

    # The base, the acceptance tests on the base, the change, and its tests on the old code.
    assert (ran.code, len(proofs)) == (0, 4), ran.stdout[-1500:]
    assert "the old code fails" in str(ran.result["evidence"])
    assert project.workspace.git("ls-files").split() == ["calc.py", "large.bin", "test_new.py", "test_old.py"]
    assert 2_000_000 < relay.carried < 2_200_000
    project.check_costs()


@pytest.mark.soak
def test_a_failing_proof_comes_back_from_the_verifier_with_its_output(project):
    project.workspace.configure({"pipeline.default_max_retries": 0})
    project.model.on("implement", files={"test_new.py": NEW_TEST})
    with project.serving("verifier", project.new_machine()):
        assert project.solve().code == 1

    assert "five doubled is not ten" in project.workspace.ledger("pipeline.setback")[0]["output"]


@pytest.mark.soak
def test_a_conflict_is_resolved_by_a_remote_worker(project):
    project.model.on(
        "implement", files={"it.txt": "ours\n"}, before=lambda: project.workspace.commit({"it.txt": "theirs\n"})
    )
    project.model.on(
        "implement", "conflicts with its base", run="cp it.txt seen; echo both > it.txt; cat seen; git clean -fq"
    )
    with project.serving("toy", project.new_machine()):
        assert project.solve().code == 0

    assert ("<<<<<<<" in project.requests()[-1].results[-1], project.workspace.git("show", "main:it.txt")) == (
        True,
        "both",
    )


@pytest.mark.parametrize(("key", "cap"), [("pipeline.issue_cost_cap_usd", 0.2), ("budget.daily_usd", {"openai": 0.2})])
def test_the_callers_caps_hold_on_the_server(project, key, cap):
    project.workspace.configure({key: cap})
    project.model.on("implement", step=run("true", usage=Usage(500, 3000)))
    with project.serving("toy", project.new_machine()):
        ran = project.solve()

    assert (ran.code, key in ran.result["text"]) == (3, True)
    assert 190_000 < spent(project) <= 200_000


@pytest.mark.parametrize("max_output", [3000, 32_000], ids=["side by side", "taking turns"])
@pytest.mark.soak
def test_tasks_that_run_at_once_cannot_pass_a_shared_cap_together(project, max_output):
    """With short replies the cap has room for calls of both tasks. With long ones, one call reserves all of it."""
    project.workspace.configure({"budget.daily_usd": {"openai": 0.4}, "pipeline.status_port": 0})
    for title in ("Add one", "Add another"):
        project.workspace.open_issue(title, "", "~workflow:nova")
    remote = project.new_machine()
    remote.configure({"model.max_output_tokens": max_output})
    project.workspace.configure({"model.max_output_tokens": 100})
    both_started = f"touch started; until [ -e {project.root}/go ]; do sleep 0.1; done"
    project.model.on("implement", step=run(both_started, usage=Usage(500, 3000)))
    with (
        project.serving("toy", remote) as server,
        project.workspace.start("pipeline", "run", "--until-idle") as running,
    ):
        eventually(lambda: len(server.http.get("sessions").json()["sessions"]) == 2)
        if max_output == 3000:
            eventually(lambda: len(list(remote.deile_home.glob("workers/served/toy/work/*/started"))) == 2)
        (project.root / "go").touch()
        _, stderr = running.communicate(timeout=200)

    assert "budget.daily_usd.openai" in stderr
    assert 380_000 < spent(project) <= 400_000
    project.check_costs()


def test_a_task_that_nobody_polls_shares_the_sessions_cap(project):
    project.workspace.configure({"budget.session_usd": 0.4, "loop_guard.disabled": True})
    remote = project.new_machine()
    remote.configure({"loop_guard.disabled": True})
    dispatch = call("dispatch_deile_task", brief="Work there", channel_id="one", wait_for_result=False)
    project.server.script(Say("", [dispatch]), Say("", [call("list_files")], usage=Usage(500, 3000), repeat=True))
    with project.serving("deile", remote) as server:
        ran = project.workspace.deile("--yes", "Work here")
        eventually(lambda: server.http.get("sessions").json()["sessions"][0]["last_completed_at"])
        project.workspace.deile("workers", "harvest")

    assert (ran.code, "is held for remote tasks" in " ".join(ran.stderr.split())) == (3, True)
    assert 350_000 < spent(project) <= 400_000
    project.check_costs()


@pytest.mark.soak
def test_a_task_that_its_server_has_lost_counts_for_what_it_could_have_spent(project):
    first = project.new_machine()
    script_steps(
        project, run("true", usage=Usage(500, 30_000), before=lambda: (solving.kill(), remote.kill())), run(COMMIT)
    )
    with project.serving("toy", first) as remote, project.workspace.start("solve", "Add it") as solving:
        solving.wait(200)
    with project.serving("toy", project.new_machine("replacement"), port_of(remote)):
        assert project.solve("1").code == 0

    [lost] = [charge for charge in project.workspace.ledger("charge") if charge["estimated"]]
    assert lost["micros"] > 30_000 * 15


@pytest.mark.soak
def test_what_was_spent_while_the_caller_was_dead_is_not_offered_again(project):
    project.workspace.configure({"pipeline.issue_cost_cap_usd": 0.2})
    project.model.on("implement", step=run("true", usage=Usage(500, 3000), before=lambda: solving.kill()))
    machine = project.new_machine()
    with project.serving("toy", machine) as remote:
        with project.workspace.start("solve", "Add it") as solving:
            solving.wait(200)
        eventually(lambda: machine.ledger("charge"))
        [task] = remote.http.get("sessions").json()["sessions"]
        remote.http.post(f"sessions/{task['task_id']}/kill")
        assert project.solve("1").code == 3

    assert 190_000 < spent(project) <= 200_000


@pytest.mark.soak
def test_the_proof_of_one_commit_is_never_taken_for_anothers(project):
    workspace, new_machine = project.workspace, project.new_machine()
    workspace.configure(
        {"pipeline.verify": [f"sleep 1; {VERIFY}"], "workers.heartbeat_s": 4, "pipeline.default_max_retries": 0}
    )
    with project.serving("verifier", new_machine) as remote:

        def runs():
            return remote.http.get("sessions").json()["sessions"]

        with workspace.start("solve", "Add it") as solving:
            eventually(lambda: len(runs()) > 1)  # The first is the baseline.
            solving.kill()
        eventually(lambda: all(run["last_completed_at"] for run in runs()))
    workspace.git("checkout", "auto/issue-1")
    workspace.commit({"calc.py": "broken"})
    workspace.git("checkout", "main")
    with workspace.start("solve", "1") as solving, closing(sqlite3.connect(workspace.deile_home / "deile.db")) as store:
        eventually(lambda: store.execute("SELECT 1 FROM fleet_tickets WHERE data ->> 'lost'").fetchall())
        solving.kill()
    with project.serving("verifier", new_machine, port_of(remote)):
        assert project.solve("1").code == 1

    assert workspace.git("show", "main:calc.py") != "broken"


@pytest.mark.soak
def test_an_empty_nested_repository_does_not_lose_the_other_changes(project):
    script_steps(project, run(f"{COMMIT}; git init -q scratch; echo loose > loose.txt"))
    with project.serving("toy", project.new_machine()):
        assert project.solve().code == 0

    assert {"first.txt", "loose.txt"} < set(project.workspace.git("ls-files").split())


@pytest.mark.soak
def test_a_gateways_404_or_a_refusal_drops_no_cost(project):
    new_machine = project.new_machine()
    script_steps(project, run(COMMIT, before=lambda: solving.kill()))
    with project.serving("toy", new_machine) as remote:
        with project.workspace.start("solve", "Add it") as solving:
            solving.wait(200)
        eventually(lambda: remote.http.get("sessions").json()["sessions"][0]["last_completed_at"])
    shutil.rmtree(next(project.workspace.deile_home.glob("pipeline/*/1/implement")))
    with ThreadingHTTPServer(
        ("127.0.0.1", port_of(remote)), partial(SimpleHTTPRequestHandler, directory=project.root / "bin")
    ) as gateway:
        threading.Thread(target=gateway.serve_forever, daemon=True).start()
        assert project.workspace.deile("workers", "harvest").code == 1
        gateway.shutdown()
    for repos, code in (["github.com/*"], 1), (["*"], 0):
        new_machine.configure({"worker.repos": repos})
        with project.serving("toy", new_machine, port_of(remote)):
            assert project.workspace.deile("workers", "harvest").code == code
    project.check_costs()


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.soak
def test_a_server_that_is_ended_midway_and_comes_back_loses_nothing(project, signal_number):
    wait, go = blocking_command(project)
    remote = project.new_machine()
    remote.configure({"worker.drain_s": 0})
    script_steps(project, run(COMMIT), run(f"echo loose > loose.txt; {wait}"))
    with project.serving("toy", remote) as first, project.workspace.start("solve", "Add it") as solving:
        eventually(lambda: list(remote.deile_home.glob("workers/served/toy/work/*/loose.txt")))
        eventually(lambda: len(remote.ledger("charge")) == 2)  # A call that is killed earlier is only estimated.
        first.send_signal(signal_number)
        assert first.wait(60) == (0 if signal_number == signal.SIGTERM else -signal_number)
        go.touch()
        with project.serving("toy", remote, port_of(first)):
            _, stderr = solving.communicate(timeout=200)

    assert solving.returncode == 0, stderr
    assert {"first.txt", "loose.txt"} < set(project.workspace.git("ls-files").split())
    assert "First" in project.workspace.git("log", "--format=%s")
    assert (len(project.requests()), len(project.requests()[-1].results)) == (3, 1)
    project.check_costs()


@pytest.mark.soak
def test_a_server_that_never_comes_back_leaves_its_commits_and_costs_to_the_fallback(project):
    project.workspace.configure({"workers.heartbeat_s": 8, "pipeline.fallback": ["deile"]})
    script_steps(project, run(COMMIT), run(blocking_command(project)[0]))
    with project.serving("toy", project.new_machine()) as remote, project.workspace.start("solve", "Add it") as solving:
        eventually(lambda: fetched(project) and len(project.workspace.ledger("charge")) == 4)
        remote.kill()
        _, stderr = solving.communicate(timeout=200)

    assert (solving.returncode, "deile takes over" in stderr) == (0, True), stderr
    assert "First" in project.workspace.git("log", "--format=%s")
    project.check_costs()


def test_a_caller_that_crashes_finds_its_task_again(project):
    wait, go = blocking_command(project)
    script_steps(project, run(COMMIT), run(wait))
    with project.serving("toy", project.new_machine()) as remote:
        with project.workspace.start("solve", "Add it") as solving:
            eventually(lambda: len(project.requests()) == 2)
            solving.kill()
        go.touch()
        assert project.solve("1").code == 0
        assert len(remote.http.get("sessions").json()["sessions"]) == 1
    project.check_costs()


@pytest.mark.soak
def test_a_task_whose_caller_is_gone_is_stopped_and_its_costs_outlast_the_clean_up(project):
    project.workspace.configure({"workers.heartbeat_s": 5})
    script_steps(project, run(COMMIT, before=lambda: solving.kill()), run(blocking_command(project)[0]))
    with project.serving("toy", project.new_machine()) as remote:
        with project.workspace.start("solve", "Add it") as solving:
            solving.wait(200)
        [task] = eventually(
            lambda: [session for session in remote.http.get("sessions").json()["sessions"] if session["last_is_error"]]
        )
        assert remote.http.delete(f"sessions/{task['task_id']}/cleanup").json()["removed"] == 1
        for _ in range(2):
            assert project.workspace.deile("workers", "harvest").code == 0

    assert (len(project.requests()), list(project.root.glob("remote/home/.deile/workers/served/toy/work/*"))) == (2, [])
    project.check_costs()


@pytest.mark.soak
def test_replies_that_are_cut_run_nothing_twice_and_lose_no_cost(project):
    script_steps(project, run(COMMIT), run("sleep 3; echo loose > loose.txt"))
    with project.serving("toy", project.new_machine()) as remote, relayed(project, remote, cutting=True) as relay:
        ran = project.solve()
        tasks = remote.http.get("sessions").json()["sessions"]

    assert (ran.code, len(tasks), len(project.requests())) == (0, 1, 3), ran.stdout[-1500:]
    assert {"offer", "dispatch", "result", "bundle"} <= relay.cut
    assert {"first.txt", "loose.txt"} < set(project.workspace.git("ls-files").split())
    project.check_costs()


@pytest.mark.parametrize("fault", ["repository", "token", "home"])
def test_a_server_that_is_set_up_wrongly_says_how(project, fault):
    remote = project.new_machine()
    remote.configure({"worker.repos": ["github.com/acme/*" if fault == "repository" else "*"]})
    if fault == "home":
        remote.env |= {
            "DEILE_HOME": str(project.workspace.deile_home),
            "DEILE_WORKER_REPOS": "*",
            "DEILE_SANDBOX_MODE": "off",
        }
    with project.serving("toy", remote):
        if fault == "token":
            project.workspace.env["DEILE_WORKER_BEARER_TOKEN"] += "x"
        ran = project.solve()

    words = {"repository": "worker.repos does not list", "token": "rejected DEILE_WORKER_BEARER", "home": "of its own"}
    assert (ran.code, words[fault] in ran.result["text"], project.requests()) == (2, True, []), ran.result


class Relay:
    """A TCP proxy in front of a server. With `cutting`, it truncates every second reply on each route."""

    def __init__(self, port, cutting):
        self.port = port
        self.cutting = cutting
        self.carried = 0
        self.cut = set()
        self._turns = {}

    def serve(self, listening):
        with suppress(OSError):
            while True:
                client, _ = listening.accept()
                remote = socket.create_connection(("127.0.0.1", self.port))
                route = [None]  # Shared by both directions: the route whose reply is to be cut.
                for ends in ((client, remote, route, False), (remote, client, route, True)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink, route, replies):
        with suppress(OSError), source:
            while data := source.recv(65536):
                self.carried += len(data)
                if not replies and data.startswith((b"GET ", b"POST ")):
                    name = next(
                        (name for name in ("offer", "bundle", "dispatch", "result") if name.encode() in data[:80]), ""
                    )
                    self._turns[name] = not self._turns.get(name)
                    route[0] = name if self.cutting and self._turns[name] else None
                if replies and route[0]:
                    sink.sendall(data[: len(data) // 2])
                    self.cut.add(route[0])
                    break
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


@contextmanager
def relayed(project, server, *, cutting=False):
    relay = Relay(port_of(server), cutting)
    with socket.create_server(("127.0.0.1", 0)) as listening:
        threading.Thread(target=relay.serve, args=(listening,), daemon=True).start()
        project.workspace.env["DEILE_TOY_WORKER_ENDPOINT"] = f"http://127.0.0.1:{listening.getsockname()[1]}"
        yield relay


@pytest.mark.soak
def test_the_projects_rules_travel_to_a_remote_worker(project):
    rules = '{"permissions": {"deny": ["Read(./secrets/**)"]}}'
    project.workspace.commit({".claude/settings.json": rules, "secrets/plan.txt": "The plan."})
    project.workspace.configure({"pipeline.dispatchers.implement": "deile", "pipeline.default_max_retries": 0})
    script_steps(project, Say("", [call("read_file", file_path="secrets/plan.txt")]))
    with project.serving("deile", project.new_machine()):
        project.solve()

    assert project.requests()[-1].results[0].startswith("Refused: the rule read_file(./secrets/**)")
