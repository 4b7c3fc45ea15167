"""The worker that runs a proof's commands. It calls no model, so its server needs no key."""

from collections.abc import Sequence

from deile.api import Listener, Outcome, Task, Trial, Tried, UsageError, Worker, run, scratch_folder
from deile.hookspecs import Route

_SHELL = ("bash", "-o", "pipefail", "-c")  # Or `pytest | tee log` would pass whatever pytest says.
_NO_STAGE = "The verifier only runs proofs. Give the stage to another worker."


class Verifier(Worker):
    async def check(self, route: Route) -> None:
        raise UsageError(_NO_STAGE)

    async def work(self, task: Task, listener: Listener) -> Outcome:
        raise UsageError(_NO_STAGE)

    async def prove(self, trial: Trial) -> Sequence[Tried]:
        results = []
        with scratch_folder() as scratch:
            sandbox = self.app.sandbox(scratch, [trial.folder])
            for command in trial.commands:
                argv, env = sandbox.wrap([*_SHELL, command.replace("\0", "")], {**self.app.env, **trial.variables})
                done = await run(argv, cwd=trial.folder, env=env, timeout=trial.timeout_s)
                output = self.app.redact(done.text).replace(f"{trial.folder}/", "")
                results.append(Tried(None if done.timed_out else done.code, output))
                if not done.ok:
                    break
        return results
