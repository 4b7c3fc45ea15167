"""The stack: who runs, and which secrets and rights each has."""

import json
from collections.abc import Collection, Mapping, Sequence

from deile.api import App, Settings
from deile.hookspecs import WorkerSpec
from deile_plugin_k8s import config
from deile_plugin_k8s.stack import content, names, network
from deile_plugin_k8s.stack.names import Object, new
from deile_plugin_k8s.stack.part import Part

RESTRICTED = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
_ADDRESS = {"fieldRef": {"fieldPath": "status.podIP"}}
_PIPELINE_URL = f"http://{names.PIPELINE}:{names.PIPELINE_PORT}"


def workers_of(app: App, without: Collection[str] = ()) -> list[WorkerSpec]:
    only = {"claude-only": ("claude",), "pipeline-only": ()}.get(app.settings[config.PROFILE])
    specs = [spec for spec in app.catalog.workers.values() if not spec.program or only is None or spec.name in only]
    return sorted((spec for spec in specs if spec.name not in without), key=lambda spec: spec.name)


def stack(app: App, without: Collection[str] = ()) -> list[Object]:
    """In an order in which they can be applied: no pod starts before the policy that confines it."""
    settings, specs = app.settings, workers_of(app, without)
    maps = content.config_maps(app)
    volumes = {name: volume for name, (_, volume) in maps.items()}
    personas = {"personas": volumes.pop("personas")}  # The pipeline puts those into its briefs.
    workers = [_worker(settings, spec, volumes) for spec in specs]
    parts = [*_heads(settings, specs, personas), *workers]
    objects = [
        *network.policies(settings, parts, workers),
        *(config_map for config_map, _ in maps.values()),
        new("coordination.k8s.io/v1", "Lease", names.PIPELINE),
        *(one for part in parts for one in part.objects()),
        *(
            part.nightly(["deile", "k8s", "sweep", spec.name])
            for spec, part in zip(specs, workers, strict=True)
            if part.claim
        ),
    ]
    if secret := settings[config.PULL_SECRET]:
        for one in (one for one in objects if one["kind"] == "ServiceAccount"):
            one["imagePullSecrets"] = [{"name": secret}]
    return objects


def namespace(name: str) -> Object:
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": RESTRICTED}}


def _heads(settings: Settings, specs: Sequence[WorkerSpec], volumes: Mapping[str, Object]) -> list[Part]:
    image, deployments = names.image(settings), [names.deployment(spec) for spec in specs]
    endpoints = {spec.name: f"http://{names.deployment(spec)}:{names.port(spec)}" for spec in specs}
    shared = {"DEILE_WORKERS_ENDPOINTS": json.dumps(endpoints)}
    shared |= {"DEILE_BOT_ENDPOINT": f"http://{names.BOT}:{names.BOT_PORT}"} if settings[config.BOT_IMAGE] else {}
    scaling = names.as_variables(settings, config.SCALING)
    pipeline = Part(
        names.PIPELINE,
        image,
        ["deile", "k8s", "lead"],
        port=names.PIPELINE_PORT,
        env={"DEILE_K8S_ROLE": "pipeline", "DEILE_PIPELINE_STATUS_HOST": _ADDRESS, **shared, **scaling},
        secrets=[names.FORGE, names.WORKER_TOKEN, names.STATUS_TOKEN, names.ADMIN_TOKEN],
        optional_secrets=[names.NOTIFY],
        content=volumes,
        claim=_claim(settings, settings[config.VOLUME_GB]),
        rules=[
            _rule("coordination.k8s.io", "leases", ["get", "patch"], [names.PIPELINE]),
            _rule("apps", "deployments", ["get"], deployments),
            _rule("apps", "deployments/scale", ["patch"], deployments),
            _rule("", "pods", ["list"]),
        ],
        memory_gb=2,
    )
    monitor = Part(
        names.MONITOR,
        image,
        ["deile", "monitor", "run"],
        port=names.MONITOR_PORT,
        env={
            "DEILE_K8S_ROLE": "monitor",
            "DEILE_MONITOR_HOST": _ADDRESS,
            "DEILE_MONITOR_PIPELINES": _PIPELINE_URL,
            **shared,
        },
        secrets=[names.FORGE, names.STATUS_TOKEN, names.MONITOR_TOKEN],
        optional_secrets=[names.KEYS, names.NOTIFY],
        claim=_claim(settings, 1),
        rules=[_rule("", "pods", ["list"]), _rule("batch", "jobs", ["list"])],
    )
    shell = Part(names.SHELL, image, ["sleep", "infinity"], secrets=[names.STATUS_TOKEN], settings=False)
    if not (bot := settings[config.BOT_IMAGE]):
        return [pipeline, monitor, shell]
    claim = _claim(settings, 1)
    return [
        pipeline,
        monitor,
        shell,
        Part(names.BOT, bot, [], port=names.BOT_PORT, secrets=[names.BOT], settings=False, claim=claim),
    ]


def _worker(settings: Settings, spec: WorkerSpec, volumes: Mapping[str, Object]) -> Part:
    """The verifier has no key, and keeps nothing."""
    thinks, claim = spec.name != "verifier", _claim(settings, settings[config.VOLUME_GB], settings[config.SHARED])
    env: dict[str, str | Object] = {"DEILE_HOME": f"{names.HOME}/.deile", "DEILE_K8S_HOMES": f"{names.DATA}/homes"}
    env |= {"DEILE_WORKER_INSTRUCTIONS": content.INSTRUCTIONS} if thinks else {}
    return Part(
        names.deployment(spec),
        names.image(settings, spec),
        ["deile", "k8s", "work", spec.name],
        port=names.port(spec),
        replicas=0,
        env=env | {"DEILE_WORKER_HOST": _ADDRESS, "DEILE_WORKER_PORT": str(names.port(spec))},
        secrets=[names.WORKER_TOKEN],
        optional_secrets=[names.KEYS] * thinks + [names.login(spec)] * bool(spec.program),
        content=volumes if thinks else {},
        claim=claim if thinks else None,
        memory_gb=settings[config.MEMORY_GB],
        cpus=2,
    )


def _claim(settings: Settings, gigabytes: int, shared: bool = False) -> Object:
    spec = {
        "accessModes": ["ReadWriteMany" if shared else "ReadWriteOnce"],
        "resources": {"requests": {"storage": f"{gigabytes}Gi"}},
    }
    return spec | ({"storageClassName": name} if (name := settings[config.STORAGE_CLASS]) else {})


def _rule(group: str, resource: str, verbs: list[str], only: Sequence[str] = ()) -> Object:
    return {"apiGroups": [group], "resources": [resource], "verbs": verbs} | (
        {"resourceNames": list(only)} if only else {}
    )
