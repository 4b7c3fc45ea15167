"""One program of the stack, and the objects that run it under Pod Security's `restricted`."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from deile_plugin_k8s.stack import names
from deile_plugin_k8s.stack.names import Object, new

_UID = 10001
_GRACE_S = 60


@dataclass(frozen=True)
class Part:
    name: str
    image: str
    command: Sequence[str]
    _: KW_ONLY
    port: int | None = None
    replicas: int = 1
    env: Mapping[str, str | Object] = field(default_factory=dict)
    secrets: Sequence[str] = ()
    optional_secrets: Sequence[str] = ()
    settings: bool = True
    content: Mapping[str, Object] = field(default_factory=dict)
    """Volumes to mount under /etc/deile, by name."""
    claim: Object | None = None
    """The spec of its volume. Without one, /data lasts as long as the pod."""
    rules: Sequence[Object] = ()
    """What it may ask of the API server. Without any, it gets no token."""
    memory_gb: int = 1
    cpus: int = 1

    def objects(self) -> list[Object]:
        account = new("v1", "ServiceAccount", self.name, automountServiceAccountToken=False)
        found = [account, *self._rights()]
        found += [new("v1", "PersistentVolumeClaim", self.name, spec=self.claim)] if self.claim else []
        if self.port:
            ports = [{"name": "http", "port": self.port, "targetPort": self.port}]
            found.append(new("v1", "Service", self.name, spec={"selector": {"app": self.name}, "ports": ports}))
        spec = {
            "replicas": self.replicas,
            "revisionHistoryLimit": 2,
            "selector": {"matchLabels": {"app": self.name}},
            "strategy": {"type": "Recreate"},
            "template": self._template(self.name, {**self._container(self.command), **self._probes()}),
        }
        return [*found, new("apps/v1", "Deployment", self.name, spec=spec)]

    def nightly(self, command: Sequence[str]) -> Object:
        """A CronJob on its volume, with no secret and no network."""
        name, bare = f"{self.name}-cleanup", Part(self.name, self.image, command, env=self.env, claim=self.claim)
        template = bare._template(name, bare._container(command))
        template["spec"]["restartPolicy"] = "Never"
        job = {"backoffLimit": 1, "activeDeadlineSeconds": 1800, "ttlSecondsAfterFinished": 7200, "template": template}
        spec = {"schedule": "17 3 * * *", "concurrencyPolicy": "Forbid", "jobTemplate": {"spec": job}}
        return new("batch/v1", "CronJob", name, spec=spec)

    def _rights(self) -> list[Object]:
        group = "rbac.authorization.k8s.io"
        role, subjects = (
            {"apiGroup": group, "kind": "Role", "name": self.name},
            [{"kind": "ServiceAccount", "name": self.name}],
        )
        return [
            new(f"{group}/v1", "Role", self.name, rules=list(self.rules)),
            new(f"{group}/v1", "RoleBinding", self.name, roleRef=role, subjects=subjects),
        ] * bool(self.rules)

    def _volumes(self) -> dict[str, tuple[str, Object]]:
        """By name, where each is mounted and what it is."""
        sources: list[Object] = [{"configMap": {"name": names.SETTINGS, "optional": True}}] * self.settings
        sources += [{"secret": {"name": name}} for name in self.secrets]
        sources += [{"secret": {"name": name, "optional": True}} for name in self.optional_secrets]
        scratch = {"emptyDir": {"sizeLimit": f"{self.memory_gb * 4}Gi"}}
        return {
            "data": (names.DATA, {"persistentVolumeClaim": {"claimName": self.name}} if self.claim else scratch),
            "home": (names.HOME, scratch),
            "tmp": ("/tmp", scratch),
            "variables": (names.VARIABLES, {"projected": {"defaultMode": 0o440, "sources": sources}}),
            **{name: (f"{names.CONTENT}/{name}", volume) for name, volume in self.content.items()},
        }

    def _container(self, command: Sequence[str]) -> Object:
        env = {"HOME": names.HOME, "DEILE_HOME": f"{names.DATA}/deile", "DEILE_VARIABLES_DIR": names.VARIABLES}
        env |= {"DEILE_RUNTIME_DIR": "/tmp/deile-run"}
        return {
            "name": "main",
            "image": self.image,
            # A tag can be built again. An image without a registry was loaded into the nodes, and cannot be pulled.
            "imagePullPolicy": "Always" if "/" in self.image else "IfNotPresent",
            **({"args": list(command)} if command else {}),  # The image's entry point is tini.
            "workingDir": names.HOME,
            "env": [
                {"name": name, "value" if isinstance(value, str) else "valueFrom": value}
                for name, value in {**env, **self.env}.items()
            ],
            "volumeMounts": [
                {"name": name, "mountPath": path, **({"readOnly": True} if name not in ("data", "home", "tmp") else {})}
                for name, (path, _) in self._volumes().items()
            ],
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

    def _probes(self) -> Object:
        """A busy disk can hold a process for a long time, so only five minutes of silence restart it."""

        def probe(period_s: int, failures: int) -> Object:
            health = {"path": "/v1/health", "port": "http"}
            return {"httpGet": health, "timeoutSeconds": 15, "periodSeconds": period_s, "failureThreshold": failures}

        served = {"ports": [{"name": "http", "containerPort": self.port}]}
        probes = {"startupProbe": probe(2, 300), "readinessProbe": probe(10, 6), "livenessProbe": probe(30, 10)}
        return served | probes if self.port else {}

    def _template(self, app: str, container: Object) -> Object:
        labels: Object = {"app": app, **names.OURS}
        user = {"runAsNonRoot": True, "runAsUser": _UID, "runAsGroup": _UID, "fsGroup": _UID}
        spec: Object = {
            "serviceAccountName": self.name,
            "automountServiceAccountToken": bool(self.rules),
            "enableServiceLinks": False,  # They would add variables such as DEILE_WORKER_PORT, which are settings.
            "terminationGracePeriodSeconds": _GRACE_S,
            "securityContext": user
            | {"fsGroupChangePolicy": "OnRootMismatch", "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [container],
            "volumes": [{"name": name, **volume} for name, (_, volume) in self._volumes().items()],
        }
        if self.claim and self.claim["accessModes"] == ["ReadWriteOnce"]:  # Such a volume is on one node at a time.
            labels |= (sharing := {"deile/volume": self.name})
            term = {"labelSelector": {"matchLabels": sharing}, "topologyKey": "kubernetes.io/hostname"}
            spec["affinity"] = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
        return {"metadata": {"labels": labels}, "spec": spec}
