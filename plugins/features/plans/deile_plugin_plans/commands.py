"""`deile plan`, `deile run` and `deile stop`."""

import asyncio
from pathlib import Path
from typing import Any

import click
from pydantic import ValidationError
from rich.table import Table
from rich.text import Text

from deile.api import Agent, App, Assignment, DeileError, Foreground, UsageError, model_options, with_app
from deile.internal import Output, Personas, core_settings, find_persona, one_line, parse_json, read_text
from deile_plugin_plans.graph import Graph
from deile_plugin_plans.runner import Runner
from deile_plugin_plans.state import Plan, find_plan, ledger_subject, load_plans, save_plan

_BRIEF = """Make a plan to: {objective}

Read the project as far as you need, and change nothing. Use as few steps as the work allows. Another agent takes each,
knowing only the objective, its `task` and the reports of the steps that it comes `after`. `paths` are all the files
that it may change, as patterns from the project's top. `check` is a shell command, run there, that exits 0 only if the
step is done. `risky` marks a step that is hard to take back, or reaches beyond the project.
The personas are: {personas}."""
_STOP_TIMEOUT_S = 60
_OTHER_WAYS_TO_RUN = "To work on an issue, use `deile solve`. To run the pipeline, use `deile pipeline run`."
_OTHER_WAYS_TO_STOP = "To stop the pipeline, use `deile pipeline stop`. To stop all spending, use `deile pause`."


class _CreateByDefault(click.Group):
    """Reads the arguments as an objective, unless they are a sub-command with at most one argument."""

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        positional = [word for word in args[1:] if not word.startswith("-")]
        is_subcommand = args[0] == "create" or (args[0] in self.commands and len(positional) < 2)
        return super().resolve_command(ctx, args if is_subcommand else ["create", *args])


@click.group(cls=_CreateByDefault)
def plan() -> None:
    """Create, list and show plans. `plan OBJECTIVE` is short for `plan create OBJECTIVE`."""


@plan.command(context_settings={"ignore_unknown_options": True})
@click.argument("words", nargs=-1, metavar="OBJECTIVE")
@click.option("--file", type=click.Path(path_type=Path, exists=True, dir_okay=False), help="Read the steps from JSON.")
@model_options
@with_app
async def create(app: App, words: tuple[str, ...], file: Path | None) -> None:
    """Have the model read the project and write a plan. No file changes until `deile run`."""
    objective = " ".join(words).strip()
    graph = _read_graph(file) if file else await _ask_model_for_graph(app, objective)
    _check_personas(app, graph)
    graph_data = graph.model_dump(mode="json")
    if app.redact.within(graph_data) != graph_data:
        raise UsageError("The plan contains a secret, so it was not stored. Name a variable or a file instead.")
    graph = graph.model_copy(update={"objective": objective or graph.objective or str(file)})
    created = await save_plan(app.active_project, graph)
    _show(app.out, created, f"Run `deile run {created.number}` to start the plan.")


@plan.command("list")
@click.argument("state", required=False)
@with_app
async def list_plans(app: App, state: str | None) -> None:
    """List this project's plans, or only those in one STATE."""
    plans = list((await load_plans(app.active_project)).values())
    if state:
        plans = [listed for listed in plans if listed.state == state.lower()]
    table = Table("Plan", "State", "Steps", "Objective", box=None, pad_edge=False)
    for listed in plans:
        progress = f"{len(listed.steps_in_state('done'))}/{len(listed.graph.steps)}"
        table.add_row(str(listed.number), listed.state, progress, one_line(listed.graph.objective))
    empty_message = 'There are no plans. Create one with `deile plan "OBJECTIVE"`.'
    app.out.result({"plans": [listed.as_data() for listed in plans]}, table if plans else empty_message)


@plan.command()
@click.argument("number", type=int, required=False, metavar="[PLAN]")
@with_app
async def show(app: App, number: int | None) -> None:
    """Show a plan's steps. The output of `--json` can be given to `create --file`."""
    _show(app.out, await find_plan(app.active_project, number))


@plan.command()
@click.argument("number", type=int, metavar="PLAN")
@with_app
async def delete(app: App, number: int) -> None:
    """Delete a plan. The changes that its steps made are kept."""
    chosen = await find_plan(app.active_project, number)
    with chosen.lease(held=f"Plan {number} is running. Run `deile stop {number}` first."):
        await chosen.request("delete")
    app.out.result({"plan": number}, f"Deleted plan {number}.")


