"""Skills and personas: Markdown files that steer the agent."""

from deile.hookspecs import CapabilitySpec, CommandSpec, ObserverSpec, Setting, ToolSpec, hookimpl

DEILE_API = 1

_Names = Setting[tuple[str, ...]]
_Table = Setting[dict[str, str]]

ENABLED = Setting("skills.enabled", bool, True, "Offer skills", harmless=True)
PER_TURN = Setting("skills.max_per_turn", int, 4, "The most skills that one message triggers", minimum=0, harmless=True)
PATHS: _Names = Setting(
    "skills_paths", tuple[str, ...], (), "More folders of skills, which beat all others", additive=True
)
ORG_PATHS: _Names = Setting("org.skills_paths", tuple[str, ...], (), "Folders of skills that a project's own beat")
EXTENSIONS: _Table = Setting(
    "skills.extension_map", dict[str, str], {}, "More languages, by a file's ending", harmless=True
)
BASENAMES: _Table = Setting(
    "skills.basename_map", dict[str, str], {}, "More languages, by a file's name", harmless=True
)


@hookimpl
def deile_settings() -> list[Setting[object]]:
    return [ENABLED, PER_TURN, PATHS, ORG_PATHS, EXTENSIONS, BASENAMES]


@hookimpl
def deile_capabilities() -> list[CapabilitySpec]:
    return [
        CapabilitySpec("skills", f"{__name__}.library:Library", ("Shortcuts",)),
        CapabilitySpec("personas", f"{__name__}.personas:PersonaFiles", ("Personas",)),
    ]


@hookimpl
def deile_observers() -> list[ObserverSpec]:
    return [ObserverSpec("skills", f"{__name__}.delivery:Delivery")]


@hookimpl
def deile_tools() -> list[ToolSpec]:
    return [
        ToolSpec("list_skills", f"{__name__}.tools:ListSkills", risk="read", summary="guides for kinds of work"),
        ToolSpec("invoke_skill", f"{__name__}.tools:InvokeSkill", risk="read", summary="read one by name"),
    ]


@hookimpl
def deile_commands() -> list[CommandSpec]:
    target = f"{__name__}.commands:skills"
    return [
        CommandSpec(
            "skills", target, "List skills, and add folders of them.", flags={"--skills": ()}, words={"": ("list",)}
        )
    ]
