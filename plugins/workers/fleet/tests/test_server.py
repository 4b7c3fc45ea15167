"""The HTTP API of a worker's server, as another program calls it."""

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


def test_a_task_is_run_resumed_shown_and_cleaned_up(project):
    project.server.script(Say("", [call("sh", command="echo x > it.txt")]), Say("Hello."), Say("Again."))
    with project.serving("toy", project.new_machine()) as remote:
        first = send(remote, cli_model="openai/gpt-5.4-mini", headers={"X-Idempotency-Key": "k"}).json()
        task, tokens = first["task_id"], first["usage"]["tokens_by_model"]["gpt-5.4-mini"]
        assert (first["ok"], first["result"], first["returncode"], len(task)) == (True, "Hello.", 0, 16)
        assert (tokens["in"], first["total_cost_usd"] > 0) == (
            sum(r.billed.input_tokens for r in project.server.requests),
            True,
        )
        again = send(remote, headers={"X-Idempotency-Key": "k"}).json()
        assert (again["task_id"], again["status"], len(project.server.requests)) == (task, "already_dispatched", 2)

        assert remote.http.get(f"progress/{task}").json()["progress_lines"] == ["sh echo x > it.txt"]
        assert remote.http.get(f"sessions/{task}/chat").json()["turns"][-1] == {
            "role": "assistant",
            "content": "Hello.",
        }
        assert remote.http.get(f"sessions/{task}/command").json()["brief"] == "Say hello"
        assert remote.http.get(f"sessions/{task}/stdout").json()["stdout"].endswith("Hello.")
        info = remote.http.get(f"dispatches/{task}/resume-info").json()
        assert (info["session_id"], info["workdir_exists"], info["claude_alive"]) == (first["session_id"], True, False)

        assert code_of(send(remote, prev_task_id=task, resume_session_id="other")) == (409, "RESUME_SESSION_MISMATCH")
        assert code_of(send(remote, prev_task_id="0" * 16)) == (404, "RESUME_META_MISSING")
        second = send(remote, "Once more", prev_task_id=task).json()
        assert (second["attempt"], second["session_id"], "Hello." in str(project.server.requests[-1].body)) == (
            2,
            first["session_id"],
            True,
        )

        assert remote.http.get("models").json()["models"][0]["id"] == "openai:gpt-5.5"
        assert remote.http.get("auth/status").json()["profiles"] == ["openai key"]
        assert (remote.http.post("cleanup").json()["removed"], remote.http.get("pod-status").json()["running"]) == (
            0,
            0,
        )


def test_invalid_and_forbidden_requests_are_refused(project):
    remote = project.new_machine()
    remote.configure({"worker.repos": ["github.com/acme/*"]})
    project.server.script(Fail(402, "Insufficient credits"))
    with project.serving("toy", remote) as serving:
        assert httpx.get(f"{serving.url}/v1/health").json()["ok"]
        assert [httpx.get(f"{serving.url}/v1/{path}").status_code for path in ("models", "sessions", "result/1")] == [
            401
        ] * 3
        for body in (
            b"",
            b"[]",
            b'{"brief": "x"}',
            b'{"brief": "x", "channel_id": "c", "task_id": "../../x"}',
            b"[" * 10**6,
        ):
            assert code_of(serving.http.post("dispatch", content=body)) == (400, "BAD_REQUEST")
        assert serving.http.post("dispatch", content=b" " * 4_000_001).status_code == 413
        assert code_of(serving.http.get("result/nothing")) == (404, "NOT_FOUND")
        assert code_of(serving.http.put(f"code/{'0' * 40}?repo=github.com/acme/x", content=b"junk")) == (
            400,
            "BAD_REQUEST",
        )
        refused = [
            send(serving, resume={"repo": "github.com/other/x"}),
            send(serving, code={"repo": "github.com/other/x", "snapshot": "0" * 40}),
            serving.http.post("code/offer", json={"repo": "github.com/other/x", "commits": []}),
            serving.http.put(f"code/{'0' * 40}?repo=github.com/other/x"),
        ]
        assert {*map(code_of, refused)} == {(403, "REPO_NOT_ALLOWED")}
        assert code_of(send(serving, code={"repo": "github.com/acme/x", "snapshot": "0" * 40})) == (
            200,
            "REPO_SETUP_FAILED",
        )
        assert code_of(send(serving)) == (200, "INSUFFICIENT_CREDIT")


