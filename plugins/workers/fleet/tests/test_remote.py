"""The pipeline with a worker on another machine, and all that can befall the two."""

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

DONE = Say('```json\n{"summary": "Done."}\n```')
COMMIT = "echo first > first.txt; git add .; git commit -qm First"


def run(command, **options):
    return Say("", [call("sh", command=command)], **options)


def play(shop, *steps):
    left = list(steps)
    shop.model.on("implement", step=lambda asked: left.pop(0) if left else DONE)


def held(shop):
    """A command that waits for the file that is returned."""
    return f"until [ -e {shop.root}/go ]; do sleep 0.1; done", shop.root / "go"


def fetched(shop):
    return list(shop.workspace.deile_home.glob("pipeline/*/1/implement/first.txt"))


def spent(shop):
    return sum(charge["micros"] for charge in shop.workspace.ledger("charge"))


def port_of(server):
    return int(server.url.rpartition(":")[2])


def test_every_stage_and_the_proof_run_far_away_and_only_new_commits_travel(shop):
    shop.workspace.commit({"large.bin": random.Random(0).randbytes(2_000_000)})
    shop.workspace.configure({"pipeline.dispatchers.pr_review": "toy"})
    shop.model.on("classify", verdict="clear", type="bug")
    shop.model.on("implement", files={"calc.py": FIXED, "test_new.py": NEW_TEST, ".toy-cache/x": "x"})
    del shop.workspace.env["OPENAI_API_KEY"]
    keyless = shop.machine("keyless")
    del keyless.env["OPENAI_API_KEY"]
    with (
        shop.served("toy", shop.machine()) as toy,
        shop.served("deile", shop.machine("other")),
        shop.served("verifier", keyless) as verifier,
        relayed(shop, toy) as relay,
    ):
        ran = shop.solve()
        proofs = verifier.http.get("sessions").json()["sessions"]

    # The base, the change, and its tests on the old code.
    assert (ran.code, len(proofs)) == (0, 3), ran.stdout[-1500:]
    assert "The bug is real" in str(ran.result["evidence"])
    assert shop.workspace.git("ls-files").split() == ["calc.py", "large.bin", "test_new.py", "test_old.py"]
    assert 2_000_000 < relay.carried < 2_200_000
    shop.check_costs()


def test_a_failing_proof_comes_back_from_the_verifier_with_its_output(shop):
    shop.workspace.configure({"pipeline.default_max_retries": 0})
    shop.model.on("implement", files={"test_new.py": NEW_TEST})
    with shop.served("verifier", shop.machine()):
        assert shop.solve().code == 1

    assert "five doubled is not ten" in shop.workspace.ledger("pipeline.setback")[0]["output"]


def test_a_conflict_is_resolved_far_away(shop):
    shop.model.on("implement", files={"it.txt": "ours\n"}, before=lambda: shop.workspace.commit({"it.txt": "theirs\n"}))
    shop.model.on(
        "implement", "conflicts with its base", run="cp it.txt seen; echo both > it.txt; cat seen; git clean -fq"
    )
    with shop.served("toy", shop.machine()):
        assert shop.solve().code == 0

    assert ("<<<<<<<" in shop.asked()[-1].results[-1], shop.workspace.git("show", "main:it.txt")) == (True, "both")


@pytest.mark.parametrize(("key", "cap"), [("pipeline.issue_cost_cap_usd", 0.2), ("budget.daily_usd", {"openai": 0.2})])
def test_the_callers_caps_hold_on_the_server(shop, key, cap):
    shop.workspace.configure({key: cap})
    shop.model.on("implement", step=run("true", usage=Usage(500, 3000)))
    with shop.served("toy", shop.machine()):
        ran = shop.solve()

    assert (ran.code, key in ran.result["text"]) == (3, True)
    assert 190_000 < spent(shop) <= 200_000


def test_what_was_spent_while_the_caller_was_dead_is_not_offered_again(shop):
    shop.workspace.configure({"pipeline.issue_cost_cap_usd": 0.2})
    shop.model.on("implement", step=run("true", usage=Usage(500, 3000), before=lambda: solving.kill()))
    with shop.served("toy", shop.machine()) as far:
        with shop.workspace.start("solve", "Add it") as solving:
            solving.wait(200)
        eventually(lambda: any(one["last_is_error"] for one in far.http.get("sessions").json()["sessions"]))
        assert shop.solve("1").code == 3

    assert 190_000 < spent(shop) <= 200_000


