"""The names, ports and paths that the stack uses."""

import json
import re
from collections.abc import Collection, Iterable
from importlib.metadata import version
from typing import Any

from pydantic_core import to_jsonable_python

from deile.api import Settings, UsageError
from deile.hookspecs import Setting, WorkerSpec
from deile_plugin_k8s import config

Object = dict[str, Any]
"""A Kubernetes object, or a part of one."""

MANAGED_LABELS = {"app.kubernetes.io/managed-by": "deile"}
MIN_REPLICAS_ANNOTATION = "deile/min-replicas"

# Deployments.
PIPELINE = "deile-pipeline"
MONITOR = "deile-monitor"
SHELL = "deile-shell"
BOT = "deilebot"

PIPELINE_PORT = 8768
MONITOR_PORT = 8769
BOT_PORT = 8765
_DEFAULT_WORKER_PORT = 8766

# The ConfigMap with the settings, and the Secrets.
SETTINGS = "deile-settings"
FORGE = "deile-forge"
KEYS = "deile-keys"
NOTIFY = "deile-notify"
WORKER_TOKEN = "deile-worker-token"
STATUS_TOKEN = "deile-status-token"
ADMIN_TOKEN = "deile-admin-token"
MONITOR_TOKEN = "deile-monitor-token"

# Paths in a pod.
DATA = "/data"
HOME = "/home/deile"
VARIABLES = "/run/secrets/deile"
CONTENT = "/etc/deile"

LOGIN_ARCHIVE_VARIABLE = "DEILE_LOGIN_ARCHIVE_SECRET"
"""The Secret key that carries a CLI's login directory, as a base64-encoded tar file."""


def deployment(spec: WorkerSpec) -> str:
    return "deile-verifier" if spec.name == "verifier" else validated(f"{_hyphenated(spec)}-worker", "a worker")


def login_secret(spec: WorkerSpec) -> str:
    return f"{deployment(spec)}-login"


def port(spec: WorkerSpec) -> int:
    return spec.port or _DEFAULT_WORKER_PORT


def docker_target(spec: WorkerSpec | None) -> str:
    """A coding CLI has its own stage in the Dockerfile. Everything else uses `base`."""
    return _hyphenated(spec) if spec and spec.program else "base"


def image(settings: Settings, spec: WorkerSpec | None = None) -> str:
    tag = settings[config.TAG] or version("deile").replace("+", "-")
    if docker_target(spec) != "base":
        tag += f"-{docker_target(spec)}"
    name = f"{settings[config.IMAGE]}:{tag}"
    if not re.fullmatch(r"([\w.-]+(:\d+)?/)?[a-z0-9][a-z0-9._/-]*:\w[\w.-]{0,127}", name, re.ASCII):
        raise UsageError(
            f"'{name}' is not a valid image name. Check {config.IMAGE.key} (a repository) and {config.TAG.key}."
        )
    return name


def validated(name: str, description: str) -> str:
    """Returns `name` if it is a valid DNS label. `description` says what it names, for the error."""
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", name):
        raise UsageError(
            f"'{name}' is not a valid name for {description}. Use up to 63 lower-case letters, digits and hyphens."
        )
    return name


def resolve_deployment(short_name: str, deployments: Collection[str]) -> str:
    """Expand what the user typed: `claude` becomes `claude-worker`, and `pipeline` becomes `deile-pipeline`."""
    short_name = short_name.strip().lower()
    for name in (short_name, f"{short_name}-worker", f"deile-{short_name}"):
        if name in deployments:
            return name
    raise UsageError(f"There is no Deployment '{short_name}'. Choose from {', '.join(sorted(deployments))}.")


def settings_as_variables(settings: Settings, chosen: Iterable[Setting[object]]) -> dict[str, str]:
    variables = {}
    for setting in chosen:
        name = "DEILE_" + re.sub("[.-]", "_", setting.key).upper()
        value = to_jsonable_python(settings[setting], exclude_none=True)
        variables[name] = value if isinstance(value, str) else json.dumps(value)
    return variables


def new_object(api_version: str, kind: str, name: str, **fields: object) -> Object:
    metadata = {"name": name, "labels": dict(MANAGED_LABELS)}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def _hyphenated(spec: WorkerSpec) -> str:
    return spec.name.replace("_", "-")
