"""Seeing where things stand: `status`, `explain`, `backlog` and `tasks`."""

import re
from collections import Counter

import click
from rich.table import Table
from rich.text import Text

from deile.api import App, Forge, Paused, Record, UsageError, one_line, with_app
from deile_plugin_pipeline import evidence, labels
from deile_plugin_pipeline.commands.arguments import item_place
from deile_plugin_pipeline.commands.project import in_project, look, open_project
from deile_plugin_pipeline.daemon import presence
from deile_plugin_pipeline.decide import Act, Wait, decide
from deile_plugin_pipeline.observing.observe import Observation
from deile_plugin_pipeline.policy import Policy, policy_of
from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.state.board import Board, Card
from deile_plugin_pipeline.state.journal import Journal
from deile_plugin_pipeline.state.place import Place

_LINES = 100
_NEXT = {
    **dict.fromkeys((Act.REWORD, Act.ASK, Act.RESUME, Act.SPLIT), "refine"),
    **dict.fromkeys((Act.REFUSE, Act.REPLY, Act.OBEY, Act.SUM_UP), "reply"),
    **dict.fromkeys((Act.FINISH, Act.SETTLE), "clean up"),
    Act.READ_CI: "send CI's failure to the implementer",
    Act.UPDATE: "bring the branch up to date",
}


@click.command()
@click.option("--offline", is_flag=True, help="Ask the forge nothing, and so miss issues that no pipeline has seen.")
@with_app
async def status(app: App, offline: bool) -> None:
    """Show whether the daemon runs, and where each item in the pipeline stands."""
    forge, board = await open_project(app)
    found, rows = presence.find(board), await overview(forge, board, offline=offline)
    table = Table("", "Title", "Cost", "Where it stands", box=None, pad_edge=False)
    for row in rows:
        table.add_row(str(row["item"]), one_line(str(row["title"]), 40), str(row["cost"]), str(row["text"]))
    data = {"running": bool(found), "pid": found and found.pid, "address": found and found.address, "issues": rows}
    app.out.result(
        data | {"folder": str(board.folder), "paused": (found and presence.pause(board)) or None},
        Text(headline(board), "bold"),
        table if rows else "No issue is in the pipeline.",
    )


@click.command("headline", hidden=True)
@with_app
async def show_headline(app: App) -> None:
    """The first line of `status`, in short."""
    board = (await open_project(app))[1]
    text = re.sub(r", with its status on \S+\d", "", headline(board)).replace(f"local:{app.project}", app.project.name)
    app.out.result({"text": text}, text)


def headline(board: Board) -> str:
    return f"{Paused()} " * board.app.pause.on + _whether_it_runs(board)


def _whether_it_runs(board: Board) -> str:
    if not (found := presence.find(board)):
        return f"No pipeline is running here for {board.name}. `deile pipeline start` starts one."
    where = f", with its status on {found.address}" if found.address else ""
    who, paused = "The pipeline" if found.daemon else "`deile solve`", presence.pause(board)
    return f"{who} runs on {board.name} as process {found.pid}{where}." + (paused and f" No new work starts: {paused}")


async def overview(forge: Forge, board: Board, *, offline: bool = False) -> list[dict[str, object]]:
    cards = [card for card in await board.cards() if card.waits_on != "look"]  # Those may turn out to need nothing.
    running, rows = bool(presence.find(board)), []
    if not (running or offline):  # Nobody has been reading the news.
        known = {card.place for card in cards}
        fresh = [
            issue for issue in await forge.issues() if labels.wanted(issue.labels) and Place.of(issue) not in known
        ]
        for issue in fresh:
            due, doubt = (
                0 if await forge.can_write(issue.author) else None,
                "It is queued if a writer has vouched for it.",
            )
            cards.append(Card(Place.of(issue), issue.title, "slot", doubt, due, 0, 0))
    for card in cards:
        spend = await evidence.spend_on(board.app, card.place.subject(forge))
        rows.append(card.data | {"text": _in_short(card, running), "cost_usd": spend.usd, "cost": str(spend)})
    return rows


def _in_short(card: Card, running: bool) -> str:
    if card.waits_on == "work":
        return f"{'At work' if running else 'Stopped at'}: {_NEXT.get(Act(card.reason), card.reason)}."
    return "Queued." if card.due == 0 and card.waits_on != "person" else card.reason


@click.command()
@item_place
@with_app
async def explain(app: App, place: Place) -> None:
    """Show what happened to an issue, or to a pull request as pr-N, and why it stands where it does."""
    forge, board, seen = await look(app, place)
    subject, card = place.subject(forge), await board.card(place)
    history, spend = await app.ledger.read(*records.KINDS, subject=subject), await evidence.spend_on(app, subject)
    story = [
        Text.assemble((f"  {entry.at:%Y-%m-%d %H:%M:%S}  ", "dim"), one_line(line, 300))
        for entry in history
        if (line := _told(entry.record))
    ]
    told = [{"at": entry.at, "kind": entry.record.kind, **entry.record.model_dump()} for entry in history]
    text, title = standing(seen, policy_of(board.app)), Text(f"{place} {seen.item.title}", "bold")
    if card and card.waits_on in ("error", "outage", "pipeline"):
        text = card.reason if card.waits_on == "pipeline" else f"{text} The last try ended in an error: {card.reason}"
    data = {"number": place.number, "text": text, "cost_usd": spend.usd, "history": told}
    app.out.result(data, title, *story, "", *evidence.as_lines(seen), text, f"Cost: {spend}")


