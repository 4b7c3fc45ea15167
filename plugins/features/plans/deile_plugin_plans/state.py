"""A project's plans and the state of each step, rebuilt from the ledger."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Literal

from deile.api import Record, UsageError
from deile.internal import Project
from deile_plugin_plans.graph import Graph, Step

StepState = Literal["pending", "waiting", "approved", "refused", "running", "done", "failed", "stopped"]


class PlanCreated(Record):
    kind = "plan.made"

    plan: int
    graph: Graph


class StepStateChanged(Record):
    """A step's new state. `running` is recorded before the step changes any file."""

    kind = "plan.step"

    plan: int
    step: str
    state: StepState
    text: str = ""
    """For `running`, the snapshot from before the step. For `done`, the step's report. For `failed`, the reason."""


class PlanRequest(Record):
    """A user asked to stop or delete a plan. The process that runs the plan polls for these."""

    kind = "plan.asked"

    plan: int
    to: Literal["stop", "delete"]


@dataclass
class Plan:
    project: Project
    number: int
    graph: Graph
    last_changes: dict[str, StepStateChanged] = field(default_factory=dict)
    """The latest change of state of each step, by step id."""
    approved: set[str] = field(default_factory=set)
    """The ids of approved steps. An approval also covers retries of the step."""

    def state_of(self, step: Step) -> StepState:
        return self.last_changes[step.id].state if step.id in self.last_changes else "pending"

    def steps_in_state(self, state: StepState) -> list[Step]:
        return [step for step in self.graph.steps if self.state_of(step) == state]

    @property
    def state(self) -> str:
        states = {self.state_of(step) for step in self.graph.steps}
        if "running" in states:
            return "running" if self.is_running else "interrupted"
        for state in ("failed", "refused", "stopped", "waiting"):
            if state in states:
                return state
        return "done" if states == {"done"} else "pending"

    def lease(self, *, held: str) -> AbstractContextManager[None]:
        """The process that runs the plan holds this lease. `held` is the error message if another process has it."""
        return self.project.runtime.lease(self._lease_name, held=held)

    @property
    def is_running(self) -> bool:
        return self.project.runtime.is_leased(self._lease_name)

    @property
    def _lease_name(self) -> str:
        return f"{ledger_subject(self.project)} {self.number}"

    async def set_state(self, step: Step, state: StepState, text: str = "") -> None:
        change = StepStateChanged(plan=self.number, step=step.id, state=state, text=text)
        await self.project.runtime.ledger.append(change, subject=ledger_subject(self.project))
        self.apply(change)

    def apply(self, change: StepStateChanged) -> None:
        self.last_changes[change.step] = change
        if change.state == "approved":
            self.approved.add(change.step)
        elif change.state == "refused":
            self.approved.discard(change.step)

    async def request(self, action: Literal["stop", "delete"]) -> None:
        request = PlanRequest(plan=self.number, to=action)
        await self.project.runtime.ledger.append(request, subject=ledger_subject(self.project))

    async def count_stop_requests(self) -> int:
        entries = await self.project.runtime.ledger.read(PlanRequest, subject=ledger_subject(self.project))
        return sum(entry.record.plan == self.number and entry.record.to == "stop" for entry in entries)

    def as_data(self) -> dict[str, object]:
        steps = [step.model_dump() | {"state": self.state_of(step)} for step in self.graph.in_order()]
        return {"plan": self.number, "objective": self.graph.objective, "state": self.state, "steps": steps}


def ledger_subject(project: Project) -> str:
    return f"plans {project.root}"


async def load_plans(project: Project) -> dict[int, Plan]:
    plans: dict[int, Plan] = {}
    ledger = project.runtime.ledger
    for entry in await ledger.read(PlanCreated, StepStateChanged, PlanRequest, subject=ledger_subject(project)):
        match entry.record:
            case PlanCreated(plan=number, graph=graph):
                plans[number] = Plan(project, number, graph)
            case StepStateChanged(plan=number) as change if number in plans:
                plans[number].apply(change)
            case PlanRequest(plan=number, to="delete"):
                plans.pop(number, None)
    return plans


async def find_plan(project: Project, number: int | None) -> Plan:
    """The plan with this number, or the latest plan if the number is None."""
    plans = await load_plans(project)
    if number is None and plans:
        return plans[max(plans)]
    if number is not None and number in plans:
        return plans[number]
    which = "yet" if number is None else number
    raise UsageError(f'There is no plan {which} in {project.root}. Create one with `deile plan "OBJECTIVE"`.')


async def save_plan(project: Project, graph: Graph) -> Plan:
    ledger = project.runtime.ledger
    async with project.runtime.store.transaction():
        latest = await ledger.read(PlanCreated, subject=ledger_subject(project), last=1)
        number = latest[0].record.plan + 1 if latest else 1
        await ledger.append(PlanCreated(plan=number, graph=graph), subject=ledger_subject(project))
    return await find_plan(project, number)
