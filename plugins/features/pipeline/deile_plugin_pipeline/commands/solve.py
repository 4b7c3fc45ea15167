"""`deile solve`."""

import asyncio
from contextlib import suppress
from dataclasses import asdict

import click
from rich.text import Text

from deile.api import (
    App,
    DeileError,
    Issue,
    LimitReached,
    RetryLater,
    UsageError,
    backoff,
    model_options,
    one_line,
    with_app,
)
from deile_plugin_pipeline import evidence, labels
from deile_plugin_pipeline.commands.arguments import read_text
from deile_plugin_pipeline.commands.project import in_project
from deile_plugin_pipeline.daemon import presence
from deile_plugin_pipeline.decide import Wait
from deile_plugin_pipeline.observing import intake
from deile_plugin_pipeline.observing.observe import Observation
from deile_plugin_pipeline.policy import policy_of
from deile_plugin_pipeline.reconciler import Reconciler, open_reconciler
from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.state.place import Place
from deile_plugin_pipeline.state.progress import Progress, same

_TRIES = 5
_LONGEST_PAUSE_S = 300


@click.command()
@click.argument("what", metavar='"TEXT" | NUMBER')
@model_options
@with_app
async def solve(app: App, what: str) -> int:
    """Take one issue to a proven, merged change. Exits 0 only if it merged.

    TEXT opens an issue, or goes on with the open one that says the same; - reads it from standard input. NUMBER goes
    on with that issue.
    """
    return await solve_issue(in_project(app), what)


async def solve_issue(app: App, what: str) -> int:
    if not (text := read_text(what)):
        raise UsageError('Say what to solve, as in `deile solve "parse_date fails on leap years"`.')
    if (place := Place.parse(what)) and place.pull:
        raise UsageError("`solve` takes issues. For a pull request, mention DEILE on it and run `deile pipeline run`.")
    woken = asyncio.Event()
    async with open_reconciler(app, alone=True) as reconciler, presence.present(reconciler.board, woken, daemon=False):
        forge, board = reconciler.forge, reconciler.board
        issue = await (forge.issue(place.number) if place else _issue_saying(reconciler, app.redact(text)))
        reconciler.narrator.say(place := Place.of(issue), "issue", f"{place} {issue.title}")
        await board.add(issue)
        try:
            seen, wait = await _to_the_end(reconciler, issue, woken)
        except (DeileError, asyncio.CancelledError) as error:
            reason, code = (str(error), error.exit_code) if isinstance(error, DeileError) else ("Interrupted.", 130)
            seen = await _as_stored(reconciler, issue)  # The forge may be what failed.
            reason = f"{reason.rstrip('.')}. The issue keeps its place: `deile solve {issue.number}` goes on from here."
            if not seen.progress.merged:
                return await _report(reconciler, seen, reason, code)
            app.out.warn(reason)
    if merged := seen.progress.merged:
        assert seen.progress.round
        done = f"Merged issue {place} into {seen.progress.round.base} as {merged.commit[:8]}."
        return await _report(
            reconciler, seen, f"{done} But {merged.broken}" if merged.broken else done, bool(merged.broken)
        )
    limited = seen.progress.blocked and seen.progress.blocked.limit
    how = (
        " `deile pipeline run --until-idle` works on those."
        if seen.progress.scope.parts and seen.progress.settled
        else ""
    )
    return await _report(reconciler, seen, wait.reason + how, LimitReached.exit_code if limited else 1)


async def _as_stored(reconciler: Reconciler, issue: Issue) -> Observation:
    history = await reconciler.app.ledger.read(*records.KINDS, subject=Place.of(issue).subject(reconciler.forge))
    return Observation(issue, Progress.of(history), issue.labels, issue.updated)


async def _issue_saying(reconciler: Reconciler, text: str) -> Issue:
    """Repeating a command that was cut short must not pay for the work again, nor get round the issue's cap."""
    forge, title = reconciler.forge, one_line(text.partition("\n")[0], 100)
    wanted = records.Wording(title=title, body=text.removeprefix(title).strip())
    held = await reconciler.board.places()
    for issue in await forge.issues():
        first = (await _as_stored(reconciler, issue)).progress.live if Place.of(issue) in held else None
        said = (first and first.wording) or records.Wording(title=issue.title, body=issue.body)
        if (said == wanted or (forge.hosted and same(said, wanted))) and await forge.can_write(issue.author):
            return issue
    return await forge.open_issue(wanted.title, wanted.body, [labels.NEW])


async def _to_the_end(reconciler: Reconciler, issue: Issue, woken: asyncio.Event) -> tuple[Observation, Wait]:
    forge, board, place, failures = reconciler.forge, reconciler.board, Place.of(issue), 0
    rounds, begun = (await _as_stored(reconciler, issue)).progress.rounds, False
    while True:
        card, progress = await board.card(place), (await _as_stored(reconciler, issue)).progress
        begun = begun or bool(progress.live) or progress.rounds > rounds
        fresh = not begun and not issue.labels & {labels.DONE, labels.SPLIT}
        try:
            call = (
                await intake.admission(forge, issue, progress, policy_of(board.app)) if fresh and issue.open else None
            )
            call = call and call.model_copy(update={"directory": _subdirectory(reconciler.app)})
            seen, wait = await reconciler.drive(place, call=call)
        except RetryLater as error:
            if (failures := failures + 1) >= _TRIES or (error.after or 0) > _LONGEST_PAUSE_S:
                raise
            wait = Wait("forge", str(error), error.after or backoff(failures, min(2, policy_of(board.app).poll_s)))
        else:
            failures = 0
        if card:
            await board.park(card, wait.on, wait.reason, wait.again_s)
        if wait.on != "forge":
            return seen, wait
        if not card or card.reason != wait.reason:
            reconciler.narrator.say(place, "waiting", wait.reason)
        with suppress(TimeoutError):
            await asyncio.wait_for(woken.wait(), wait.again_s)
        woken.clear()


def _subdirectory(app: App) -> str:
    directory = app.folder.relative_to(app.project)
    return directory.as_posix() if directory.parts else ""


async def _report(reconciler: Reconciler, seen: Observation, text: str, code: int) -> int:
    app, progress = reconciler.app, seen.progress
    spend = await evidence.spend_on(app, seen.place.subject(reconciler.forge))
    data = {
        "status": {0: "done", LimitReached.exit_code: "limit"}.get(code, "failed"),
        "text": text,
        "session_id": None,
        "usage": asdict(spend.usage),
        "cost_usd": spend.usd,
        "issue": seen.item.number,
        "merged": progress.merged and progress.merged.commit,
        "evidence": [{"outcome": outcome, "text": line} for outcome, line in evidence.findings(seen)],
        "tests": progress.proof and progress.proof.tests,
        "diffstat": progress.proof and progress.proof.diffstat,
    }
    usage = spend.usage
    tokens = (
        f" ({usage.input_tokens:,} tokens in, {usage.output_tokens:,} out)" if spend.micros or spend.unpriced else ""
    )
    app.out.progress("")
    app.out.result(
        data, *evidence.as_lines(seen), *([] if code else [Text(text, "bold green")]), f"Cost: {spend}{tokens}"
    )
    if code:
        app.out.progress(Text.assemble(("" if progress.merged else "Not merged. ", "bold red"), text))
    return int(code)
