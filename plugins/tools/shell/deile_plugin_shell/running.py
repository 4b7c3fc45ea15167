"""Running a program to its end for a tool call."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from deile.api import ToolContext, ToolError
from deile_plugin_shell.logs import Logs, new_log, pointer
from deile_plugin_shell.output import ending, readable

LONGEST_S = 3600


def _bounded(seconds: float) -> float:
    if not seconds > 0:
        raise ValueError("give a number of seconds above 0")
    return min(seconds, LONGEST_S)


Seconds = Annotated[float, AfterValidator(_bounded)]


async def run_program(
    context: ToolContext,
    argv: Sequence[str],
    *,
    timeout: float,
    cwd: Path | None = None,
    variables: Mapping[str, str] | None = None,
) -> str:
    """Its status on the first line, then its output. Raises the same text as a `ToolError` unless it succeeded."""
    log, dropped = new_log(context), 0
    try:
        process = await context.start(argv, cwd=cwd, variables=variables, log=log)
        done = await process.finish(timeout)
        dropped = done.dropped
    finally:
        context.state(Logs).close(log, keep=dropped > 0)
    status = f"Timed out after {timeout:g} s; it and all it started were ended" if done.timed_out else ending(done.code)
    report = "\n".join(filter(None, [status, readable(done.text), pointer(log) if dropped else ""]))
    if not done.ok:
        raise ToolError(report)
    return report
