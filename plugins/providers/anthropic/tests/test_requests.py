import json
from dataclasses import replace

import pytest

from deile.api import AssistantMessage, Native, ToolCall, ToolResult, UserMessage
from deile.internal import REDACTION_MARK
from deile.testing import Say, call
from deile_plugin_anthropic import deile_providers
from deile_plugin_anthropic.tap import MessagesTap

QUESTION = UserMessage("What time is it?")
FOREIGN = [AssistantMessage("", (ToolCall("other_1", "clock", "{}"),)), ToolResult("other_1", "clock", "noon")]


def answered(message):
    return [message, *(ToolResult(made.id, made.name, "noon") for made in message.calls)]


def kinds(message):
    return [block["type"] for block in message["content"]]


@pytest.mark.parametrize(
    ("model", "sent"),
    [
        ("claude-haiku-4-5", ["none", "2000", "6000", "12000", "20000", "28000"]),
        ("claude-opus-4-5-20251101", ["none", "2000", "6000", "12000", "20000", "28000"]),
        ("claude-sonnet-4-20250514", ["none", "2000", "6000", "12000", "20000", "28000"]),
        ("claude-sonnet-4-6", ["none", "low", "medium", "high", "max"]),
        ("claude-opus-4-8", ["none", "low", "medium", "high", "xhigh", "max"]),
        ("claude-opus-5-6", ["low", "medium", "high", "xhigh", "max"]),
        ("claude-3-5-haiku-20241022", []),
        ("a-local-model", []),
    ],
)
def test_each_generation_is_offered_only_the_efforts_that_it_takes(server, provider, ask, model, sent):
    server.script(Say("Noon.", repeat=True))
    for effort in [None, *provider().efforts(model)]:
        assert ask(model, QUESTION, effort=effort, max_output=32_000).reply.message.text == "Noon."
    assert [request.effort for request in server.requests] == [None, *sent]


@pytest.mark.parametrize(("bound", "sent"), [(8_000, "7000"), (1_200, "1050"), (1_024, "none"), (64, "none")])
def test_a_thinking_budget_shrinks_to_fit_the_output_limit(server, ask, bound, sent):
    server.script(Say("Noon."))
    assert ask("claude-haiku-4-5", QUESTION, effort="max", max_output=bound).reply
    assert (server.requests[0].effort, server.requests[0].max_output) == (sent, bound)


def test_thinking_on_a_budget_waits_for_the_end_of_another_models_tool_loop(server, ask):
    server.script(Say("Noon.", repeat=True))
    ask("claude-haiku-4-5", QUESTION, *FOREIGN, effort="low")
    ask("claude-haiku-4-5", QUESTION, *FOREIGN, UserMessage("Go on."), effort="low")
    ask("claude-haiku-4-5", QUESTION, *FOREIGN, AssistantMessage("Noon."), QUESTION, effort="low")
    assert [request.effort for request in server.requests] == ["none", "none", "2000"]


def test_thinking_on_a_budget_lasts_through_its_own_tool_loop(server, ask):
    server.script(Say(calls=[call("clock")], reasoning="Ask."), Say(calls=[call("clock")]), Say("Noon."))
    history = [QUESTION]
    for _ in range(3):
        history += answered(ask("claude-haiku-4-5", *history, effort="low").reply.message)
    assert [request.effort for request in server.requests] == ["2000"] * 3
    assert kinds(server.requests[-1].body["messages"][1]) == ["thinking", "tool_use"]


def test_thinking_that_no_longer_fits_its_signature_is_left_out(server, ask):
    server.script(Say("Asking.", [call("clock")], reasoning="The key is hunter2."), Say("Noon."))
    message = ask("claude-opus-4-8", QUESTION, effort="low").reply.message
    stored = Native(message.native.api, json.loads(json.dumps(message.native.data).replace("hunter2", REDACTION_MARK)))
    assert ask("claude-opus-4-8", QUESTION, *answered(replace(message, native=stored)), effort="low").reply
    assert kinds(server.requests[-1].body["messages"][1]) == ["text", "tool_use"]


