from dataclasses import replace

import pytest

from deile.api import ReasoningDelta, ToolResult, Usage, UserMessage
from deile.testing import Fail, Say, call

MODEL = "claude-opus-5-6"
QUESTION = UserMessage("What time is it?")
START = {"type": "message_start", "message": {"usage": {"input_tokens": 10, "cache_read_input_tokens": 90}}}


def block(index, start, *deltas):
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def stop(reason, usage=None, **details):
    return {
        "type": "message_delta",
        "delta": {"stop_reason": reason, **details},
        "usage": usage or {"output_tokens": 7},
    }


def test_blocks_go_back_unchanged_and_in_order_under_the_ids_that_the_core_gave(ask, canned):
    service = canned(
        START,
        *block(0, {"type": "thinking", "thinking": ""}, {"type": "signature_delta", "signature": "one"}),
        *block(1, {"type": "text", "text": "Fir"}, {"type": "text_delta", "text": "st."}),
        *block(2, {"type": "tool_use", "id": "a", "name": "clock", "input": {"zone": "UTC"}}),
        *block(3, {"type": "redacted_thinking", "data": "two"}),
        *block(4, {"type": "text", "text": ""}, {"type": "text_delta", "text": "\n"}),
        *block(5, {"type": "tool_use", "id": "b", "name": "clock", "input": {}}, {"type": "newer_delta"}),
        {"type": "newer_event"},
        stop("tool_use"),
    )
    message = ask(MODEL, QUESTION, through=service).reply.message
    assert message.text == "First.\n"
    message = replace(message, calls=(message.calls[0], replace(message.calls[1], id="given")))
    ask(MODEL, QUESTION, message, *(ToolResult(c.id, c.name, "noon") for c in message.calls), through=canned())
    assert canned.bodies[-1]["messages"][1]["content"] == [
        {"type": "thinking", "thinking": "", "signature": "one"},
        {"type": "text", "text": "First."},
        {"type": "tool_use", "id": "a", "name": "clock", "input": {"zone": "UTC"}},
        {"type": "redacted_thinking", "data": "two"},
        {"type": "tool_use", "id": "given", "name": "clock", "input": {}},
    ]


def test_later_counts_replace_earlier_ones_and_absent_ones_stay(ask, canned):
    totals = {"input_tokens": 12, "cache_read_input_tokens": None, "cache_creation_input_tokens": 5, "output_tokens": 9}
    billed = ask(MODEL, QUESTION, through=canned(START, stop(None), stop("end_turn", totals))).billed
    assert [one.final for one in billed] == [False, False, True]
    assert billed[-1].usage == Usage(107, 9, 90, 5)


@pytest.mark.parametrize(
    ("reason", "failure"),
    [
        ("model_context_window_exceeded", "overflow"),
        ("schema_enforcement_failed", "unavailable"),
        ("pause_turn", "unavailable"),
        ("a_newer_reason", "unavailable"),
    ],
)
def test_a_reply_that_stops_for_another_reason_is_billed_but_not_used(ask, canned, reason, failure):
    made = block(0, {"type": "tool_use", "id": "a", "name": "clock", "input": {}})
    heard = ask(MODEL, QUESTION, through=canned(START, *made, stop(reason)))
    assert (heard.reply, heard.error.failure, heard.billed[-1].final) == (None, failure, True)


def test_a_refusal_carries_its_explanation(ask, canned):
    reply = ask(MODEL, QUESTION, through=canned(START, stop("refusal", stop_details={"explanation": "Policy."}))).reply
    assert (reply.stop, reply.message.text) == ("refusal", "Policy.")


def test_arguments_that_were_cut_still_count(server, ask):
    server.script(Say(calls=[call("clock", zone="x" * 8_000)], usage=Usage(500, 2_000), fault="reset"))
    heard = ask(MODEL, QUESTION)
    assert (heard.reply, heard.billed[-1].final, heard.billed[-1].usage) == (None, False, Usage(500, 1_001))


@pytest.mark.parametrize("data", ["<html>", "[1]", '{"type": "content_block_delta", "index": 3}'])
def test_a_garbled_stream_is_a_temporary_failure(ask, canned, data):
    heard = ask(MODEL, QUESTION, through=canned(START, raw=f"event: message_delta\ndata: {data}\n\n"))
    assert (heard.reply, heard.error.failure) == (None, "unavailable")


def test_a_gateways_error_page_is_classified_by_its_status(ask, canned):
    assert ask(MODEL, QUESTION, through=canned(raw="<h1>Bad Gateway</h1>", status=502)).error.failure == "unavailable"


@pytest.mark.parametrize(
    ("fail", "failure"),
    [
        (Fail(429, "You have reached your limit", "enforced_spend_limit_reached"), "credit"),
        (Fail(400, "Your credit balance is too low to access the Anthropic API"), "credit"),
        (Fail(413, "Request exceeds the maximum allowed number of bytes"), "overflow"),
        (Fail(400, "This model does not support the effort parameter"), "effort"),
    ],
)
def test_the_services_own_errors_are_classified(server, ask, fail, failure):
    server.script(fail)
    assert ask(MODEL, QUESTION).error.failure == failure


def test_a_ping_counts_as_activity(ask, canned):
    heard = ask(MODEL, QUESTION, through=canned({"type": "ping"}, {"type": "ping"}))
    assert heard.chunks == [ReasoningDelta("")] * 2
