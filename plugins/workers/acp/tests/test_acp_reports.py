"""How an ACP agent's own usage report is read, including malformed reports that Gemini CLI never sends."""

import json
import sys

import pytest
from crew import add_optional
from team import BUGGY, OLD_TEST, VERIFY, Model

AGENT = r"""
import json, os, sys

def line(**message):
    return json.dumps({"jsonrpc": "2.0", **message}) + "\n"

for request in map(json.loads, sys.stdin):
    if request["method"] == "session/prompt":
        open("done.txt", "w").write("done")
        text = {"type": "text", "text": '```json\n{"summary": "Added it."}\n```'}
        update = {"sessionUpdate": "agent_message_chunk", "content": text}
        said = line(method="session/update", params={"sessionId": "s", "update": update})
        said += "".join(line(id=request["id"], result=result) for result in json.loads(os.environ["RESULTS"]))
    else:
        said = line(id=request["id"], result={"protocolVersion": 1, "sessionId": "s"})
    print(said, end="", flush=True)
"""
COUNTS = {"inputTokens": 1000, "outputTokens": 50, "totalTokens": 1050}


def result(usage, stop="end_turn"):
    return {"stopReason": stop, "usage": usage}


@pytest.fixture
def solve(workspace, server, tmp_path):
    Model(server)
    add_optional(workspace, tmp_path / "site", "acp")
    (workspace.home / "login").mkdir()
    workspace.commit({"calc.py": BUGGY, "test_old.py": OLD_TEST})
    workspace.configure({"pipeline.verify": [VERIFY], "model.preferred": "openai:gpt-5.4"})
    workspace.configure({"pipeline.dispatchers.implement": "acp", "pipeline.retries.implement": 0})
    workspace.configure({"acp.command": [sys.executable, "-ISc", AGENT], "workers.profiles": {"acp": ["~/login"]}})

    def solve(results):
        workspace.env["DEILE_CLI_ACP_ENV_RESULTS"] = json.dumps(results)
        ran = workspace.deile("solve", "--json", "Add a file")
        return ran, [
            tuple(charge["usage"].values()) for charge in workspace.ledger("charge") if charge["provider"] == "acp"
        ]

    return solve


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ([result(COUNTS | {"thoughtTokens": 20, "cachedReadTokens": 800})] * 2, [(1000, 50, 800, 0)]),
        ([result(COUNTS | {"cachedReadTokens": -1, "cachedWriteTokens": "some"})], [(1000, 50, 0, 0)]),
        ([result(None)], []),
    ],
    ids=["repeated", "partly unknown", "absent"],
)
def test_the_valid_part_of_a_usage_report_is_recorded_once(solve, results, expected):
    ran, recorded = solve(results)

    assert (ran.code, recorded) == (0, expected), ran.stdout[-1500:] + ran.stderr


def test_a_reply_that_breaks_the_protocol_is_the_agents_failure_and_is_still_charged(solve):
    ran, recorded = solve([result(COUNTS, stop="bored")])

    assert (ran.code, recorded) == (1, [(1000, 50, 0, 0)])
    assert "breaks the protocol at `stopReason`" in ran.result["text"] and "bug in DEILE" not in ran.stdout
