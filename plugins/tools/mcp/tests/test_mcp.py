"""Against a server of a few lines, which can misbehave. tests/real has real ones."""

import json
import os
import sys

import pytest
from team import eventually

from deile.testing import Say, call

SERVER = """
import json, os, sys, time
open(sys.argv[1], "a").write(f"{os.getpid()}\\n")
print("A banner", flush=True)
for line in sys.stdin:
    asked = json.loads(line)
    given, reply = asked.get("params") or {}, {"error": {"code": -32601, "message": "No such method"}}
    if asked.get("method") == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "toy", "version": "1"}}
        reply = {"result": {"protocolVersion": given["protocolVersion"], **about}}
    elif asked.get("method") == "tools/list":
        names, more = (["die", "hang"], {}) if given.get("cursor") else (["show.env", "hidden"], {"nextCursor": "2"})
        tools = [{"name": name, "description": f"About {name}", "inputSchema": {"type": "object"}} for name in names]
        reply = {"result": {"tools": tools, **more}}
    elif asked.get("method") == "tools/call":
        if given["name"] == "die":
            print("Out of cheese", file=sys.stderr, flush=True)
            os.close(1)
            time.sleep(given["arguments"].get("after", 0))
            os._exit(1)
        if given["name"] == "hang":
            continue
        reply = {"result": {"content": [{"type": "text", "text": json.dumps([given["arguments"], dict(os.environ)])}]}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **reply}), flush=True)
"""


@pytest.fixture
def toy(workspace):
    return {"command": sys.executable, "args": ["-c", SERVER, str(workspace.home / "started")]}


def started(workspace):
    return (workspace.home / "started").read_text().split() if (workspace.home / "started").exists() else []


def test_a_projects_server_needs_trust_and_is_named_without_being_started(workspace, server, toy):
    toy |= {"env": {"GIVEN": "${MINE}-${UNSET:-usual}"}, "tools": ["show*", "die", "hidden"]}
    workspace.write({".mcp.json": "\ufeff" + json.dumps({"mcpServers": {"My toy": toy}})})
    workspace.configure({"mcp.tools": {"my toy": ["SHOW*", "die", "hang"]}})
    workspace.env["MINE"] = "mine"
    assert ("not trusted" in workspace.deile("mcp").stderr, started(workspace)) == (True, [])
    workspace.deile("trust")
    assert workspace.deile("mcp", "--json").result["tools"] == {"my_toy": ["mcp__my_toy__show_env", "mcp__my_toy__die"]}

    show = call("use_tool", name="mcp__my_toy__show_env", arguments={"run": 1, "model_x": [None]})
    server.script(
        Say("Hello."),
        Say("", [call("describe_tool", name="mcp__my_toy"), show, call("mcp__my_toy__hidden")]),
        Say("Done."),
    )
    workspace.deile("Hello there")
    assert ("my_toy: show_env die\n" in server.requests[0].prompt, len(started(workspace))) == (True, 1)
    workspace.deile("--continue", "--yes", "Use it")

    listed, shown, hidden = server.requests[2].results
    arguments, env = json.loads(shown)
    assert (arguments, env["GIVEN"], {"MINE", "OPENAI_API_KEY"} & env.keys()) == (
        {"run": 1, "model_x": [None]},
        "mine-usual",
        set(),
    )
    assert "mcp__my_toy__die: About die" in listed and "offers no tool mcp__my_toy__hidden" in hidden
    assert server.requests[2].body["tools"] == server.requests[0].body["tools"]


def test_calls_take_ordinary_permissions(workspace, toy):
    rules = {"permissions.allow": ["mcp__toy__show*"], "permissions.deny": ["mcp__*__die"]}
    workspace.configure({"mcp.servers": {"toy": toy}, **rules})
    calls = [call("use_tool", name=f"mcp__toy__{name}") for name in ("show_env", "die", "hidden")]
    allowed, denied, asked = workspace.use_tools(*calls, yes=False)

    assert (allowed["ok"], "denies it" in denied["text"], "needs approval" in asked["text"]) == (True, True, True)


def test_a_server_that_dies_or_hangs_fails_that_call_alone(workspace, toy):
    workspace.configure({"mcp.servers": {"toy": toy}, "mcp.call_timeout_s": 2})
    died, hung, fine = workspace.use_tools(*(call(f"mcp__toy__{name}") for name in ("die", "hang", "show_env")))

    assert ("Out of cheese" in died["text"], "did not answer in time" in hung["text"], fine["ok"]) == (True, True, True)
    assert len(started(workspace)) == 2


def test_a_server_that_hangs_up_and_lingers_is_started_again(workspace, toy):
    workspace.configure({"mcp.servers": {"toy": toy}})
    died, fine = workspace.use_tools(call("mcp__toy__die", after=1000), call("mcp__toy__show_env"))

    assert (died["ok"], fine["ok"], len(started(workspace))) == (False, True, 2)


def test_slow_dead_and_miswritten_servers_hold_up_nothing_and_are_named(workspace, server):
    slow = {"command": "sh", "args": ["-c", f"echo $$ > {workspace.home}/started; exec sleep 1000"]}
    broken = {
        "dead": {"command": "no-such-program"},
        "both": {"command": "x", "url": "y"},
        "unset": {"url": "${NOWHERE}"},
    }
    workspace.configure({"mcp.servers": {"slow": slow, **broken}, "mcp.start_timeout_s": 1000})
    server.script(Say("Hello.", before=lambda: eventually(lambda: started(workspace))))
    ran = workspace.deile("Hello there")

    assert (ran.stdout, "slow: (not listed yet)" in server.requests[0].prompt) == ("Hello.\n", True)
    assert "both is left out: give either" in ran.stderr and "'NOWHERE' is not set" in ran.stderr
    with pytest.raises(ProcessLookupError):
        os.kill(int(started(workspace)[0]), 0)
    workspace.configure({"mcp.start_timeout_s": 0.5})
    errors = workspace.deile("mcp", "--json").result["errors"]
    assert "did not start in time" in errors["slow"] and "no-such-program" in errors["dead"]


def test_a_key_that_is_written_in_an_entry_is_redacted_and_a_broken_entry_fails_the_listing(workspace):
    loud = {"Command": "sh", "args": ["-c", "echo $MY_TOKEN >&2"], "env": {"MY_TOKEN": "written-in-the-file"}}
    workspace.configure({"mcp.servers": {"loud": loud}})
    assert "The server printed: [redacted" in workspace.deile("mcp").stdout
    workspace.configure({"mcp.servers": {"empty": {}}})
    assert workspace.deile("mcp").code == 1
