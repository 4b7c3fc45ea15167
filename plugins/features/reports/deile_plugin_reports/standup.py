"""`deile standup`."""

import re
from datetime import UTC, datetime, timedelta

import click
from rich.text import Text

from deile.api import App, Charge, DeileError, PullRequest, Spend, UsageError, one_line, with_app

_HOURS = {"h": 1, "d": 24, "w": 168}


@click.command()
@click.option("--since", default="24h", show_default=True, help="How far back: hours, days or weeks, as in 3d or 1w.")
@with_app
async def standup(app: App, since: str) -> None:
    """Sum up the recent commits on all branches, the open issues with their pull requests, and DEILE's spending."""
    if not (span := re.fullmatch(r"([0-9]{1,4})\s*([hdw])", since.strip().lower())):
        raise UsageError(f"'{since}' is not a span of time. Write it as 24h, 3d or 1w.")
    if not (app.project / ".git").exists():
        raise UsageError(f"{app.folder} is not in a git repository, so it has no commits to sum up.")
    start = datetime.now(UTC) - timedelta(hours=int(span[1]) * _HOURS[span[2]])
    options = (
        "--branches",
        "--no-show-signature",
        f"--max-age={max(0, int(start.timestamp()))}",
        "--format=%h%x00%an%x00%s",
    )
    rows = [line.split("\0") for line in (await app.git()("log", *options)).split("\n") if line]
    commits = [dict(zip(("commit", "author", "subject"), row, strict=True)) for row in rows]
    issues = await _open_issues(app)
    spend = sum((entry.record.spend for entry in await app.ledger.read(Charge, since=start)), Spend())
    app.out.result(
        {"commits": commits, "issues": issues, "cost_usd": spend.usd},
        Text(f"Commits in the last {span[1]}{span[2]}: {len(commits)}", "bold"),
        *(
            Text.assemble("  ", (c["commit"], "cyan"), f" {one_line(c['subject'], 60)} ", (c["author"], "dim"))
            for c in commits
        ),
        Text(f"Open issues: {len(issues)}", "bold"),
        *(
            f"  #{i['number']} {i['title']}" + (f" (pull request {i['pull_request']})" if i["pull_request"] else "")
            for i in issues
        ),
        f"DEILE spent {spend} in that time, in all projects.",
    )


async def _open_issues(app: App) -> list[dict[str, object]]:
    try:
        items, _ = await (await app.forge()).changes(None)
    except DeileError as error:
        app.out.warn(f"Issues are left out. {error}")
        return []
    pulls = {item.branch: item.number for item in items if isinstance(item, PullRequest) and not item.fork}
    return [
        {"number": item.number, "title": item.title, "pull_request": pulls.get(f"auto/issue-{item.number}")}
        for item in sorted(items, key=lambda item: item.number)
        if not isinstance(item, PullRequest)
    ]
