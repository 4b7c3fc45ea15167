"""A pipeline or `deile solve`, killed with SIGKILL at its side effects and started again until it ends.

There are thousands of restarts, so this program imports DEILE once and forks for each of them. Each fork runs the real
command, with four kinds of side effect wrapped: store commits, forge writes, git pushes and model calls. An effect is
identified by its item, the item's progress, its step and what it does. The process is killed at most once before and
once after each effect, so the run always makes progress.
"""

import gc
import importlib
import json
import os
import pkgutil
import random
import re
import signal
import subprocess
import sys
from collections import Counter
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

KINDS = ("store commit", "forge write", "git push", "model call")
SIDES = ("before", "after")
EVERYWHERE = [(side, kind) for side in SIDES for kind in KINDS]
_MAX_RESTARTS = 4000


class Point(NamedTuple):
    side: str
    kind: str
    step: str
    name: str
    which: str
    """Distinguishes this effect from others with the same step and name."""


def run(workspace, *, at=EVERYWHERE, share=1.0, seed=0, steps=None, command=("pipeline", "run", "--until-idle")):
    """Run the pipeline to its end, killing it at side effects. Returns the points hit, and the points passed.

    `at` lists the (side, kind) pairs at which it may be killed. `share` is the fraction of those points to choose, with
    this seed: one number, or a dict with one for each kind. With `steps`, it kills only in the steps of these names.
    """
    share = share if isinstance(share, dict) else dict.fromkeys(KINDS, share)
    plan = json.dumps({"at": at, "share": share, "seed": seed, "steps": steps})
    output = workspace.home / "restarts.log"
    with output.open("w") as file:
        options = {"cwd": workspace.project, "env": workspace.env, "stdin": subprocess.DEVNULL, "process_group": 0}
        with subprocess.Popen(
            [sys.executable, "-P", __file__, plan, *command], stdout=file, stderr=file, **options
        ) as process:
            try:
                assert process.wait() == 0, output.read_text()[-4000:]
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
    return _read(workspace.home / "hit.jsonl"), _read(workspace.home / "passed.jsonl")


def _read(path):
    return [Point(*json.loads(line)) for line in path.read_text().splitlines()] if path.exists() else []


def _append(path, point):
    with path.open("a") as file:
        file.write(json.dumps(point) + "\n")


@dataclass
class _Step:
    name: str
    state: str
    effect_counts: Counter = field(default_factory=Counter)


_step = ContextVar("step", default=None)


@dataclass
class _Plan:
    at: list
    share: dict
    seed: int
    steps: list | None
    hit: set = field(default_factory=set)

    async def around(self, effect, kind, name, content=None):
        """Run `effect`, with a possible kill before and after it.

        An effect without `content` is identified by its position within its step.
        """
        step = _step.get() or _Step("daemon", "")
        step.effect_counts[name] += 1
        which = f"{step.state} {step.effect_counts[name] if content is None else content}"
        self._reach(Point("before", kind, step.name, name, which))
        outcome = await effect()
        self._reach(Point("after", kind, step.name, name, which))
        return outcome

    def _reach(self, point):
        is_eligible = [point.side, point.kind] in self.at and (self.steps is None or point.step in self.steps)
        chosen = is_eligible and random.Random(f"{self.seed} {point}").random() < self.share[point.kind]
        if chosen and point not in self.hit:
            _append(Path.home() / "hit.jsonl", point)
            os.kill(os.getpid(), signal.SIGKILL)
        _append(Path.home() / "passed.jsonl", point)


def _wrap(owner, name):
    """A decorator that replaces a method. The wrapper gets a function that makes the real call, then the arguments."""

    def install(wrapper):
        real = getattr(owner, name)
        setattr(owner, name, lambda *args, **kwargs: wrapper(lambda: real(*args, **kwargs), *args, **kwargs))

    return install


