"""A project's plans and where each stands, folded from the ledger."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from deile.api import App, LeaseHeld, Record, UsageError
from deile_plugin_plans.graph import Graph, Step

State = Literal["pending", "waiting", "approved", "refused", "running", "done", "failed", "stopped"]


class Planned(Record):
    kind = "plan.made"

    plan: int
    graph: Graph


class Moved(Record):
    """A step has reached a state. `running` is stored before it changes anything."""

    kind = "plan.step"

    plan: int
    step: str
    state: State
    text: str = ""
    """The snapshot from before a running step, the answer of a done one, or why one failed."""


class Asked(Record):
    kind = "plan.asked"

    plan: int
    to: Literal["stop", "delete"]


@dataclass
class Plan:
    app: App
    number: int
    graph: Graph
    moves: dict[str, Moved] = field(default_factory=dict)
    approved: set[str] = field(default_factory=set)
    """A yes holds for a step however often it is tried."""

    def state_of(self, step: Step) -> State:
        return self.moves[step.id].state if step.id in self.moves else "pending"

    @property
    def state(self) -> str:
        states = {self.state_of(step) for step in self.graph.steps}
        if "running" in states:
            return "running" if self.running else "interrupted"
        halted = next((state for state in ("failed", "refused", "stopped", "waiting") if state in states), None)
        return halted or ("done" if states == {"done"} else "pending")

    @property
    def lease(self) -> str:
        return f"{subject(self.app)} {self.number}"

    @property
    def running(self) -> bool:
        try:
            with self.app.lease(self.lease, held=""):
                return False
        except LeaseHeld:
            return True

    async def move(self, step: Step, state: State, text: str = "") -> None:
        await self.app.ledger.append(
            moved := Moved(plan=self.number, step=step.id, state=state, text=text), subject=subject(self.app)
        )
        self.take(moved)

    def take(self, moved: Moved) -> None:
        self.moves[moved.step] = moved
        if moved.state == "approved":
            self.approved.add(moved.step)
        elif moved.state == "refused":
            self.approved.discard(moved.step)


def subject(app: App) -> str:
    return f"plans {app.project}"


async def plans(app: App) -> dict[int, Plan]:
    found: dict[int, Plan] = {}
    for entry in await app.ledger.read(Planned, Moved, Asked, subject=subject(app)):
        match entry.record:
            case Planned(plan=number, graph=graph):
                found[number] = Plan(app, number, graph)
            case Moved(plan=number) as moved if number in found:
                found[number].take(moved)
            case Asked(plan=number, to="delete"):
                found.pop(number, None)
    return found


async def find(app: App, number: int | None) -> Plan:
    """Without a number, the latest."""
    found = await plans(app)
    if plan := found.get(max(found, default=0) if number is None else number):
        return plan
    which = "yet" if number is None else number
    raise UsageError(f'There is no plan {which} in {app.project}. `deile plan "OBJECTIVE"` makes one.')


async def store(app: App, graph: Graph) -> Plan:
    async with app.store.transaction():
        number = 1 + sum(entry.record.plan for entry in await app.ledger.read(Planned, subject=subject(app), last=1))
        await app.ledger.append(Planned(plan=number, graph=graph), subject=subject(app))
    return await find(app, number)
