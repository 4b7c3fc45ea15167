"""What compatible servers do that the specification does not say."""

import pytest

from deile.api import Billed, ReasoningDelta, ToolResult, Usage, UserMessage
from deile.testing import Fail, Say, call

PATH = "/v1/chat/completions"
HELLO = UserMessage("Hello")


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


def fragment(name=None, arguments=None, **fields):
    return delta(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


@pytest.fixture
def chat(line, canned):
    return line("openai:coder", OPENAI_BASE_URL=f"{canned.url}/v1")


@pytest.mark.parametrize(
    "fragments",
    [
        pytest.param(
            [
                fragment("f", '{"a": ', index=0, id="x"),
                fragment("f", '{"a": ', index=1, id="y"),
                fragment(None, "1}", index=0),
                fragment(None, "2}", index=1),
            ],
            id="interleaved",
        ),
        pytest.param(
            [
                fragment("f", '{"a": ', index=0, id="x"),
                fragment("f", '{"a": ', index=0, id="y"),
                fragment(None, "1}", index=0, id="x"),
                fragment(None, "2}", index=0, id="y"),
            ],
            id="interleaved at one index",
        ),
        pytest.param(
            [fragment("f", piece, index=n) for n in (1, 2) for piece in ('{"a": ', f"{n}}}", "")],
            id="the name in every fragment",
        ),
        pytest.param([fragment("f", f'{{"a": {n}}}', index=0, id="0") for n in (1, 2)], id="one id for all"),
        pytest.param([fragment("f", {"a": n}) for n in (1, 2)], id="arguments as objects"),
        pytest.param(
            [fragment("f", '{"a": ', index=0, id="x"), fragment("", "1}", index=0, id="z"), fragment("f", '{"a": 2}')],
            id="a new id in every fragment",
        ),
    ],
)
def test_fragments_are_joined_to_the_right_tool_call(chat, canned, fragments):
    canned.stream(PATH, *fragments, delta("tool_calls"))
    calls = chat.ask(HELLO).message.calls
    assert [(made.name, made.arguments) for made in calls] == [("f", '{"a": 1}'), ("f", '{"a": 2}')]


def test_a_signature_on_a_call_goes_back_on_that_call(chat, canned):
    signature = {"google": {"thought_signature": "c2ln"}}
    canned.stream(
        PATH, fragment("f", "{}", id="x", extra_content=signature), fragment("g", "{}", id="y"), delta("stop")
    )
    message = chat.ask(HELLO).message
    chat.ask(HELLO, message, ToolResult("x", "f", "1"), ToolResult("y", "g", "2"))
    sent = canned.asked[-1][1]["messages"][2]
    assert [made.get("extra_content") for made in sent["tool_calls"]] == [signature, None]
    assert sent.keys() == {"role", "content", "tool_calls"}


def test_a_call_that_ends_in_an_error_still_counts(chat, canned):
    canned.stream(PATH, delta(content="t" * 40), fragment("f", "a" * 400), {"error": {"message": "Overloaded"}})
    heard = chat.ask(HELLO)
    assert heard.error and heard.billed == Billed(Usage(0, 110), final=False)


def test_an_empty_chunk_counts_as_activity_and_costs_nothing(chat, canned):
    canned.stream(PATH, delta(), delta())
    assert chat.ask(HELLO).chunks == [ReasoningDelta("")] * 2


@pytest.mark.parametrize("finish", ["insufficient_system_resource", "error", "something_new"])
def test_an_unknown_finish_is_a_failure_that_is_paid_for(chat, canned, finish):
    canned.stream(PATH, delta(finish, content="Half"), {"usage": {"prompt_tokens": 9, "completion_tokens": 1}})
    heard = chat.ask(HELLO)
    assert (heard.error.failure, heard.replies, heard.billed.usage) == ("unavailable", [], Usage(9, 1))


def test_a_refusal_in_its_own_field_is_a_refusal(chat, canned):
    canned.stream(PATH, delta(refusal="I cannot."), delta("stop"))
    reply = chat.ask(HELLO).reply
    assert (reply.stop, reply.message.text) == ("refusal", "I cannot.")


def test_tokens_are_counted_wherever_a_service_puts_them(chat, canned):
    usage = {"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 140, "prompt_cache_hit_tokens": 64}
    canned.stream(PATH, delta("stop", content="Hi") | {"usage": usage})
    assert chat.ask(HELLO).billed == Billed(Usage(100, 40, 64))


@pytest.mark.parametrize(
    ("usage", "micros"),
    [
        ({"cost": 0}, 0),
        ({"cost": 0.002, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.002}}, 2_000),
        ({"cost": 0.0001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.002}}, 2_100),
        ({"cost": 0.0001, "cost_details": {"upstream_inference_cost": 0.002}}, 2_100),
        ({}, None),
    ],
)
def test_openrouters_cost_includes_what_the_users_own_key_paid(line, canned, usage, micros):
    canned.stream(PATH, delta("stop", content="Hi"), {"usage": {"prompt_tokens": 9, **usage}})
    assert line("openrouter:a/b", OPENROUTER_BASE_URL=f"{canned.url}/v1").ask(HELLO).billed.micros == micros


@pytest.mark.parametrize(
    ("status", "kind", "body", "failure", "words"),
    [
        (200, "application/json", {"error": {"code": 402, "message": "Add credits"}}, "credit", "Add credits"),
        (200, "application/json", {"choices": []}, "model", "does not answer with a stream"),
        (200, "text/html", "<html>Sign in</html>", "model", "does not answer with a stream"),
        (200, "text/event-stream", "data: {broken\n\n", "unavailable", "cannot be read"),
        (200, "text/event-stream", 'data: {"choices": [7]}\n\n', "unavailable", "cannot be read"),
        (200, "text/event-stream", 'data: {"error": "out of memory"}\n\n', "unavailable", "out of memory"),
        (502, "text/html", "<html>Bad Gateway</html>", "unavailable", "Bad Gateway"),
        (400, "application/json", {"error": {"code": "tool_use_failed"}}, "unavailable", "malformed tool call"),
        (
            400,
            "application/json",
            {"error": {"message": "Provider returned error", "metadata": {"raw": "prompt is too long"}}},
            "overflow",
            "prompt is too long",
        ),
        (400, "application/json", {"error": {"message": "Use /v1/responses"}}, "invalid", "openai.api to responses"),
    ],
)
def test_a_malformed_response_gives_a_clear_error(chat, canned, status, kind, body, failure, words):
    canned.answer(PATH, body, status, kind)
    error = chat.ask(HELLO).error
    assert error.failure == failure
    assert words in str(error)


def test_half_a_character_does_not_stop_a_request(chat, canned):
    chat.ask(UserMessage("a\ud83db"))
    assert canned.asked[0][1]["messages"][-1]["content"] == "a?b"


def test_a_server_that_demands_reasoning_gets_a_placeholder_from_then_on(workspace, server):
    demand = Fail(400, "thinking is enabled but reasoning_content is missing in assistant tool call message")
    server.script(Say(calls=[call("list_files")]), demand, Say("Done."))
    ran = workspace.deile("--json", "Look around")
    assert ran.result["text"] == "Done."
    assert [request.body["messages"][2].get("reasoning_content") for request in server.requests[1:]] == [None, ""]
