"""The MCP client against the protocol's reference servers."""

import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from team import eventually

from deile.testing import call

GIT = "mcp-server-git==2026.10.19"
EVERYTHING = "@modelcontextprotocol/server-everything@2026.8.31"


def test_mcp_server_git(workspace, tmp_path):
    uv, venv = Path(sys.executable).with_name("uv"), tmp_path / "venv"
    subprocess.run([uv, "venv", "-q", "--python", sys.executable, venv], check=True)
    subprocess.run([uv, "pip", "install", "-q", "--python", venv / "bin" / "python", GIT], check=True)
    workspace.commit({"a.txt": "a"}, "The first commit")
    server = {"command": str(venv / "bin" / "mcp-server-git"), "tools": ["git_log", "git_create_branch", "git_show"]}
    workspace.configure({"mcp.servers": {"git": server}, "mcp.start_timeout_s": 120})
    here = str(workspace.project)
    described, log, branched, failed, hidden = workspace.use_tools(
        call("describe_tool", name="mcp__git__git_log"),
        call("use_tool", name="mcp__git__git_log", arguments={"repo_path": here}),
        call("mcp__git__git_create_branch", repo_path=here, branch_name="by-mcp"),
        call("mcp__git__git_show", repo_path=here, revision="nothing"),
        call("mcp__git__git_reset", repo_path=here),
    )

    assert "max_count" in described["text"] and "The first commit" in log["text"]
    assert (branched["ok"], failed["ok"], "offers no tool" in hidden["text"]) == (True, False, True)
    assert "by-mcp" in workspace.git("branch")


def test_server_everything_on_each_transport(workspace, tmp_path, needs):
    needs("npm")
    subprocess.run(["npm", "install", "--silent", "--prefix", tmp_path / "npm", EVERYTHING], check=True)
    program = str(tmp_path / "npm" / "node_modules" / ".bin" / "mcp-server-everything")
    servers = {"stdio": {"command": program, "env": {"GIVEN": "given-value"}}}
    with ExitStack() as exits:
        for name, mode, path in (("http", "streamableHttp", "mcp"), ("sse", "sse", "sse")):
            with socket.create_server(("127.0.0.1", 0)) as free:
                port = free.getsockname()[1]
            env = workspace.env | {"PORT": str(port)}
            exits.callback(exits.enter_context(subprocess.Popen([program, mode], env=env)).kill)
            eventually(lambda port=port: _listening(port))
            servers[name] = {"type": name, "url": f"http://127.0.0.1:{port}/{path}"}
        workspace.configure({"mcp.servers": servers, "mcp.start_timeout_s": 120})
        *sums, image, env, wrong = workspace.use_tools(
            *(call(f"mcp__{name}__get-sum", a=2, b=40) for name in servers),
            call("mcp__http__get-tiny-image"),
            call("mcp__stdio__get-env"),
            call("mcp__stdio__get-sum", a="two"),
        )

    assert ["42" in result["text"] for result in sums] == [True] * 3, sums
    assert "[image, which cannot be shown]" in image["text"] and not wrong["ok"]
    assert "given-value" in env["text"] and "OPENAI" not in env["text"]


def _listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
