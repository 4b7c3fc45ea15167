"""Schedules: prompts and pipeline stages that run at set times, each under a cap."""

from deile.hookspecs import CommandSpec, Risk, Setting, Tables, ToolSpec, hookimpl

DEILE_API = 1

POLL = Setting("cron.poll_interval", float, 30.0, "Seconds between looks for new schedules", minimum=0.1)
ZONE = Setting("cron.timezone", str, "", "The time zone of new schedules, if not this machine's", harmless=True)
CAP = Setting("cron.cost_cap_usd", float, 1.0, "The cap on each run of a new schedule for a prompt", minimum=0)
PIPELINE_CAP = Setting("cron.pipeline_cost_cap_usd", float, 10.0, "The same for a stage of the pipeline", minimum=0)
TIMEOUT = Setting("cron.timeout_s", float, 7200.0, "The time that a scheduled run gets", minimum=1)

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
    ("cron_list", "CronList", "read", "schedules"),
    ("cron_delete", "CronDelete", "write", "one"),
    ("pipeline_schedule", "PipelineSchedule", "execute", "pipeline stages at set times"),
]


@hookimpl
def deile_settings() -> list[Setting[object]]:
    return [POLL, ZONE, CAP, PIPELINE_CAP, TIMEOUT]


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
        CommandSpec("cron", f"{commands}:cron", "Run prompts at set times.", words={"": ("list",)}),
        CommandSpec(
            "pipeline-schedule",
            f"{commands}:pipeline_schedule",
            "Run stages of the pipeline at set times.",
            words={"": ("list",)},
        ),
    ]
