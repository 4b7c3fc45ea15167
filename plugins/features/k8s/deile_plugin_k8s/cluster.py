"""A client for one namespace of a cluster. Objects are plain dictionaries, as in the manifests."""

import asyncio
import functools
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, NamedTuple

import httpx2
import yaml
from lightkube import ALL_NS, ApiError, AsyncClient, ConfigError, KubeConfig
from lightkube.generic_resource import create_global_resource, create_namespaced_resource
from lightkube.types import CascadeType, PatchType

from deile.api import DeileError, NotFound, RetryLater, Settings, UsageError
from deile_plugin_k8s import config
from deile_plugin_k8s.stack import names
from deile_plugin_k8s.stack.names import Object

STACK_KINDS = {
    "Deployment": ("apps", "deployments"),
    "CronJob": ("batch", "cronjobs"),
    "Service": ("", "services"),
    "RoleBinding": ("rbac.authorization.k8s.io", "rolebindings"),
    "Role": ("rbac.authorization.k8s.io", "roles"),
    "ServiceAccount": ("", "serviceaccounts"),
    "Lease": ("coordination.k8s.io", "leases"),
    "ConfigMap": ("", "configmaps"),
    "Secret": ("", "secrets"),
    "PersistentVolumeClaim": ("", "persistentvolumeclaims"),
    "NetworkPolicy": ("networking.k8s.io", "networkpolicies"),
}
"""The kinds of object in a stack, in deletion order, each with its API group and plural name."""
_ALL_KINDS = STACK_KINDS | {"Pod": ("", "pods"), "Job": ("batch", "jobs"), "Namespace": ("", "namespaces")}
_LIVE_FIELD_MANAGER = "deile-live"
"""Changes to a running stack use their own field manager, so that a later `apply` does not revert them."""


class Permission(NamedTuple):
    verb: str
    group: str
    resource: str
    """A plural name, optionally with a subresource: `deployments/scale`."""

    @classmethod
    def on_kind(cls, verb: str, kind: str) -> "Permission":
        group, plural = _ALL_KINDS[kind]
        return cls(verb, group, plural)


class Conflict(RetryLater):
    """The object has changed since it was read."""


class Cluster:
    def __init__(self, client: AsyncClient, namespace: str) -> None:
        self._client: Any = client
        self.namespace = namespace
        self.server = str(client.config.cluster.server)

    async def get(self, kind: str, name: str) -> Object | None:
        with suppress(NotFound), self._translate_errors():
            return dict(await self._client.get(_resource(kind), name))
        return None

    async def find(
        self, kind: str, labels: Mapping[str, str] = names.MANAGED_LABELS, *, all_namespaces: bool = False
    ) -> list[Object]:
        namespace = ALL_NS if all_namespaces else None
        with self._translate_errors():
            listing = self._client.list(_resource(kind), labels=dict(labels), namespace=namespace)
            return [dict(item) | {"kind": kind} async for item in listing]

    async def apply(self, manifest: Object, *, dry_run: bool = False) -> Object:
        with self._translate_errors():
            return dict(await self._client.apply(_resource(manifest["kind"])(manifest), force=True, dry_run=dry_run))

    async def patch(self, kind: str, name: str, patch: Object) -> Object:
        return dict(await self._merge_patch(_resource(kind), name, patch))

    async def scale(self, name: str, replicas: int) -> None:
        await self._merge_patch(_resource("Deployment").Scale, name, {"spec": {"replicas": replicas}})

    async def delete(self, kind: str, name: str) -> None:
        with suppress(NotFound), self._translate_errors():
            await self._client.delete(_resource(kind), name, cascade=CascadeType.BACKGROUND)

    async def log(self, pod: str, lines: int, *, follow: bool) -> AsyncIterator[str]:
        with self._translate_errors():
            async for line in self._client.log(pod, tail_lines=lines, follow=follow, newlines=False):
                yield line

    async def require(self, permissions: set[Permission]) -> None:
        """Raise a `UsageError` that lists all of these permissions that the user lacks."""
        ordered = list(permissions)
        answers = await asyncio.gather(*map(self._is_allowed, ordered))
        denied = [permission for permission, allowed in zip(ordered, answers, strict=True) if not allowed]
        if denied:
            missing = ", ".join(sorted({f"{permission.verb} {permission.resource}" for permission in denied}))
            raise UsageError(f"Nothing was changed. In {self.namespace} you need permission to: {missing}.")

    async def _is_allowed(self, permission: Permission) -> bool:
        review: Any = create_global_resource(
            "authorization.k8s.io", "v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews"
        )
        plural, _, subresource = permission.resource.partition("/")
        attributes = {
            "verb": permission.verb,
            "group": permission.group,
            "resource": plural,
            "subresource": subresource,
            "namespace": "" if plural == "namespaces" else self.namespace,
        }
        with self._translate_errors():
            response = await self._client.create(review(metadata={}, spec={"resourceAttributes": attributes}))
        return bool(response["status"]["allowed"])

    async def _merge_patch(self, resource: Any, name: str, patch: Object) -> Any:
        with self._translate_errors():
            return await self._client.patch(
                resource, name, patch, patch_type=PatchType.MERGE, field_manager=_LIVE_FIELD_MANAGER
            )

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except httpx2.HTTPStatusError as error:
            status = error.response.status_code
            reason = str(error.status.message) if isinstance(error, ApiError) else f"HTTP {status}"
            error_types: dict[int, type[DeileError]] = {404: NotFound, 409: Conflict, 429: RetryLater}
            error_type = error_types.get(status, RetryLater if status >= 500 else UsageError)
            raise error_type(f"The cluster at {self.server} refused the request: {reason.rstrip('.')}.") from None
        except (httpx2.RequestError, ConfigError, OSError) as error:
            raise RetryLater(f"The cluster at {self.server} cannot be reached: {str(error) or 'no answer'}.") from None


@asynccontextmanager
async def connect(settings: Settings) -> AsyncIterator[Cluster]:
    """Connect to the configured namespace or, in one of the stack's pods, to the pod's own."""
    in_pod = settings[config.ROLE] != "none"
    namespace = None if in_pod else names.validated(settings[config.NAMESPACE], "a namespace")
    try:
        context = KubeConfig.from_env().get(settings[config.CONTEXT] or None)
        if not context:
            raise ConfigError("the kubeconfig has no current context")
        client = AsyncClient(
            context, namespace, field_manager="deile", timeout=httpx2.Timeout(20), trust_env=not in_pod
        )
    except (ConfigError, OSError, yaml.YAMLError, AssertionError, LookupError, TypeError, ValueError) as error:
        raise UsageError(f"No cluster is set up ({error}). Point KUBECONFIG at one file with a context.") from None
    try:
        yield Cluster(client, client.namespace)
    finally:
        await client.close()


def name_of(manifest: Object) -> str:
    return str(manifest["metadata"]["name"])


@functools.cache
def _resource(kind: str) -> Any:
    create = create_global_resource if kind == "Namespace" else create_namespaced_resource
    group, plural = _ALL_KINDS[kind]
    return create(group, "v1", kind, plural)
