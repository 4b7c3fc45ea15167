"""One component of the stack, and the objects that run it under Pod Security's `restricted` profile."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from deile_plugin_k8s.stack import names
from deile_plugin_k8s.stack.names import Object, new_object

_UID = 10001
_TERMINATION_GRACE_S = 60
_WRITABLE_VOLUMES = ("data", "home", "tmp")
_RBAC_GROUP = "rbac.authorization.k8s.io"


@dataclass(frozen=True)
class Component:
    """One Deployment of the stack, such as the pipeline or a worker."""

    name: str
    image: str
    command: Sequence[str]
    _: KW_ONLY
    port: int | None = None
    replicas: int = 1
    env: Mapping[str, str | Object] = field(default_factory=dict)
    """Each value is a string, or a `valueFrom` source."""
    secrets: Sequence[str] = ()
    optional_secrets: Sequence[str] = ()
    mounts_settings: bool = True
    content_volumes: Mapping[str, Object] = field(default_factory=dict)
    """Volumes to mount under /etc/deile, by name."""
    claim: Object | None = None
    """The spec of its PersistentVolumeClaim. Without one, /data lasts only as long as the pod."""
    rbac_rules: Sequence[Object] = ()
    """What it may ask of the API server. Without any rules, it gets no service account token."""
    memory_gb: int = 1
    cpus: int = 1

    def objects(self) -> list[Object]:
        objects = [new_object("v1", "ServiceAccount", self.name, automountServiceAccountToken=False)]
        if self.rbac_rules:
            objects += self._role_and_binding()
        if self.claim:
            objects.append(new_object("v1", "PersistentVolumeClaim", self.name, spec=self.claim))
        container = self._container()
        if self.port:
            ports = [{"name": "http", "port": self.port, "targetPort": self.port}]
            service_spec = {"selector": {"app": self.name}, "ports": ports}
            objects.append(new_object("v1", "Service", self.name, spec=service_spec))
            container |= {"ports": [{"name": "http", "containerPort": self.port}], **_probes()}
        spec = {
            "replicas": self.replicas,
            "revisionHistoryLimit": 2,
            "selector": {"matchLabels": {"app": self.name}},
            "strategy": {"type": "Recreate"},
            "template": self._pod_template(self.name, container),
        }
        return [*objects, new_object("apps/v1", "Deployment", self.name, spec=spec)]

    def nightly_job(self, command: Sequence[str]) -> Object:
        """A CronJob that runs on this component's volume, with no secrets and no network."""
        name = f"{self.name}-cleanup"
        without_secrets = Component(self.name, self.image, command, env=self.env, claim=self.claim)
        template = without_secrets._pod_template(name, without_secrets._container())
        template["spec"]["restartPolicy"] = "Never"
        job = {"backoffLimit": 1, "activeDeadlineSeconds": 1800, "ttlSecondsAfterFinished": 7200, "template": template}
        spec = {"schedule": "17 3 * * *", "concurrencyPolicy": "Forbid", "jobTemplate": {"spec": job}}
        return new_object("batch/v1", "CronJob", name, spec=spec)

    def _role_and_binding(self) -> list[Object]:
        role_ref = {"apiGroup": _RBAC_GROUP, "kind": "Role", "name": self.name}
        subjects = [{"kind": "ServiceAccount", "name": self.name}]
        return [
            new_object(f"{_RBAC_GROUP}/v1", "Role", self.name, rules=list(self.rbac_rules)),
            new_object(f"{_RBAC_GROUP}/v1", "RoleBinding", self.name, roleRef=role_ref, subjects=subjects),
        ]

    def _volumes(self) -> dict[str, tuple[str, Object]]:
        """Each volume's mount path and source, by name."""
        variable_sources: list[Object] = []
        if self.mounts_settings:
            variable_sources.append({"configMap": {"name": names.SETTINGS, "optional": True}})
        variable_sources += [{"secret": {"name": name}} for name in self.secrets]
        variable_sources += [{"secret": {"name": name, "optional": True}} for name in self.optional_secrets]
        scratch = {"emptyDir": {"sizeLimit": f"{self.memory_gb * 4}Gi"}}
        return {
            "data": (names.DATA, {"persistentVolumeClaim": {"claimName": self.name}} if self.claim else scratch),
            "home": (names.HOME, scratch),
            "tmp": ("/tmp", scratch),
            "variables": (names.VARIABLES, {"projected": {"defaultMode": 0o440, "sources": variable_sources}}),
            **{name: (f"{names.CONTENT}/{name}", volume) for name, volume in self.content_volumes.items()},
        }

    def _container(self) -> Object:
        env = {
            "HOME": names.HOME,
            "DEILE_HOME": f"{names.DATA}/deile",
            "DEILE_VARIABLES_DIR": names.VARIABLES,
            "DEILE_RUNTIME_DIR": "/tmp/deile-run",
            **self.env,
        }
        mounts = []
        for name, (path, _) in self._volumes().items():
            mount: Object = {"name": name, "mountPath": path}
            if name not in _WRITABLE_VOLUMES:
                mount["readOnly"] = True
            mounts.append(mount)
        # A tag can be rebuilt, so it is always pulled. An image with no registry was loaded onto the nodes directly.
        pull_policy = "Always" if "/" in self.image else "IfNotPresent"
        container: Object = {"name": "main", "image": self.image, "imagePullPolicy": pull_policy}
        if self.command:
            container["args"] = list(self.command)  # The image's entry point is tini.
        return container | {
            "workingDir": names.HOME,
            "env": [_env_entry(name, value) for name, value in env.items()],
            "volumeMounts": mounts,
            "resources": {
                "requests": {"cpu": f"{self.cpus * 100}m", "memory": f"{self.memory_gb * 256}Mi"},
                "limits": {"cpu": str(self.cpus), "memory": f"{self.memory_gb}Gi"},
            },
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
            },
        }

    def _pod_template(self, app_label: str, container: Object) -> Object:
        labels: Object = {"app": app_label, **names.MANAGED_LABELS}
        spec: Object = {
            "serviceAccountName": self.name,
            "automountServiceAccountToken": bool(self.rbac_rules),
            "enableServiceLinks": False,  # They would add variables such as DEILE_WORKER_PORT, which are settings.
            "terminationGracePeriodSeconds": _TERMINATION_GRACE_S,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": _UID,
                "runAsGroup": _UID,
                "fsGroup": _UID,
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [container],
            "volumes": [{"name": name, **source} for name, (_, source) in self._volumes().items()],
        }
        if self.claim and self.claim["accessModes"] == ["ReadWriteOnce"]:
            # Such a volume is attached to one node at a time, so all pods that use it must run on that node.
            volume_label = {"deile/volume": self.name}
            labels |= volume_label
            term = {"labelSelector": {"matchLabels": volume_label}, "topologyKey": "kubernetes.io/hostname"}
            spec["affinity"] = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
        return {"metadata": {"labels": labels}, "spec": spec}


def _env_entry(name: str, value: object) -> Object:
    return {"name": name, "value": value} if isinstance(value, str) else {"name": name, "valueFrom": value}


def _probes() -> Object:
    """The container's health probes.

    A busy disk can block a process for a long time, so it is restarted only after five minutes without a reply.
    """

    def probe(*, period_s: int, failures: int) -> Object:
        health = {"path": "/v1/health", "port": "http"}
        return {"httpGet": health, "timeoutSeconds": 15, "periodSeconds": period_s, "failureThreshold": failures}

    return {
        "startupProbe": probe(period_s=2, failures=300),
        "readinessProbe": probe(period_s=10, failures=6),
        "livenessProbe": probe(period_s=30, failures=10),
    }
