"""What went wrong lately in this project, read from the ledger by rule."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import Literal

from pydantic import BaseModel

from deile.api import App, DeileError, Entry, Record, Sessions, one_line

_REPEATS, _EACH = 3, 15


class _ToolRun(Record):
    kind = "tool.run"

    tool: str
    caption: str
    ok: bool


class _Remark(BaseModel):
    path: str | None = None
    text: str = ""


class _Reviewed(Record):
    kind = "pipeline.reviewed"

    findings: tuple[_Remark, ...] = ()


@dataclass(frozen=True)
class Finding:
    kind: Literal["loop", "failure", "review"]
    times: int
    text: str

    def __str__(self) -> str:
        return f"{self.kind}, {self.times} times: {self.text}" if self.times > 1 else f"{self.kind}: {self.text}"


async def findings(app: App, since: datetime) -> list[Finding]:
    summaries = await Sessions(app).summaries(workers=True)
    sessions = {one.id for one in summaries if one.folder and one.folder.is_relative_to(app.project)}
    issues: tuple[str, ...] = ()
    with suppress(DeileError):  # No forge, so no pipeline.
        key = (await app.forge()).key
        issues = f"{key}#", f"{key}!"
    runs: dict[str | None, list[_ToolRun]] = defaultdict(list)
    remarks = Counter[str]()
    entries: Sequence[Entry[_ToolRun | _Reviewed]] = await app.ledger.read(_ToolRun, _Reviewed, since=since)
    for entry in entries:
        if entry.session in sessions or (entry.subject or "").startswith(issues):
            if isinstance(entry.record, _ToolRun):
                runs[entry.session].append(entry.record)
            else:
                remarks.update(one_line(f"{one.path or ''} {one.text}", 300) for one in entry.record.findings)
    loops = Counter(call for session in runs.values() for call in _looping(session))
    failures = Counter(_named(run) for session in runs.values() for run in session if not run.ok)
    return [
        *(Finding("loop", times, call) for call, times in loops.most_common(_EACH)),
        *(
            Finding("failure", n, call)
            for call, n in failures.most_common(_EACH)
            if n >= _REPEATS and call not in loops
        ),
        *(Finding("review", times, text) for text, times in remarks.most_common(_EACH)),
    ]


def _looping(runs: Sequence[_ToolRun]) -> Iterator[str]:
    """Each call of a series of the same failing one. Several edits or reads of one file are ordinary work."""
    for run, series in groupby(runs):
        if (length := len(list(series))) >= _REPEATS and not run.ok:
            yield from [_named(run)] * length


def _named(run: _ToolRun) -> str:
    return one_line(f"{run.tool} {run.caption}", 200)
