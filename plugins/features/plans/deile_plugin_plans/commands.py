"""`deile plan`, `run`, `approve` and `stop`."""

import asyncio
from pathlib import Path
from typing import Any

import click
from pydantic import ValidationError
from rich.table import Table
from rich.text import Text

from deile.api import (
    Agent,
    App,
    Assignment,
    DeileError,
    Foreground,
    Personas,
    UsageError,
    find_persona,
    model_options,
    one_line,
    read_text,
    with_app,
)
from deile_plugin_plans.graph import Graph
from deile_plugin_plans.runner import Runner, describe
from deile_plugin_plans.state import Asked, Plan, find, plans, store, subject

_BRIEF = """Make a plan to: {objective}

Read the project as far as you need, and change nothing. Use as few steps as the work allows. Another agent takes each,
knowing only the objective, its `task` and the reports of the steps that it comes `after`. `paths` are all the files
that it may change, as patterns from the project's top. `check` is a shell command, run there, that exits 0 only if the
step is done. `risky` marks a step that is hard to take back, or reaches beyond the project.
The personas are: {personas}."""
_STOP_S = 60
_number = click.argument("number", type=int, required=False, metavar="[PLAN]")


class _Creating(click.Group):
    """Words that are no sub-command with its argument are an objective."""

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        rest = [word for word in args[1:] if not word.startswith("-")]
        named = args[0] == "create" or (args[0] in self.commands and len(rest) < 2)
        return super().resolve_command(ctx, args if named else ["create", *args])


@click.group(cls=_Creating)
def plan() -> None:
    """Make, list and show plans. `plan OBJECTIVE` is short for `plan create OBJECTIVE`."""


@plan.command(context_settings={"ignore_unknown_options": True})
@click.argument("words", nargs=-1, metavar="OBJECTIVE")
@click.option("--file", type=click.Path(path_type=Path, exists=True, dir_okay=False), help="Take the steps from JSON.")
@model_options
@with_app
async def create(app: App, words: tuple[str, ...], file: Path | None) -> None:
    """Have the model read the project and write a plan. Nothing is changed until `deile run`."""
    objective = " ".join(words).strip()
    if file:
        try:
            graph = Graph.model_validate_json(read_text(file))
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(map(str, fault["loc"]))
            raise UsageError(
                f"{file} is not a plan: {place and f'{place}: '}{fault['msg'].removeprefix('Value error, ')}."
            ) from None
    elif " " not in objective:
        raise UsageError('Say in a few words what the plan is to achieve, as in `deile plan "add a --quiet flag"`.')
    else:
        known = [one for keeper in app.capabilities(Personas) for one in keeper.personas().values()]
        personas = ", ".join(one.name + " (only reads)" * one.read_only for one in known) or "developer"
        async with Agent(app, app.out.listener(), terms=Assignment(subject="planning", read_only=True)) as agent:
            graph = await agent.answer(_BRIEF.format(objective=objective, personas=personas), Graph)
    _check_personas(app, graph)
    if app.redact.within(plain := graph.model_dump(mode="json")) != plain:
        raise UsageError("The plan holds a secret, so it was not stored. Name a variable or a file instead.")
    made = await store(app, graph.model_copy(update={"objective": objective or graph.objective or str(file)}))
    _show(app, made, f"`deile run {made.number}` carries it out.")


@plan.command("list")
@click.argument("state", required=False)
@with_app
async def list_plans(app: App, state: str | None) -> None:
    """List this project's plans, or those in one STATE."""
    found = [one for one in (await plans(app)).values() if not state or one.state == state.lower()]
    table = Table("Plan", "State", "Steps", "Objective", box=None, pad_edge=False)
    for one in found:
        done = sum(one.state_of(step) == "done" for step in one.graph.steps)
        table.add_row(str(one.number), one.state, f"{done}/{len(one.graph.steps)}", one_line(one.graph.objective))
    app.out.result({"plans": [*map(_data, found)]}, table if found else 'No plans. `deile plan "OBJECTIVE"` makes one.')


@plan.command()
@_number
@with_app
async def show(app: App, number: int | None) -> None:
    """Show a plan's steps. `--json` gives what `create --file` takes."""
    _show(app, await find(app, number))


@plan.command()
@click.argument("number", type=int, metavar="PLAN")
@with_app
async def delete(app: App, number: int) -> None:
    """Drop a plan. What its steps changed stays."""
    with app.lease((await find(app, number)).lease, held=f"It is running. First run `deile stop {number}`."):
        await app.ledger.append(Asked(plan=number, to="delete"), subject=subject(app))
    app.out.result({"plan": number}, f"Deleted plan {number}.")


