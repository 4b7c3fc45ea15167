"""`deile pipeline`."""

import click
from rich.table import Table
from rich.text import Text

from deile.api import App, DeileError, Forge, Record, UsageError, model_options, one_line, with_app
from deile_plugin_pipeline import evidence, labels, records
from deile_plugin_pipeline.commands.arguments import issue_number
from deile_plugin_pipeline.daemon import Daemon
from deile_plugin_pipeline.decide import Act, Observation, Wait, decide
from deile_plugin_pipeline.job import subject_of
from deile_plugin_pipeline.reconciler import observe, open_reconciler, policy_of


@click.group()
def pipeline() -> None:
    """Run the pipeline, see where issues stand, and answer its questions."""


@pipeline.command()
@click.option("--once", is_flag=True, help="Take the issues that are there now as far as they go, then exit.")
@click.option("--until-idle", is_flag=True, help="Exit when nothing can move without a person.")
@model_options
@with_app
async def run(app: App, once: bool, until_idle: bool) -> int:
    """Work on every queued issue. Exits non-zero if an error, rather than a verdict, stopped one."""
    if once and until_idle:
        raise UsageError("Choose one of --once and --until-idle.")
    async with open_reconciler(app, alone=False) as reconciler:
        daemon = Daemon(reconciler)
        if not (once or until_idle):
            app.out.progress(f"Watching {reconciler.forge.key} for issues labelled {labels.NEW}. Ctrl-C stops.")
        await (daemon.once() if once else daemon.until_idle() if until_idle else daemon.forever())
    errors = {number: state for number, state in daemon.standing.items() if isinstance(state, DeileError)}
    waits = {number: state for number, state in daemon.standing.items() if isinstance(state, Wait)}
    waiting = {number: wait.reason for number, wait in waits.items() if wait.on != "nothing"}
    finished = sorted(waits.keys() - waiting.keys())
    code = min((error.exit_code for error in errors.values()), default=0)
    text = f"{len(finished)} finished, {len(waiting)} waiting, {len(errors)} stopped by an error."
    data = {
        "finished": finished,
        "waiting": waiting,
        "errors": {number: str(error) for number, error in errors.items()},
    }
    text = text if daemon.standing else f"No issue is queued. Label one {labels.NEW}, or use `deile solve`."
    app.out.result({"status": {0: "done", 3: "limit"}.get(code, "failed"), "text": text, **data}, text)
    return code


@pipeline.command()
@with_app
async def status(app: App) -> None:
    """Show where each issue in the pipeline stands."""
    forge, rows = await app.forge(), []
    table = Table("#", "Title", "Cost", "Where it stands", box=None, pad_edge=False)
    for issue in sorted(filter(labels.wanted, await forge.issues()), key=labels.priority):
        standing = _standing(app, await observe(app, forge, issue.number))
        spend = await evidence.spend_on(app, subject_of(forge, issue.number))
        rows.append({"number": issue.number, "title": issue.title, "text": standing, "cost_usd": spend.usd})
        table.add_row(str(issue.number), one_line(issue.title, 40), str(spend), standing)
    app.out.result({"issues": rows}, table if rows else "No issue is in the pipeline.")


@pipeline.command()
@issue_number
@with_app
async def explain(app: App, number: int) -> None:
    """Show what happened to an issue, and why it stands where it does."""
    forge = await app.forge()
    seen, subject = await observe(app, forge, number), subject_of(forge, number)
    history, spend = await app.ledger.read(*records.KINDS, subject=subject), await evidence.spend_on(app, subject)
    story = [
        Text.assemble((f"  {entry.at:%Y-%m-%d %H:%M:%S}  ", "dim"), one_line(line, 300))
        for entry in history
        if (line := _told(entry.record))
    ]
    told = [{"at": entry.at, "kind": entry.record.kind, **entry.record.model_dump()} for entry in history]
    text, title = _standing(app, seen), Text(f"#{number} {seen.issue.title}", "bold")
    data = {"number": number, "text": text, "cost_usd": spend.usd, "history": told}
    app.out.result(data, title, *story, "", *evidence.as_lines(seen), text, f"Cost: {spend}")


