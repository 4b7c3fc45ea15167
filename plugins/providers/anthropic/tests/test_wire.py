"""The scripted server is only worth passing if it refuses what the service refuses."""

import anthropic
import pytest

from deile.testing import ModelServer, Say

ASK = {"role": "user", "content": "What time is it?"}
CALL = {"type": "tool_use", "id": "a", "name": "clock", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "a", "content": "noon"}
TEXT = {"type": "text", "text": "Well."}
BUDGET = {"type": "enabled", "budget_tokens": 1024}


def loop(reply, answered):
    return {"messages": [ASK, {"role": "assistant", "content": reply}, {"role": "user", "content": answered}]}


@pytest.fixture
def send():
    def send(**fields):
        with client.messages.stream(
            model="claude-haiku-4-5", max_tokens=2000, messages=[ASK], extra_body=fields
        ) as got:
            return got.get_final_message()

    with ModelServer() as server, anthropic.Anthropic(api_key="key", base_url=server.url) as client:
        server.script(Say("Noon.", reasoning="Look up.", repeat=True))
        yield send


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"temperature": 0}, "Extra inputs"),
        ({"messages": [ASK, {"role": "assistant", "content": "It is"}]}, "end with the user"),
        (loop([TEXT | {"text": " "}, CALL], [RESULT]), "non-whitespace"),
        (loop([CALL], [TEXT, RESULT]), "without tool_result"),
        (loop([TEXT], [RESULT]), "unexpected tool_use_id"),
        (loop([CALL | {"id": "a:1"}], [RESULT | {"tool_use_id": "a:1"}]), "bad pattern"),
        (loop([CALL], [RESULT]) | {"thinking": BUDGET}, "must start with a thinking block"),
        (loop([{"type": "thinking", "thinking": "Mine.", "signature": "made up"}, CALL], [RESULT]), "signature"),
        ({"system": [TEXT | {"cache_control": {"type": "ephemeral"}}] * 5}, "maximum of 4"),
        ({"thinking": BUDGET, "max_tokens": 1024}, "below max_tokens"),
        ({"output_config": {"effort": "low"}}, "effort"),
        ({"model": "claude-sonnet-4-6", "output_config": {"effort": "xhigh"}}, "xhigh"),
        ({"model": "claude-opus-5-6", "thinking": {"type": "disabled"}}, "not supported"),
    ],
)
def test_the_scripted_server_refuses(send, fields, complaint):
    with pytest.raises(anthropic.BadRequestError, match=complaint):
        send(**fields)


def test_a_signature_is_bound_to_what_came_before_it(send):
    history = loop([block.to_dict() for block in send(model="claude-opus-5-6").content], [TEXT])
    assert send(model="claude-opus-5-6", **history).content[1].text == "Noon."
    with pytest.raises(anthropic.BadRequestError, match="different conversation"):
        send(model="claude-opus-5-6", system="Changed.", **history)