@click.command()
@_number
@click.option("--dry-run", is_flag=True, help="Show the steps in order, and run nothing.")
@click.option("--no-auto-approve", "ask_always", is_flag=True, help="Wait for approval before every step.")
@model_options
@with_app
async def run(app: App, number: int | None, dry_run: bool, ask_always: bool) -> int:
    """Carry out a plan, by default the latest, from its first step that is not done. Exits 0 only if all are."""
    chosen = await find(app, number)
    _check_personas(app, chosen.graph)
    if dry_run:
        _show(app, chosen, "Nothing was run.")
        return 0
    agent, flagged = Foreground.of(app).agent, app.settings.source(key := "agent.persona") == "flag"
    own = str(app.settings[app.catalog.settings[key]]) if flagged else agent and agent.persona
    if own and find_persona(app, own).read_only:
        raise UsageError(f"The persona {own} only reads, and a plan's steps write. First take `persona developer`.")
    busy = "A plan is running in this project. `deile stop` halts it."
    with app.lease(subject(app), held=busy), app.lease(chosen.lease, held=busy):
        runner = Runner(app, chosen := await find(app, chosen.number), ask_always)
        await runner.run()
    text = f"Plan {chosen.number} is done. This run cost {runner.spend}."
    if waiting := next((step.id for step in chosen.graph.steps if chosen.state_of(step) == "waiting"), None):
        text = f"Step {waiting} waits. Run `deile approve {chosen.number} {waiting}`, then `deile run {chosen.number}`."
    status = {"status": "failed" if waiting else "done", "text": text, "cost_usd": runner.spend.usd}
    app.out.result(_data(chosen) | status, text)
    return int(bool(waiting))


@click.command()
@_number
@click.argument("name", required=False, metavar="[STEP]")
@click.argument("answer", default="yes", type=click.Choice(["yes", "no"], case_sensitive=False))
@with_app
async def approve(app: App, number: int | None, name: str | None, answer: str) -> None:
    """List the steps that wait, or say yes or no to one."""
    if name is None:
        found = (await plans(app)).values() if number is None else [await find(app, number)]
        waiting = [(one.number, step) for one in found for step in one.graph.steps if one.state_of(step) == "waiting"]
        lines = [f"`deile approve {n} {step.id}` allows:\n{describe(step)}" for n, step in waiting]
        app.out.result({"waiting": [{"plan": n, "step": step.id} for n, step in waiting]}, *lines or ["No step waits."])
        return
    chosen = await find(app, number)
    with app.lease(chosen.lease, held=f"Plan {number} is running. Answer it there, or run `deile stop` first."):
        step = next((step for step in chosen.graph.steps if step.id == name.lower()), None)
        if not step or chosen.state_of(step) in ("done", "running"):
            raise UsageError(
                f"Plan {number} has no step '{name}' that is still to start. See `deile plan show {number}`."
            )
        await chosen.move(step, "approved" if answer == "yes" else "refused")
    text = f"Approved. `deile run {number}` goes on." if answer == "yes" else "Refused. The plan stops at that step."
    app.out.result(_data(chosen), text)


@click.command()
@_number
@with_app
async def stop(app: App, number: int | None) -> None:
    """Halt the running plan. Its step is rolled back, and `deile run` goes on from there."""
    found = (await plans(app)).values() if number is None else [await find(app, number)]
    if not (running := next((one for one in found if one.running), None)):
        app.out.result({"plan": None}, "No plan is running." if number is None else f"Plan {number} is not running.")
        return
    await app.ledger.append(Asked(plan=running.number, to="stop"), subject=subject(app))
    for _ in range(_STOP_S * 10):
        if not running.running:
            app.out.result({"plan": running.number}, f"Stopped plan {running.number}.")
            return
        await asyncio.sleep(0.1)
    raise DeileError(f"Plan {running.number} was asked to stop, and has not yet. Its process may be suspended.")


def _check_personas(app: App, graph: Graph) -> None:
    for step in graph.steps:
        if find_persona(app, step.persona).read_only and step.paths:
            raise UsageError(f"Step {step.id} has paths to change, but its persona {step.persona} only reads.")


def _data(plan: Plan) -> dict[str, object]:
    steps = [step.model_dump() | {"state": plan.state_of(step)} for step in plan.graph.in_order()]
    return {"plan": plan.number, "objective": plan.graph.objective, "state": plan.state, "steps": steps}


def _show(app: App, plan: Plan, *more: str) -> None:
    lines: list[Text | str] = [Text(f"Plan {plan.number}, {plan.state}: {plan.graph.objective}", "bold")]
    for step in plan.graph.in_order():
        state = plan.state_of(step)
        risky = ", needs approval" * (step.needs_approval and step.id not in plan.approved)
        lines += [Text(f"  {step.id} ({state}{risky})", "cyan"), describe(step)]
        lines += [Text(f"    {one_line(plan.moves[step.id].text, 300)}", "red")] if state == "failed" else []
    app.out.result(_data(plan), *lines, *more)
