"""Nothing costs more than its cap, and what is recorded is what was billed."""

import hashlib
import signal
import sqlite3
import threading
from contextlib import closing
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from deile.api import Usage
from deile.testing import Fail, Say, call

ENDLESS = Say("word " * 600, [call("list_files")], repeat=True)
PRICES = {"a": ("2", "8", "0.2"), "b": ("0.37", "1.11", "0.037")}


@pytest.fixture(autouse=True)
def priced(workspace):
    catalog = {
        f"openai:{name}": dict(zip(("input", "output", "cached"), row, strict=True)) for name, row in PRICES.items()
    }
    workspace.configure({"model.catalog": catalog, "model.preferred": "openai:a", "loop_guard.disabled": True})


def billed(server):
    """In micro-dollars, by the server's own count."""
    total = 0
    for request in server.requests:
        if usage := request.billed:
            counts = (usage.input_tokens - usage.cached_tokens, usage.output_tokens, usage.cached_tokens)
            total += round(sum(Decimal(price) * n for price, n in zip(PRICES[request.model], counts, strict=True)))
    return total


def recorded(workspace):
    return sum(charge["micros"] for charge in workspace.ledger("charge"))


def test_cached_tokens_are_charged_once(workspace, server):
    server.script(Say("Hi.", usage=Usage(10_000, 0, 8_000)))

    assert workspace.deile("--json", "Say hi").result["cost_usd"] == 0.0056


def test_the_ledger_equals_the_servers_count_after_retries_fallback_and_caching(workspace, server):
    workspace.configure({"model.fallbacks": ["openai:b"]})
    server.script(
        Fail(429),
        Say("", [call("list_files")], usage=Usage(1_531, 77)),
        Fail(500),
        Say("", [call("list_files")], usage=Usage(1_777, 41, 1_408)),
        Fail(503, model="a", repeat=True),
        Say("", [call("list_files")], usage=Usage(1_913, 53)),
        Say("Done.", usage=Usage(2_111, 9, 1_792)),
    )
    ran = workspace.deile("--json", "Work on")

    assert (ran.code, {request.model for request in server.requests}) == (0, {"a", "b"})
    assert recorded(workspace) == billed(server) == round(ran.result["cost_usd"] * 1e6)


def test_a_model_that_never_stops_ends_at_or_below_the_cap(workspace, server):
    server.script(ENDLESS)
    ran = workspace.deile("--json", "--max-cost", "0.2", "Go on for ever")

    assert (ran.code, ran.result["status"]) == (3, "limit")
    assert 150_000 < billed(server) == recorded(workspace) <= 200_000
    assert any("cap (--max-cost) is spent" in event.get("text", "") for event in ran.events)


def test_one_long_reply_is_bounded_by_what_is_left(workspace, server):
    server.script(Say("word " * 100_000))

    assert workspace.deile("--max-cost", "0.05", "Write a book").code == 3
    assert 0 < billed(server) <= 50_000


def test_eight_processes_cannot_pass_a_daily_cap_together(workspace, server):
    assert workspace.deile("model", "budget", "openai.day", "1").code == 0
    workspace.configure({"model.max_output_tokens": 2000})
    together = threading.Barrier(8, timeout=200)
    server.script(*[Say("", [call("list_files")], before=together.wait)] * 8, ENDLESS)
    started = [workspace.start("Go on for ever") for _ in range(8)]
    errors = [process.communicate()[1] for process in started]

    assert [process.returncode for process in started] == [3] * 8
    assert all("budget.daily_usd.openai" in error for error in errors)
    assert 900_000 < billed(server) == recorded(workspace) <= 1_000_000
    shown = {row["scope"]: row["spent_usd"] for row in workspace.deile("model", "budget", "--json").result["caps"]}
    assert shown["openai.day"] == shown["openai.month"] == billed(server) / 1e6


@pytest.mark.parametrize("cap", [{"budget.session_usd": 0.05}, {"budget.monthly_usd": {"openai": 0.05}}])
def test_a_cap_outlasts_the_process_and_policy_allow_only_warns(workspace, server, cap):
    workspace.configure(cap)
    server.script(Say("Hi.", usage=Usage(24_000, 100), repeat=True))
    assert workspace.deile("Say hi").code == 0
    assert (workspace.deile("--continue", "Once more").code, len(server.requests)) == (3, 1)

    workspace.configure({"budget.policy": "allow"})
    ran = workspace.deile("--continue", "Once more")
    assert (ran.code, "of the $0.05 cap" in ran.stderr) == (0, True)


def test_a_cap_under_a_mistyped_provider_draws_a_warning(workspace, server):
    workspace.configure({"budget.daily_usd": {"opnai": 0}})
    server.script(Say("Hi."))
    said = workspace.deile("Say hi").stderr

    assert ("budget.daily_usd.opnai has no effect" in said, "'openai'" in said) == (True, True), said


