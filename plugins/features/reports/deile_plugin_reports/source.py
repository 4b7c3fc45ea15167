"""`deile todo` and `deile loc`. Git does the reading, so both skip binary and ignored files, in any folder."""

from collections import Counter
from pathlib import PurePath

import click
from rich.table import Table
from rich.text import Text

from deile.api import App, DeileError, one_line, with_app

_SHOWN = 200


@click.command()
@with_app
async def todo(app: App) -> None:
    """List the TODO, FIXME, HACK and XXX markers under this folder."""
    fields = await _grep(app, "--line-number", "--word-regexp", "-E", "TODO|FIXME|HACK|XXX")
    found = [{"path": path, "line": int(line), "text": one_line(text, 200)} for path, line, text in _rows(fields, 3)]
    lines = [Text.assemble((f"{row['path']}:{row['line']}", "cyan"), f" {row['text']}") for row in found[:_SHOWN]]
    rest = f" The first {_SHOWN} are shown; --json has all." if len(found) > _SHOWN else ""
    app.out.result({"markers": found}, *lines, f"Markers: {len(found):,}.{rest}")


@click.command()
@with_app
async def loc(app: App) -> None:
    """Count the lines that are not blank under this folder, by kind of file."""
    files, lines = Counter[str](), Counter[str]()
    for path, count in _rows(await _grep(app, "--count", "-E", "[^[:space:]]"), 2):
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


async def _grep(app: App, *options: str) -> str:
    scope = ["--untracked"] if (app.project / ".git").exists() else ["--no-index", "--exclude-standard"]
    done = await app.git(app.folder).attempt("grep", "-I", "--null", "--no-color", "--no-column", *scope, *options)
    if done.dropped or done.code not in (0, 1):
        raise DeileError(f"git grep failed: {'there are too many lines' if done.dropped else done.text[-400:]}")
    return done.stdout.decode(errors="replace")


def _rows(output: str, columns: int) -> list[list[str]]:
    """A file's name may hold a line break, which makes a row that is too short."""
    return [row for line in output.split("\n") if len(row := line.split("\0", columns - 1)) == columns]
