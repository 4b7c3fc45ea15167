"""Background commands, and the `bash_job` tool."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import Field

from deile.api import Tool, ToolContext, ToolError
from deile.internal import Process
from deile_plugin_shell.logs import Logs, new_log
from deile_plugin_shell.output import format_report, is_truncated
from deile_plugin_shell.running import MAX_TIMEOUT_S
from deile_support.text import describe_exit

_MAX_JOBS = 8
_FIRST_WAIT_S = 0.3


@dataclass
class Job:
    process: Process
    log: Path
    started: float = field(default_factory=time.monotonic)
    truncated: bool = False


class Jobs:
    """A session's background jobs. A job is removed once the model has been told that it ended."""

    def __init__(self) -> None:
        self._jobs: dict[int, Job] = {}
        self._last_number = 0

    async def start(self, context: ToolContext, argv: Sequence[str], cwd: Path, variables: Mapping[str, str]) -> str:
        if len(self._jobs) >= _MAX_JOBS:
            raise ToolError(f"At most {_MAX_JOBS} jobs can be open. Stop one with bash_job: {self._open_jobs()}.")
        log = new_log(context)
        job = Job(await context.start(argv, cwd=cwd, variables=variables, log=log), log)
        self._last_number += 1
        self._jobs[self._last_number] = job
        return await self.poll(context, self._last_number, wait=_FIRST_WAIT_S)

    async def poll(self, context: ToolContext, number: int, *, wait: float, stop: bool = False) -> str:
        job = self._jobs.get(number)
        if job is None:
            raise ToolError(f"There is no open job {number}. Open jobs: {self._open_jobs()}.")
        still_running = await job.process.wait(0 if stop else wait) is None
        stopped = stop and still_running
        if stopped:
            await job.process.stop()
        code = job.process.code
        text = job.process.read()
        job.truncated |= is_truncated(text)
        if code is None:
            # The elapsed time makes each result differ, or the loop guard would stop a model that polls a quiet job.
            status = f"Job {number} is running, {time.monotonic() - job.started:.3f} s so far"
        else:
            status = f"Job {number} was stopped" if stopped else f"{describe_exit(code)}: job {number} is over"
            del self._jobs[number]
            context.state(Logs).close(job.log, keep=job.truncated)
        report = format_report(status, text, job.log if is_truncated(text) else None)
        if code and not stopped:
            raise ToolError(report)
        return report

    def _open_jobs(self) -> str:
        return ", ".join(map(str, self._jobs)) or "none"


class BashJob(Tool):
    """Get a background job's status and new output, or stop it."""

    job: int
    wait: float = Field(0, description="Seconds to wait for its end")
    stop: bool = False

    def caption(self) -> str:
        return f"{'stop' if self.stop else 'poll'} job {self.job}"

    async def run(self, context: ToolContext) -> str:
        wait = min(max(0, self.wait), MAX_TIMEOUT_S)
        return await context.state(Jobs).poll(context, self.job, wait=wait, stop=self.stop)
