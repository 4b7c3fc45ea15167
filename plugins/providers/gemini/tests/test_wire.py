"""The scripted server is only worth passing if it refuses what the service refuses."""

import pytest
from google.genai import Client, errors, types

from deile.testing import ModelServer, Say, call

ASK = {"role": "user", "parts": [{"text": "What time is it?"}]}
CALL = {"functionCall": {"name": "clock", "args": {}}, "thoughtSignature": "skip_thought_signature_validator"}
RESULT = {"functionResponse": {"name": "clock", "response": {"output": "noon"}}}


def loop(reply, *answers):
    return {"contents": [ASK, {"role": "model", "parts": reply}, *({"role": "user", "parts": [a]} for a in answers)]}


def thinking(**config):
    return {"generationConfig": {"thinkingConfig": config}}


@pytest.fixture
def client():
    with ModelServer() as server, Client(api_key="key", http_options={"base_url": server.url}) as client:
        server.script(Say(calls=[call("clock")]), Say("Noon."))
        yield client


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"messages": []}, "Unknown name"),
        (loop([{"text": ""}], {"text": "Go on."}), "must not be empty"),
        (loop([{"functionCall": CALL["functionCall"]}], RESULT), "missing a thought_signature"),
        (loop([CALL | {"thoughtSignature": "b25l"}], RESULT), "Corrupted"),
        (loop([CALL, CALL], RESULT, RESULT), "must match"),
        (loop([CALL | {"functionCall": {"name": "clock", "id": "a"}}], RESULT), "must match"),
        ({"tools": [{"functionDeclarations": [{"name": "9lives"}]}]}, "function name"),
        ({"tools": [{"functionDeclarations": [{"name": "a", "parameters": {"$ref": "#"}}]}]}, "subset"),
        (thinking(thinkingLevel="LOW", thinkingBudget=512), "only one"),
        (thinking(thinkingLevel="MINIMAL"), "not supported"),
        (thinking(thinkingBudget=0), "budget is invalid"),
    ],
)
def test_the_scripted_server_refuses(client, fields, complaint):
    config = {"http_options": {"extra_body": fields}}
    with pytest.raises(errors.ClientError, match=complaint):
        list(client.models.generate_content_stream(model="gemini-3.1-pro-preview", contents=[ASK], config=config))


def test_the_scripted_server_accepts_a_tool_loop_that_the_sdk_builds_itself(client):
    chat = client.chats.create(model="gemini-3.1-pro-preview")
    (reply,) = chat.send_message_stream("What time is it?")
    (made,) = reply.function_calls
    result = types.Part(function_response={"id": made.id, "name": made.name, "response": {"output": "noon"}})
    assert "".join(chunk.text for chunk in chat.send_message_stream(result)) == "Noon."
