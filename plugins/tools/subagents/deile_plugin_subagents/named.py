"""Sub-agents that a file defines: telling the model of them, and giving each its tools and its model."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from deile.api import App, Models, Observer, ToolCall, ToolContext, ToolError, UsageError, UserMessage
from deile.internal import CallVerdict, available_tools
from deile_support.patches import AddFile, DeleteFile, Section, UpdateFile, sections_in_call
from deile_support.subagents import AgentDefinition, AgentDefinitions, running_agent
from deile_support.text import fit_lines

_NOTE_KEY = "subagents.index"
_MAX_INDEX_CHARACTERS = 12_000
_INTRODUCTION = (
    "For work that one of these covers, give its name as a subtask's `agent` in dispatch_parallel_subagents."
)
_EDITING = ("edit_file",)
_PATCH_STANDS_IN_FOR = ("write_file", "edit_file", "delete_file")
# For each of Claude Code's tools, those of DEILE that do its job.
_TOOLS = {
    "bash": ("bash_execute", "bash_job", "python_execute", "run_tests", "pip_install"),
    "read": ("read_file", "vision_describe_image", "outline"),
    "write": ("write_file", "delete_file"),
    "edit": _EDITING,
    "multiedit": _EDITING,
    "notebookedit": _EDITING,
    "glob": ("list_files",),
    "ls": ("list_files",),
    "grep": ("find_in_files", "find_definition"),
    "webfetch": ("web_fetch",),
    "websearch": ("web_search",),
    "todowrite": ("todo_write",),
    "skill": ("list_skills", "invoke_skill"),
}


def all_agents(app: App) -> dict[str, AgentDefinition]:
    return {name: agent for source in app.capabilities(AgentDefinitions) for name, agent in source.agents().items()}


def find_agent(app: App, name: str) -> AgentDefinition:
    agents = all_agents(app)
    if agent := agents.get(name.strip().lower()):
        return agent
    raise ToolError(f"There is no agent '{name}'. The agents are: {', '.join(agents) or 'none'}.")


def limits_tools(agent: AgentDefinition) -> bool:
    return agent.tools is not None or bool(agent.disallowed_tools)


def may_use(agent: AgentDefinition, tool: str) -> bool:
    if _is_named(tool, agent.disallowed_tools):
        return False
    if tool == "apply_patch" and any(may_use(agent, other) for other in _PATCH_STANDS_IN_FOR):
        return True  # For some models it stands in for those. `_refused_tool` checks what each patch does.
    is_needed = tool == "describe_tool" or (tool == "invoke_skill" and bool(agent.skills))
    return agent.tools is None or is_needed or _is_named(tool, agent.tools)


def _refused_tool(agent: AgentDefinition, call: ToolCall) -> str | None:
    """A patch needs the tools whose work it does, unless the agent's file lists `apply_patch` itself."""
    tools = [call.name]
    if call.name == "apply_patch" and not _is_named(call.name, agent.tools or ()):
        tools += [tool for section in sections_in_call(call.arguments) for tool in _tools_for(section)]
    return next((tool for tool in tools if not may_use(agent, tool)), None)


def _tools_for(section: Section) -> list[str]:
    match section:
        case AddFile():
            return ["write_file"]
        case DeleteFile():
            return ["delete_file"]
        case UpdateFile():
            tools = ["edit_file"] if section.hunks else []
            if section.move_to:
                tools += ["write_file", "delete_file"]
            return tools


def only_reads(app: App, agent: AgentDefinition) -> bool:
    """Whether it has no tool that can change the project, so that it needs no copy."""
    if agent.read_only:
        return True
    if any(name.lower().startswith("mcp__") for name in agent.tools or ()):
        return False
    changing = [name for name, spec in app.catalog.tools.items() if spec.risk in ("write", "execute")]
    return not any(may_use(agent, name) for name in changing)


def instructions(app: App, agent: AgentDefinition) -> str:
    """What the sub-agent is told before its task."""
    paragraphs = [agent.prompt]
    if agent.skills:
        paragraphs.append(f"First read these skills with invoke_skill: {', '.join(agent.skills)}.")
    if limits_tools(agent):
        names = [name for name in available_tools(app.catalog, app.settings, for_worker=True) if may_use(agent, name)]
        names += [name for name in agent.tools or () if name.lower().startswith("mcp__")]
        paragraphs.append(f"You may use only these tools: {', '.join(names) or 'none'}.")
    return "\n\n".join([f'<agent name="{agent.name}">', *paragraphs, "</agent>"])


def model_of(app: App, agent: AgentDefinition) -> str | None:
    """The model that its file names, by its id or by a family such as `haiku`. None stands for the parent's."""
    wanted = agent.model.strip()
    if wanted.lower() in ("", "inherit"):
        return None
    models = Models(app)
    candidates = [model for model in models.listed() if wanted.lower() in model.id.split("-")]
    with suppress(UsageError):
        candidates.insert(0, models.find(wanted))
    if usable := [model for model in candidates if models.active(model.provider)]:
        return str(usable[0])
    app.out.warn(f"No provider that is set up has the model '{wanted}', so the sub-agent {agent.name} uses yours.")
    return None


def _is_named(tool: str, names: Sequence[str]) -> bool:
    """A name is one of Claude Code's tools, one of DEILE's, a glob, or `mcp__SERVER` for all of a server's."""
    for name in map(str.lower, names):
        if any(fnmatchcase(tool.lower(), pattern) for pattern in (*_TOOLS.get(name, ()), name, f"{name}__*")):
            return True
    return False


class NamedAgents(Observer):
    """In a conversation it lists the agents for the model. In an agent's own session it refuses other tools."""

    def __init__(self, context: ToolContext) -> None:
        super().__init__(context)
        self._agent = running_agent.get()

    async def notes(self, message: UserMessage, visible_notes: Mapping[str, str]) -> Mapping[str, str]:
        if self.context.delegated or self.context.unattended:
            return {}
        lines = [f"{agent.name}: {agent.description}" for agent in all_agents(self.context.app).values()]
        if not lines and _NOTE_KEY not in visible_notes:
            return {}
        body = [_INTRODUCTION, *fit_lines(lines, _MAX_INDEX_CHARACTERS)] if lines else ["None are left."]
        note = self.context.app.redact("\n".join(["<agents>", *body, "</agents>"]))
        return {} if note == visible_notes.get(_NOTE_KEY) else {_NOTE_KEY: note}

    async def check_call(self, call: ToolCall) -> CallVerdict | None:
        if self._agent and (tool := _refused_tool(self._agent, call)):
            return CallVerdict("deny", f"{tool} is not among the tools of the agent {self._agent.name}")
        return None
