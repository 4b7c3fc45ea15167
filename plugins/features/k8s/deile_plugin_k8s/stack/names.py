"""What things are called, in the cluster and in a pod."""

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

OURS = {"app.kubernetes.io/managed-by": "deile"}
FLOOR = "deile/min-replicas"
PIPELINE, MONITOR, SHELL, BOT = "deile-pipeline", "deile-monitor", "deile-shell", "deilebot"
PIPELINE_PORT, MONITOR_PORT, BOT_PORT = 8768, 8769, 8765

SETTINGS = "deile-settings"
FORGE, KEYS, NOTIFY = "deile-forge", "deile-keys", "deile-notify"
WORKER_TOKEN, STATUS_TOKEN, ADMIN_TOKEN = "deile-worker-token", "deile-status-token", "deile-admin-token"
MONITOR_TOKEN = "deile-monitor-token"

DATA, HOME, VARIABLES, CONTENT = "/data", "/home/deile", "/run/secrets/deile", "/etc/deile"
LOGIN = "DEILE_LOGIN_ARCHIVE_SECRET"
"""The key under which a CLI's login folder travels."""


def deployment(spec: WorkerSpec) -> str:
    return "deile-verifier" if spec.name == "verifier" else checked(f"{_word(spec)}-worker", "a worker")


def login(spec: WorkerSpec) -> str:
    return f"{deployment(spec)}-login"


def port(spec: WorkerSpec) -> int:
    return spec.port or 8766


def target(spec: WorkerSpec | None) -> str:
    """In the Dockerfile."""
    return _word(spec) if spec and spec.program else "base"


def image(settings: Settings, spec: WorkerSpec | None = None) -> str:
    tag = settings[config.TAG] or version("deile").replace("+", "-")
    name = f"{settings[config.IMAGE]}:{tag}" + f"-{target(spec)}" * (target(spec) != "base")
    if not re.fullmatch(r"([\w.-]+(:\d+)?/)?[a-z0-9][a-z0-9._/-]*:\w[\w.-]{0,127}", name, re.ASCII):
        raise UsageError(f"'{name}' is no image. {config.IMAGE.key} takes a repository, and {config.TAG.key} its tag.")
    return name


def checked(name: str, what: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", name):
        raise UsageError(f"'{name}' cannot name {what}. Use up to 63 small letters, digits and inner hyphens.")
    return name


def meant(word: str, deployments: Collection[str]) -> str:
    """`claude` is `claude-worker`, and `pipeline` is `deile-pipeline`."""
    word = word.strip().lower()
    if found := next((name for name in (word, f"{word}-worker", f"deile-{word}") if name in deployments), None):
        return found
    raise UsageError(f"There is no '{word}'. Choose from {', '.join(sorted(deployments))}.")


def as_variables(settings: Settings, chosen: Iterable[Setting[object]]) -> dict[str, str]:
    values = {one.key: to_jsonable_python(settings[one], exclude_none=True) for one in chosen}
    return {
        f"DEILE_{re.sub('[.-]', '_', key).upper()}": value if isinstance(value, str) else json.dumps(value)
        for key, value in values.items()
    }


def new(api: str, kind: str, name: str, **fields: object) -> Object:
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name, "labels": dict(OURS)}, **fields}


def _word(spec: WorkerSpec) -> str:
    return spec.name.replace("_", "-")
