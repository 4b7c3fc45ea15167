"""Schedules: prompts and pipeline stages that run at set times, each with a cost cap."""

from deile.hookspecs import CommandSpec, Risk, Setting, Tables, ToolSpec, hookimpl

DEILE_API = 1

POLL_INTERVAL = Setting("cron.poll_interval", float, 30.0, "Seconds between checks for new schedules", minimum=0.1)
TIMEZONE = Setting(
    "cron.timezone", str, "", "The time zone of new schedules. By default, this machine's", harmless=True
)
PROMPT_CAP = Setting(
    "cron.cost_cap_usd", float, 1.0, "The default cost cap on each run of a scheduled prompt, in USD", minimum=0
)
PIPELINE_CAP = Setting(
    "cron.pipeline_cost_cap_usd",
    float,
    10.0,
    "The default cost cap on each run of a scheduled pipeline stage, in USD",
    minimum=0,
)
TIMEOUT = Setting("cron.timeout_s", float, 7200.0, "The time limit of a scheduled run, in seconds", minimum=1)

_TABLES = """
CREATE TABLE schedules (
    project TEXT NOT NULL,
    id TEXT NOT NULL,
    enabled INTEGER NOT NULL,
    due REAL,
    data TEXT NOT NULL,
    PRIMARY KEY (project, id)
) WITHOUT ROWID;
"""
_TOOLS: list[tuple[str, str, Risk, str]] = [
    ("cron_create", "CronCreate", "execute", "run a prompt later, or regularly"),
    ("cron_list", "CronList", "read", "list schedules"),
    ("cron_delete", "CronDelete", "write", "delete a schedule"),
    ("pipeline_schedule", "PipelineSchedule", "execute", "pipeline stages at set times"),
]


@hookimpl
def deile_settings() -> list[Setting[object]]:
    return [POLL_INTERVAL, TIMEZONE, PROMPT_CAP, PIPELINE_CAP, TIMEOUT]


@hookimpl
def deile_tables() -> list[Tables]:
    return [Tables("cron", (_TABLES,))]


@hookimpl
def deile_tools() -> list[ToolSpec]:
    return [
        ToolSpec(name, f"{__name__}.tools:{target}", risk=risk, for_workers=False, summary=summary)
        for name, target, risk, summary in _TOOLS
    ]


@hookimpl
def deile_commands() -> list[CommandSpec]:
    commands = f"{__name__}.commands"
    return [
        CommandSpec(
            "cron", f"{commands}:cron", "Run prompts at set times.", words={"": ("list",)}, section="agent", position=8
        ),
        CommandSpec(
            "pipeline-schedule",
            f"{commands}:pipeline_schedule",
            "Run pipeline stages at set times.",
            words={"": ("list",)},
        ),
    ]
