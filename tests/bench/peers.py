"""DEILE beside other coding agents, and beside a bare loop on the official SDK, on one job against an instant model.

A step's time runs from the end of one reply to the arrival of the next request, so the server's own work is
left out. Memory is the sum of the high-water marks of the agent's processes, read while it waits for a reply.
"""

import itertools
import os
import pkgutil
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from statistics import fmean, median
from types import SimpleNamespace
from uuid import uuid4

from deile.api import Endpoint, Launch
from deile.testing import ModelServer, Say, Workspace

sys.path.insert(0, str(Path(__file__).parents[1]))
import clis
from crew import MODELS, USAGE, shell

STEPS, LONG_STEPS, ROUNDS = 50, 500, 5
PROMPT, JOB = "Take the steps.", "cat page.txt; echo step-{}"
WRITING_JOB = "cat page.txt; echo step-{} | tee last.txt"
PAGE = "".join(f"line {number:03} of a page of output, fifty characters\n" for number in range(42))
PEERS = {"goose": "goose", "Claude Code": "claude", "Codex": "codex", "Qwen Code": "qwen", "opencode": "opencode"}
OURS, CONFINED, FLOOR = "DEILE", "DEILE, sandbox on", "openai SDK, a bare loop"
SECOND_RUN, WITHOUT_SDK = "DEILE, sandbox on, its second run", "the same loop on httpx2, without the SDK"
BARE_LOOP = """
import json, subprocess, sys, openai
client, messages = openai.OpenAI(), [{"role": "user", "content": sys.argv[1]}]
tools = [{"type": "function", "function": {"name": "shell", "parameters": {"type": "object", "properties": {}}}}]
while True:
    body, text = {"model": "gpt-5.4", "messages": messages, "tools": tools, "stream": True}, ""
    for event in client.post("/chat/completions", body=body, cast_to=object, stream=True, stream_cls=openai.Stream[object]):
        text += "".join(part["function"].get("arguments", "") for one in event["choices"] for part in one["delta"].get("tool_calls", ()))
    if not text:
        break
    call = {"id": f"c{len(messages)}", "type": "function", "function": {"name": "shell", "arguments": text}}
    output = subprocess.run(["bash", "-c", json.loads(text)["command"]], capture_output=True, text=True).stdout
    messages += [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": call["id"], "content": output}]
"""  # noqa: E501
# All that this loop needs of the SDK. It shows what a first request would cost if the rest were not imported.
MINIMAL_SDK = """
import json, os, sys, types, httpx2
class OpenAI(httpx2.Client):
    def post(self, path, body, **ignored):
        with self.stream("POST", os.environ["OPENAI_BASE_URL"] + path, json=body, headers={"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}) as reply:
            yield from (json.loads(line[5:]) for line in reply.iter_lines() if line.startswith("data: {"))
sys.modules["openai"] = types.SimpleNamespace(OpenAI=OpenAI, Stream=list)
"""  # noqa: E501


@dataclass(frozen=True)
class Figures:
    first_s: float
    step_ms: float
    memory_mb: float
    first_kb: float
    sent_mb: float


class Timed(ModelServer):
    """Requests without tools, such as for a session's title, are answered and not counted."""

    def __init__(self, steps: int, job: str) -> None:
        super().__init__()
        self._job = job
        self.calls, self.memory_kb, self.pid, self._wanted = [], 0, 0, steps
        self._taken, self.last_result = 0, ""
        self.script(self._reply)

    def _reply(self, asked):
        if not asked.body.get("tools"):
            return Say("Steps", usage=USAGE)
        self._taken, self.last_result = self._taken + 1, "".join(asked.results[-1:])
        self.memory_kb = max(self.memory_kb, high_water_kb(self.pid))
        self.requests[-1:] = [None] * bool(self.requests)  # Only their number is needed, for the calls' ids.
        return shell(asked, self._job.format(self._taken)) if self._taken <= self._wanted else Say("Done.", usage=USAGE)

    def _serve(self, handler, raw: bytes) -> None:
        arrived, before = time.perf_counter(), self._taken
        super()._serve(handler, raw)
        if self._taken > before and b'"tools"' in raw:
            self.calls.append((arrived, time.perf_counter(), len(raw)))


def high_water_kb(pid: int) -> int:
    with suppress(OSError, TypeError):
        children = [
            int(one) for file in Path(f"/proc/{pid}/task").glob("*/children") for one in file.read_text().split()
        ]
        return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) + sum(
            map(high_water_kb, children)
        )
    return 0