def test_a_changed_prefix_does_not_end_a_session_on_models_that_bind_signatures(server, ask, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "Anthropic-Beta: chosen-by-the-user")
    server.script(Say(calls=[call("clock")], reasoning="Ask."), Say("Noon."))
    message = ask("claude-opus-5-5", UserMessage("My key is hunter2.")).reply.message
    assert ask("claude-opus-5-5", UserMessage(f"My key is {REDACTION_MARK}."), *answered(message)).reply
    assert server.requests[-1].headers["anthropic-beta"] == "chosen-by-the-user,thinking-binding-controls-2026-08-01"
    assert server.requests[-1].body["thinking"]["display"] == "summarized"


def test_cache_markers_name_the_instructions_the_previous_request_and_this_one(server, ask):
    server.script(Say(calls=[call("clock")] * 15, repeat=True))
    history = [QUESTION]
    for _ in range(4):
        history += answered(ask("claude-sonnet-4-6", *history).reply.message)
    body = server.requests[-1].body
    marked = [
        (m, b)
        for m, message in enumerate(body["messages"])
        for b, block in enumerate(message["content"])
        if "cache_control" in block
    ]
    assert marked == [(4, 14), (6, 14)]
    assert body["system"][-1]["cache_control"] == {"type": "ephemeral"}


def test_a_question_that_is_asked_once_is_not_written_to_the_cache(server, ask):
    server.script(Say("A summary."))
    assert ask("claude-sonnet-4-6", QUESTION, system="", tools=()).reply
    assert "cache_control" not in json.dumps(server.requests[0].body)


def test_what_the_service_refuses_is_kept_out_of_the_request(server, ask):
    server.script(Say("Noon."))
    calls = (ToolCall("a", "clock", '{"zone": NaN}'), ToolCall("b", "clock", ""))
    results = ToolResult("a", "clock", "", ok=False), ToolResult("b", "clock", "caf\udce9")
    assert ask("claude-sonnet-4-6", UserMessage(" "), AssistantMessage("\n\n", calls), *results).reply
    assert server.requests[0].results == ("(empty)", "caf?")


@pytest.mark.parametrize("key", ["“pasted”", "two\nlines"])
def test_a_key_that_cannot_be_a_header_is_a_bad_key(server, provider, ask, key):
    error = ask("claude-sonnet-4-6", QUESTION, through=provider(key=key)).error
    assert (error.failure, key in str(error), server.requests) == ("auth", False, [])


@pytest.mark.parametrize("url", ["127.0.0.1", "http://127.0.0.1:port"])
def test_a_mistyped_address_is_unreachable(provider, ask, url):
    assert ask("claude-sonnet-4-6", QUESTION, through=provider(url)).error.failure == "unreachable"


def test_without_a_key_the_sdk_takes_none_from_the_environment(server, provider, ask, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "withheld-key")
    monkeypatch.setenv("ANTHROPIC_PROFILE", "missing")
    server.script(Say("Noon."))
    assert ask("claude-sonnet-4-6", QUESTION, through=provider(key=None)).reply
    assert "withheld-key" not in repr(server.requests)


def test_a_redirect_is_not_followed(server, ask, canned):
    moved = canned(status=307, headers={"Location": f"{server.url}/v1/messages"})
    assert "307" in str(ask("claude-sonnet-4-6", QUESTION, through=moved).error)
    assert server.requests == []


def test_a_coding_clis_request_uses_only_the_cache_that_is_priced():
    def body(marker):
        text = {"type": "text", "text": "Hi", "cache_control": marker}
        asked = {"type": "tool_use", "id": "c", "name": "write", "input": {"cache_control": {"ttl": "data"}}}
        messages = [{"role": "assistant", "content": [asked]}, {"role": "user", "content": [text]}]
        return {"model": "m", "max_tokens": 9, "cache_control": marker, "system": [text], "messages": messages}

    tap = MessagesTap(deile_providers()[0], "/v1/messages", body({"type": "ephemeral", "ttl": "1h"}))
    assert tap.bounded(9) == body({"type": "ephemeral"})
