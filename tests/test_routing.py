"""Choosing a model, retrying, falling back, and effort."""

import threading

import pytest

from deile.api import ProviderError
from deile.testing import Fail, Say, call


@pytest.fixture
def two_providers(workspace, server):
    """Tier 2 holds a model of each, and the second is cheaper."""
    workspace.configure(
        {
            "model.catalog": {
                **{f"openai:{name}": {"tier": 1} for name in ("gpt-5.4", "gpt-5.4-mini", "gpt-5.4-nano")},
                "openai:dear": {"tier": 2, "input": 5, "output": 20},
                "groq:cheap": {"tier": 2, "input": 1, "output": 2},
            }
        }
    )
    workspace.env |= {"GROQ_API_KEY": "groq-key", "GROQ_BASE_URL": f"{server.url}/v1"}


def models(server):
    return [request.model for request in server.requests]


def test_passing_failures_are_retried_after_the_wait_that_the_service_names(workspace, server):
    server.script(
        Fail(429, "Slow down", headers={"Retry-After": "0.3"}), Fail(529), Say("Half", fault="cut"), Say("Whole")
    )
    ran = workspace.deile("Say it")

    assert (ran.code, ran.stdout, len(server.requests)) == (0, "Whole\n", 4)
    assert "Trying again in 0.3 s" in ran.stderr


@pytest.mark.parametrize(
    ("failure", "tries", "remedy"),
    [
        (Fail(401, repeat=True), 1, "Check OPENAI_API_KEY"),
        (Fail(429, "You exceeded your quota", "insufficient_quota", repeat=True), 1, "no credit left"),
        (Fail(429, headers={"Retry-After": "3600"}, repeat=True), 1, "try again in 3600 s"),
        (Fail(400, "maximum context length is 8192", repeat=True), 1, "does not fit"),
        (Fail(500, repeat=True), 4, "Try again later"),
    ],
)
def test_a_named_model_is_never_swapped_and_each_failure_has_its_remedy(workspace, server, failure, tries, remedy):
    server.script(failure)
    ran = workspace.deile("--model", "openai:gpt-5.4", "Say it")

    assert (ran.code, models(server)) == (1, ["gpt-5.4"] * tries)
    assert remedy in ran.stderr


@pytest.mark.parametrize(
    ("status", "message", "failure"),
    [
        (400, "You have reached your specified API usage limits. You will regain access on 2027-01-01.", "credit"),
        (400, "input length and `max_tokens` exceed context limit: 178902 + 32000 > 200000", "overflow"),
        (403, 'openai/gpt-5 requires moderation on OpenAI. Your input was flagged for "violence".', "refusal"),
        (403, "Key limit exceeded", "credit"),
        (403, "Project `p` does not have access to model `gpt-5.5`", "model"),
        (403, "Your API key was reported as leaked", "auth"),
    ],
)
def test_the_words_of_an_error_tell_what_its_status_does_not(status, message, failure):
    assert ProviderError.from_http(status, message).failure == failure


def test_a_flagged_prompt_is_not_taken_to_another_model(workspace, server):
    server.script(Fail(403, "It requires moderation on Azure. Your input was flagged", repeat=True))
    ran = workspace.deile("Say it")

    assert (ran.code, len(server.requests), "API_KEY" in ran.stderr) == (1, 1, False)


def test_an_output_limit_that_the_service_names_is_kept_to_and_any_other_has_its_remedy(workspace, server):
    server.script(
        Fail(400, "max_tokens is too large: 32000. This model supports at most 16384 completion tokens"),
        Fail(400, "`max_tokens` must be less than or equal to `8192`, which is less than the `context_window`"),
        Fail(400, "max_tokens: 8192 > 4096, which is the maximum allowed number of output tokens"),
        Fail(400, "Invalid max_tokens value, the valid range of max_tokens is [1, 2048]"),
        Say("", [call("list_files")]),
        Fail(400, "max_tokens is out of range"),
    )
    workspace.configure({"model.catalog": {"openai:small": {"input": 1, "output": 4}}})
    ran = workspace.deile("--model", "openai:small", "Say it")

    assert [request.max_output for request in server.requests] == [32_000, 16_384, 8_192, 4_096, 2_048, 2_048]
    assert (ran.code, '{"openai:small": {"max_output"' in ran.stderr) == (1, True)


def test_an_empty_reply_to_a_question_is_a_failure(workspace, server):
    server.script(Say("", repeat=True))
    ran = workspace.deile("--model", "openai:gpt-5.4", "Say it")

    assert (ran.code, len(server.requests), "the reply was empty" in ran.stderr) == (1, 4, True)


