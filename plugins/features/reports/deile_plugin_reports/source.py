"""`deile todo` and `deile loc`. Both use `git grep`, so they skip binary and ignored files, even outside a repo."""

from collections import Counter
from pathlib import PurePath

import click
from rich.table import Table
from rich.text import Text

from deile.api import App, DeileError, with_app
from deile.internal import Project, one_line

_MAX_MARKERS_SHOWN = 200


@click.command()
@with_app
async def todo(app: App) -> None:
    """List the TODO, FIXME, HACK and XXX markers under this directory."""
    output = await _git_grep(app.active_project, "--line-number", "--word-regexp", "-E", "TODO|FIXME|HACK|XXX")
    markers = [
        {"path": path, "line": int(line), "text": one_line(text, 200)} for path, line, text in _parse_rows(output, 3)
    ]
    lines = [
        Text.assemble((f"{marker['path']}:{marker['line']}", "cyan"), f" {marker['text']}")
        for marker in markers[:_MAX_MARKERS_SHOWN]
    ]
    summary = f"Markers: {len(markers):,}."
    if len(markers) > _MAX_MARKERS_SHOWN:
        summary += f" The first {_MAX_MARKERS_SHOWN} are shown; --json has all."
    app.out.result({"markers": markers}, *lines, summary)


@click.command()
@with_app
async def loc(app: App) -> None:
    """Count the non-blank lines under this directory, by file extension."""
    files = Counter[str]()
    lines = Counter[str]()
    output = await _git_grep(app.active_project, "--count", "-E", "[^[:space:]]")
    for path, count in _parse_rows(output, 2):
        kind = PurePath(path).suffix.lower() or "other"
        files[kind] += 1
        lines[kind] += int(count)
    table = Table("Kind", box=None, pad_edge=False)
    for heading in ("Files", "Lines"):
        table.add_column(heading, justify="right")
    for kind, total in lines.most_common(20):
        table.add_row(kind, f"{files[kind]:,}", f"{total:,}")
    table.add_row("all", f"{files.total():,}", f"{lines.total():,}", style="bold")
    kinds = {kind: {"files": files[kind], "lines": total} for kind, total in lines.most_common()}
    app.out.result({"kinds": kinds, "lines": lines.total()}, table)


async def _git_grep(project: Project, *options: str) -> str:
    scope = ["--untracked"] if (project.root / ".git").exists() else ["--no-index", "--exclude-standard"]
    git = project.git(project.directory)
    result = await git.attempt("grep", "-I", "--null", "--no-color", "--no-column", *scope, *options)
    if result.dropped:
        raise DeileError("git grep failed: there are too many lines. Run the command in a subdirectory.")
    if result.code not in (0, 1):  # 1 means no match.
        raise DeileError(f"git grep failed: {result.text[-400:]}")
    return result.stdout.decode(errors="replace")


def _parse_rows(output: str, columns: int) -> list[list[str]]:
    """Split NUL-separated lines. A line break in a file's name makes a row with too few fields, which is dropped."""
    rows = [line.split("\0", columns - 1) for line in output.split("\n")]
    return [row for row in rows if len(row) == columns]