def command(name: str, user: Workspace, url: str) -> tuple[list[str], dict[str, str]]:
    if name == FLOOR:
        return [sys.executable, "-c", BARE_LOOP, PROMPT], user.env
    if name == WITHOUT_SDK:
        return [sys.executable, "-c", MINIMAL_SDK + BARE_LOOP, PROMPT], user.env
    if name not in PEERS:
        user.configure({"sandbox.mode": "off" if name == OURS else "on", "agent.max_tool_iterations": 1000})
        user.configure({"budget.session_usd": 100})
        return [str(Path(sys.executable).with_name("deile")), "--yes", "--model", "openai:gpt-5.4", PROMPT], user.env
    kind, scratch = PEERS[name], user.home / "scratch"
    scratch.mkdir()
    [spec] = pkgutil.resolve_name(f"deile_plugin_{kind}:deile_workers")()
    fields = {"session": str(uuid4()), "resumed": False, "model": MODELS[kind].partition(":")[2], "effort": None}
    fields |= {"folder": user.project, "home": user.home, "scratch": scratch, "budget_usd": None}
    fields["settings"] = SimpleNamespace(variables=lambda prefix: {})
    launch = Launch("implement", PROMPT, endpoint=Endpoint(spec.program.apis[0], url, "dummy"), **fields)
    binary = next(one for one in spec.program.binaries if shutil.which(one, path=clis.path()))
    given = pkgutil.resolve_name(spec.target)(launch).command()
    return [binary, *given.arguments], {
        "PATH": clis.path(),
        "HOME": str(user.home),
        **given.variables,
    }


def measure(name: str, steps: int = STEPS, job: str = JOB) -> Figures:
    with tempfile.TemporaryDirectory() as folder, Timed(steps, job) as server:
        user = Workspace(Path(folder), server)
        user.commit({"page.txt": PAGE})
        (argv, env), log = command(name, user, server.url), Path(folder, "log")
        if name == SECOND_RUN:
            with ModelServer() as earlier:
                earlier.script(Say("Done.", usage=USAGE))
                variables = env | {"OPENAI_BASE_URL": env["OPENAI_BASE_URL"].replace(server.url, earlier.url)}
                subprocess.run(argv, cwd=user.project, env=variables, input=b"", capture_output=True, check=True)
        began = time.perf_counter()
        with log.open("w") as file:
            process = subprocess.Popen(argv, cwd=user.project, env=env, stdin=subprocess.PIPE, stdout=file, stderr=file)
        server.pid = process.pid
        process.communicate(PROMPT.encode() * (name in PEERS), timeout=900)
        if len(calls := server.calls) != steps + 1 or f"step-{steps}" not in server.last_result:
            sys.exit(f"{name} did not do the job, in {len(calls)} requests:\n{log.read_text()[-2000:]}")
    gaps = [after[0] - before[1] for before, after in itertools.pairwise(calls)]
    sizes = [size for *_, size in calls]
    return Figures(calls[0][0] - began, fmean(gaps) * 1000, server.memory_kb / 1024, sizes[0] / 1000, sum(sizes) / 1e6)


def main() -> int:
    names = [OURS, CONFINED, SECOND_RUN, FLOOR, WITHOUT_SDK, *PEERS]
    rounds = [[measure(name) for name in names] for _ in range(ROUNDS)]
    found = {
        name: Figures(*map(median, zip(*map(astuple, runs), strict=True)))
        for name, runs in zip(names, zip(*rounds, strict=True), strict=True)
    }
    print("| | To the first request, s | Each step, ms | Peak memory, MB | First request, KB |\n|---|---|---|---|---|")
    for name, one in found.items():
        print(f"| {name} | {one.first_s:.2f} | {one.step_ms:.1f} | {one.memory_mb:.0f} | {one.first_kb:.1f} |")

    def best(field: str) -> float:
        return min(getattr(found[name], field) for name in PEERS)

    ours, long = found[CONFINED], measure(CONFINED, LONG_STEPS)  # The sandbox is on by default.
    fastest = min(PEERS, key=lambda name: found[name].step_ms)
    writing_rounds = [[measure(name, job=WRITING_JOB).step_ms for name in (CONFINED, fastest)] for _ in range(ROUNDS)]
    our_write, their_write = map(median, zip(*writing_rounds, strict=True))
    print(f"\nA step that writes a file, with its checkpoints: {our_write:.1f} ms. {fastest}: {their_write:.1f} ms.")
    sent = long.sent_mb / ours.sent_mb
    ratios = {
        "each step, over the fastest peer's": (ours.step_ms / best("step_ms"), 0.9),
        "the same with the sandbox off": (found[OURS].step_ms / best("step_ms"), None),
        "a step that writes, over the same peer's": (our_write / their_write, 0.9),
        "peak memory, over the smallest peer's": (ours.memory_mb / best("memory_mb"), 0.75),
        "peak memory in a second run": (found[SECOND_RUN].memory_mb / best("memory_mb"), 0.75),
        "the first request, over the smallest peer's": (ours.first_kb / best("first_kb"), 0.5),
        "time to the first request, over the bare loop's": (ours.first_s / found[FLOOR].first_s, 1.25),
        "time to the first request in a second run": (found[SECOND_RUN].first_s / found[FLOOR].first_s, 1.25),
        f"time of {LONG_STEPS} steps over that of {STEPS}": (long.step_ms * LONG_STEPS / ours.step_ms / STEPS, sent),
        "memory, the same": (long.memory_mb / ours.memory_mb, sent),
    }
    print("\n| Ratio | Measured | Target |\n|---|---|---|")
    for what, (ratio, target) in ratios.items():
        print(
            f"| {what} | {ratio:.2f} | {f'{target:.3g}' if target else ''}{', missed' * (ratio > (target or ratio))} |"
        )
    return int(any(target and ratio > target for ratio, target in ratios.values()))


if __name__ == "__main__":
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        os.execv(sys.executable, [sys.executable, clis.__file__, sys.executable, __file__])
    sys.exit(main())
