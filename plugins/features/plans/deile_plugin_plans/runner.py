"""Carrying out a plan in the project itself, one step at a time."""

import asyncio
import json
import shutil
from dataclasses import dataclass, field
from uuid import uuid4

from rich.text import Text

from deile.api import (
    Agent,
    App,
    Assignment,
    DeileError,
    LimitReached,
    Snapshots,
    Spend,
    UsageError,
    UserMessage,
    a_few,
    command_result,
    one_line,
)
from deile_plugin_plans.graph import Step
from deile_plugin_plans.state import Asked, Plan, State, subject

_POLL_S, _CHECK_S = 0.3, 600
_UNDO = "`deile undo` brings that work back"


@dataclass
class Runner:
    app: App
    plan: Plan
    ask_always: bool
    spend: Spend = field(default_factory=Spend)

    def __post_init__(self) -> None:
        if not (keepers := self.app.capabilities(Snapshots)):
            raise UsageError("A plan needs checkpoints, to roll a step back. Run `deile plugins enable undo`.")
        self._snapshots = keepers[0]

    async def run(self) -> None:
        """Until all is done or a step waits. Raises `DeileError` if one fails, or another process asks to stop."""
        requests = await self._stop_requests()
        work = asyncio.create_task(self._steps())
        try:
            while not (await asyncio.wait([work], timeout=_POLL_S))[0]:
                if await self._stop_requests() > requests:
                    raise DeileError(f"Plan {self.plan.number} was stopped. `deile run {self.plan.number}` goes on.")
        finally:
            work.cancel()
            await asyncio.wait([work])
        work.result()

    async def _stop_requests(self) -> int:
        entries = await self.app.ledger.read(Asked, subject=subject(self.app))
        return sum(entry.record == Asked(plan=self.plan.number, to="stop") for entry in entries)

    async def _steps(self) -> None:
        plan = self.plan
        for step in plan.graph.in_order():
            if plan.state_of(step) == "running":
                await self._recover(step)
            if plan.state_of(step) != "done":
                if not await self._cleared(step):
                    return
                await self._take(step)

    async def _recover(self, step: Step) -> None:
        """After a crash. Other files may hold the user's work since, so only the step's own are put back."""
        mark = self.plan.moves[step.id].text
        changed = await self._snapshots.changed(mark)
        if strays := step.strays(changed):
            self.app.out.warn(
                f"These changed since step {step.id} was cut short, and are left as they are: {a_few(strays)}."
            )
        own, shelf = sorted(set(changed) - set(strays)), self.app.home / "plans" / f"cut-short-{uuid4().hex[:8]}"
        for path in (path for path in own if (self.app.project / path).is_file()):
            (shelf / path).parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            shutil.copy2(self.app.project / path, shelf / path)
        remedy = f"Copies, with any edits of yours since, are in {shelf}" if shelf.exists() else "Nothing is lost"
        await self._roll_back(step, mark, own, "stopped", "It was cut short.", remedy)

    async def _cleared(self, step: Step) -> bool:
        plan, out = self.plan, self.app.out
        if step.id in plan.approved:
            return True
        if plan.state_of(step) == "refused":
            raise DeileError(
                f"Step {step.id} was refused. `deile approve {plan.number} {step.id}` allows it after all."
            )
        if not (step.needs_approval or self.ask_always or plan.state_of(step) == "waiting"):
            return True
        await plan.move(step, "waiting")
        if not self.app.yes:
            if not out.interactive or out.json:
                return False
            out.progress(Text(f"\nStep {step.id} needs your approval.", "yellow"), describe(step))
            if (await out.ask("Run it? [y] yes  [n] not now: ")).lower() not in ("y", "yes"):
                return False
        await plan.move(step, "approved")
        return True

    async def _take(self, step: Step) -> None:
        ruling = await command_result(
            self.app, "permissions", "check", "bash_execute", json.dumps({"command": step.check})
        )
        if ruling["verdict"] == "deny" or (
            ruling["verdict"] == "ask" and not (self.app.yes or self.app.out.interactive)
        ):
            how = " Pass --yes, or add an allow rule." * (ruling["verdict"] == "ask")
            raise DeileError(f"Step {step.id} was not begun, for its check could not run: {ruling['reason']}.{how}")
        brief, mark = self._brief(step), await self._snapshots.take()
        await self.plan.move(step, "running", mark)
        self._say(step, "running", one_line(step.task), "bold")
        try:
            answer = await self._attempt(step, brief, mark)
        except (Exception, asyncio.CancelledError) as error:
            stopped = isinstance(error, asyncio.CancelledError | LimitReached)
            state: State = "stopped" if stopped else "failed"
            await self._roll_back(step, mark, await self._snapshots.changed(mark), state, str(error))
            raise
        await self.plan.move(step, "done", answer[-2000:])
        self._say(step, "done", "done, and its check passes", "green")

    async def _attempt(self, step: Step, brief: str, mark: str) -> str:
        terms = Assignment(persona=step.persona, subject=f"plan {self.plan.number} in {self.app.project}")
        async with Agent(self.app, self.app.out.listener("  ", step=step.id), terms=terms) as agent:
            try:
                answer = await agent.turn(UserMessage(brief))
            finally:
                self.spend += agent.spend
        if strays := step.strays(await self._snapshots.changed(mark)):
            raise DeileError(f"Step {step.id} changed paths that are not its own: {a_few(strays)}.")
        # In a session of its own: the step's commands have ended, and a persona that only reads could not run it.
        async with Agent(
            self.app, self.app.out.listener("  ", step=step.id), terms=Assignment(subject=terms.subject)
        ) as agent:
            checked = await agent.use(
                "bash_execute", command=step.check, working_directory=str(self.app.project), timeout=_CHECK_S
            )
        if not checked.ok:
            raise DeileError(f"The check of step {step.id} failed: {step.check}\n{checked.text[-2000:]}")
        if strays := step.strays(await self._snapshots.changed(mark)):
            await self._snapshots.restore(mark, strays, f"take back what the check of step {step.id} changed")
            self.app.out.warn(f"The check of step {step.id} changed other paths, now put back: {a_few(strays)}.")
        return answer

    async def _roll_back(
        self, step: Step, mark: str, paths: list[str], state: State, why: str, remedy: str = _UNDO
    ) -> None:
        await self._snapshots.restore(mark, paths, f"roll back step {step.id} of plan {self.plan.number}")
        await self.plan.move(step, state, why)
        undone = f"rolled back {a_few(paths)}. {remedy}" if paths else "it had changed nothing"
        self._say(step, state, f"{state}; {undone}", "red")

    def _brief(self, step: Step) -> str:
        plan, earlier = self.plan, self.plan.moves.get(step.id)
        reach = f"Change only these paths, from {self.app.project}: {', '.join(step.paths)}." if step.paths else ""
        parts = [
            f"Step {step.id} of a plan to: {plan.graph.objective}",
            *(f"Step {name} is done, and reported: {plan.moves[name].text}" for name in step.after),
            f"Your task: {step.task}",
            f"{reach or 'Change no file.'} Any other change fails the step. Do not stage or commit.",
            f"Afterwards this must pass: {step.check}",
            f"The last try was rolled back. {earlier.text}" if earlier and earlier.state == "failed" else "",
        ]
        return "\n\n".join(filter(None, parts))

    def _say(self, step: Step, state: State, text: str, style: str) -> None:
        data = {"type": "step", "step": step.id, "state": state, "text": text}
        self.app.out.progress(Text(f"Step {step.id}: {text}", style), data=data)


def describe(step: Step) -> str:
    lines = [step.task, f"as {step.persona}, may change {', '.join(step.paths) or 'nothing'}", f"check: {step.check}"]
    lines += [f"after {', '.join(step.after)}"] if step.after else []
    return "\n".join(f"    {line}" for line in "\n".join(lines).split("\n"))
