"""This plugin's settings. Keys under `workers` are read by the caller, and keys under `worker` by a server."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from deile.hookspecs import Setting, WorkerSpec
from deile_support import shared_settings

if TYPE_CHECKING:
    from deile.api import Settings

Strings = tuple[str, ...]

PROFILES = shared_settings.WORKER_PROFILES
ENDPOINTS = shared_settings.WORKER_ENDPOINTS
COOLDOWN = Setting(
    "workers.rest_s",
    float,
    900.0,
    "Seconds before a rejected, exhausted or rate-limited account is tried again, unless its provider gives a time",
    minimum=0,
)
HEARTBEAT = shared_settings.WORKER_HEARTBEAT

NAME = Setting("worker.name", str, "", "The name of this worker server. Callers add it to the endpoint as `#NAME`")
INSTRUCTIONS = Setting("worker.instructions", str, "", "A file whose text a worker server appends to every brief")
HOST = Setting("worker.host", str, "127.0.0.1", "The address that a worker server listens on")
PORT = Setting[int | None](
    "worker.port",
    int,
    None,
    "The port that a worker server listens on, if not the worker's default; 0 picks a free port",
    minimum=0,
)
ROOT = Setting[str | None](
    "worker.root", str, None, "The directory where a worker server keeps its tasks, if not in DEILE_HOME", hides=True
)
REPOS = Setting[Strings](
    "worker.repos", Strings, (), "The repositories that a worker server accepts, as globs over HOST/OWNER/NAME"
)
MAX_TASKS = Setting("worker.max_dispatches", int, 20, "How many tasks a worker server runs at once", minimum=1)
TIMEOUT = Setting(
    "worker.task_timeout_s", float, 7200.0, "Seconds after which a worker server stops a task", minimum=0.1
)
DRAIN_TIME = Setting(
    "worker.drain_s", float, 25.0, "Seconds that a worker server gives its running tasks after SIGTERM", minimum=0
)
KEEP = Setting(
    "worker.keep_s", float, 86400.0, "Seconds that a worker server keeps a finished task and its directory", minimum=0
)

ALL: list[Setting[object]] = [value for value in list(globals().values()) if isinstance(value, Setting)]

_MIN_TOKEN_LENGTH = 16


def variable_name(worker: str) -> str:
    """A worker's name as it appears in environment variables."""
    return worker.upper().replace("-", "_")


def _specific_prefixes(worker: str) -> list[str]:
    """The prefixes of the variables that override `DEILE_WORKER_*` for this worker, highest priority first."""
    prefixes = [f"DEILE_{variable_name(worker)}_WORKER_"]
    if worker not in ("deile", "verifier"):
        prefixes.append("DEILE_CLI_WORKER_")
    return prefixes


def server_overrides(settings: Settings, spec: WorkerSpec) -> dict[str, object]:
    """Server settings from variables for this worker alone, such as DEILE_CODEX_WORKER_PORT."""
    overrides: dict[str, object] = {}
    for prefix in reversed(_specific_prefixes(spec.name)):
        variables = settings.variables(prefix)
        for setting in (HOST, PORT, ROOT, TIMEOUT):
            suffix = setting.key.removeprefix("worker.").upper()
            if suffix in variables:
                overrides[setting.key] = variables[suffix]
    return overrides


def endpoint(settings: Settings, spec: WorkerSpec) -> str | None:
    """The URL of the worker's server, or None if the worker runs on this machine."""
    variables = settings.variables("DEILE_")
    configured = {name.lower(): url for name, url in settings[ENDPOINTS].items()}
    candidates = [variables.get(f"{variable_name(spec.name)}_WORKER_ENDPOINT")]
    candidates += [configured.get(name) for name in (spec.name, *spec.aliases)]
    if "worker" in spec.aliases:
        candidates.append(variables.get("WORKER_ENDPOINT"))
    return next((url.strip().rstrip("/") for url in candidates if url), None)


def bearer_token(settings: Settings, worker: str) -> str:
    """The secret that a worker's server and its callers share."""
    from deile.api import UsageError  # This module is imported at every start, and must stay quick to load.

    for prefix in (*_specific_prefixes(worker), "DEILE_WORKER_"):
        variables = settings.variables(prefix)
        token = variables.get("BEARER_TOKEN") or variables.get("AUTH_TOKEN")
        if not token and variables.get("AUTH_TOKEN_FILE"):
            token = Path(variables["AUTH_TOKEN_FILE"]).expanduser().read_text("utf-8-sig", errors="replace")
        if token is None:
            continue
        token = token.strip()
        if len(token) < _MIN_TOKEN_LENGTH or not all("!" <= character <= "~" for character in token):
            raise UsageError(
                f"A worker's token must be {_MIN_TOKEN_LENGTH} or more ASCII characters, without spaces."
                " Create one with `openssl rand -hex 24`."
            )
        return token
    raise UsageError("Set DEILE_WORKER_BEARER_TOKEN to the same secret on the worker's server and on its callers.")
