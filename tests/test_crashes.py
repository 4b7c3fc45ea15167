"""`kill -9` at each point of a turn."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from team import eventually

from deile.testing import Say, call

STEPS = ["a", "b", "c"]


@pytest.mark.parametrize("events", range(1, 11))
def test_a_killed_turn_continues_with_every_finished_result(workspace, server, events):
    def step(name):
        return {"name": "bash_execute", "arguments": {"command": f"echo result-of-$(echo {name}); sleep 0.05"}}

    replies = [{"text": "Two at once.", "calls": [step("a"), step("b")]}, {"calls": [step("c")]}, {"text": "Done."}]
    (workspace.home / "script.jsonl").write_text("\n".join(map(json.dumps, replies)))
    with workspace.start("--json", "--yes", "--model", "replay:~/script.jsonl", "The task") as process:
        seen = [json.loads(process.stdout.readline()) for _ in range(events)]
        process.kill()
    server.script(Say("", [call("list_files")]), Say("Going on."))

    assert workspace.deile("--continue", "--model", "openai:gpt-5.4", "Go on").stdout == "Going on.\n"
    request, finished = server.requests[0], sum(event["type"] == "tool_finished" for event in seen)
    assert "The task" in str(request.body)
    assert len(request.results) >= sum(len(event.get("calls", ())) for event in seen)
    for index, (name, result) in enumerate(zip(STEPS, request.results, strict=False)):
        assert f"result-of-{name}" in result or (index >= finished and "interrupted" in result)


def test_an_unconfined_command_does_not_outlive_a_killed_deile(workspace, server):
    workspace.configure({"sandbox.mode": "off"})
    os.mkfifo(workspace.project / "alive")
    server.script(Say("", [call("bash_execute", command="{ setsid sleep 600 & sleep 600; } > alive", timeout=600)]))
    with workspace.start("--yes", "Take your time") as process, (workspace.project / "alive").open() as alive:
        process.kill()

        assert alive.read() == ""  # It returns only once the command has ended.


KILLED_WHILE_STARTING = """
import asyncio, os, pathlib, signal, sys
from deile.api import run

async def main():
    task = asyncio.create_task(run(["sh", "-c", "sleep 600 > alive"], cwd=pathlib.Path(), env=os.environ, timeout=600))
    await asyncio.sleep(0)  # The program has been forked, and `run` has not heard of it yet.
    sys.stdin.read()
    os.kill(os.getpid(), signal.SIGKILL)

asyncio.run(main())
"""


def test_a_command_does_not_outlive_a_deile_that_is_killed_while_starting_it(tmp_path):
    os.mkfifo(tmp_path / "alive")
    with (
        subprocess.Popen([sys.executable, "-c", KILLED_WHILE_STARTING], cwd=tmp_path, stdin=subprocess.PIPE) as process,
        (tmp_path / "alive").open() as alive,
    ):
        process.stdin.close()

        assert (alive.read(), process.wait()) == ("", -signal.SIGKILL)


def test_a_killed_deiles_temporary_directory_is_removed_and_a_running_ones_is_not(workspace, server):
    def directories():
        return set(Path(workspace.env["TMPDIR"]).iterdir())

    server.script(Say("Hmm", fault="hang", when="Wait"), Say("Done.", repeat=True))
    with workspace.start("Wait") as waiting:
        eventually(lambda: server.requests)
        in_use = directories()
        workspace.deile("Be quick")
        kept = directories()
        waiting.kill()
    assert (len(in_use), kept, directories()) == (1, in_use, in_use)

    workspace.deile("Be quick")
    assert directories() == set()
