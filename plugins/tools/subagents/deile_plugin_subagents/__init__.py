"""Sub-agents: several clean sessions at once, on the parent's budget and under its permissions."""

from deile.hookspecs import Setting, ToolSpec, hookimpl

DEILE_API = 1

RUNNER = Setting(
    "subagent.runner",
    str,
    "local",
    "Where sub-agents run: here, or on the `deile` worker's server",
    choices=("local", "worker"),
)
PARALLEL = Setting("subagent.max_parallel", int, 3, "How many sub-agents work at once", minimum=1)
TIME = Setting("subagent.budget_s", float, 600.0, "The time that each sub-agent gets", minimum=1)


@hookimpl
def deile_settings() -> list[Setting[object]]:
    return [RUNNER, PARALLEL, TIME]


@hookimpl
def deile_tools() -> list[ToolSpec]:
    target, summary = f"{__name__}.tool:Dispatch", "2 to 5 independent subtasks at once"
    return [ToolSpec("dispatch_parallel_subagents", target, risk="write", for_workers=False, summary=summary)]