def test_after_an_outage_of_every_model_the_session_is_still_with_its_own(workspace, server, terminal):
    server.script(Fail(404, when="First", repeat=True), Say("Back again."))
    repl = terminal()
    repl.type("First question")
    repl.until("gpt-5.4-nano failed")
    repl.type("Second question")
    repl.until("Back again.")
    repl.type("/exit")

    assert models(server) == ["gpt-5.4", "gpt-5.4-mini", "gpt-5.4-nano", "gpt-5.4"]


def test_a_named_model_falls_back_to_the_ones_that_the_user_lists(workspace, server):
    workspace.configure({"model.fallbacks": ["openai:gpt-5.4-nano"]})
    server.script(Fail(404, "No such model", model="gpt-5.5"), Say("Here."))

    assert workspace.deile("--model", "openai:gpt-5.5", "Say it").code == 0
    assert models(server) == ["gpt-5.5", "gpt-5.4-nano"]


def test_routing_falls_down_the_tier_says_so_and_then_stays(workspace, server, two_providers):
    server.script(
        Fail(401, model="dear"), Fail(404, model="cheap"), Say("", [call("list_files")]), Say("A.", repeat=True)
    )
    ran = workspace.deile("Say it")
    workspace.deile("--continue", "And again")

    assert models(server) == ["dear", "cheap", *["openai/gpt-oss-120b"] * 3]
    assert "Switching to groq:cheap" in ran.stderr
    assert "(HTTP 404). Switching" in ran.stderr
    assert [request.headers["authorization"] for request in server.requests[:2]] == ["Bearer x", "Bearer groq-key"]


def test_a_provider_that_keeps_failing_gives_way_to_a_healthy_one(workspace, server, two_providers):
    workspace.configure({"model.tier": 1})
    server.script(Say("Here.", model="cheap"), Fail(503, repeat=True))

    assert workspace.deile("Say it").code == 0
    assert models(server) == ["gpt-5.5"] * 4 + ["cheap"]


@pytest.mark.parametrize(
    ("strategy", "chosen"),
    [("task_optimized", ["dear"] * 2), ("cost_optimized", ["cheap"] * 2), ("round_robin", ["dear", "cheap"])],
)
def test_a_strategy_chooses_for_each_new_session(workspace, server, two_providers, strategy, chosen):
    server.script(Say("Here.", repeat=True))
    assert workspace.deile("model", "strategy", strategy).code == 0
    assert f"no model is named, so model.strategy = {strategy} chose it" in workspace.deile("model").stdout
    for _ in chosen:
        workspace.deile("Say it")

    assert models(server) == chosen


def test_least_busy_sees_the_calls_of_other_processes(workspace, server, two_providers):
    workspace.configure({"model.strategy": "least_busy"})
    reached = threading.Event()
    server.script(Say("Busy", fault="hang", before=reached.set), Say("Here."))
    with workspace.start("Take your time") as first:
        assert reached.wait(120)
        workspace.deile("Say it")
        first.kill()

    assert models(server) == ["dear", "cheap"]


def test_effort_is_forced_then_the_sessions_then_global_and_the_ledger_has_the_native_one(workspace, server):
    workspace.configure({"model.reasoning_effort": "low"})
    server.script(Say("Here.", repeat=True))
    workspace.deile("A new session")
    workspace.deile("reasoning", "high")
    workspace.deile("--continue", "--effort", "ultracode", "--model", "openai:gpt-5.5", "Forced now")
    workspace.deile("--continue", "The session keeps its own level, and the model that was named")
    workspace.deile("Another session")

    assert [request.effort for request in server.requests] == ["low", "xhigh", "high", "low"]
    assert [charge["effort"] for charge in workspace.ledger("charge")] == ["low", "xhigh", "high", "low"]
    assert models(server) == ["gpt-5.4", "gpt-5.5", "gpt-5.5", "gpt-5.4"]


def test_an_effort_that_the_service_refuses_does_not_fail_the_turn(workspace, server):
    server.script(Fail(400, "Unsupported value for reasoning_effort"), Say("Here."))

    assert workspace.deile("--effort", "high", "Say it").code == 0
    assert [request.effort for request in server.requests] == ["high", None]


def test_the_model_commands_show_and_save_choices_without_a_call(workspace, server):
    listed = {row["model"]: row for row in workspace.deile("--model-list", "--json").result["models"]}
    assert (listed["openai:gpt-5.4"]["active"], listed["openai:gpt-5.4"]["price"]["input"] > 0) == (True, True)

    assert workspace.deile("model", "use", "anthropic:claude-opus-4-8").code == 2
    workspace.deile("model", "use", "gpt-5.5")
    assert workspace.deile("--model-current", "--json").result["model"] == "openai:gpt-5.5"
    workspace.deile("model", "use", "auto")
    assert workspace.deile("model", "current", "--json").result["model"] == "openai:gpt-5.4"
    assert server.requests == []
