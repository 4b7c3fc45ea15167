"""The fleet's settings. Those under `workers` are the caller's, and those under `worker` a server's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from deile.hookspecs import Setting, WorkerSpec

if TYPE_CHECKING:
    from deile.api import Settings

Strings = tuple[str, ...]

PROFILES = Setting[Mapping[str, Strings]](
    "workers.profiles",
    dict[str, Strings],
    {},
    "By worker, the folders with its own logins, in the order to use them; `key` stands for the paid API key",
    hides=True,
)
ENDPOINTS = Setting[Mapping[str, str]]("workers.endpoints", dict[str, str], {}, "By worker, the URL of its server")
REST = Setting("workers.rest_s", float, 900.0, "How long a dry account rests, if its provider does not say", minimum=0)
HEARTBEAT = Setting(
    "workers.heartbeat_s", float, 60.0, "A server stops a task whose caller has been silent for so long", minimum=1
)

NAME = Setting("worker.name", str, "", "A server's name, which its callers put after `#` in its endpoint")
INSTRUCTIONS = Setting("worker.instructions", str, "", "A file whose text a server adds to every brief")
HOST = Setting("worker.host", str, "127.0.0.1", "The address that a worker's server listens on")
PORT = Setting[int | None](
    "worker.port",
    int,
    None,
    "Its port, if not the worker's own; 0 takes any free one",
    minimum=0,
)
ROOT = Setting[str | None]("worker.root", str, None, "Its folder, if not one in DEILE_HOME", hides=True)
REPOS = Setting[Strings](
    "worker.repos", Strings, (), "The repositories that it works on, as globs over HOST/OWNER/NAME"
)
AT_ONCE = Setting("worker.max_dispatches", int, 20, "How many tasks it runs at once", minimum=1)
TIMEOUT = Setting(
    "worker.task_timeout_s",
    float,
    7200.0,
    "The most time that it gives a task",
    minimum=0.1,
)
DRAIN = Setting("worker.drain_s", float, 25.0, "How long its tasks may go on after SIGTERM", minimum=0)
KEEP = Setting("worker.keep_s", float, 86400.0, "How long it keeps a finished task and its folder", minimum=0)

ALL: list[Setting[object]] = [value for value in list(globals().values()) if isinstance(value, Setting)]


def upper(spec: WorkerSpec) -> str:
    """Its name as part of a variable's."""
    return spec.name.upper().replace("-", "_")


def families(kind: str) -> Strings:
    """The prefixes of a server's variables, strongest first."""
    own = f"DEILE_{kind.upper().replace('-', '_')}_WORKER_"
    return (own, "DEILE_WORKER_") if kind in ("deile", "verifier") else (own, "DEILE_CLI_WORKER_", "DEILE_WORKER_")


def of_kind(settings: Settings, spec: WorkerSpec) -> dict[str, object]:
    """The server's settings that variables give for this kind alone."""
    given = [settings.variables(family) for family in reversed(families(spec.name)[:-1])]
    names = {setting.key: setting.key.partition(".")[2].upper() for setting in (HOST, PORT, ROOT, TIMEOUT)}
    return {key: variables[name] for variables in given for key, name in names.items() if name in variables}


def endpoint(settings: Settings, spec: WorkerSpec) -> str | None:
    variables, named = settings.variables("DEILE_"), {name.lower(): url for name, url in settings[ENDPOINTS].items()}
    found = [variables.get(f"{upper(spec)}_WORKER_ENDPOINT"), *map(named.get, (spec.name, *spec.aliases))]
    found += [variables.get("WORKER_ENDPOINT")] if "worker" in spec.aliases else []
    return next((url.strip().rstrip("/") for url in found if url), None)
