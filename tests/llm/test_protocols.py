"""Chat Completions, Responses and Messages, through the `deile` command, against llama.cpp's server."""

from itertools import pairwise

import pytest

CHAT, RESPONSES, MESSAGES = "chat:smol", "responses:smol", "anthropic:smol"
each_protocol = pytest.mark.parametrize("model", [CHAT, RESPONSES, MESSAGES])


@each_protocol
def test_an_answer_arrives_and_its_usage_is_the_servers_own_count(user, llama, model):
    before = llama.counts()
    ran = user.deile("--json", "--model", model, "What is the capital of France?")
    assert ran.code == 0, ran.stderr
    assert "Paris" in ran.result["text"]
    assert recorded_usage(ran) == counted_since(before, llama)


@each_protocol
def test_a_streamed_call_runs_and_its_result_reaches_the_model(user, weather, llama, model):
    before = llama.counts()
    ran = user.deile("--json", "--model", model, "Get the weather in the city of Paris.")
    assert ran.code == 0, ran.stderr
    (finished,) = [event for event in ran.events if event["type"] == "tool_finished"]
    assert (finished["ok"], finished["text"]) == (True, "It is 37 degrees in Paris.")
    assert "37" in ran.result["text"]
    assert recorded_usage(ran) == counted_since(before, llama)


@pytest.mark.parametrize(("first", "second"), list(pairwise([CHAT, RESPONSES, RESPONSES, MESSAGES, CHAT])))
def test_a_session_with_calls_in_it_continues_over_any_protocol(user, weather, first, second):
    earlier = user.deile("--json", "--model", first, "Get the weather in the city of Paris.")
    assert earlier.code == 0, earlier.stderr
    ran = user.deile("--json", "--continue", "--model", second, "Get the weather in the city of Rome.")
    assert ran.code == 0, ran.stderr
    assert "37 degrees in Rome" in ran.result["text"]
    assert ran.result["usage"]["input_tokens"] > earlier.result["usage"]["input_tokens"] + 100


@each_protocol
def test_the_output_limit_holds_and_a_cut_reply_is_not_an_answer(user, model):
    user.configure({"model.max_output_tokens": 16})
    ran = user.deile("--json", "--model", model, "Write a long story about a dragon.")
    assert "reached the output limit" in ran.stderr + ran.stdout
    assert ran.result["usage"]["output_tokens"] <= 3 * 16


@each_protocol
def test_a_wrong_key_names_its_variable(user, model):
    user.env |= {"ANTHROPIC_API_KEY": "wrong", "LLAMA_KEY": "wrong"}
    ran = user.deile("--model", model, "Hello.")
    assert ran.code == 1
    assert ("Check ANTHROPIC_API_KEY" if model == MESSAGES else "Check LLAMA_KEY") in ran.stderr


@each_protocol
def test_an_overflow_is_distinguished_from_other_failures(user, model):
    ran = user.deile("--model", model, "Count these.", stdin="word " * 3_000)
    assert ran.code == 1
    assert "does not fit this model" in ran.stderr


def recorded_usage(ran):
    usage = ran.result["usage"]
    return usage["input_tokens"] - usage["cached_tokens"], usage["output_tokens"]


def counted_since(before, llama):
    return tuple(now - then for now, then in zip(llama.counts(), before, strict=True))
