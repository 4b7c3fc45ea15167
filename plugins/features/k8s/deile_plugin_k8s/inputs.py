"""The Secrets and the settings that a stack needs, from those in force here. They are never rendered."""

import base64
import secrets
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import cast, get_args

from deile.api import App, UsageError, read_text
from deile.hookspecs import Stage, WorkerSpec
from deile_plugin_k8s import config
from deile_plugin_k8s.cluster import Cluster
from deile_plugin_k8s.stack import names
from deile_plugin_k8s.stack.names import Object, as_variables, new

_TOKENS = {
    names.WORKER_TOKEN: "DEILE_WORKER_BEARER_TOKEN",
    names.STATUS_TOKEN: "DEILE_PIPELINE_STATUS_TOKEN",
    names.MONITOR_TOKEN: "DEILE_MONITOR_TOKEN",
    names.ADMIN_TOKEN: "DEILE_PIPELINE_ADMIN_TOKEN",
}
_NOTICES = ("DEILE_NOTIFY_WEBHOOK", "DEILE_TELEGRAM_TOKEN", "DEILE_BOT_AUTH_TOKEN", "DEILE_OTLP_HEADERS")
_NOT_FOR_PODS = ("k8s.", "ui.", "trust.", "runtime.", "debug.", "approval.", "cron.", "memory.", "pipeline.autostart")
_OF_THIS_MACHINE = (
    *("env.", "mcp.", "plugins.", "org.skills_paths", "skills_paths", "deile_md.user_path", "sandbox.mode"),
    *(
        "sandbox.writable",
        "pipeline.base_path",
        "pipeline.status_",
        "monitor.host",
        "monitor.port",
        "monitor.pipelines",
    ),
    *("monitor.state_dir", "worker.host", "worker.port", "worker.root", "worker.name", "worker.repos"),
    *("worker.instructions", "workers.endpoints", "workers.profiles"),
)
"""Every other setting goes to the cluster, so that one which a plugin adds as a guard is never dropped."""
_REPOSITORY = "DEILE_WORKER_REPOS"


async def gather(app: App, cluster: Cluster, workers: Sequence[WorkerSpec], *, renew: bool) -> list[Object]:
    """Those to apply. What the cluster has is kept, unless it is to be renewed; tokens of our own making always are."""
    known = (
        *_TOKENS,
        names.FORGE,
        names.KEYS,
        names.NOTIFY,
        names.BOT,
        *(names.login(one) for one in workers if one.program),
    )
    there = {name for name in known if await cluster.get("Secret", name)}
    found = [secret(name, {key: secrets.token_urlsafe(32)}) for name, key in _TOKENS.items() if name not in there]
    if app.settings[config.BOT_IMAGE] and names.BOT not in there:
        raise UsageError(f"Nothing was changed. deilebot needs a Secret named {names.BOT} in {cluster.namespace}.")
    has_settings = await cluster.get("ConfigMap", names.SETTINGS)
    if has_settings and names.FORGE in there and not renew:
        return found
    (token, where), providers = await _forge(app), app.catalog.providers(app.settings).values()
    if (before := (has_settings or {}).get("data", {}).get(_REPOSITORY)) not in (None, where[_REPOSITORY]):
        advice = f"Give {where[_REPOSITORY]} a namespace of its own, with -n."
        raise UsageError(f"Nothing was changed. {cluster.namespace} works for {before}. {advice}")
    _check_routes(app, workers)
    keys = _values(app, (name for spec in providers for name in spec.secrets))
    urls = _values(app, (spec.url_variable or "" for spec in providers))
    tokens, logins = _values(app, (name for spec in workers for name in spec.secrets)), _logged_in(app, workers)
    if not (keys or urls or tokens or logins or names.KEYS in there):
        raise UsageError("Nothing was changed. Workers need a provider's key: set one with `deile env set`.")
    for spec in logins:
        if not (_values(app, spec.secrets) or names.login(spec) in there):
            app.out.warn(f"Logins stay here. {spec.name} uses a paid key until `deile k8s worker login {spec.name}`.")
    given = {names.FORGE: token, names.KEYS: keys, names.NOTIFY: _values(app, _NOTICES)}
    given |= {names.login(spec): _values(app, spec.secrets) for spec in workers if spec.program}
    found += [secret(name, values) for name, values in given.items() if values and (renew or name not in there)]
    variables = _settings(app) | where | urls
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
    for name, value in token.items():
        with suppress(OSError, RuntimeError):  # Most are no path at all.
            if (file := Path(value).expanduser()).is_file():  # Such as an App's key. No pod has that file.
                token[name] = read_text(file)
    where = {
        "DEILE_FORGE_KIND": spec.name,
        "DEILE_FORGE_REPO": (await forge.remote()).url,
        _REPOSITORY: forge.key,
    }
    return token | _values(app, ["DEILE_PIPELINE_WEBHOOK_SECRET"]), where


def _values(app: App, variables: Iterable[str]) -> dict[str, str]:
    return {name: value for name in variables if (value := app.settings.variables("").get(name, "").strip())}


def _check_routes(app: App, workers: Sequence[WorkerSpec]) -> None:
    for stage in get_args(Stage):
        route = app.catalog.route(stage, app.settings)
        for rung in (route, *route.fallbacks) if route else ():
            if app.catalog.worker(rung.worker) not in workers:
                raise UsageError(
                    f"Nothing was changed. {stage} goes to {rung.worker}, which the cluster would not have."
                )


def _logged_in(app: App, workers: Sequence[WorkerSpec]) -> list[WorkerSpec]:
    setting, variables = app.catalog.settings.get("workers.profiles"), app.settings.variables("DEILE_")
    profiles = {name.strip().lower() for name in cast(Iterable[str], app.settings[setting] if setting else ())}
    return [
        spec
        for spec in workers
        if profiles & {spec.name, *spec.aliases} or variables.get(f"{spec.name.upper()}_AUTH", "").lower() == "oauth"
    ]


def _settings(app: App) -> dict[str, str]:
    given = [
        key for key in sorted(app.catalog.settings) if app.settings.source(key) and not key.startswith(_NOT_FOR_PODS)
    ]
    if left := [key for key in given if key.startswith(_OF_THIS_MACHINE)]:
        app.out.warn(f"These settings stay on this machine: {', '.join(left)}.")
    return as_variables(app.settings, [app.catalog.settings[key] for key in given if key not in left])