@pytest.mark.parametrize("fault", ["cut", "reset", "error", "hang", "no_usage"])
def test_calls_without_a_final_count_cannot_pass_the_cap(workspace, server, fault):
    """The model reasons unseen for as long as it is allowed to, and the service bills that."""
    timeout_s = 0.3 if fault == "hang" else 600
    workspace.configure({"model.max_output_tokens": 4000, "model.max_retries": 20, "model.timeout_s": timeout_s})
    server.script(Say("So", [call("list_files")], usage=Usage(1000, 4000), fault=fault, repeat=True))
    ran = workspace.deile("--max-cost", "0.15", "Think it over")

    assert (ran.code, ran.stderr.count("gave no final token count")) == (3, 1)
    assert billed(server) <= recorded(workspace) <= 150_000
    assert workspace.ledger("charge")[0]["estimated"]


@pytest.mark.parametrize("how", ["interrupt", "pause"])
def test_a_reply_that_the_user_stops_ends_and_counts_what_could_have_been_billed(workspace, server, how):
    reached = threading.Event()
    server.script(Say("Thinking", usage=Usage(1000, 32_000), fault="hang", before=reached.set))
    with workspace.start("Take your time") as process:
        assert reached.wait(120)
        if how == "pause":
            workspace.deile("pause")
        else:
            process.send_signal(signal.SIGINT)
        process.communicate(timeout=120)

    assert process.returncode == {"interrupt": 130, "pause": 3}[how]
    assert recorded(workspace) >= billed(server) > 0


@pytest.mark.parametrize(
    ("model", "variable"),
    [("openai:a", "OPENAI_BASE_URL"), ("anthropic:a", "ANTHROPIC_BASE_URL"), ("gemini:a", "GOOGLE_GEMINI_BASE_URL")],
)
def test_a_connection_lost_before_any_answer_counts_and_one_never_made_does_not(workspace, model, variable):
    class HangUp(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))

    workspace.configure({"model.max_retries": 0})
    with HTTPServer(("127.0.0.1", 0), HangUp) as http:
        workspace.env[variable] = f"http://127.0.0.1:{http.server_port}"
        threading.Thread(target=http.handle_request, daemon=True).start()
        assert workspace.deile("--model", model, "Say hi").code == 1
    assert workspace.deile("--model", model, "Say hi").code == 1

    assert [(charge["estimated"], charge["micros"] > 0) for charge in workspace.ledger("charge")] == [(True, True)]


def test_a_gateways_timeout_counts_and_a_refusal_does_not(workspace, server):
    server.script(Fail(503), Fail(504), Say("Hi."))
    workspace.deile("Say hi")

    assert [charge["estimated"] for charge in workspace.ledger("charge")] == [True, False]


def test_a_count_that_is_missing_or_negative_is_estimated(workspace, server):
    server.script(Say("", [call("list_files")], usage=Usage(0, 500)), Say("Hi.", usage=Usage(-1, -1)))
    workspace.deile("Say hi")
    charges = workspace.ledger("charge")

    assert [(charge["estimated"], charge["usage"]["input_tokens"] > 100) for charge in charges] == [(True, True)] * 2
    assert charges[0]["usage"]["output_tokens"] == 500


def test_a_call_that_waits_for_anothers_hold_says_so(workspace, server):
    workspace.configure({"budget.daily_usd": {"openai": 0.1}})
    reached = threading.Event()
    server.script(Say("Thinking", fault="hang", before=reached.set))
    with workspace.start("Take your time") as first:
        assert reached.wait(120)
        with workspace.start("Say hi") as second:
            said = second.stderr.readline()
            first.kill()
            second.communicate()

    assert "Waiting for other calls" in said
    assert (second.returncode, len(server.requests)) == (3, 1)


def test_the_call_of_a_killed_process_is_recorded_at_its_worst(workspace, server):
    reached = threading.Event()
    server.script(Say("Thinking", fault="hang", before=reached.set), Say("Hi."))
    with workspace.start("Take your time") as first:
        assert reached.wait(120)
        first.kill()
    with closing(sqlite3.connect(workspace.deile_home / "deile.db")) as store:
        [[owner]] = store.execute("SELECT owner FROM holds")
    lock_file = workspace.deile_home / "leases" / hashlib.sha256(owner.encode()).hexdigest()[:32]
    assert lock_file.exists()
    workspace.deile("Say hi")

    assert [charge["estimated"] for charge in workspace.ledger("charge")] == [True, False]
    assert recorded(workspace) > billed(server)
    assert not lock_file.exists()
