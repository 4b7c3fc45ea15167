"""Running a plan in the user's working copy, one step at a time. A step that fails is rolled back."""

import asyncio
import json
import shutil
from uuid import uuid4

from rich.text import Text

from deile.api import Agent, App, Assignment, DeileError, LimitReached, ToolCall, UsageError, UserMessage
from deile.internal import Spend, judge_call, one_line
from deile_plugin_plans.graph import Step
from deile_plugin_plans.state import Plan, StepState
from deile_support.capabilities import Snapshots
from deile_support.text import summarise_list

_STOP_POLL_S = 0.3
_CHECK_TIMEOUT_S = 600


class Runner:
    def __init__(self, app: App, plan: Plan, *, ask_always: bool) -> None:
        providers = app.capabilities(Snapshots)
        if not providers:
            raise UsageError("Plans need the undo plugin to roll steps back. Run `deile plugins enable undo`.")
        self.spend = Spend()
        self._app = app
        self._plan = plan
        self._ask_always = ask_always
        self._snapshots = providers[0]

    async def run(self) -> None:
        """Run until every step is done or one needs approval. Raises `DeileError` on a failure or `deile stop`."""
        number = self._plan.number
        earlier_stop_requests = await self._plan.count_stop_requests()
        work = asyncio.create_task(self._run_steps())
        try:
            while True:
                await asyncio.wait([work], timeout=_STOP_POLL_S)
                if work.done():
                    break
                if await self._plan.count_stop_requests() > earlier_stop_requests:
                    raise DeileError(f"Plan {number} was stopped. Run `deile run {number}` to resume it.")
        finally:
            work.cancel()
            await asyncio.wait([work])
        work.result()

    async def _run_steps(self) -> None:
        for step in self._plan.graph.in_order():
            if self._plan.state_of(step) == "running":
                await self._recover_from_crash(step)
            if self._plan.state_of(step) == "done":
                continue
            if not await self._obtain_approval(step):
                return
            await self._require_permission_for_check(step)
            await self._run_step(step)

    async def _recover_from_crash(self, step: Step) -> None:
        """Roll back a step that was running when its process died.

        Only the step's own paths are restored, because the user may have edited other files since the crash.
        """
        snapshot = self._plan.last_changes[step.id].text
        changed = await self._snapshots.changed(snapshot)
        other_paths = step.out_of_scope(changed)
        if other_paths:
            self._app.out.warn(
                f"These files changed after step {step.id} was interrupted, and were kept:"
                f" {summarise_list(other_paths)}."
            )
        own_paths = sorted(set(changed) - set(other_paths))
        backup = self._app.home / "plans" / f"cut-short-{uuid4().hex[:8]}"
        for path in own_paths:
            if (self._app.project / path).is_file():
                (backup / path).parent.mkdir(parents=True, exist_ok=True, mode=0o700)
                shutil.copy2(self._app.project / path, backup / path)
        hint = f"Copies, including any later edits of yours, are in {backup}" if backup.exists() else "Nothing is lost"
        await self._roll_back(step, snapshot, own_paths, "stopped", "The step was interrupted.", hint)

    async def _obtain_approval(self, step: Step) -> bool:
        """Whether the step may run now. Asks the user if it needs approval and there is a terminal."""
        plan = self._plan
        out = self._app.out
        if step.id in plan.approved:
            return True
        if plan.state_of(step) == "refused":
            raise DeileError(f"Step {step.id} was refused. To allow it, run `deile approve {plan.number} {step.id}`.")
        if not (step.needs_approval or self._ask_always or plan.state_of(step) == "waiting"):
            return True
        await plan.set_state(step, "waiting")
        if not self._app.yes:
            if not out.interactive or out.json:
                return False
            out.progress(Text(f"\nStep {step.id} needs your approval.", "yellow"), step.describe())
            answer = await out.ask("Run it? [y] yes  [n] not now: ")
            if answer.lower() not in ("y", "yes"):
                return False
        await plan.set_state(step, "approved")
        return True

    async def _require_permission_for_check(self, step: Step) -> None:
        """Fail before paying for a step whose check would not be allowed to run."""
        app = self._app
        ruling = await judge_call(app, ToolCall("check", "bash_execute", json.dumps({"command": step.check})))
        problem = f"Step {step.id} was not started, because its check is not allowed to run: {ruling.reason}."
        if ruling.verdict == "deny":
            raise DeileError(problem)
        if ruling.verdict == "ask" and not app.yes and not app.out.interactive:
            raise DeileError(f"{problem} Pass --yes, or allow it with `deile permissions add allow`.")

    async def _run_step(self, step: Step) -> None:
        brief = self._brief(step)
        snapshot = await self._snapshots.take()
        await self._plan.set_state(step, "running", snapshot)
        self._report(step, "running", one_line(step.task), "bold")
        try:
            report = await self._run_agent(step, brief, snapshot)
            await self._run_check(step, snapshot)
        except (Exception, asyncio.CancelledError) as error:
            state: StepState = "stopped" if isinstance(error, asyncio.CancelledError | LimitReached) else "failed"
            changed = await self._snapshots.changed(snapshot)
            await self._roll_back(step, snapshot, changed, state, str(error), "`deile undo` brings that work back")
            raise
        await self._plan.set_state(step, "done", report[-2000:])
        self._report(step, "done", "done, and its check passes", "green")

    def _new_agent(self, step: Step, persona: str | None = None) -> Agent:
        assignment = Assignment(persona=persona, subject=f"plan {self._plan.number} in {self._app.project}")
        return Agent(self._app, self._app.out.listener("  ", step=step.id), terms=assignment)

    async def _run_agent(self, step: Step, brief: str, snapshot: str) -> str:
        async with self._new_agent(step, step.persona) as agent:
            try:
                report = await agent.turn(UserMessage(brief))
            finally:
                self.spend += agent.spend
        other_paths = step.out_of_scope(await self._snapshots.changed(snapshot))
        if other_paths:
            raise DeileError(f"Step {step.id} changed files outside its paths: {summarise_list(other_paths)}.")
        return report

    async def _run_check(self, step: Step, snapshot: str) -> None:
        # A new session: the step's background commands have ended, and a read-only persona could not run the check.
        async with self._new_agent(step) as agent:
            result = await agent.use(
                "bash_execute", command=step.check, working_directory=str(self._app.project), timeout=_CHECK_TIMEOUT_S
            )
        if not result.ok:
            raise DeileError(f"The check of step {step.id} failed: {step.check}\n{result.text[-2000:]}")
        other_paths = step.out_of_scope(await self._snapshots.changed(snapshot))
        if other_paths:
            await self._snapshots.restore(snapshot, other_paths, f"revert what the check of step {step.id} changed")
            self._app.out.warn(
                f"The check of step {step.id} changed other files, now restored: {summarise_list(other_paths)}."
            )

    async def _roll_back(
        self, step: Step, snapshot: str, paths: list[str], state: StepState, reason: str, hint: str
    ) -> None:
        await self._snapshots.restore(snapshot, paths, f"roll back step {step.id} of plan {self._plan.number}")
        await self._plan.set_state(step, state, reason)
        outcome = f"rolled back {summarise_list(paths)}. {hint}" if paths else "it had changed nothing"
        self._report(step, state, f"{state}; {outcome}", "red")

    def _brief(self, step: Step) -> str:
        plan = self._plan
        scope = "Change no file."
        if step.paths:
            scope = f"Change only these paths, from {self._app.project}: {', '.join(step.paths)}."
        paragraphs = [
            f"Step {step.id} of a plan to: {plan.graph.objective}",
            *(f"Step {step_id} is done, and reported: {plan.last_changes[step_id].text}" for step_id in step.after),
            f"Your task: {step.task}",
            f"{scope} Any other change fails the step. Do not stage or commit.",
            f"Afterwards this must pass: {step.check}",
        ]
        if plan.state_of(step) == "failed":
            paragraphs.append(f"The last try was rolled back. {plan.last_changes[step.id].text}")
        return "\n\n".join(paragraphs)

    def _report(self, step: Step, state: StepState, text: str, style: str) -> None:
        data = {"type": "step", "step": step.id, "state": state, "text": text}
        self._app.out.progress(Text(f"Step {step.id}: {text}", style), data=data)
