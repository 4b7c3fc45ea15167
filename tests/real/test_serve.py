"""`deile serve`, driven by the official SDKs' clients."""

import asyncio
import sys
from pathlib import Path

import acp
import mcp
import pytest
from acp import schema

from deile.testing import Fail, Say, call

DEILE = str(Path(sys.executable).with_name("deile"))


def test_another_agent_reads_issues_status_and_costs_and_writes_only_with_the_write_option(workspace, server):
    workspace.commit({"a.txt": "a"})
    workspace.open_issue("The first", "Its body")
    server.script(Say("Yes."))
    cost = workspace.deile("--json", "Hello there").result["cost_usd"]

    def client(*options):
        return mcp.Client(
            mcp.StdioServerParameters(
                command=DEILE, args=["serve", "mcp", *options], env=workspace.env, cwd=workspace.project
            )
        )

    async def talk():
        async with client() as reader:
            assert all(tool.annotations.read_only_hint for tool in (await reader.list_tools()).tools)
            assert (await reader.call_tool("open_issue", {"title": "No"})).is_error
            assert (await reader.call_tool("show_issue", {"number": 1})).structured_content["body"] == "Its body"
            assert "#9" in (await reader.call_tool("show_issue", {"number": 9})).content[0].text
            assert (await reader.call_tool("pipeline_status")).structured_content["running"] is False
            assert not (await reader.call_tool("explain_issue", {"number": 1})).is_error
            assert str(cost) in (await reader.call_tool("costs", {"by": "model"})).content[0].text
        async with client("--write") as writer:
            await writer.call_tool("open_issue", {"title": "--help", "body": "-"})
            await writer.call_tool("comment_on_issue", {"number": 1, "text": "A comment"})
            return (await writer.call_tool("list_issues")).structured_content["issues"]

    assert [issue["title"] for issue in asyncio.run(talk())] == ["The first", "--help"]
    assert "A comment" in str(workspace.issue(1))


class Editor:
    def __init__(self, *answers):
        self.updates, self.questions, self._answers = [], [], list(answers)

    async def session_update(self, update, **_):
        self.updates.append(update)

    async def request_permission(self, tool_call, options, **_):
        self.questions.append(tool_call.content[0].content.text)
        kind = self._answers.pop(0)
        chosen = next(option.option_id for option in options if option.kind == kind)
        return schema.RequestPermissionResponse(outcome=schema.AllowedOutcome(outcome="selected", option_id=chosen))

    def text(self, kind=schema.AgentMessageChunk):
        return "".join(update.content.text for update in self.updates if isinstance(update, kind))


def test_an_editor_uses_deile_as_its_agent(workspace, server):
    workspace.commit({"a.txt": "a"})
    workspace.env["OPENAI_API_KEY"] = key = "the-real-key-0123456789"
    touches = [call("bash_execute", command=f"touch {name}") for name in ("allowed", "refused")]
    server.script(Say("I will. ", touches), Say(f"Done with {key} now."), Say("Slowly", fault="hang"), Fail(401))
    server.script(Say("", [call("write_file", file_path="b.txt", content="b")]), Say("I cannot."), Say("Again."))
    editor, later, here = Editor("allow_once", "reject_once"), Editor(), str(workspace.project)

    def spawn(client):
        return acp.spawn_agent_process(client, DEILE, "serve", "acp", env=workspace.env, cwd=workspace.home)

    def words(text):
        return [schema.TextContentBlock(text=text)]

    async def talk():
        async with spawn(editor) as (agent, _):
            assert (await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)).agent_capabilities.load_session
            given = [schema.McpServerStdio(name="theirs", command="true", args=[], env=[])]
            session = (await agent.new_session(cwd=here, mcp_servers=given)).session_id
            file = schema.TextResourceContents(uri=f"file://{here}/un%20saved.txt", text="Unsaved text")
            first = [*words("Touch them"), schema.EmbeddedResourceContentBlock(resource=file)]
            assert (await agent.prompt(session_id=session, prompt=first)).stop_reason == "end_turn"
            slow = asyncio.create_task(agent.prompt(session_id=session, prompt=words("Take your time")))
            while len(server.requests) < 3:
                await asyncio.sleep(0.05)
            await agent.cancel(session_id=session)
            assert (await slow).stop_reason == "cancelled"
            with pytest.raises(acp.RequestError, match="OPENAI_API_KEY"):
                await agent.prompt(session_id=session, prompt=words("Fail"))
            await agent.set_session_mode(session_id=session, mode_id="reviewer")
            await agent.prompt(session_id=session, prompt=words("Write it"))
        async with spawn(later) as (agent, _):
            await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
            assert (await agent.load_session(cwd=here, session_id=session)).modes.current_mode_id == "reviewer"
            await agent.prompt(session_id=session, prompt=words("Once more"))

    asyncio.run(talk())

    assert 'un saved.txt">\nUnsaved text' in server.requests[0].prompt and "theirs: " in server.requests[0].prompt
    assert editor.text().startswith("I will. Done with ") and key not in editor.text()
    assert editor.questions == ["```\ntouch allowed\n```", "```\ntouch refused\n```"]
    ends = [update.status for update in editor.updates if isinstance(update, schema.ToolCallProgress)]
    assert (ends, workspace.git("status", "--short")) == (["completed", "failed", "failed"], "?? allowed")
    assert "Touch them" in later.text(schema.UserMessageChunk) and later.text().endswith("I cannot.Again.")
