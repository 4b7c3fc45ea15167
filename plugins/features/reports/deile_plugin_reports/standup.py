"""`deile standup`."""

import re
from datetime import UTC, datetime, timedelta

import click
from rich.text import Text

from deile.api import App, DeileError, Git, PullRequest, UsageError, with_app
from deile.internal import Charge, Spend, one_line

_HOURS_PER_UNIT = {"h": 1, "d": 24, "w": 168}


@click.command()
@click.option("--since", default="24h", show_default=True, help="How far back: hours, days or weeks, as in 3d or 1w.")
@with_app
async def standup(app: App, since: str) -> None:
    """Summarise recent commits on all branches, the open issues with their pull requests, and DEILE's spending.

    For the pipeline's merges and costs by week, use `deile report`.
    """
    duration = re.fullmatch(r"(?P<count>[0-9]{1,4})\s*(?P<unit>[hdw])", since.strip().lower())
    if not duration:
        raise UsageError(f"'{since}' is not a duration. Write it as 24h, 3d or 1w.")
    if not (app.project / ".git").exists():
        raise UsageError(f"{app.folder} is not in a git repository, so it has no commits to summarise.")
    start = datetime.now(UTC) - timedelta(hours=int(duration["count"]) * _HOURS_PER_UNIT[duration["unit"]])
    commits = await _commits_since(app.git(), start)
    issues = await _open_issues(app)
    spend = sum((entry.record.spend for entry in await app.ledger.read(Charge, since=start)), Spend())

    lines: list[Text | str] = [
        Text(f"Commits in the last {duration['count']}{duration['unit']}: {len(commits)}", "bold")
    ]
    for commit in commits:
        subject = one_line(commit["subject"], 60)
        lines.append(Text.assemble("  ", (commit["commit"], "cyan"), f" {subject} ", (commit["author"], "dim")))
    lines.append(Text(f"Open issues: {len(issues)}", "bold"))
    for issue in issues:
        pull_request = f" (pull request {issue['pull_request']})" if issue["pull_request"] else ""
        lines.append(f"  #{issue['number']} {issue['title']}{pull_request}")
    lines.append(f"DEILE spent {spend} in that time, in all projects.")
    app.out.result({"commits": commits, "issues": issues, "cost_usd": spend.usd}, *lines)


async def _commits_since(git: Git, start: datetime) -> list[dict[str, str]]:
    max_age = max(0, int(start.timestamp()))
    log = await git("log", "--branches", "--no-show-signature", f"--max-age={max_age}", "--format=%h%x00%an%x00%s")
    rows = [line.split("\0") for line in log.split("\n") if line]
    return [{"commit": commit, "author": author, "subject": subject} for commit, author, subject in rows]


async def _open_issues(app: App) -> list[dict[str, object]]:
    try:
        forge = await app.forge()
        items, _ = await forge.changes(None)
    except DeileError as error:
        app.out.warn(f"Issues are left out. {error}")
        return []
    pulls_by_branch = {item.branch: item.number for item in items if isinstance(item, PullRequest) and not item.fork}
    return [
        {"number": item.number, "title": item.title, "pull_request": pulls_by_branch.get(f"auto/issue-{item.number}")}
        for item in sorted(items, key=lambda item: item.number)
        if not isinstance(item, PullRequest)
    ]
