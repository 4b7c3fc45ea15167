"""The whole stack: its components, and the secrets and permissions of each."""

import json
from collections.abc import Collection, Mapping, Sequence

from deile.api import Settings
from deile.hookspecs import WorkerSpec
from deile.internal import Project
from deile_plugin_k8s import config
from deile_plugin_k8s.stack import content, names, network
from deile_plugin_k8s.stack.component import Component
from deile_plugin_k8s.stack.names import Object, new_object

RESTRICTED_LABELS = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
_POD_IP = {"fieldRef": {"fieldPath": "status.podIP"}}
_CLIS_BY_PROFILE = {"claude-only": ("claude",), "pipeline-only": ()}


def deployed_workers(project: Project, uninstalled: Collection[str] = ()) -> list[WorkerSpec]:
    """The workers that get a Deployment. `k8s.deploy_profile` limits only the coding CLIs."""
    specs = [spec for spec in project.runtime.catalog.workers.values() if spec.name not in uninstalled]
    profile = project.settings[config.PROFILE]
    if profile in _CLIS_BY_PROFILE:
        specs = [spec for spec in specs if not spec.program or spec.name in _CLIS_BY_PROFILE[profile]]
    return sorted(specs, key=lambda spec: spec.name)


def stack(project: Project, uninstalled: Collection[str] = ()) -> list[Object]:
    """All objects, in the order in which to apply them: each NetworkPolicy comes before the pods that it confines."""
    settings = project.settings
    specs = deployed_workers(project, uninstalled)
    mounted = content.mounted_content(project)
    # The pipeline puts personas into its briefs. Workers read the skills and instructions themselves.
    pipeline_volumes = {"personas": mounted["personas"].volume}
    worker_volumes = {name: mounted[name].volume for name in ("skills", "instructions")}
    workers = [_worker(settings, spec, worker_volumes) for spec in specs]
    components = [*_control_components(settings, specs, pipeline_volumes), *workers]

    objects = network.policies(settings, components, workers)
    objects += [item.config_map for item in mounted.values()]
    objects.append(new_object("coordination.k8s.io/v1", "Lease", names.PIPELINE))
    for component in components:
        objects += component.objects()
    for spec, worker in zip(specs, workers, strict=True):
        if worker.claim:
            objects.append(worker.nightly_job(["deile", "k8s", "sweep", spec.name]))
    if settings[config.PULL_SECRET]:
        for manifest in objects:
            if manifest["kind"] == "ServiceAccount":
                manifest["imagePullSecrets"] = [{"name": settings[config.PULL_SECRET]}]
    return objects


def namespace(name: str) -> Object:
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": RESTRICTED_LABELS}}


