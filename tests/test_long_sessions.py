"""A warm cache, the loop guard and compaction. The server refuses any call that has lost its result."""

import asyncio
from itertools import pairwise

import pytest

from deile._agent.compaction import NOTE, compact
from deile.api import AssistantMessage, ToolCall, ToolResult, UserMessage
from deile.testing import Fail, Say, call

SUMMARISE = "Write the notes"


def read(number):
    return call("read_file", file_path=f"{number}.txt")


def without_cache_markers(value):
    if isinstance(value, dict):
        return {key: without_cache_markers(item) for key, item in value.items() if key != "cache_control"}
    return [without_cache_markers(item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize(
    ("model", "variables", "conversation"),
    [
        ("openai:gpt-5.4", {}, "messages"),
        ("openai:gpt-5.4", {"DEILE_OPENAI_API": "responses"}, "input"),
        ("anthropic:claude-sonnet-4-6", {"ANTHROPIC_API_KEY": "x", "ANTHROPIC_BASE_URL": "{url}"}, "messages"),
        ("gemini:gemini-2.5-pro", {"GOOGLE_API_KEY": "x", "GOOGLE_GEMINI_BASE_URL": "{url}"}, "contents"),
    ],
)
def test_over_fifty_steps_each_request_begins_with_the_one_before(workspace, server, model, variables, conversation):
    workspace.env |= {name: value.format(url=server.url) for name, value in variables.items()}
    workspace.write({f"{number}.txt": f"text {number}" for number in range(50)})
    steps = [Say(f"Step {number}.", [read(number)], reasoning=f"Thought {number}") for number in range(48)]
    server.script(*steps[:25], Say("Half way."), *steps[25:], Say("Done."))
    workspace.deile("--model", model, "Read them all")
    workspace.deile("--continue", "Go on")

    bodies = [without_cache_markers(request.body) for request in server.requests]
    assert len(bodies) == 50
    for before, after in pairwise(bodies):
        assert after[conversation][: len(before[conversation])] == before[conversation]
        for key in ("tools", "system", "instructions", "systemInstruction"):
            assert after.get(key) == before.get(key)


def test_the_same_call_with_the_same_result_draws_a_warning_and_then_ends_the_turn(workspace, server):
    server.script(Say("", [call("list_files")], repeat=True))
    ran = workspace.deile("Look around")

    assert (ran.code, len(server.requests), "Stopped a loop" in ran.stderr) == (3, 7, True)
    assert ["same result" in result for result in server.requests[3].results] == [False, False, True]


def test_the_same_call_with_a_new_result_is_progress(workspace, server):
    server.script(*[Say("", [call("bash_execute", command="echo x >> n; wc -l n")])] * 10, Say("Done."))

    assert workspace.deile("--yes", "Count on").code == 0


@pytest.fixture
def small_window(workspace):
    workspace.configure({"model.catalog": {"openai:gpt-5.4": {"window": 16_000}}, "model.preferred": "openai:gpt-5.4"})
    workspace.write({f"{number}.txt": f"line of file {number}\n" * 200 for number in range(40)})


def test_old_tool_output_goes_first_and_needs_no_model(workspace, server, small_window):
    server.script(*(Say("", [read(number), read(number + 20)]) for number in range(12)), Say("Done."))
    ran = workspace.deile("The task, word for word")

    assert (ran.code, "Compacted" in ran.stderr, len(server.requests)) == (0, True, 13)
    assert max(request.billed.input_tokens for request in server.requests) < 16_000
    assert "cut to save context" in server.requests[-1].results[0]
    assert server.requests[-1].results[-1].count("line of file 31") == 200


def test_a_summary_keeps_the_task_and_the_instructions_and_is_what_a_resume_sees(workspace, server, small_window):
    server.script(Say("The notes so far.", when=SUMMARISE, repeat=True))
    server.script(*(Say("long thought " * 400, [read(number)]) for number in range(16)), Say("Done.", repeat=True))
    assert workspace.deile("The task, word for word").code == 0
    assert workspace.deile("--continue", "Anything else?").code == 0

    first, last = server.requests[0].body["messages"], server.requests[-1].body["messages"]
    assert last[:2] == first
    assert "The notes so far." in last[2]["content"]
    assert max(request.billed.input_tokens for request in server.requests) < 16_000
    assert len(workspace.ledger("charge")) == len(server.requests)


def test_a_summary_keeps_every_message_of_the_current_turn():
    async def summarise(request):
        return "The notes so far."

    def steps(name):
        for number in range(5):
            yield AssistantMessage("long thought " * 50, (ToolCall(f"{name}{number}", "read_file", "{}"),))
            yield ToolResult(f"{name}{number}", "read_file", "text")

    messages = [UserMessage("first turn"), AssistantMessage("Done."), UserMessage("second turn")]
    messages += [AssistantMessage("Done."), UserMessage("this turn"), *steps("a"), AssistantMessage("Cut off")]
    messages += [UserMessage(f"{NOTE}Continue."), *steps("b"), UserMessage("steering"), *steps("c")]
    messages += [UserMessage("more steering"), *steps("d")]

    compacted = asyncio.run(compact(messages, 3_000, summarise))

    first, summary, *kept = [message.text for message in compacted if isinstance(message, UserMessage)]
    assert (first, kept) == ("first turn", ["this turn", "steering", "more steering"])
    assert summary.endswith("The notes so far.")


def test_a_summary_is_written_with_the_effort_of_the_session(workspace, server, small_window):
    server.script(Say("The notes so far.", when=SUMMARISE, repeat=True), Say("Ready."))
    server.script(*(Say("long thought " * 400, [read(number)]) for number in range(12)), Say("Done."))
    workspace.deile("Get ready")
    workspace.deile("reasoning", "high")

    assert workspace.deile("--continue", "The task").code == 0
    assert {request.effort for request in server.requests if SUMMARISE in request.prompt} == {"high"}


@pytest.mark.parametrize("task", ["The task", f"{NOTE}A task that looks like a note"])
def test_an_empty_summary_does_not_replace_the_middle(task):
    async def nothing(request):
        return " "

    messages = [UserMessage(task), *(AssistantMessage(f"Finding {number}. " * 100) for number in range(6))]

    assert asyncio.run(compact(messages, 3_000, nothing)) == messages


def test_an_overflow_error_is_met_with_compaction(workspace, server):
    workspace.write({f"{number}.txt": "some text\n" * 500 for number in range(4)})
    server.script(*(Say("", [read(number)]) for number in range(4)), Fail(400, "prompt is too long"), Say("Done."))

    assert workspace.deile("Read them").code == 0
    refused, accepted = (len(str(request.results)) for request in server.requests[-2:])
    assert accepted < refused * 0.6


def test_a_refusal_is_never_taken_for_the_summary(workspace, server, small_window):
    server.script(Say("I cannot help with that.", fault="refusal", when=SUMMARISE))
    server.script(*(Say("long thought " * 400, [read(number)]) for number in range(16)), Say("Done."))
    ran = workspace.deile("The task, word for word")

    assert (ran.code, "declined to answer" in ran.stderr) == (1, True)
