"""Finding what went wrong recently in this project, by applying fixed rules to the ledger."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import Literal

from pydantic import BaseModel

from deile.api import App, DeileError, Record
from deile.internal import Entry, one_line
from deile_support.sessions import Sessions

_MIN_REPEATS = 3
_MAX_FINDINGS_PER_KIND = 15


class _ToolRun(Record):
    """The core's record of a tool call, with only the fields that this module reads."""

    kind = "tool.run"

    tool: str
    caption: str
    ok: bool


class _ReviewComment(BaseModel):
    path: str | None = None
    text: str = ""


class _Review(Record):
    """The pipeline's record of a review, with only the fields that this module reads."""

    kind = "pipeline.reviewed"

    findings: tuple[_ReviewComment, ...] = ()


@dataclass(frozen=True)
class Finding:
    kind: Literal["loop", "failure", "review"]
    times: int
    text: str

    def __str__(self) -> str:
        return f"{self.kind}, {self.times} times: {self.text}" if self.times > 1 else f"{self.kind}: {self.text}"


async def collect_findings(app: App, since: datetime) -> list[Finding]:
    summaries = await Sessions(app.runtime).summaries(workers=True)
    session_ids = {summary.id for summary in summaries if summary.folder and summary.folder.is_relative_to(app.project)}
    subject_prefixes = await _pipeline_subject_prefixes(app)
    runs_by_session: dict[str | None, list[_ToolRun]] = defaultdict(list)
    review_comments = Counter[str]()
    entries: Sequence[Entry[_ToolRun | _Review]] = await app.ledger.read(_ToolRun, _Review, since=since)
    for entry in entries:
        in_this_project = entry.session in session_ids or (entry.subject or "").startswith(subject_prefixes)
        if not in_this_project:
            continue
        if isinstance(entry.record, _ToolRun):
            runs_by_session[entry.session].append(entry.record)
        else:
            for comment in entry.record.findings:
                review_comments[one_line(f"{comment.path or ''} {comment.text}", 300)] += 1

    loops = Counter(_describe(run) for runs in runs_by_session.values() for run in _runs_in_loops(runs))
    failures = Counter(_describe(run) for runs in runs_by_session.values() for run in runs if not run.ok)
    findings = [Finding("loop", times, call) for call, times in loops.most_common(_MAX_FINDINGS_PER_KIND)]
    for call, times in failures.most_common(_MAX_FINDINGS_PER_KIND):
        if times >= _MIN_REPEATS and call not in loops:
            findings.append(Finding("failure", times, call))
    findings += [Finding("review", times, text) for text, times in review_comments.most_common(_MAX_FINDINGS_PER_KIND)]
    return findings


async def _pipeline_subject_prefixes(app: App) -> tuple[str, ...]:
    """The prefixes that identify this project's issues and pull requests in the ledger.

    A record's `subject` names the item that it is about: `KEY#7` for an issue and `KEY!7` for a pull request, where KEY
    is the forge's key for the repository.
    """
    try:
        forge = await app.forge()
    except DeileError:
        return ()  # Without a forge there is no pipeline.
    return f"{forge.key}#", f"{forge.key}!"


def _runs_in_loops(runs: Sequence[_ToolRun]) -> Iterator[_ToolRun]:
    """The calls that are part of a loop: the same failing call, several times in a row."""
    for run, group in groupby(runs):
        repeats = list(group)
        if len(repeats) >= _MIN_REPEATS and not run.ok:
            yield from repeats


def _describe(run: _ToolRun) -> str:
    return one_line(f"{run.tool} {run.caption}", 200)
