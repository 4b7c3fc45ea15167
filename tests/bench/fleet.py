"""Measures what dispatching adds to a real CLI's time on a 50-step task, and a server with 20 tasks at once.

The model is scripted. It first answers instantly, which is the worst case, and then after a second, like a fast model.
"""

import os
import pkgutil
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median
from uuid import uuid4

import httpx

from deile.api import Endpoint, Launch
from deile.testing import ModelServer, Say, Workspace

sys.path.insert(0, str(Path(__file__).parents[1]))
import clis
from crew import MODELS, Crew, final, shell
from team import eventually

STEPS = 50
TARGET_RATIO = 1.10
AT_ONCE = 20
ROUNDS = {0: 3, 1: 1}
"""How many rounds to run for each delay of the model, in seconds."""
ADAPTERS = {"claude": "deile_plugin_claude.adapter:Claude", "codex": "deile_plugin_codex:Codex"}
BRIEF = "Stage: implement\n\nTake the steps."
TOKEN = "the-benchmarks-own-token"


@contextmanager
def served(kind: str) -> Iterator[tuple[Crew, httpx.Client]]:
    with tempfile.TemporaryDirectory() as directory, ModelServer() as server:
        crew = Crew(Workspace(Path(directory), server), server, Path(directory))
        log = Path(directory, "log")
        crew.workspace.env["DEILE_WORKER_BEARER_TOKEN"] = TOKEN
        crew.workspace.configure({"budget.policy": "allow"})
        with log.open("w") as file, crew.workspace.start("worker", "serve", kind, "--port=0", stderr=file) as process:
            try:
                eventually(lambda: "Serving" in log.read_text() or process.poll() is not None)
                url = re.search(r"http://[\d.:]+\d|$", log.read_text())[0]
                if not url:
                    sys.exit(log.read_text())
                with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {TOKEN}"}, timeout=600) as http:
                    yield crew, http
            finally:
                process.kill()


def dispatch(http: httpx.Client, kind: str, **more: object) -> dict:
    fields = {"brief": BRIEF, "channel_id": uuid4().hex, "preferred_model": MODELS[kind], **more}
    return http.post("/v1/dispatch", json=fields).raise_for_status().json()


def run_directly(crew: Crew, kind: str) -> None:
    """The same command line, with no server, sandbox, proxy or ledger."""
    with tempfile.TemporaryDirectory(dir=crew.workspace.home) as home:
        directory = crew.workspace.project
        endpoint = Endpoint("", crew.server.url, "dummy")
        fields = {"session": str(uuid4()), "resumed": False, "model": MODELS[kind].partition(":")[2], "effort": None}
        places = {"folder": directory, "home": Path(home), "scratch": Path(home)}
        launch = Launch("implement", BRIEF, endpoint=endpoint, budget_usd=None, settings=None, **fields, **places)
        command = pkgutil.resolve_name(ADAPTERS[kind])(launch).command()
        env = {"PATH": clis.path(), "HOME": home, **command.variables}
        subprocess.run(
            [kind, *command.arguments], input=BRIEF.encode(), cwd=directory, env=env, capture_output=True, check=True
        )


def overhead(kind: str) -> bool:
    met = True
    with served(kind) as (crew, http):
        dispatch(http, kind)

        def seconds(action, delay_s: float) -> tuple[float, float]:
            """The whole run, and the part of it from the first step's request to the last one's."""
            asked_at = []

            def think() -> None:
                asked_at.append(time.perf_counter())
                time.sleep(delay_s)

            crew.steps = [
                lambda asked, n=n: replace(shell(asked, f"echo {n} > step"), before=think) for n in range(STEPS)
            ]
            began = time.perf_counter()
            action()
            if crew.steps:
                sys.exit(f"{kind} left {len(crew.steps)} steps.")
            return time.perf_counter() - began, asked_at[-1] - asked_at[0]

        for delay_s, rounds in ROUNDS.items():
            direct, dispatched = [], []
            for _ in range(rounds):
                direct.append(seconds(lambda: run_directly(crew, kind), delay_s))
                dispatched.append(seconds(lambda: dispatch(http, kind), delay_s))
            bare, bare_steps = map(median, zip(*direct, strict=True))
            sent, sent_steps = map(median, zip(*dispatched, strict=True))
            per_request = (sent_steps - bare_steps) / (STEPS - 1)
            print(
                f"{kind}, {STEPS} steps, a model that takes {delay_s} s: {bare:.1f} s alone, {sent:.1f} s dispatched,"
                f" ratio {sent / bare:.2f} (target {TARGET_RATIO}). That is {per_request * 1000:.1f} ms more for each"
                f" request, and {sent - bare - per_request * (STEPS + 1):.2f} s more once"
            )
            met &= sent <= TARGET_RATIO * bare
    return met


def concurrency(kind: str) -> bool:
    """The model holds its answers until all tasks have asked, so that they really run at the same time."""
    with served(kind) as (crew, http):
        together = threading.Barrier(AT_ONCE)
        crew.steps = [Say(final("implement").text, before=lambda: together.wait(300), repeat=True)]
        tasks = [dispatch(http, kind, wait_for_result=False)["task_id"] for _ in range(AT_ONCE)]
        waits = []
        while http.get("/v1/pod-status").json()["running"]:
            began = time.perf_counter()
            http.get("/v1/health").raise_for_status()
            waits.append(time.perf_counter() - began)
            time.sleep(0.05)
        done = sum(http.get(f"/v1/result/{task}").json()["ok"] for task in tasks)
    print(
        f"{kind}, {AT_ONCE} dispatches at once: {done} succeeded; health answered {len(waits)} times,"
        f" in {median(waits) * 1000:.0f} ms at the median and {max(waits) * 1000:.0f} ms at worst"
    )
    return done == AT_ONCE


if __name__ == "__main__":
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        os.execv(sys.executable, [sys.executable, clis.__file__, sys.executable, __file__])
    sys.exit(not all([*map(overhead, ADAPTERS), concurrency("codex")]))
