"""One namespace of a cluster. Objects are plain dictionaries, as in the manifests."""

import asyncio
import functools
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

import httpx2
import yaml
from lightkube import ALL_NS, ApiError, AsyncClient, ConfigError, KubeConfig
from lightkube.generic_resource import create_global_resource, create_namespaced_resource
from lightkube.types import CascadeType, PatchType

from deile.api import App, DeileError, NotFound, RetryLater, UsageError
from deile_plugin_k8s import config
from deile_plugin_k8s.stack import names
from deile_plugin_k8s.stack.names import Object

KINDS = {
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
"""What a stack is made of, in the order in which to delete it."""
GROUPS = KINDS | {"Pod": ("", "pods"), "Job": ("batch", "jobs"), "Namespace": ("", "namespaces")}
_REVIEW = "SelfSubjectAccessReview"


class Conflict(RetryLater):
    """The object has changed since it was read."""


class Cluster:
    def __init__(self, client: AsyncClient, namespace: str) -> None:
        self._client: Any = client
        self.namespace, self.server = namespace, str(client.config.cluster.server)

    async def get(self, kind: str, name: str) -> Object | None:
        with suppress(NotFound), self._errors():
            return dict(await self._client.get(_resource(kind), name))
        return None

    async def find(
        self, kind: str, labels: Mapping[str, str] = names.OURS, *, everywhere: bool = False
    ) -> list[Object]:
        with self._errors():
            found = self._client.list(_resource(kind), labels=dict(labels), namespace=ALL_NS if everywhere else None)
            return [dict(one) | {"kind": kind} async for one in found]

    async def apply(self, wanted: Object, *, dry_run: bool = False) -> Object:
        with self._errors():
            return dict(await self._client.apply(_resource(wanted["kind"])(wanted), force=True, dry_run=dry_run))

    async def patch(self, kind: str, name: str, patch: Object) -> Object:
        """Under a manager of its own, so that a later `apply` leaves it be."""
        with self._errors():
            options = {"patch_type": PatchType.MERGE, "field_manager": "deile-live"}
            return dict(await self._client.patch(_resource(kind), name, patch, **options))

    async def scale(self, name: str, replicas: int) -> None:
        with self._errors():
            scale, patch = _resource("Deployment").Scale, {"spec": {"replicas": replicas}}
            await self._client.patch(scale, name, patch, patch_type=PatchType.MERGE, field_manager="deile-live")

    async def delete(self, kind: str, name: str) -> None:
        with suppress(NotFound), self._errors():
            await self._client.delete(_resource(kind), name, cascade=CascadeType.BACKGROUND)

    async def log(self, pod: str, lines: int, *, follow: bool) -> AsyncIterator[str]:
        with self._errors():
            async for line in self._client.log(pod, tail_lines=lines, follow=follow, newlines=False):
                yield line

    async def require(self, rights: set[tuple[str, str, str, str]]) -> None:
        """Each is a verb, a group, a resource, and a name or nothing. All that are missing are named at once."""
        review: Any = create_global_resource("authorization.k8s.io", "v1", _REVIEW, f"{_REVIEW.lower()}s")

        async def lacking(verb: str, group: str, resource: str, name: str) -> str:
            plural, _, subresource = resource.partition("/")
            asked = {"verb": verb, "group": group, "resource": plural, "subresource": subresource, "name": name}
            spec = {"resourceAttributes": asked | {"namespace": self.namespace * (plural != "namespaces")}}
            with self._errors():
                answer = await self._client.create(review(metadata={}, spec=spec))
            return "" if answer["status"]["allowed"] else f"{verb} {resource}"

        if missing := sorted({*filter(None, await asyncio.gather(*(lacking(*right) for right in rights)))}):
            raise UsageError(f"Nothing was changed. In {self.namespace} you need the rights to: {', '.join(missing)}.")

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except httpx2.HTTPStatusError as error:
            status = error.response.status_code
            said = str(error.status.message if isinstance(error, ApiError) else f"HTTP {status}").rstrip(".")
            kinds: dict[int, type[DeileError]] = {404: NotFound, 409: Conflict, 429: RetryLater}
            kind = kinds.get(status, RetryLater if status >= 500 else UsageError)
            raise kind(f"The cluster at {self.server} refuses: {said}.") from None
        except (httpx2.RequestError, ConfigError, OSError) as error:
            raise RetryLater(f"The cluster at {self.server} cannot be reached: {error or 'no answer'}.") from None


@asynccontextmanager
async def connect(app: App) -> AsyncIterator[Cluster]:
    """In a pod of the stack, it is the pod's own namespace."""
    inside, context = app.settings[config.ROLE] != "none", app.settings[config.CONTEXT]
    namespace = None if inside else names.checked(app.settings[config.NAMESPACE], "a namespace")
    try:
        chosen = KubeConfig.from_env().get(context or None)
        if not chosen:
            raise ConfigError("it has no current context")
        client = AsyncClient(chosen, namespace, field_manager="deile", timeout=httpx2.Timeout(20), trust_env=not inside)
    except (ConfigError, OSError, yaml.YAMLError, AssertionError, LookupError, TypeError, ValueError) as error:
        raise UsageError(f"No cluster is set up ({error}). Point KUBECONFIG at one file with a context.") from None
    try:
        yield Cluster(client, client.namespace)
    finally:
        await client.close()


def right(verb: str, kind: str, name: str = "") -> tuple[str, str, str, str]:
    group, plural = GROUPS[kind]
    return verb, group, plural, name


def name_of(one: Object) -> str:
    return str(one["metadata"]["name"])


@functools.cache
def _resource(kind: str) -> Any:
    create = create_global_resource if kind == "Namespace" else create_namespaced_resource
    return create(GROUPS[kind][0], "v1", kind, GROUPS[kind][1])
