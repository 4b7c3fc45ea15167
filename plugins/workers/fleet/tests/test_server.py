"""A worker's server, as another program calls it."""

import signal
import threading

import httpx
import pytest
from team import eventually

from deile.testing import Fail, Say, call


def send(server, brief="Say hello", channel="one", headers=None, **fields):
    return server.http.post("dispatch", json={"brief": brief, "channel_id": channel, **fields}, headers=headers)


def code_of(reply):
    return reply.status_code, reply.json()["error_code"]


def test_a_task_is_run_resumed_shown_and_cleaned_up(shop):
    shop.server.script(Say("", [call("sh", command="echo x > it.txt")]), Say("Hello."), Say("Again."))
    with shop.served("toy", shop.machine()) as far:
        first = send(far, cli_model="openai/gpt-5.4-mini", headers={"X-Idempotency-Key": "k"}).json()
        task, tokens = first["task_id"], first["usage"]["tokens_by_model"]["gpt-5.4-mini"]
        assert (first["ok"], first["result"], first["returncode"], len(task)) == (True, "Hello.", 0, 16)
        assert (tokens["in"], first["total_cost_usd"] > 0) == (
            sum(r.billed.input_tokens for r in shop.server.requests),
            True,
        )
        again = send(far, headers={"X-Idempotency-Key": "k"}).json()
        assert (again["task_id"], again["status"], len(shop.server.requests)) == (task, "already_dispatched", 2)

        assert far.http.get(f"progress/{task}").json()["progress_lines"] == ["sh echo x > it.txt"]
        assert far.http.get(f"sessions/{task}/chat").json()["turns"][-1] == {"role": "assistant", "content": "Hello."}
        assert far.http.get(f"sessions/{task}/command").json()["brief"] == "Say hello"
        assert far.http.get(f"sessions/{task}/stdout").json()["stdout"].endswith("Hello.")
        info = far.http.get(f"dispatches/{task}/resume-info").json()
        assert (info["session_id"], info["workdir_exists"], info["claude_alive"]) == (first["session_id"], True, False)

        assert code_of(send(far, prev_task_id=task, resume_session_id="other")) == (409, "RESUME_SESSION_MISMATCH")
        assert code_of(send(far, prev_task_id="0" * 16)) == (404, "RESUME_META_MISSING")
        second = send(far, "Once more", prev_task_id=task).json()
        assert (second["attempt"], second["session_id"], "Hello." in str(shop.server.requests[-1].body)) == (
            2,
            first["session_id"],
            True,
        )

        assert far.http.get("models").json()["models"][0]["id"] == "openai:gpt-5.5"
        assert far.http.get("auth/status").json()["profiles"] == ["openai key"]
        assert code_of(far.http.post("auth/start")) == (410, "LOGIN_BY_TOKEN")
        assert (far.http.post("cleanup").json()["removed"], far.http.get("pod-status").json()["running"]) == (0, 0)


def test_what_is_refused(shop):
    far = shop.machine()
    far.configure({"worker.repos": ["github.com/acme/*"]})
    shop.server.script(Fail(402, "Insufficient credits"))
    with shop.served("toy", far) as served:
        assert httpx.get(f"{served.url}/v1/health").json()["ok"]
        assert [httpx.get(f"{served.url}/v1/{path}").status_code for path in ("models", "sessions", "result/1")] == [
            401
        ] * 3
        for body in (
            b"",
            b"[]",
            b'{"brief": "x"}',
            b'{"brief": "x", "channel_id": "c", "task_id": "../../x"}',
            b"[" * 10**6,
        ):
            assert code_of(served.http.post("dispatch", content=body)) == (400, "BAD_REQUEST")
        assert served.http.post("dispatch", content=b" " * 4_000_001).status_code == 413
        assert code_of(served.http.get("result/nothing")) == (404, "NOT_FOUND")
        assert code_of(served.http.put(f"code/{'0' * 40}?repo=github.com/acme/x", content=b"junk")) == (
            400,
            "BAD_REQUEST",
        )
        refused = [
            send(served, resume={"repo": "github.com/other/x"}),
            send(served, code={"repo": "github.com/other/x", "snapshot": "0" * 40}),
            served.http.post("code/offer", json={"repo": "github.com/other/x", "commits": []}),
            served.http.put(f"code/{'0' * 40}?repo=github.com/other/x"),
        ]
        assert {*map(code_of, refused)} == {(403, "REPO_NOT_ALLOWED")}
        assert code_of(send(served, code={"repo": "github.com/acme/x", "snapshot": "0" * 40})) == (
            200,
            "REPO_SETUP_FAILED",
        )
        assert code_of(send(served)) == (200, "INSUFFICIENT_CREDIT")


