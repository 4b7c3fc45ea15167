import json

import pytest

from deile.api import ToolResult, Usage, UserMessage
from deile.testing import Call, Fail, Say, call

MODEL = "gemini-3.5-flash"
QUESTION = UserMessage("What time is it?")


def chunk(*parts, **ending):
    return {"candidates": [{"content": {"role": "model", "parts": parts}, **ending}]}


def test_each_signature_goes_back_on_the_part_that_carried_it(ask, canned):
    parts = [
        {"text": "Hm.", "thought": True, "thoughtSignature": "b25l"},
        {"text": "First."},
        {"functionCall": {"name": "clock", "args": {}}, "thoughtSignature": "+/8="},
        {"text": "", "thoughtSignature": "dHdv"},
    ]
    unsigned = [{"text": "A summary.", "thought": True}, {"text": "Fir"}, {"text": "st."}]
    events = [*map(chunk, [parts[0], *unsigned, *parts[2:]]), chunk({"text": ""}, finishReason="STOP")]
    message = ask(MODEL, QUESTION, through=canned(*events)).reply.message
    assert message.text == "First."
    ask(MODEL, QUESTION, message, ToolResult("", "clock", "noon"), through=canned())
    assert canned.bodies[-1]["contents"][1]["parts"] == parts


def test_the_sdk_leaves_arguments_as_they_are(server, ask):
    arguments = {"camelCase": {"snake_case": [None, 1, 1.5, ""]}, "nothing": None, "_private": "é"}
    server.script(Say(calls=[call("clock", **arguments)]))
    assert json.loads(ask(MODEL, QUESTION).reply.message.calls[0].arguments) == arguments


def test_thoughts_and_tool_prompts_are_added_to_counts_that_follow_the_finish(ask, canned):
    counts = {
        "promptTokenCount": 100,
        "toolUsePromptTokenCount": 5,
        "candidatesTokenCount": 7,
        "thoughtsTokenCount": 30,
    }
    service = canned(chunk({"text": "Noon."}, finishReason="STOP"), {"usageMetadata": counts})
    (billed,) = ask(MODEL, QUESTION, through=service).billed
    assert (billed.usage, billed.final) == (Usage(105, 37), True)


def test_a_malformed_call_is_billed_and_worth_another_try(server, ask):
    server.script(Say(calls=[Call("clock", '{"zone": ')]))
    heard = ask(MODEL, QUESTION)
    assert (heard.reply, heard.error.failure, heard.billed[-1].final) == (None, "unavailable", True)


@pytest.mark.filterwarnings("ignore:.*not a valid FinishReason")
@pytest.mark.parametrize(
    ("reason", "failure"),
    [("MISSING_THOUGHT_SIGNATURE", "invalid"), ("UNEXPECTED_TOOL_CALL", "unavailable"), ("NEWER", "unavailable")],
)
def test_a_reply_that_stops_for_another_reason_is_not_used(ask, canned, reason, failure):
    heard = ask(MODEL, QUESTION, through=canned(chunk({"functionCall": {"name": "clock"}}, finishReason=reason)))
    assert (heard.reply, heard.error.failure) == (None, failure)
    assert reason in str(heard.error)


@pytest.mark.parametrize(("ending", "stop"), [({"finishReason": "CONTINUATION"}, "length"), ({}, None)])
def test_the_sdk_never_continues_a_reply_by_itself(ask, canned, ending, stop):
    reply = ask(MODEL, QUESTION, through=canned(chunk({"text": "No"}, continuationToken="b25l", **ending))).reply
    assert (reply and reply.stop, len(canned.bodies)) == (stop, 1)


def test_a_blocked_prompt_is_a_refusal_with_its_reason(ask, canned):
    reply = ask(MODEL, QUESTION, through=canned({"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}})).reply
    assert (reply.stop, reply.message.text) == ("refusal", "The prompt was blocked (PROHIBITED_CONTENT).")


def test_the_wait_is_read_from_the_errors_details(ask, canned):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "12.5s"}]
    body = {"error": {"code": 429, "message": "Quota exceeded", "status": "RESOURCE_EXHAUSTED", "details": details}}
    error = ask(MODEL, QUESTION, through=canned(raw=json.dumps(body), status=429)).error
    assert (error.failure, error.retry_after) == ("rate_limit", 12.5)


@pytest.mark.parametrize("data", ["<html>", '{"candidates": 3}', '{"error": "down"}'])
def test_a_garbled_stream_is_a_temporary_failure(ask, canned, data):
    heard = ask(MODEL, QUESTION, through=canned(chunk({"text": "No"}), raw=f"data: {data}\n\n"))
    assert (heard.reply, heard.error.failure) == (None, "unavailable")


def test_a_gateways_error_page_is_classified_by_its_status(ask, canned):
    assert ask(MODEL, QUESTION, through=canned(raw="<h1>Bad Gateway</h1>", status=502)).error.failure == "unavailable"


@pytest.mark.parametrize(
    ("fail", "failure"),
    [
        (Fail(400, "API key not valid. Please pass a valid API key.", "API_KEY_INVALID"), "auth"),
        (Fail(400, "The input token count (2000000) exceeds the maximum number of tokens allowed"), "overflow"),
        (Fail(400, "Thinking level MINIMAL is not supported for this model"), "effort"),
    ],
)
def test_the_services_own_errors_are_classified(server, ask, fail, failure):
    server.script(fail)
    assert ask(MODEL, QUESTION).error.failure == failure
