"""One route's try at one task."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from deile.api import Cap, Charge, GitError, LimitReached, ProviderError, Record, Spend, Task
from deile.hookspecs import Route
from deile_plugin_eval import HIDDEN
from deile_plugin_eval.scoring import Judge

_BRIEF = """\
Stage: implement

Make the change that is described below, in this repository. Tests that you cannot see will judge it. Ask no questions.

{brief}
"""
_TOOLCHAINS = (".venv", "venv", "node_modules")
_ITS_OWN_FAULT = ("no_result", "overflow", "refusal")


class Result(Record):
    kind = "eval.result"

    task: str
    route: str
    outcome: str
    """A verdict, or for one that failed after it was stopped, `capped` or `timed out`."""
    micros: int | None
    seconds: float


@dataclass(frozen=True)
class Terms:
    micros: int
    timeout_s: float
    label: str
    confined: bool
    answers: Sequence[Path]
    """Besides the task's repository."""


def name_of(route: Route) -> str:
    return "@".join(filter(None, [route.worker, route.model]))


async def attempt(judge: Judge, route: Route, terms: Terms) -> Result:
    """An outage or an interrupt says nothing of a model: it is not recorded, and the next start has the whole cap."""
    app, case = judge.app, judge.case
    key = judge.key(route, terms.micros, terms.timeout_s, terms.label, terms.confined)
    start = f"{key} {uuid4().hex[:8]}"
    for entry in await app.ledger.read(Result, subject=key):
        return entry.record
    hidden = [*terms.answers, *(path for path in case.repository.iterdir() if path.name not in _TOOLCHAINS)]
    hidden.append(Path(await app.git(case.repository)("rev-parse", "--path-format=absolute", "--git-common-dir")))
    worker = app.derive(settings={HIDDEN.key: {"eval": [*map(str, hidden)]}}).worker(route.worker)
    environment = await judge.environment(case.before)
    async with judge.vault.checkout(case.before) as folder:
        brief, cap = _BRIEF.format(brief=case.brief), Cap(start, terms.micros, "--task-cost")
        task = Task(
            "implement",
            brief,
            folder,
            route,
            subject=start,
            repository=judge.repository,
            caps=(cap,),
            environment=environment,
        )
        began, stopped = time.monotonic(), ""
        try:
            async with asyncio.timeout(terms.timeout_s):
                await worker.dispatch(task, lambda _: None)
        except TimeoutError:
            stopped = "timed out"
        except LimitReached as error:
            if error.account not in (None, start) and not error.account.startswith("session "):
                raise
            stopped = "capped"
        except ProviderError as error:
            if error.failure not in _ITS_OWN_FAULT:
                raise
        seconds = time.monotonic() - began
        try:
            tree = await judge.vault.collect(folder, case.before)
        except GitError:
            tree = case.before
    verdict, charges = await judge.score(tree), await app.ledger.read(Charge, subject=start)
    spend = sum((entry.record.spend for entry in charges), Spend())
    result = Result(
        task=case.name,
        route=name_of(route),
        outcome=stopped if stopped and verdict == "failed" else verdict,
        micros=None if spend.unpriced else spend.micros,
        seconds=round(seconds, 2),
    )
    await app.ledger.append(result, subject=key)
    return result