def test_limits_a_kill_a_timeout_and_a_drain(shop):
    far, go = shop.machine(), threading.Event()
    far.configure({"worker.max_dispatches": 2, "worker.drain_s": 200})
    shop.server.script(Say("Late.", before=lambda: go.wait(200), repeat=True))
    with shop.served("deile", far) as served:
        assert send(served, timeout_s=0.5, channel="late").status_code == 504
        one, two = (send(served, channel=name, wait_for_result=False) for name in ("one", "two"))
        assert (one.status_code, one.json()["status"], len(one.json()["task_id"])) == (202, "running", 12)
        assert send(served).json()["error"]["code"] == "duplicate_in_flight"
        assert code_of(send(served, channel="three")) == (409, "CONCURRENT_DISPATCH_BLOCKED")
        assert code_of(served.http.post(f"sessions/{two.json()['task_id']}/kill")) == (200, "INTERRUPTED")

        served.send_signal(signal.SIGTERM)
        eventually(lambda: served.http.get("health").status_code == 503)
        assert code_of(send(served, channel="three")) == (503, "SHUTTING_DOWN")
        go.set()
        assert (
            eventually(lambda: served.http.get(f"result/{one.json()['task_id']}?wait=9").json()["summary"]) == "Late."
        )
        assert served.wait(60) == 0


@pytest.mark.parametrize(("token", "words"), [("", "Set DEILE_WORKER_BEARER_TOKEN"), ("short", "16 or more")])
def test_it_does_not_start_without_a_token(shop, token, words):
    (far := shop.machine()).env["DEILE_WORKER_BEARER_TOKEN"] = token
    ran = far.deile("worker", "serve", "deile", "--port", "0")

    assert (ran.code, words in ran.stderr) == (2, True)


def test_the_agent_hands_a_task_to_the_remote_worker_and_pays_for_it(shop):
    shop.server.script(Say("Forty-two.", repeat=True))
    with shop.served("deile", shop.machine()):
        waited, sent = shop.workspace.use_tools(
            call("dispatch_deile_task", brief="What is it?", channel_id="a"),
            call("dispatch_deile_task", brief="And now?", channel_id="b", wait_for_result=False),
        )
        assert (waited["text"], sent["text"].startswith("It runs as task")) == ("Forty-two.", True)
        eventually(lambda: shop.workspace.deile("workers", "harvest", "--json").result["open_tasks"] == 0)

    assert len([charge for charge in shop.workspace.ledger("charge") if charge["provider"] == "openai"]) == 2


def test_a_kinds_own_variables_beat_the_general_ones(shop):
    machine = shop.machine()
    machine.env |= {
        "DEILE_TOY_WORKER_AUTH_TOKEN": machine.env["DEILE_WORKER_BEARER_TOKEN"],
        "DEILE_WORKER_BEARER_TOKEN": "x" * 20,
    }
    machine.env |= {"DEILE_WORKER_ROOT": str(shop.root / "all"), "DEILE_CLI_WORKER_ROOT": str(shop.root / "clis")}
    with shop.served("toy", machine) as far:
        assert far.http.get("pod-status").status_code == 200

    assert ((shop.root / "clis" / "toy").is_dir(), (shop.root / "all").exists()) == (True, False)


def test_sub_agents_work_on_the_remote_worker_and_the_parent_pays(shop):
    shop.workspace.configure({"subagent.runner": "worker"})
    subtasks = [{"description": name, "prompt": name, "persona": name} for name in ("developer", "reviewer")]
    dispatch = call("dispatch_parallel_subagents", subtasks=subtasks)
    assert "No remote worker is set up" in shop.workspace.use_tools(dispatch)[0]["text"]
    for name in ("developer", "reviewer"):
        shop.server.script(
            Say("", [call("bash_execute", command=f"touch {name}")], when=name), Say("Tried.", when=name)
        )
    with shop.served("deile", shop.machine()):
        assert "needs approval" in shop.workspace.use_tools(dispatch, yes=False)[0]["text"]
        shop.server.script(Say("", [dispatch], when="Split"), Say("Done.", when="Split"))
        ran = shop.workspace.deile("--yes", "--json", "Split it")

    assert shop.workspace.git("status", "--short") == "?? developer"
    assert sum("the-servers-key" in str(request.headers) for request in shop.server.requests) == 4
    assert ran.result["cost_usd"] == sum(charge["micros"] for charge in shop.workspace.ledger("charge")) / 1e6
    assert len([charge for charge in shop.workspace.ledger("charge") if charge["provider"] == "openai"]) == 6