@click.command()
@click.argument("plan_number", required=False, metavar="[PLAN]")
@click.option("--dry-run", is_flag=True, help="Show the steps in order, without running them.")
@click.option("--no-auto-approve", "ask_always", is_flag=True, help="Wait for approval before every step.")
@model_options
@with_app
async def run(app: App, plan_number: str | None, dry_run: bool, ask_always: bool) -> int:
    """Run a plan (by default the latest) from its first unfinished step. Exits 0 only if every step is done."""
    if plan_number is not None and not plan_number.isdecimal():
        raise UsageError(f"`deile run` takes the number of a plan, not '{plan_number}'. {_OTHER_WAYS_TO_RUN}")
    try:
        chosen = await find_plan(app.active_project, None if plan_number is None else int(plan_number))
    except UsageError as error:
        raise UsageError(f"{error} {_OTHER_WAYS_TO_RUN}") from None
    _check_personas(app, chosen.graph)
    if dry_run:
        _show(app.out, chosen, "Nothing was run.")
        return 0
    _refuse_read_only_persona(app)

    number = chosen.number
    busy = "A plan is running in this project. Run `deile stop` to stop it."
    with app.lease(ledger_subject(app.active_project), held=busy), chosen.lease(held=busy):
        chosen = await find_plan(app.active_project, number)  # It may have changed before the lease was taken.
        runner = Runner(app, chosen, ask_always=ask_always)
        await runner.run()
    waiting = chosen.steps_in_state("waiting")
    if waiting:
        step_id = waiting[0].id
        text = f"Step {step_id} needs approval. Run `deile approve {number} {step_id}`, then `deile run {number}`."
    else:
        text = f"Plan {number} is done. This run cost {runner.spend}."
    outcome = {"status": "failed" if waiting else "done", "text": text, "cost_usd": runner.spend.usd}
    app.out.result(chosen.as_data() | outcome, text)
    return 1 if waiting else 0


@click.command()
@click.argument("number", type=int, required=False, metavar="[PLAN]")
@with_app
async def stop(app: App, number: int | None) -> None:
    """Stop the running plan. Its current step is rolled back, and `deile run` resumes from that step."""
    plans = await load_plans(app.active_project)
    if number is not None and number not in plans:
        raise UsageError(f"There is no plan {number} in {app.project}. {_OTHER_WAYS_TO_STOP}")
    candidates = list(plans.values()) if number is None else [plans[number]]
    running = next((candidate for candidate in candidates if candidate.is_running), None)
    if running is None:
        text = "No plan is running." if number is None else f"Plan {number} is not running."
        app.out.result({"plan": None}, f"{text} {_OTHER_WAYS_TO_STOP}")
        return
    await running.request("stop")
    for _ in range(_STOP_TIMEOUT_S * 10):
        if not running.is_running:
            app.out.result({"plan": running.number}, f"Stopped plan {running.number}.")
            return
        await asyncio.sleep(0.1)
    raise DeileError(f"Plan {running.number} was asked to stop, but is still running. Its process may be suspended.")


def _read_graph(file: Path) -> Graph:
    try:
        return Graph.model_validate(parse_json(read_text(file), file))
    except ValidationError as error:
        first_error = error.errors()[0]
        reason = first_error["msg"].removeprefix("Value error, ")
        if first_error["loc"]:
            reason = f"{'.'.join(map(str, first_error['loc']))}: {reason}"
        raise UsageError(f"{file} is not a valid plan: {reason}.") from None


async def _ask_model_for_graph(app: App, objective: str) -> Graph:
    if " " not in objective:
        raise UsageError('Describe the objective in a few words, as in `deile plan "add a --quiet flag"`.')
    personas = [persona for source in app.capabilities(Personas) for persona in source.personas().values()]
    names = [f"{persona.name} (only reads)" if persona.read_only else persona.name for persona in personas]
    brief = _BRIEF.format(objective=objective, personas=", ".join(names) if names else "developer")
    async with Agent(app, app.out.listener(), terms=Assignment(subject="planning", read_only=True)) as agent:
        return await agent.answer(brief, Graph)


def _check_personas(app: App, graph: Graph) -> None:
    for step in graph.steps:
        if find_persona(app, step.persona).read_only and step.paths:
            raise UsageError(f"Step {step.id} has paths to change, but its persona {step.persona} only reads.")


def _refuse_read_only_persona(app: App) -> None:
    """Raise `UsageError` if the user's persona only reads.

    A plan must not be a way around a read-only persona that the user chose with `--persona` or `/persona`.
    """
    agent = Foreground.of(app).agent
    if app.settings.source(core_settings.PERSONA.key) == "flag":
        persona = app.settings[core_settings.PERSONA]
    elif agent:
        persona = agent.persona
    else:
        return
    if persona and find_persona(app, persona).read_only:
        raise UsageError(f"The persona {persona} only reads, but a plan changes files. Run `persona developer` first.")


def _show(out: Output, plan: Plan, *footer: str) -> None:
    lines: list[Text | str] = [Text(f"Plan {plan.number}, {plan.state}: {plan.graph.objective}", "bold")]
    for step in plan.graph.in_order():
        state = plan.state_of(step)
        approval_note = ", needs approval" if step.needs_approval and step.id not in plan.approved else ""
        lines += [Text(f"  {step.id} ({state}{approval_note})", "cyan"), step.describe()]
        if state == "failed":
            lines.append(Text(f"    {one_line(plan.last_changes[step.id].text, 300)}", "red"))
    out.result(plan.as_data(), *lines, *footer)