def _control_components(
    settings: Settings, specs: Sequence[WorkerSpec], pipeline_volumes: Mapping[str, Object]
) -> list[Component]:
    """Everything but the workers: the pipeline, the monitor, the shell and, optionally, the bot."""
    image = names.image(settings)
    bot_image = settings[config.BOT_IMAGE]
    worker_deployments = [names.deployment(spec) for spec in specs]
    endpoints = {spec.name: f"http://{names.deployment(spec)}:{names.port(spec)}" for spec in specs}
    shared_env = {"DEILE_WORKERS_ENDPOINTS": json.dumps(endpoints)}
    if bot_image:
        shared_env["DEILE_BOT_ENDPOINT"] = f"http://{names.BOT}:{names.BOT_PORT}"
    scaling_env = names.settings_as_variables(settings, config.SCALING)
    pipeline = Component(
        names.PIPELINE,
        image,
        ["deile", "k8s", "lead"],
        port=names.PIPELINE_PORT,
        env={"DEILE_K8S_ROLE": "pipeline", "DEILE_PIPELINE_STATUS_HOST": _POD_IP, **shared_env, **scaling_env},
        secrets=[names.FORGE, names.WORKER_TOKEN, names.STATUS_TOKEN, names.ADMIN_TOKEN],
        optional_secrets=[names.NOTIFY],
        content_volumes=pipeline_volumes,
        claim=_volume_claim_spec(settings, settings[config.VOLUME_GB]),
        rbac_rules=[
            _rbac_rule("coordination.k8s.io", "leases", ["get", "patch"], [names.PIPELINE]),
            _rbac_rule("apps", "deployments", ["get"], worker_deployments),
            _rbac_rule("apps", "deployments/scale", ["patch"], worker_deployments),
            _rbac_rule("", "pods", ["list"]),
        ],
        memory_gb=2,
    )
    monitor = Component(
        names.MONITOR,
        image,
        ["deile", "monitor", "run"],
        port=names.MONITOR_PORT,
        env={
            "DEILE_K8S_ROLE": "monitor",
            "DEILE_MONITOR_HOST": _POD_IP,
            "DEILE_MONITOR_PIPELINES": f"http://{names.PIPELINE}:{names.PIPELINE_PORT}",
            **shared_env,
        },
        secrets=[names.FORGE, names.STATUS_TOKEN, names.MONITOR_TOKEN],
        optional_secrets=[names.KEYS, names.NOTIFY],
        claim=_volume_claim_spec(settings, gigabytes=1),
        rbac_rules=[_rbac_rule("", "pods", ["list"]), _rbac_rule("batch", "jobs", ["list"])],
    )
    shell = Component(
        names.SHELL, image, command=["sleep", "infinity"], secrets=[names.STATUS_TOKEN], mounts_settings=False
    )
    components = [pipeline, monitor, shell]
    if bot_image:
        bot = Component(
            names.BOT,
            bot_image,
            command=[],
            port=names.BOT_PORT,
            secrets=[names.BOT],
            mounts_settings=False,
            claim=_volume_claim_spec(settings, gigabytes=1),
        )
        components.append(bot)
    return components


def _worker(settings: Settings, spec: WorkerSpec, content_volumes: Mapping[str, Object]) -> Component:
    """The component that runs one worker.

    The verifier calls no model, so it gets no keys, no instructions and no persistent volume.
    """
    calls_models = spec.name != "verifier"
    env: dict[str, str | Object] = {"DEILE_HOME": f"{names.HOME}/.deile", "DEILE_K8S_HOMES": f"{names.DATA}/homes"}
    optional_secrets = []
    claim = None
    if calls_models:
        env["DEILE_WORKER_INSTRUCTIONS"] = content.INSTRUCTIONS_FILE
        optional_secrets.append(names.KEYS)
        claim = _volume_claim_spec(settings, settings[config.VOLUME_GB], shared=settings[config.SHARED_VOLUMES])
    if spec.program:
        optional_secrets.append(names.login_secret(spec))
    return Component(
        names.deployment(spec),
        names.image(settings, spec),
        ["deile", "k8s", "work", spec.name],
        port=names.port(spec),
        replicas=0,
        env=env | {"DEILE_WORKER_HOST": _POD_IP, "DEILE_WORKER_PORT": str(names.port(spec))},
        secrets=[names.WORKER_TOKEN],
        optional_secrets=optional_secrets,
        content_volumes=content_volumes if calls_models else {},
        claim=claim,
        memory_gb=settings[config.MEMORY_GB],
        cpus=2,
    )


def _volume_claim_spec(settings: Settings, gigabytes: int, *, shared: bool = False) -> Object:
    spec: Object = {
        "accessModes": ["ReadWriteMany" if shared else "ReadWriteOnce"],
        "resources": {"requests": {"storage": f"{gigabytes}Gi"}},
    }
    if settings[config.STORAGE_CLASS]:
        spec["storageClassName"] = settings[config.STORAGE_CLASS]
    return spec


def _rbac_rule(group: str, resource: str, verbs: list[str], resource_names: Sequence[str] = ()) -> Object:
    rule: Object = {"apiGroups": [group], "resources": [resource], "verbs": verbs}
    if resource_names:
        rule["resourceNames"] = list(resource_names)
    return rule
