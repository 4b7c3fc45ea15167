"""Commands that show what the agent may do, and what it has done. Also reads Claude Code's permission rules."""

from deile.hookspecs import CapabilitySpec, CommandSpec, Setting, hookimpl

DEILE_API = 1

USE_CLAUDE_SETTINGS = Setting(
    "permissions.use_claude_settings", bool, True, "Whether the deny and ask rules in `.claude/settings.json` apply"
)


@hookimpl
def deile_settings() -> list[Setting[object]]:
    return [USE_CLAUDE_SETTINGS]


@hookimpl
def deile_capabilities() -> list[CapabilitySpec]:
    return [CapabilitySpec("claude_settings", f"{__name__}.claude_settings:ClaudeSettings", ("RuleSource",))]


@hookimpl
def deile_commands() -> list[CommandSpec]:
    return [
        CommandSpec(
            "logs",
            f"{__name__}.logs:logs",
            "Show the audit trail of tool calls.",
            flags={"--logs": ()},
            words={"export": ("--json", "--last", "0")},
            section="operations",
            position=3,
        ),
        CommandSpec(
            "permissions",
            f"{__name__}.permissions:permissions",
            "List, test and change the rules for tool calls.",
            words={"": ("list",), "show": ("list",)},
            section="setup",
        ),
        CommandSpec(
            "sandbox",
            f"{__name__}.sandbox:sandbox",
            "Test the sandbox, or let commands reach a host.",
            words={"": ("status",)},
        ),
        CommandSpec(
            "tools", f"{__name__}.tools:tools", "Show the tools that the model can call.", flags={"--tools": ()}
        ),
    ]
