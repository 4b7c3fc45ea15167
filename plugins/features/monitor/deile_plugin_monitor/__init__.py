"""The monitor: it asks the watchers what is wrong, and tells a person once."""

from deile.hookspecs import Action, CapabilitySpec, CommandSpec, Pane, Setting, hookimpl

DEILE_API = 1

INTERVAL = Setting("monitor.tick_interval_s", float, 1800.0, "Seconds between its looks", minimum=0.05)
PIPELINES = Setting[tuple[str, ...]]("monitor.pipelines", tuple[str, ...], (), "Addresses of pipelines elsewhere")
FOLLOW_UPS = Setting("monitor.follow_ups", bool, True, "Whether it opens issues for follow-ups that people promised")
CAP = Setting("monitor.cost_cap_usd", float, 0.25, "The cap on each of its questions to a model", minimum=0)
HOST = Setting("monitor.host", str, "127.0.0.1", "The address of its routes")
PORT = Setting("monitor.port", int, 8769, "Their port; 0 takes any free one", minimum=0)
STATE = Setting("monitor.state_dir", str, "", "Where it keeps its state, if not `DEILE_HOME/monitor`", hides=True)

_PANE = Pane(
    "M",
    "Monitor",
    ("monitor", "status"),
    rows="known_anomalies",
    columns={"fingerprint": "Alarm", "level": "", "text": "What is wrong"},
    actions=(Action("a", "acknowledge", ("monitor", "ack", "--", "{fingerprint}")),),
    every_s=10,
)


@hookimpl
def deile_settings() -> list[Setting[object]]:
    return [INTERVAL, PIPELINES, FOLLOW_UPS, CAP, HOST, PORT, STATE]


@hookimpl
def deile_capabilities() -> list[CapabilitySpec]:
    return [CapabilitySpec("alarms", f"{__name__}.routes:Outpost", ("Companion",))]


@hookimpl
def deile_commands() -> list[CommandSpec]:
    target, summary = f"{__name__}.commands:monitor", "Watch the pipeline, and tell you what is wrong."
    return [CommandSpec("monitor", target, summary, words={"": ("run",)}, panes=(_PANE,))]
