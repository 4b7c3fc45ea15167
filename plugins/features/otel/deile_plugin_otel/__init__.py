"""Telemetry: traces and metrics over OTLP, metrics for Prometheus, JSON logs, and the state of each process."""

from deile.hookspecs import CapabilitySpec, CommandSpec, Pane, Setting, hookimpl

DEILE_API = 1

ENDPOINT = Setting("otlp.endpoint", str, "", "Where traces and metrics go", variables=("OTEL_EXPORTER_OTLP_ENDPOINT",))
PROTOCOL = Setting(
    "otlp.protocol",
    str,
    "auto",
    "`auto` is gRPC for port 4317, and otherwise HTTP",
    choices=("auto", "http/protobuf", "grpc"),
    variables=("OTEL_EXPORTER_OTLP_PROTOCOL",),
)
INSECURE = Setting(
    "otlp.insecure",
    bool,
    True,
    "Whether an endpoint without a scheme is reached without TLS",
    variables=("OTEL_EXPORTER_OTLP_INSECURE",),
)
SERVICE = Setting("otlp.service_name", str, "deile", "The name in traces", variables=("OTEL_SERVICE_NAME",))
SAMPLE = Setting("otlp.sample_ratio", float, 1.0, "The share of traces that is sent", minimum=0)
SEMCONV = Setting("otlp.semconv_enabled", bool, True, "Whether spans carry `vcs.*` and `gen_ai.*` attributes")
FLUSH = Setting("otlp.flush_s", float, 1.0, "How long an exit waits for the collector", minimum=0)
OFF = Setting("observability.disabled", bool, False, "Send nothing over OTLP", variables=("OTEL_SDK_DISABLED",))

LOG = Setting("logging.to_file", bool, True, "Write a line for each span to `DEILE_HOME/logs/deile.jsonl`")
LEVEL = Setting(
    "logging.level",
    str,
    "info",
    "From `warning` up, only failures are written",
    choices=("debug", "info", "warning", "error", "critical"),
)
LOG_MB = Setting("logging.max_size_mb", float, 10.0, "The size at which that file is rotated", minimum=0.001)
LOGS_KEPT = Setting("logging.backup_count", int, 3, "How many rotated files are kept", minimum=0)
RUNTIME = Setting("runtime.dir", str, "", "Where processes keep their state, if not `DEILE_HOME/run`", hides=True)

_COLUMNS = {"instance_id": "Process", "id": "Id", "up": "Up", "doing": "Doing", "turns": "Turns", "cost": "Cost"}


@hookimpl
def deile_settings() -> list[Setting[object]]:
    return [ENDPOINT, PROTOCOL, INSECURE, SERVICE, SAMPLE, SEMCONV, FLUSH, OFF, LOG, LEVEL, LOG_MB, LOGS_KEPT, RUNTIME]


@hookimpl
def deile_capabilities() -> list[CapabilitySpec]:
    return [CapabilitySpec("telemetry", f"{__name__}.recorder:Recorder", ("Telemetry",))]


@hookimpl
def deile_commands() -> list[CommandSpec]:
    pane = Pane("1", "Processes", ("ps",), rows="processes", columns=_COLUMNS)
    return [CommandSpec("ps", f"{__name__}.ps:ps", "Show the running processes of DEILE.", panes=(pane,))]
