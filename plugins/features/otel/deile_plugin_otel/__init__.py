"""Telemetry: traces and metrics over OTLP, metrics for Prometheus, JSON logs, and the state of each process."""

from deile.hookspecs import CapabilitySpec, CommandSpec, Pane, Setting, hookimpl

DEILE_API = 1

ENDPOINT = Setting(
    "otlp.endpoint",
    str,
    "",
    "The URL of the collector for traces and metrics",
    variables=("OTEL_EXPORTER_OTLP_ENDPOINT",),
)
PROTOCOL = Setting(
    "otlp.protocol",
    str,
    "auto",
    "The OTLP protocol. `auto` uses gRPC for port 4317, and HTTP otherwise",
    choices=("auto", "http/protobuf", "grpc"),
    variables=("OTEL_EXPORTER_OTLP_PROTOCOL",),
)
INSECURE = Setting(
    "otlp.insecure",
    bool,
    True,
    "Connect without TLS if the endpoint has no scheme",
    variables=("OTEL_EXPORTER_OTLP_INSECURE",),
)
SERVICE_NAME = Setting(
    "otlp.service_name", str, "deile", "The service name in traces", variables=("OTEL_SERVICE_NAME",)
)
SAMPLE_RATIO = Setting("otlp.sample_ratio", float, 1.0, "The fraction of traces to send, from 0 to 1", minimum=0)
SEMCONV = Setting("otlp.semconv_enabled", bool, True, "Add `vcs.*` and `gen_ai.*` attributes to spans")
FLUSH_TIMEOUT = Setting(
    "otlp.flush_s", float, 1.0, "How many seconds an exiting process waits for the collector", minimum=0
)
DISABLED = Setting("observability.disabled", bool, False, "Send nothing over OTLP", variables=("OTEL_SDK_DISABLED",))

LOG_TO_FILE = Setting("logging.to_file", bool, True, "Write a line for each span to `DEILE_HOME/logs/deile.jsonl`")
LOG_LEVEL = Setting(
    "logging.level",
    str,
    "info",
    "The log level. At `warning` and above, only failures are written",
    choices=("debug", "info", "warning", "error", "critical"),
)
LOG_MAX_MB = Setting(
    "logging.max_size_mb", float, 10.0, "The size at which the log file is rotated, in MB", minimum=0.001
)
LOG_BACKUPS = Setting("logging.backup_count", int, 3, "How many rotated log files are kept", minimum=0)
RUNTIME_DIR = Setting(
    "runtime.dir",
    str,
    "",
    "The directory for the state files of running processes. By default, `DEILE_HOME/run`",
    hides=True,
)

_COLUMNS = {"instance_id": "Process", "id": "Id", "up": "Up", "doing": "Doing", "turns": "Turns", "cost": "Cost"}


@hookimpl
def deile_settings() -> list[Setting[object]]:
    return [
        ENDPOINT,
        PROTOCOL,
        INSECURE,
        SERVICE_NAME,
        SAMPLE_RATIO,
        SEMCONV,
        FLUSH_TIMEOUT,
        DISABLED,
        LOG_TO_FILE,
        LOG_LEVEL,
        LOG_MAX_MB,
        LOG_BACKUPS,
        RUNTIME_DIR,
    ]


@hookimpl
def deile_capabilities() -> list[CapabilitySpec]:
    return [CapabilitySpec("telemetry", f"{__name__}.recorder:Recorder", ("Telemetry",))]


@hookimpl
def deile_commands() -> list[CommandSpec]:
    pane = Pane(screen="1", title="Processes", words=("ps",), rows="processes", columns=_COLUMNS)
    return [CommandSpec("ps", f"{__name__}.ps:ps", "List DEILE's running processes.", panes=(pane,))]
