"""One attempt at one task, by one route (a worker with its model)."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from deile.api import Cap, LimitReached, ProviderError, Record, Task, Worker
from deile.hookspecs import Route
from deile.internal import Charge, GitError, Spend
from deile_plugin_eval import HIDDEN_PATHS
from deile_plugin_eval.scoring import Scorer

_BRIEF = """\
Stage: implement

Make the change that is described below, in this repository. Tests that you cannot see will judge it. Ask no questions.

{brief}
"""
_DEPENDENCY_DIRECTORIES = (".venv", "venv", "node_modules")
_MODEL_FAILURES = ("no_result", "overflow", "refusal")
"""Provider errors that count against the model. Any other is an outage."""


class AttemptResult(Record):
    """The stored outcome, cost and duration of one attempt."""

    kind = "eval.result"

    task: str
    route: str
    outcome: str
    """A `Verdict`; or `capped` or `timed out` if the attempt failed after reaching that limit."""
    micros: int | None
    seconds: float


@dataclass(frozen=True)
class AttemptOptions:
    cap_micros: int
    timeout_s: float
    label: str
    sandboxed: bool
    answer_paths: Sequence[Path]
    """Paths to hide from the worker, in addition to the task's repository."""


def route_name(route: Route) -> str:
    return f"{route.worker}@{route.model}" if route.model else route.worker


async def attempt(scorer: Scorer, route: Route, options: AttemptOptions) -> AttemptResult:
    """Run and score an attempt, or return its stored result.

    An outage or an interruption says nothing about the model. It is not recorded, and the next run gets the full cap.
    """
    ledger = scorer.app.ledger
    task = scorer.task
    cache_key = scorer.cache_key(route, options.cap_micros, options.timeout_s, options.label, options.sandboxed)
    stored = await ledger.read(AttemptResult, subject=cache_key)
    if stored:
        return stored[0].record

    account = f"{cache_key} {uuid4().hex[:8]}"
    worker = await _worker_without_answers(scorer, route, options.answer_paths)
    environment = await scorer.environment(task.before)
    async with scorer.task_repo.checkout(task.before) as checkout:
        worker_task = Task(
            "implement",
            _BRIEF.format(brief=task.brief),
            checkout,
            route,
            subject=account,
            repository=scorer.repository,
            caps=(Cap(account, options.cap_micros, "--task-cost"),),
            environment=environment,
        )
        started = time.monotonic()
        limit_reached = await _dispatch(worker, worker_task, account, options.timeout_s)
        seconds = time.monotonic() - started
        try:
            tree = await scorer.task_repo.collect_changes(checkout, task.before)
        except GitError:  # A change that cannot be collected is scored as no change.
            tree = task.before

    verdict = await scorer.score(tree)
    spend = sum((entry.record.spend for entry in await ledger.read(Charge, subject=account)), Spend())
    result = AttemptResult(
        task=task.name,
        route=route_name(route),
        outcome=limit_reached if limit_reached and verdict == "failed" else verdict,
        micros=None if spend.unpriced else spend.micros,
        seconds=round(seconds, 2),
    )
    await ledger.append(result, subject=cache_key)
    return result


async def _worker_without_answers(scorer: Scorer, route: Route, answer_paths: Sequence[Path]) -> Worker:
    """The route's worker, with a sandbox that hides every path where it could read the answer."""
    repository = scorer.task.repository
    project_files = [path for path in repository.iterdir() if path.name not in _DEPENDENCY_DIRECTORIES]
    git_directory = await scorer.app.git(repository)("rev-parse", "--path-format=absolute", "--git-common-dir")
    hidden = [str(path) for path in (*answer_paths, *project_files, git_directory)]
    return scorer.app.derive(settings={HIDDEN_PATHS.key: {"eval": hidden}}).worker(route.worker)


async def _dispatch(worker: Worker, task: Task, account: str, timeout_s: float) -> str | None:
    """Run the worker. Returns `timed out` or `capped` if one of the attempt's own limits stopped it."""
    try:
        async with asyncio.timeout(timeout_s):
            await worker.dispatch(task, lambda _: None)
    except TimeoutError:
        return "timed out"
    except LimitReached as error:
        if error.account is None or error.account == account or error.account.startswith("session "):
            return "capped"
        raise  # A wider cap, such as --max-cost, stops the whole evaluation.
    except ProviderError as error:
        if error.failure not in _MODEL_FAILURES:
            raise
    return None