def test_limits_a_kill_a_timeout_and_a_drain(project):
    remote = project.new_machine()
    go = threading.Event()
    remote.configure({"worker.max_dispatches": 2, "worker.drain_s": 200})
    project.server.script(Say("Late.", before=lambda: go.wait(200), repeat=True))
    with project.serving("deile", remote) as serving:
        assert send(serving, timeout_s=0.5, channel="late").status_code == 504
        one, two = (send(serving, channel=name, wait_for_result=False) for name in ("one", "two"))
        assert (one.status_code, one.json()["status"], len(one.json()["task_id"])) == (202, "running", 12)
        assert send(serving).json()["error"]["code"] == "duplicate_in_flight"
        assert code_of(send(serving, channel="three")) == (409, "CONCURRENT_DISPATCH_BLOCKED")
        assert code_of(serving.http.post(f"sessions/{two.json()['task_id']}/kill")) == (200, "INTERRUPTED")

        serving.send_signal(signal.SIGTERM)
        eventually(lambda: serving.http.get("health").status_code == 503)
        assert code_of(send(serving, channel="three")) == (503, "SHUTTING_DOWN")
        go.set()
        assert (
            eventually(lambda: serving.http.get(f"result/{one.json()['task_id']}?wait=9").json()["summary"]) == "Late."
        )
        assert serving.wait(60) == 0


@pytest.mark.parametrize(("token", "words"), [("", "Set DEILE_WORKER_BEARER_TOKEN"), ("short", "16 or more")])
def test_a_server_does_not_start_without_a_token(project, token, words):
    remote = project.new_machine()
    remote.env["DEILE_WORKER_BEARER_TOKEN"] = token
    ran = remote.deile("worker", "serve", "deile", "--port", "0")

    assert (ran.code, words in ran.stderr) == (2, True)


def test_the_agent_hands_a_task_to_the_remote_worker_and_pays_for_it(project):
    project.server.script(Say("Forty-two.", repeat=True))
    with project.serving("deile", project.new_machine()):
        waited, sent = project.workspace.use_tools(
            call("dispatch_deile_task", brief="What is it?", channel_id="a"),
            call("dispatch_deile_task", brief="And now?", channel_id="b", wait_for_result=False),
        )
        assert (waited["text"], sent["text"].startswith("Started task")) == ("Forty-two.", True)
        eventually(lambda: project.workspace.deile("workers", "harvest", "--json").result["open_tasks"] == 0)

    assert len([charge for charge in project.workspace.ledger("charge") if charge["provider"] == "openai"]) == 2


def test_a_workers_own_variables_override_the_general_ones(project):
    new_machine = project.new_machine()
    new_machine.env |= {
        "DEILE_TOY_WORKER_AUTH_TOKEN": new_machine.env["DEILE_WORKER_BEARER_TOKEN"],
        "DEILE_WORKER_BEARER_TOKEN": "x" * 20,
    }
    new_machine.env |= {
        "DEILE_WORKER_ROOT": str(project.root / "all"),
        "DEILE_CLI_WORKER_ROOT": str(project.root / "clis"),
    }
    with project.serving("toy", new_machine) as remote:
        assert remote.http.get("pod-status").status_code == 200

    assert ((project.root / "clis" / "toy").is_dir(), (project.root / "all").exists()) == (True, False)


def test_sub_agents_work_on_the_remote_worker_and_the_parent_pays(project):
    project.workspace.configure({"subagent.runner": "worker"})
    subtasks = [{"description": name, "prompt": name, "persona": name} for name in ("developer", "reviewer")]
    dispatch = call("dispatch_parallel_subagents", subtasks=subtasks)
    assert "No remote worker is set up" in project.workspace.use_tools(dispatch)[0]["text"]
    for name in ("developer", "reviewer"):
        project.server.script(
            Say("", [call("bash_execute", command=f"touch {name}")], when=name), Say("Tried.", when=name)
        )
    with project.serving("deile", project.new_machine()):
        assert "needs approval" in project.workspace.use_tools(dispatch, yes=False)[0]["text"]
        project.server.script(Say("", [dispatch], when="Split"), Say("Done.", when="Split"))
        ran = project.workspace.deile("--yes", "--json", "Split it")

    assert project.workspace.git("status", "--short") == "?? developer"
    assert sum("the-servers-key" in str(request.headers) for request in project.server.requests) == 4
    assert ran.result["cost_usd"] == sum(charge["micros"] for charge in project.workspace.ledger("charge")) / 1e6
    assert len([charge for charge in project.workspace.ledger("charge") if charge["provider"] == "openai"]) == 6
