"""`deile solve`."""

import asyncio
from dataclasses import asdict

import click
from rich.text import Text

from deile.api import App, DeileError, Forge, Issue, LimitReached, UsageError, model_options, one_line, with_app
from deile_plugin_pipeline import config, evidence, labels
from deile_plugin_pipeline.commands.arguments import as_number, read_text
from deile_plugin_pipeline.decide import Observation, Wait
from deile_plugin_pipeline.job import subject_of
from deile_plugin_pipeline.reconciler import Reconciler, observe, open_reconciler


@click.command()
@click.argument("what", metavar='"TEXT" | NUMBER')
@model_options
@with_app
async def solve(app: App, what: str) -> int:
    """Take one issue to a proven, merged change. Exits 0 only if it merged.

    TEXT opens an issue, or goes on with the open one that says the same; - reads it from standard input. NUMBER goes
    on with that issue.
    """
    return await solve_issue(app, what)


async def solve_issue(app: App, what: str) -> int:
    number = as_number(what)
    if not (text := read_text(what)):
        raise UsageError('Say what to solve, as in `deile solve "parse_date fails on leap years"`.')
    async with open_reconciler(app, alone=True) as reconciler:
        forge = reconciler.forge
        issue = await (_issue_saying(forge, app.redact(text)) if number is None else forge.issue(number))
        reconciler.narrator.say(issue.number, "issue", f"#{issue.number} {issue.title}")
        try:
            seen, wait = await _to_the_end(reconciler, issue.number)
        except (DeileError, asyncio.CancelledError) as error:
            reason, code = (str(error), error.exit_code) if isinstance(error, DeileError) else ("Interrupted.", 130)
            seen = await observe(app, forge, issue.number)
            reason = f"{reason.rstrip('.')}. The issue keeps its place: `deile solve {issue.number}` goes on from here."
            return await _report(reconciler, seen, reason, code)
    if merged := seen.progress.merged:
        done = f"Merged issue #{issue.number} into {seen.progress.base} as {merged.commit[:8]}."
        return await _report(
            reconciler, seen, f"{done} But {merged.broken}" if merged.broken else done, bool(merged.broken)
        )
    limited = seen.progress.blocked and seen.progress.blocked.limit
    return await _report(reconciler, seen, wait.reason, LimitReached.exit_code if limited else 1)


async def _issue_saying(forge: Forge, text: str) -> Issue:
    """Repeating a command that was cut short must not pay for the work again, nor get round the issue's cap."""
    title = one_line(text.partition("\n")[0], 100)
    body = text.removeprefix(title).strip()
    same = (issue for issue in await forge.issues() if (issue.title, issue.body) == (title, body))
    return next(same, None) or await forge.open_issue(title, body, [labels.NEW])


async def _to_the_end(reconciler: Reconciler, number: int) -> tuple[Observation, Wait]:
    while True:
        seen, wait = await reconciler.drive(number)
        if wait.on != "forge":
            return seen, wait
        reconciler.narrator.say(number, "waiting", wait.reason)
        await asyncio.sleep(reconciler.app.settings[config.POLL])


async def _report(reconciler: Reconciler, seen: Observation, text: str, code: int) -> int:
    app, progress = reconciler.app, seen.progress
    spend = await evidence.spend_on(app, subject_of(reconciler.forge, seen.issue.number))
    data = {
        "status": {0: "done", LimitReached.exit_code: "limit"}.get(code, "failed"),
        "text": text,
        "session_id": None,
        "usage": asdict(spend.usage),
        "cost_usd": spend.usd,
        "issue": seen.issue.number,
        "merged": progress.merged and progress.merged.commit,
        "evidence": [{"outcome": outcome, "text": line} for outcome, line in evidence.findings(seen)],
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
