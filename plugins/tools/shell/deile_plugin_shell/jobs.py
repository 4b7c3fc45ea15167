"""Commands that run in the background."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import Field

from deile.api import Process, Tool, ToolContext, ToolError
from deile_plugin_shell.logs import Logs, new_log, pointer
from deile_plugin_shell.output import ending, is_cut, readable
from deile_plugin_shell.running import LONGEST_S

_AT_ONCE = 8
_FIRST_WAIT_S = 0.3


@dataclass
class Job:
    process: Process
    log: Path
    started: float = field(default_factory=time.monotonic)
    cut: bool = False


class Jobs:
    """A session's jobs. One is forgotten once its end has been reported."""

    def __init__(self) -> None:
        self._jobs: dict[int, Job] = {}
        self._last = 0

    async def start(self, context: ToolContext, argv: Sequence[str], cwd: Path, variables: Mapping[str, str]) -> str:
        if len(self._jobs) >= _AT_ONCE:
            raise ToolError(f"At most {_AT_ONCE} jobs can be open. Stop one with bash_job: {self._listed()}.")
        log = new_log(context)
        job = Job(await context.start(argv, cwd=cwd, variables=variables, log=log), log)
        self._last += 1
        self._jobs[self._last] = job
        return await self.poll(context, self._last, wait=_FIRST_WAIT_S)

    async def poll(self, context: ToolContext, number: int, *, wait: float, stop: bool = False) -> str:
        if (job := self._jobs.get(number)) is None:
            raise ToolError(f"There is no open job {number}. Open jobs: {self._listed()}.")
        stopped = await job.process.wait(0 if stop else wait) is None and stop
        if stopped:
            await job.process.stop()
        code, text = job.process.code, job.process.read()
        job.cut |= is_cut(text)
        if code is None:
            # The time makes each poll's result new. Without it, waiting for a quiet job would look like a loop.
            status = f"Job {number} is running, {time.monotonic() - job.started:.3f} s so far"
        else:
            status = f"Job {number} was stopped" if stopped else f"{ending(code)}: job {number} is over"
            del self._jobs[number]
            context.state(Logs).close(job.log, keep=job.cut)
        report = "\n".join(filter(None, [status, readable(text), pointer(job.log) if is_cut(text) else ""]))
        if code and not stopped:
            raise ToolError(report)
        return report

    def _listed(self) -> str:
        return ", ".join(map(str, self._jobs)) or "none"


class BashJob(Tool):
    """Get a background job's status and new output, or stop it."""

    job: int
    wait: float = Field(0, description="Seconds to wait for its end")
    stop: bool = False

    def caption(self) -> str:
        return f"{'stop' if self.stop else 'poll'} job {self.job}"

    async def run(self, context: ToolContext) -> str:
        wait = min(max(0, self.wait), LONGEST_S)
        return await context.state(Jobs).poll(context, self.job, wait=wait, stop=self.stop)
