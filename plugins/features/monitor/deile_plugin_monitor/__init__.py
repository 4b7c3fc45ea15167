"""The monitor: it regularly collects alarms from every plugin's `Watcher`, and notifies a person of them."""

from deile.hookspecs import Action, CapabilitySpec, CommandSpec, Pane, Setting, hookimpl

DEILE_API = 1

INTERVAL = Setting("monitor.tick_interval_s", float, 1800.0, "Seconds between the monitor's checks", minimum=0.05)
PIPELINES = Setting[tuple[str, ...]]("monitor.pipelines", tuple[str, ...], (), "The URLs of remote pipelines to watch")
FOLLOW_UPS = Setting(
    "monitor.follow_ups", bool, True, "Open issues for follow-up work that people promised in closed items"
)
COST_CAP = Setting(
    "monitor.cost_cap_usd",
    float,
    0.25,
    "The cost cap on each question that the monitor asks a model, in USD",
    minimum=0,
)
HOST = Setting("monitor.host", str, "127.0.0.1", "The address that the monitor's HTTP server listens on")
PORT = Setting("monitor.port", int, 8769, "The port of the monitor's HTTP server. 0 picks a free one", minimum=0)
STATE_DIR = Setting(
    "monitor.state_dir", str, "", "The monitor's state directory. By default, `DEILE_HOME/monitor`", hides=True
)

_PANE = Pane(
    screen="M",
    title="Monitor",
    words=("monitor", "status"),
    rows="known_anomalies",
    columns={"fingerprint": "Alarm", "level": "", "text": "What is wrong"},
    actions=(Action(key="a", label="acknowledge", words=("monitor", "ack", "--", "{fingerprint}")),),
    every_s=10,
)


@hookimpl
def deile_settings() -> list[Setting[object]]:
    return [INTERVAL, PIPELINES, FOLLOW_UPS, COST_CAP, HOST, PORT, STATE_DIR]


@hookimpl
def deile_capabilities() -> list[CapabilitySpec]:
    return [CapabilitySpec("alarms", f"{__name__}.routes:AlarmsRoute", ("Companion",))]


@hookimpl
def deile_commands() -> list[CommandSpec]:
    summary = "Watch the pipeline, and notify you of problems."
    return [CommandSpec("monitor", f"{__name__}.commands:monitor", summary, words={"": ("run",)}, panes=(_PANE,))]