def _wrap_side_effects(plan):
    import aiosqlite
    import httpx
    import httpx2

    from deile.api import Git
    from deile_plugin_pipeline.decision.step import Action
    from deile_plugin_pipeline.reconciler import Reconciler
    from deile_plugin_pipeline.state import records
    from deile_plugin_pipeline.state.waits import Wait

    progress_kinds = set(records.HISTORY) - {records.Dispatched, records.SessionStarted, records.Relabelled}
    uncommitted = []

    def step_name(step):
        if isinstance(step, Action):
            return step.value
        return "wait" if isinstance(step, Wait) else step.kind.removeprefix("pipeline.")

    @_wrap(Reconciler, "_take")
    async def take(real, reconciler, job, step):
        progress = await job.app.ledger.read(*progress_kinds, subject=job.subject)
        _step.set(_Step(step_name(step), f"{job.ref}@{len(progress)}"))
        return await real()

    async def commit(real, writes):
        name = " + ".join(dict.fromkeys(what for what, _ in writes))
        items = sorted({value for _, values in writes for value in values if re.fullmatch(r"[#!]\d+", str(value))})
        return await plan.around(real, "store commit", name, None if _step.get() else "".join(items))

    @_wrap(aiosqlite.Connection, "execute_fetchall")
    async def execute(real, connection, sql, values=()):
        found = re.match(r"\s*(INSERT|UPDATE|DELETE|CREATE)(?: OR \w+)?(?: INTO| FROM)? (\w+)", sql)
        if not found:
            return await real()
        verb, table = found.groups()
        description = values[1] if table in ("entries", "charges") else f"{verb} {table}".lower()
        write = (description, values)
        if not connection.in_transaction:
            return await commit(real, [write])
        uncommitted.append(write)
        return await real()

    @_wrap(aiosqlite.Connection, "commit")
    async def end(real, connection):
        writes = list(uncommitted)
        uncommitted.clear()
        return await (commit(real, writes) if writes else real())

    @_wrap(httpx.AsyncClient, "send")
    async def to_forge(real, client, request, **options):
        if request.method == "GET" or (request.url.path.endswith("/graphql") and b"mutation" not in request.content):
            return await real()
        path = re.sub(r".*/(repos/[^/]+|projects)/[^/]+", "", request.url.path)
        name = re.sub(r"(?<=/labels)/.*|(?<=/statuses)/.*|/\d+", "/N", path)
        digest = sha256(re.sub(rb"[0-9a-f]{8,}|\$[\d.]+", b"", request.url.raw_path + request.content)).hexdigest()
        return await plan.around(real, "forge write", f"{request.method} {name}", digest[:8])

    @_wrap(httpx2.AsyncClient, "send")
    async def to_model(real, client, request, **options):
        return await plan.around(real, "model call", "request")

    @_wrap(Git, "attempt")
    async def git(real, git, *arguments, **options):
        if "push" not in arguments:
            return await real()
        commit, _, ref = arguments[-1].partition(":")
        return await plan.around(real, "git push", f"{'set' if commit else 'delete'} {re.sub(r'[0-9]+', 'N', ref)}")


def _warm_up():
    """Do once what every fork would otherwise repeat. It must leave no thread, process or open file."""
    import ssl

    import openai
    import pydantic

    from deile._app import catalog
    from deile.internal import sandbox_support

    unused = ("anthropic", "gemini", "k8s", "mcp", "acp", "serve", "panel", "repl", "eval")
    plugins = [point.module for point in catalog.entry_points(group="deile") if point.name not in unused]
    for package in ("deile", "deile_support", *plugins):
        for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
            if ".preload" not in module.name:  # Those run in the project under test.
                importlib.import_module(module.name)
    for name in ("anyio._backends._asyncio", "httpcore", "httpcore2", "genai_prices.data"):
        importlib.import_module(name)
    catalog.entry_points = cache(catalog.entry_points)
    catalog.Catalog((), ())
    openai.AsyncOpenAI(api_key="x").chat.completions.with_raw_response  # noqa: B018
    models = [pydantic.BaseModel]
    for model in models:
        models += model.__subclasses__()
        if model.__module__.startswith("deile"):
            model.model_rebuild(raise_errors=False)
    ssl.create_default_context = cache(ssl.create_default_context)
    sandbox_support(Path.home())
    gc.freeze()


def _main():
    from deile.__main__ import main

    plan = _Plan(**json.loads(sys.argv[1]))
    _wrap_side_effects(plan)
    _warm_up()
    sys.argv = ["deile", *sys.argv[2:]]
    for _ in range(_MAX_RESTARTS):
        child = os.fork()
        if child == 0:
            main()
        _, status = os.waitpid(child, 0)
        code = os.waitstatus_to_exitcode(status)
        if code != -signal.SIGKILL:
            sys.exit(code)
        plan.hit = set(_read(Path.home() / "hit.jsonl"))
    sys.exit(f"The pipeline did not finish within {_MAX_RESTARTS} restarts.")


if __name__ == "__main__":
    _main()
