"""The Secrets and the settings that a stack needs, from those in force here. They are never rendered."""

import base64
import json
import secrets
from collections.abc import Iterable, Mapping

from pydantic_core import to_jsonable_python

from deile.api import App, UsageError
from deile_plugin_k8s import config
from deile_plugin_k8s.cluster import Cluster
from deile_plugin_k8s.stack import names
from deile_plugin_k8s.stack.names import Object, new

_TOKENS = {
    names.WORKER_TOKEN: ("DEILE_WORKER_BEARER_TOKEN",),
    names.STATUS_TOKEN: ("DEILE_PIPELINE_STATUS_TOKEN", "DEILE_MONITOR_TOKEN"),
    names.ADMIN_TOKEN: ("DEILE_PIPELINE_ADMIN_TOKEN",),
}
_NOTICES = ("DEILE_NOTIFY_WEBHOOK", "DEILE_TELEGRAM_TOKEN", "DEILE_BOT_AUTH_TOKEN", "DEILE_OTLP_HEADERS")
_CARRIED = (
    *("agent.", "bot.", "budget.", "forge.", "inbox.", "model.", "monitor.", "notify.", "otlp.", "permissions."),
    *("pipeline.", "providers", "workers.heartbeat_s", "workers.rest_s", "worker.keep_s", "worker.task_timeout_s"),
    *(one.key for one in (config.MOST, config.PER_POD, config.IDLE, config.START, config.LEASE)),
)
_OF_THIS_MACHINE = ("pipeline.base_path", "pipeline.status_", "monitor.host", "monitor.port", "monitor.state_dir")


async def gather(app: App, cluster: Cluster, *, renew: bool) -> list[Object]:
    """Those to apply. What the cluster has is kept, unless it is to be renewed; tokens of our own making always are."""
    there = {
        name
        for name in (*_TOKENS, names.FORGE, names.KEYS, names.NOTIFY, names.BOT)
        if await cluster.get("Secret", name)
    }
    found = [
        secret(name, {key: secrets.token_urlsafe(32) for key in keys})
        for name, keys in _TOKENS.items()
        if name not in there
    ]
    if app.settings[config.BOT_IMAGE] and names.BOT not in there:
        raise UsageError(f"Nothing was changed. deilebot needs a Secret named {names.BOT} in {cluster.namespace}.")
    has_settings = await cluster.get("ConfigMap", names.SETTINGS)
    if has_settings and names.FORGE in there and not renew:
        return found
    (token, where), providers = await _forge(app), app.catalog.providers(app.settings).values()
    keys = _values(app, (name for spec in providers for name in spec.secrets))
    if not (
        keys
        or names.KEYS in there
        or _values(app, (name for spec in app.catalog.workers.values() for name in spec.secrets))
    ):
        raise UsageError("Nothing was changed. Workers need a provider's key: set one with `deile env set`.")
    given = {names.FORGE: token, names.KEYS: keys, names.NOTIFY: _values(app, _NOTICES)}
    given |= {names.login(spec): _values(app, spec.secrets) for spec in app.catalog.workers.values() if spec.program}
    for name, values in given.items():
        if values and (renew or not await cluster.get("Secret", name)):
            found.append(secret(name, values))
    variables = _settings(app) | where | _values(app, (spec.url_variable or "" for spec in providers))
    return found + [new("v1", "ConfigMap", names.SETTINGS, data=variables)] * (renew or not has_settings)


def secret(name: str, values: Mapping[str, str]) -> Object:
    return new("v1", "Secret", name, data={key: base64.b64encode(one.encode()).decode() for key, one in values.items()})


async def _forge(app: App) -> tuple[dict[str, str], dict[str, str]]:
    """Its credentials, and the variables that name the repository."""
    hint = "A cluster works for a hosted repository: run this in a clone of one, or set forge.repo."
    if (
        not (app.settings.source("forge.repo") or (app.project / ".git").exists())
        or not (forge := await app.forge()).hosted
    ):
        raise UsageError(f"Nothing was changed. {hint}")
    spec = next(spec for spec in app.catalog.forges.values() if type(forge) is app.catalog.load(spec.target))
    await forge.default_branch()  # A wrong token or name shows now, and not in a pod's log.
    if not (token := _values(app, spec.secrets)):
        raise UsageError(f"Nothing was changed. Set {spec.secrets[0]}, for the pipeline's pod.")
    where = {
        "DEILE_FORGE_KIND": spec.name,
        "DEILE_FORGE_REPO": (await forge.remote()).url,
        "DEILE_WORKER_REPOS": forge.key,
    }
    return token | _values(app, ["DEILE_PIPELINE_WEBHOOK_SECRET"]), where


def _values(app: App, variables: Iterable[str]) -> dict[str, str]:
    return {name: value for name in variables if (value := app.settings.variables("").get(name, "").strip())}


def _settings(app: App) -> dict[str, str]:
    found = {}
    for key, setting in sorted(app.catalog.settings.items()):
        if key.startswith(_CARRIED) and not key.startswith(_OF_THIS_MACHINE) and app.settings.source(key):
            value = to_jsonable_python(app.settings[setting], exclude_none=True)
            found[f"DEILE_{key.replace('.', '_').upper()}"] = value if isinstance(value, str) else json.dumps(value)
    return found