@pipeline.command()
@issue_number
@with_app
async def reset(app: App, number: int) -> None:
    """Let a blocked issue go on, with fresh attempts. What it has cost still counts."""
    forge = await app.forge()
    if not (await forge.issue(number)).open:
        raise UsageError(f"Issue #{number} is closed. Open a new one.")
    await app.ledger.append(records.Reset(), subject=subject_of(forge, number))
    await forge.relabel(number, remove=[labels.BLOCKED])
    app.out.result({"number": number}, f"Issue #{number} can go on. {_resume(number)}")


@pipeline.command()
@issue_number
@click.option("--commit", help="Refuse unless this is the commit that waits.")
@with_app
async def approve(app: App, number: int, commit: str | None) -> None:
    """Say yes to the commit that waits for it. A later commit needs a new yes, and no yes excuses a failed check."""
    forge = await app.forge()
    head = await _judged_commit(app, forge, number)
    if commit and not head.startswith(commit.lower()):
        raise DeileError(f"The commit that waits is {head[:8]}, not {commit}. See `deile pipeline explain {number}`.")
    await app.ledger.append(records.Approved(head=head), subject=subject_of(forge, number))
    app.out.result({"number": number, "commit": head}, f"Approved {head[:8]}. {_resume(number)}")


@pipeline.command()
@issue_number
@click.option("--reason", default="", help="What the implementer is told if the issue is reset.")
@with_app
async def reject(app: App, number: int, reason: str) -> None:
    """Say no to the commit that waits. The issue is blocked until it is reset."""
    forge = await app.forge()
    head, subject = await _judged_commit(app, forge, number), subject_of(forge, number)
    text = f"A person rejected commit {head[:8]}. {reason}".strip()
    async with app.store.transaction():
        await app.ledger.append(records.Setback(cause="person", head=head, text=text), subject=subject)
        await app.ledger.append(records.Blocked(reason=text), subject=subject)
    app.out.result({"number": number, "commit": head}, f"{text} `deile pipeline reset {number}` asks for another try.")


async def _judged_commit(app: App, forge: Forge, number: int) -> str:
    seen = await observe(app, forge, number)
    review = seen.progress.review
    if not (review and review.approved and review.head == seen.head) or seen.progress.setbacks:
        raise UsageError(f"No commit of issue #{number} waits for an answer. {_standing(app, seen)}")
    return review.head


def _resume(number: int) -> str:
    return f"A running pipeline takes it from here, or run `deile solve {number}`."


def _standing(app: App, seen: Observation) -> str:
    step, held = decide(seen, policy_of(app)), seen.progress.held
    if step is Act.MERGE and held and held.head == seen.head:
        return f"The merge waits. {held.reason}"
    if step is Act.SHOW_BLOCK and seen.progress.blocked:
        step = seen.progress.blocked
    match step:
        case Wait(reason=reason):
            return reason
        case records.Blocked(reason=reason):
            return f"Blocked. {reason}"
        case Act.ADMIT:
            return (
                "Queued."
                if labels.wanted(seen.issue)
                else f"Not queued: `deile solve {seen.issue.number}` takes it up."
            )
        case Act():
            return f"Next: {step.value}."
    return "Next: another attempt."


def _told(record: Record) -> str | None:
    match record:
        case records.Admitted(base=base):
            return f"Taken up, to merge into {base}."
        case records.Classified(type=kind, reason=reason):
            return f"Classified as a {kind}. {reason}"
        case records.Implemented(summary=summary):
            return f"The implementer says: {summary}"
        case records.Proof(head=head):
            return f"Commit {head[:8]} {'failed' if record.having('failed') else 'passed'} its checks."
        case records.Reviewed(head=head, approved=True):
            return f"The reviewer approved {head[:8]}."
        case records.Approved(head=head):
            return f"A person approved {head[:8]}."
        case records.Setback(text=text) | records.MergeHeld(reason=text):
            return text
        case records.Blocked(reason=reason):
            return f"Blocked. {reason}"
        case records.Reset():
            return "A person let it go on."
        case records.Merged(commit=commit, broken=broken):
            return f"Merged as {commit[:8]}. {broken or ''}"
    return None
