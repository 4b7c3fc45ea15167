"""`deile issue`."""

from dataclasses import asdict, replace

import click
from rich.table import Table
from rich.text import Text

from deile.api import App, Issue, UsageError, by_a_person, one_line, with_app
from deile_plugin_pipeline import labels
from deile_plugin_pipeline import labels as workflow
from deile_plugin_pipeline.commands.arguments import issue_number, read_text
from deile_plugin_pipeline.commands.project import open_project
from deile_plugin_pipeline.daemon import presence
from deile_plugin_pipeline.observing.mentions import TYPED, order_in
from deile_plugin_pipeline.policy import policy_of
from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.state.place import Place


@click.group()
def issue() -> None:
    """Open, list, read and comment on the issues of this project's forge."""


@issue.command()
@click.option("--title", required=True)
@click.option("--body", default="", help="The text, or - for standard input.")
@click.option(
    "--label", "labels", multiple=True, help=f"Repeat it or use commas. {workflow.NEW} or bug queues the issue."
)
@with_app
async def new(app: App, title: str, body: str, labels: tuple[str, ...]) -> None:
    """Open an issue."""
    if not 0 < len(title := " ".join(title.split())) <= 250:
        raise UsageError("An issue needs a title of up to 250 characters. Put the rest in --body.")
    names = [name.strip() for given in labels for name in given.split(",") if name.strip()]
    forge, board = await open_project(app)
    made = await forge.open_issue(title, read_text(body), names)
    if not workflow.wanted(made.labels):
        queued = f"`deile solve {made.number}` takes it up"
    else:
        queued = "The running pipeline takes it up" if presence.wake(board) else "`deile pipeline run` will take it up"
    app.out.result(_data(made), f"Opened issue #{made.number}. {queued}.")


@issue.command("list")
@click.option("--all", "closed", is_flag=True, help="Closed issues too.")
@with_app
async def list_issues(app: App, closed: bool) -> None:
    """List the open issues."""
    issues = await (await open_project(app))[0].issues(closed=closed)
    table = Table("#", "State", "Title", "Labels", box=None, pad_edge=False)
    for found in issues:
        table.add_row(str(found.number), _state(found), one_line(found.title), " ".join(sorted(found.labels)))
    app.out.result({"issues": [_data(found) for found in issues]}, table if issues else "No issues.")


@issue.command()
@issue_number
@with_app
async def show(app: App, number: int) -> None:
    """Show an issue with its comments, and its pull request with the evidence."""
    (forge, _), place = await open_project(app), Place(number)
    rounds = await app.ledger.read(records.Admitted, subject=place.subject(forge))
    branch = next((e.record.branch for e in reversed(rounds) if e.record.role == "issue"), place.branch("default"))
    found, pull = await forge.issue(number), await forge.pull_request(branch)
    comments = [replace(post, body=post.body.removeprefix(TYPED)) for post in await forge.comments(found)]
    on_pull = await forge.comments(pull) if pull else []
    shown: list[str | Text] = [Text(f"#{number} {found.title}", "bold")]
    shown += [Text(" · ".join([_state(found), f"by {found.author}", *sorted(found.labels)]), "dim")]
    shown += ["", Text(found.body)] if found.body else []
    for where, posts in (("", comments), (f" on pull request {pull.number} ({pull.state})" if pull else "", on_pull)):
        for post in posts:
            shown += ["", Text(f"{post.author}{where}, {post.at:%Y-%m-%d %H:%M} UTC", "bold"), Text(post.body)]
    about_pull = pull and asdict(pull) | {
        "labels": sorted(pull.labels),
        "assignees": sorted(pull.assignees),
        "comments": [asdict(post) for post in on_pull],
    }
    app.out.result(_data(found) | {"comments": [asdict(post) for post in comments], "pull_request": about_pull}, *shown)


@issue.command()
@issue_number
@click.argument("text", required=False)
@click.option("--body", help="The text, as an option.")
@with_app
async def comment(app: App, number: int, text: str | None, body: str | None) -> None:
    """Comment on an issue; - reads standard input. Workers see it in their next brief."""
    if not (said := read_text(text or body or "")):
        raise UsageError(f'Give the text, as in `deile issue comment {number} "It happens only on Mondays."`.')
    forge, board = await open_project(app)
    found = await forge.issue(number)
    if labels.WAITING in found.labels or order_in(records.Request(id="", author="", text=said), policy_of(app).bot):
        by_a_person()
    await forge.comment(found, TYPED * forge.hosted + said)
    presence.wake(board)
    app.out.result({"number": number}, f"Commented on issue #{number}.")


@issue.command()
@issue_number
@with_app
async def close(app: App, number: int) -> None:
    """Close an issue. The pipeline leaves it after the step that it is on."""
    forge, board = await open_project(app)
    await forge.edit_issue(number, close=True)
    presence.wake(board)
    app.out.result({"number": number}, f"Closed issue #{number}.")


def _state(found: Issue) -> str:
    return "open" if found.open else "closed"


def _data(found: Issue) -> dict[str, object]:
    fields = {"number": found.number, "title": found.title, "body": found.body, "author": found.author}
    return {**fields, "state": _state(found), "labels": sorted(found.labels)}