@pytest.mark.soak
def test_the_proof_of_one_commit_is_never_taken_for_anothers(shop):
    workspace, machine = shop.workspace, shop.machine()
    workspace.configure(
        {"pipeline.verify": [f"sleep 1; {VERIFY}"], "workers.heartbeat_s": 4, "pipeline.default_max_retries": 0}
    )
    with shop.served("verifier", machine) as far:
        with workspace.start("solve", "Add it") as solving:
            eventually(lambda: far.http.get("sessions").json()["sessions"])
            solving.kill()
        eventually(lambda: far.http.get("sessions").json()["sessions"][0]["last_completed_at"])
    workspace.git("checkout", "auto/issue-1")
    workspace.commit({"calc.py": "broken"})
    workspace.git("checkout", "main")
    with workspace.start("solve", "1") as solving, closing(sqlite3.connect(workspace.deile_home / "deile.db")) as store:
        eventually(lambda: store.execute("SELECT 1 FROM fleet_tickets WHERE data ->> 'lost'").fetchall())
        solving.kill()
    with shop.served("verifier", machine, port_of(far)):
        assert shop.solve("1").code == 1

    assert workspace.git("show", "main:calc.py") != "broken"


def test_what_git_cannot_hold_costs_no_other_work(shop):
    play(shop, run(f"{COMMIT}; git init -q scratch; echo loose > loose.txt"))
    with shop.served("toy", shop.machine()):
        assert shop.solve().code == 0

    assert {"first.txt", "loose.txt"} < set(shop.workspace.git("ls-files").split())


@pytest.mark.soak
def test_a_gateways_404_or_a_refusal_drops_no_cost(shop):
    machine = shop.machine()
    play(shop, run(COMMIT, before=lambda: solving.kill()))
    with shop.served("toy", machine) as far:
        with shop.workspace.start("solve", "Add it") as solving:
            solving.wait(200)
        eventually(lambda: far.http.get("sessions").json()["sessions"][0]["last_completed_at"])
    shutil.rmtree(next(shop.workspace.deile_home.glob("pipeline/*/1/implement")))
    with ThreadingHTTPServer(
        ("127.0.0.1", port_of(far)), partial(SimpleHTTPRequestHandler, directory=shop.root / "bin")
    ) as gateway:
        threading.Thread(target=gateway.serve_forever, daemon=True).start()
        assert shop.workspace.deile("workers", "harvest").code == 1
        gateway.shutdown()
    for repos, code in (["github.com/*"], 1), (["*"], 0):
        machine.configure({"worker.repos": repos})
        with shop.served("toy", machine, port_of(far)):
            assert shop.workspace.deile("workers", "harvest").code == code
    shop.check_costs()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_server_that_is_ended_midway_and_comes_back_loses_nothing(shop, how):
    (wait, go), far = held(shop), shop.machine()
    far.configure({"worker.drain_s": 0})
    play(shop, run(COMMIT), run(f"echo loose > loose.txt; {wait}"))
    with shop.served("toy", far) as first, shop.workspace.start("solve", "Add it") as solving:
        eventually(lambda: list(far.deile_home.glob("workers/served/toy/work/*/loose.txt")))
        eventually(lambda: len(far.ledger("charge")) == 2)  # A call that is cut before its booking is only estimated.
        first.send_signal(how)
        assert first.wait(60) == (0 if how == signal.SIGTERM else -how)
        go.touch()
        with shop.served("toy", far, port_of(first)):
            _, told = solving.communicate(timeout=200)

    assert solving.returncode == 0, told
    assert {"first.txt", "loose.txt"} < set(shop.workspace.git("ls-files").split())
    assert "First" in shop.workspace.git("log", "--format=%s")
    assert (len(shop.asked()), len(shop.asked()[-1].results)) == (3, 1)
    shop.check_costs()