@click.command()
@click.argument("item", required=False, metavar="[NUMBER]")
@with_app
async def log(app: App, item: str | None) -> None:
    """Show the pipeline's latest lines, or those of one item with what its worker is doing."""
    journal, place = Journal((await open_project(app))[1]), Place.parse(item or "")
    if item and not place:
        raise UsageError(f"'{item}' is not an issue number.")
    rows = journal.last(_LINES * 10 if place else _LINES)
    for row in rows:
        row["item"] = str(Place(row.get("issue") or row["pull_request"], "issue" not in row))
    if place:
        rows = [row for row in rows if row["item"] == str(place)] + journal.last(_LINES, place)
    rows = [row | {"time": row["at"][5:19].replace("T", " ")} for row in sorted(rows, key=lambda row: row["at"])]
    lines = [f"{row['time']}  {'' if place else row['item'].ljust(6)}{row['stage']:<11}{row['text']}" for row in rows]
    data = {"rows": rows[::-1], "text": "\n".join(lines) if place else ""}
    app.out.result(data, *lines or ["There is nothing yet."])


@click.command()
@click.option("--repo", help="Another repository's path or URL.")
@with_app
async def backlog(app: App, repo: str | None) -> None:
    """Count the open issues and pull requests by their labels of the pipeline."""
    forge = await in_project(app.derive(settings={"forge.repo": repo}) if repo else app).forge()
    counts = Counter[str]()
    for item in (await forge.changes(None))[0]:
        shown = item.labels & {*labels.STATES, *labels.REVIEW_STATES, labels.BLOCKED, labels.WAITING}
        counts.update(shown or ["other pull requests" if Place.of(item).pull else "other issues"])
    table = Table("Label", "Open", box=None, pad_edge=False)
    for label, count in sorted(counts.items(), key=lambda row: (not row[0].startswith("~"), -row[1], row[0])):
        table.add_row(label, str(count))
    app.out.result({"repo": forge.key, "counts": counts}, table if counts else f"Nothing is open in {forge.key}.")


@click.command()
@with_app
async def tasks(app: App) -> None:
    """Show the steps that the pipeline is on right now."""
    forge, board = await open_project(app)
    table, rows = Table("", "Title", "Step", "Worker", "Since (UTC)", "Cost", box=None, pad_edge=False), []
    for card in await board.cards() if presence.find(board) else []:
        if card.waits_on == "work":
            subject = card.place.subject(forge)
            last = await app.ledger.read(records.Dispatched, subject=subject, last=1)
            at, worker = next(((e.at, e.record.worker) for e in last if e.record.stage == card.reason), (None, None))
            spend = await evidence.spend_on(app, subject)
            rows.append(card.data | {"stage": card.reason, "worker": worker, "since": at, "cost_usd": spend.usd})
            table.add_row(
                str(card.place),
                one_line(card.title, 40),
                card.reason,
                worker,
                f"{at:%H:%M:%S}" if at else "",
                str(spend),
            )
    app.out.result({"tasks": rows}, table if rows else "Nothing is in flight.")


def standing(seen: Observation, policy: Policy) -> str:
    step, held = decide(seen, policy), seen.progress.held
    if step is Act.MERGE and held and held.head == seen.head:
        return f"The merge waits. {held.reason}"
    if step is Act.SHOW_BLOCK and seen.progress.blocked:
        step = seen.progress.blocked
    match step:
        case Wait(reason=reason):
            return reason
        case records.Blocked(reason=reason):
            return f"Blocked. {reason}"
        case Act.ADMIT | records.Endorsed():
            asked = isinstance(seen.call, records.Admitted) and seen.call.requests
            return f"Queued, for a request of {asked[0].author}." if asked else "Queued, to be taken up."
        case Act():
            return f"Next: {_NEXT.get(step, step.value)}."
        case records.Setback(text=text):
            return f"{text} Next: another attempt."
    return "Next: take in what a person did."


def _told(record: Record) -> str | None:
    match record:
        case records.Endorsed():
            return "A writer vouched for its text."
        case records.Admitted(role="issue", base=base):
            return f"Taken up, to merge into {base}."
        case records.Admitted(requests=[request, *_]) | records.Requested(request=request):
            return f"{request.author} asks: {request.text or 'for a review.'}"
        case records.Worded():
            return "A writer edited its text."
        case records.Classified(type=kind, reason=reason):
            return f"Classified as a {'clear' if record.clear else 'vague'} {kind}. {reason}"
        case records.Refined(question=records.Question(text=text)):
            return f"The refiner asks: {text}"
        case records.Refined(parts=parts):
            return f"Split into {len(parts)}." if parts else "Refined."
        case records.Opened(number=number):
            return f"Opened #{number}."
        case records.Implemented(summary=summary):
            return f"The implementer says: {summary}"
        case records.Delivered(commit=commit, pull_request=number):
            return f"Pushed {commit[:8]} to pull request {number}."
        case records.Proof(head=head):
            return f"Commit {head[:8]} {'failed' if record.having('failed') else 'passed'} its checks."
        case records.Reviewed(head=head, approved=True, gate=gate):
            return f"The reviewer approved {head[:8]}{gate and f' for {gate}'}."
        case records.Approved(head=head):
            return f"A person approved {head[:8]}."
        case records.Setback(text=text) | records.Stalled(text=text) | records.MergeHeld(reason=text):
            return text
        case records.Blocked(reason=reason):
            return f"Blocked. {reason}"
        case records.Reset():
            return "A person let it go on."
        case records.Merged(commit=commit, broken=broken):
            return f"Merged as {commit[:8]}. {broken or ''}"
    return None
