import json
from dataclasses import replace

import pytest

from deile.api import AssistantMessage, Native, ToolCall, ToolResult, UserMessage
from deile.internal import REDACTION_MARK
from deile.testing import Say, call

MODEL = "gemini-3.5-flash"
QUESTION = UserMessage("What time is it?")
UNSIGNED = "skip_thought_signature_validator"


def answered(message):
    return [message, *(ToolResult(made.id, made.name, "noon") for made in message.calls)]


def signatures(request):
    return [part.get("thoughtSignature") for part in request.body["contents"][1]["parts"]]


@pytest.mark.parametrize(
    ("model", "sent"),
    [
        ("gemini-2.5-pro", ["2048", "8192", "24576"]),
        ("gemini-2.5-flash", ["none", "2048", "8192", "24576"]),
        ("gemini-2.5-flash-lite", ["none", "2048", "8192", "24576"]),
        ("gemini-3-flash-preview", ["minimal", "low", "medium", "high"]),
        ("models/gemini-3.1-flash-lite", ["minimal", "low", "medium", "high"]),
        ("gemini-3.1-pro-preview", ["low", "medium", "high"]),
        ("gemini-3.7-flash", ["low", "medium", "high"]),
        ("gemini-4-argon", ["low", "medium", "high"]),
        ("gemini-4-hydrogen", ["low", "medium", "high", "xhigh"]),
        ("gemma-4-31b-it", []),
    ],
)
def test_each_generation_is_offered_only_the_efforts_that_it_takes(server, provider, ask, model, sent):
    server.script(Say("Noon.", repeat=True))
    for effort in [None, *provider().efforts(model)]:
        assert ask(model, QUESTION, effort=effort, max_output=32_000).reply.message.text == "Noon."
    assert [request.effort for request in server.requests] == [None, *sent]


@pytest.mark.parametrize(("bound", "sent"), [(8_000, "7000"), (64, "512")])
def test_a_thinking_budget_shrinks_to_fit_the_output_limit_as_far_as_it_can(server, ask, bound, sent):
    server.script(Say("Noon."))
    assert ask("gemini-2.5-flash-lite", QUESTION, effort="high", max_output=bound).reply
    assert (server.requests[0].effort, server.requests[0].max_output) == (sent, bound)


@pytest.mark.parametrize(("model", "sent"), [(MODEL, [None, UNSIGNED, None]), ("gemini-2.5-flash", [None] * 3)])
def test_another_models_first_call_gets_the_placeholder_where_one_is_needed(server, ask, model, sent):
    server.script(Say("Noon."))
    foreign = AssistantMessage("Asking.", (ToolCall("a", "clock", "{}"), ToolCall("b", "clock", "{}")))
    assert ask(model, QUESTION, *answered(foreign)).reply
    assert signatures(server.requests[0]) == sent


@pytest.mark.parametrize(("fault", "sent"), [(None, "fc_0_0"), ("no_ids", None)])
def test_a_result_repeats_the_services_id_and_not_the_cores(server, ask, fault, sent):
    server.script(Say(calls=[call("clock")], fault=fault), Say("Noon."))
    message = ask(MODEL, QUESTION).reply.message
    assert ask(MODEL, QUESTION, *answered(replace(message, calls=(replace(message.calls[0], id="given"),)))).reply
    assert server.requests[1].body["contents"][2]["parts"][0]["functionResponse"].get("id") == sent


def test_a_signature_that_was_redacted_is_replaced_by_the_placeholder(server, ask):
    server.script(Say(calls=[call("clock")]), Say("Noon."))
    message = ask(MODEL, QUESTION).reply.message
    stored = Native(message.native.api, json.loads(json.dumps(message.native.data).replace("+/8", REDACTION_MARK)))
    assert ask(MODEL, QUESTION, *answered(replace(message, native=stored))).reply
    assert signatures(server.requests[1]) == [UNSIGNED]


def test_what_the_service_refuses_is_kept_out_of_the_request(server, ask):
    server.script(Say("Noon."))
    calls = (ToolCall("a", "clock", '{"zone": NaN}'), ToolCall("b", "clock", ""))
    results = ToolResult("a", "clock", "no", ok=False), ToolResult("b", "clock", "caf\udce9")
    assert ask(MODEL, UserMessage(""), AssistantMessage("", calls), *results).reply
    responses = [part["functionResponse"]["response"] for part in server.requests[0].body["contents"][2]["parts"]]
    assert responses == [{"error": "no"}, {"output": "caf?"}]


@pytest.mark.parametrize("key", ["“pasted”", "two\nlines"])
def test_a_key_that_cannot_be_a_header_is_a_bad_key(server, provider, ask, key):
    error = ask(MODEL, QUESTION, through=provider(key=key)).error
    assert (error.failure, key in str(error), server.requests) == ("auth", False, [])


@pytest.mark.parametrize("url", ["127.0.0.1", "http://127.0.0.1:port"])
def test_a_mistyped_address_is_unreachable(provider, ask, url):
    assert ask(MODEL, QUESTION, through=provider(url)).error.failure == "unreachable"


def test_a_mistyped_model_is_not_sent(server, ask):
    assert (ask("gemini-3..5-flash", QUESTION).error.failure, server.requests) == ("model", [])


def test_the_sdks_own_variables_choose_neither_key_nor_service(server, provider, ask, monkeypatch):
    monkeypatch.setenv("GOOGLE_API_KEY", "withheld-key")
    monkeypatch.setenv("GOOGLE_GENAI_USE_VERTEXAI", "true")
    server.script(Say("Noon."))
    assert ask(MODEL, QUESTION, through=provider(key=None)).reply
    assert server.requests[0].path == f"/v1beta/models/{MODEL}:streamGenerateContent"
    assert "withheld-key" not in repr(server.requests)


def test_a_redirect_does_not_carry_the_key_away(server, ask, canned):
    moved = canned(status=307, headers={"Location": f"{server.url}/v1beta/models/{MODEL}:streamGenerateContent"})
    assert "307" in str(ask(MODEL, QUESTION, through=moved).error)
    assert server.requests == []