@pytest.mark.soak
def test_a_server_that_never_comes_back_leaves_its_commits_and_costs_to_the_fallback(shop):
    shop.workspace.configure({"workers.heartbeat_s": 8, "pipeline.fallback": ["deile"]})
    play(shop, run(COMMIT), run(held(shop)[0]))
    with shop.served("toy", shop.machine()) as far, shop.workspace.start("solve", "Add it") as solving:
        eventually(lambda: fetched(shop) and len(shop.workspace.ledger("charge")) == 3)
        far.kill()
        _, told = solving.communicate(timeout=200)

    assert (solving.returncode, "deile takes over" in told) == (0, True), told
    assert "First" in shop.workspace.git("log", "--format=%s")
    shop.check_costs()


def test_a_caller_that_crashes_finds_its_task_again(shop):
    wait, go = held(shop)
    play(shop, run(COMMIT), run(wait))
    with shop.served("toy", shop.machine()) as far:
        with shop.workspace.start("solve", "Add it") as solving:
            eventually(lambda: len(shop.asked()) == 2)
            solving.kill()
        go.touch()
        assert shop.solve("1").code == 0
        assert len(far.http.get("sessions").json()["sessions"]) == 1
    shop.check_costs()


@pytest.mark.soak
def test_a_task_whose_caller_is_gone_is_stopped_and_its_costs_outlast_the_clean_up(shop):
    shop.workspace.configure({"workers.heartbeat_s": 5})
    play(shop, run(COMMIT, before=lambda: solving.kill()), run(held(shop)[0]))
    with shop.served("toy", shop.machine()) as far:
        with shop.workspace.start("solve", "Add it") as solving:
            solving.wait(200)
        [task] = eventually(
            lambda: [one for one in far.http.get("sessions").json()["sessions"] if one["last_is_error"]]
        )
        assert far.http.delete(f"sessions/{task['task_id']}/cleanup").json()["removed"] == 1
        for _ in range(2):
            assert shop.workspace.deile("workers", "harvest").code == 0

    assert (len(shop.asked()), list(shop.root.glob("far/home/.deile/workers/served/toy/work/*"))) == (2, [])
    shop.check_costs()


def test_replies_that_are_cut_run_nothing_twice_and_lose_no_cost(shop):
    play(shop, run(COMMIT), run("sleep 3; echo loose > loose.txt"))
    with shop.served("toy", shop.machine()) as far, relayed(shop, far, cutting=True) as relay:
        ran = shop.solve()
        tasks = far.http.get("sessions").json()["sessions"]

    assert (ran.code, len(tasks), len(shop.asked())) == (0, 1, 3), ran.stdout[-1500:]
    assert {"offer", "dispatch", "result", "bundle"} <= relay.cut
    assert {"first.txt", "loose.txt"} < set(shop.workspace.git("ls-files").split())
    shop.check_costs()


@pytest.mark.parametrize("fault", ["repository", "token", "home"])
def test_a_server_that_is_set_up_wrongly_says_how(shop, fault):
    far = shop.machine()
    far.configure({"worker.repos": ["github.com/acme/*" if fault == "repository" else "*"]})
    if fault == "home":
        far.env |= {
            "DEILE_HOME": str(shop.workspace.deile_home),
            "DEILE_WORKER_REPOS": "*",
            "DEILE_SANDBOX_MODE": "off",
        }
    with shop.served("toy", far):
        shop.workspace.env["DEILE_WORKER_BEARER_TOKEN"] += "x" * (fault == "token")
        ran = shop.solve()

    words = {"repository": "worker.repos does not list", "token": "rejected DEILE_WORKER_BEARER", "home": "of its own"}
    assert (ran.code, words[fault] in ran.result["text"], shop.asked()) == (2, True, []), ran.result


class Relay:
    """Carries TCP to a server. When `cutting`, every other reply on each route ends in its middle."""

    def __init__(self, port, cutting):
        self.port, self.cutting, self.carried, self.cut, self._turns = port, cutting, 0, set(), {}

    def serve(self, listening):
        with suppress(OSError):
            while True:
                near, far, route = listening.accept()[0], socket.create_connection(("127.0.0.1", self.port)), [None]
                for ends in ((near, far, route, False), (far, near, route, True)):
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
def relayed(shop, server, *, cutting=False):
    relay = Relay(port_of(server), cutting)
    with socket.create_server(("127.0.0.1", 0)) as listening:
        threading.Thread(target=relay.serve, args=(listening,), daemon=True).start()
        shop.workspace.env["DEILE_TOY_WORKER_ENDPOINT"] = f"http://127.0.0.1:{listening.getsockname()[1]}"
        yield relay
