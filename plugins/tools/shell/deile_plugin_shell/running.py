"""Runs a program for a tool call and waits for it to finish."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from deile.api import ToolContext, ToolError
from deile_plugin_shell.logs import Logs, new_log
from deile_plugin_shell.output import format_report
from deile_support.text import describe_exit

MAX_TIMEOUT_S = 3600


def _limit_timeout(seconds: float) -> float:
    if not seconds > 0:
        raise ValueError("give a number of seconds above 0")
    return min(seconds, MAX_TIMEOUT_S)


Seconds = Annotated[float, AfterValidator(_limit_timeout)]


async def run_program(
    context: ToolContext,
    argv: Sequence[str],
    *,
    timeout: float,
    cwd: Path | None = None,
    variables: Mapping[str, str] | None = None,
) -> str:
    """Return a status line followed by the output. If the program fails, raise that text as a `ToolError`."""
    log = new_log(context)
    dropped = 0
    try:
        process = await context.start(argv, cwd=cwd, variables=variables, log=log)
        finished = await process.finish(timeout)
        dropped = finished.dropped
    finally:
        context.state(Logs).close(log, keep=dropped > 0)
    if finished.timed_out:
        status = f"Timed out after {timeout:g} s; the command and its child processes were stopped"
    else:
        status = describe_exit(finished.code)
    report = format_report(status, finished.text, log if dropped else None)
    if not finished.ok:
        raise ToolError(report)
    return report
