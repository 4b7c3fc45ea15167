"""Changing a cluster: the steps are computed, checked against the user's permissions, shown, and only then run."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from deile.api import App, DeileError, UsageError
from deile.internal import Output
from deile_plugin_k8s.cluster import Cluster, Conflict, Permission, name_of
from deile_plugin_k8s.stack import names
from deile_plugin_k8s.stack.names import Object

_RETRIES_ON_CONFLICT = 9
_VOLUME_CONTENTS = {
    names.PIPELINE: "the ledger of costs and sessions, the live routing, and work that was not pushed",
    names.MONITOR: "the record of which alarms were sent",
    names.BOT: "the bot's state",
}
_WORKER_VOLUME_CONTENTS = "its sessions, its login and costs that were not fetched"


@dataclass(frozen=True)
class Step:
    """One change to the cluster: its line in the plan, the permissions that it needs, and how to make it."""

    text: str
    permissions: frozenset[Permission]
    run: Callable[[], Awaitable[object]]


async def apply_steps(cluster: Cluster, manifests: Sequence[Object], *, assume_missing: bool = False) -> list[Step]:
    """A step for each object that is missing or differs, according to a server-side dry run."""
    steps = []
    for manifest in manifests:
        exists = False
        if not assume_missing:
            live, applied = await _apply(cluster, manifest, dry_run=True)
            if live and _comparable(live) == _comparable(applied):
                continue
            exists = bool(live)
        verb = "change" if exists else "create"
        text = f"{verb} {manifest['kind']} {name_of(manifest)}"
        run = partial(_apply, cluster, manifest, dry_run=False)
        steps.append(Step(text, _permissions_to_apply(manifest, exists=exists), run))
    return steps


def delete_step(cluster: Cluster, live: Object) -> Step:
    kind = live["kind"]
    name = name_of(live)
    text = f"delete {kind} {name}"
    if kind == "PersistentVolumeClaim":
        text += f", with {_VOLUME_CONTENTS.get(name, _WORKER_VOLUME_CONTENTS)}"
    return Step(text, frozenset({Permission.on_kind("delete", kind)}), partial(cluster.delete, kind, name))


def patch_step(cluster: Cluster, text: str, deployment: str, patch: Object) -> Step:
    permissions = frozenset({Permission.on_kind("patch", "Deployment")})
    return Step(text, permissions, partial(cluster.patch, "Deployment", deployment, patch))


async def execute(app: App, cluster: Cluster, steps: Sequence[Step], dry_run: bool, next_hint: str = "") -> None:
    """Show the steps, ask for confirmation, and run them. `next_hint` is added to the final message."""
    plan = [step.text for step in steps]
    location = f"{cluster.namespace} at {cluster.server}"
    await cluster.require({permission for step in steps for permission in step.permissions})
    if dry_run or not steps:
        text = f"These steps would run in {location}." if steps else f"Nothing needs to change in {location}."
        app.out.result({"plan": plan, "changed": False, "text": text}, *plan, text)
        return
    app.out.progress(f"In {location}:", *(f"  {line}" for line in plan), data={"type": "plan", "plan": plan})
    if not app.yes:
        await _confirm(app.out)
    for completed, step in enumerate(steps):
        try:
            await step.run()
        except DeileError as error:
            raise DeileError(
                f"After {completed} of {len(steps)} steps, '{step.text}' failed. {error} The command is safe to repeat."
            ) from None
    text = f"Done. {next_hint}".strip()
    app.out.result({"plan": plan, "changed": True, "text": text}, text)


async def _confirm(out: Output) -> None:
    if not out.interactive:
        raise UsageError("Nothing was changed. Pass --yes to go ahead.")
    answer = await out.ask("Go ahead? [y/N] ")
    if answer.lower() not in ("y", "yes"):
        raise DeileError("Nothing was changed.")


def _permissions_to_apply(manifest: Object, *, exists: bool) -> frozenset[Permission]:
    verbs = ("get", "patch") if exists else ("get", "patch", "create")
    permissions = {Permission.on_kind(verb, manifest["kind"]) for verb in verbs}
    # Kubernetes lets a user create a Role only with permissions that the user has.
    for rule in manifest.get("rules", ()):
        permissions.update(Permission(verb, rule["apiGroups"][0], rule["resources"][0]) for verb in rule["verbs"])
    return frozenset(permissions)


async def _apply(cluster: Cluster, manifest: Object, *, dry_run: bool) -> tuple[Object | None, Object]:
    """Apply a manifest, and return the object before and after. Retries if the object changes in the meantime."""
    for _ in range(_RETRIES_ON_CONFLICT):
        with suppress(Conflict):
            return await _apply_once(cluster, manifest, dry_run=dry_run)
    return await _apply_once(cluster, manifest, dry_run=dry_run)


async def _apply_once(cluster: Cluster, manifest: Object, *, dry_run: bool) -> tuple[Object | None, Object]:
    kind = manifest["kind"]
    body = dict(manifest)
    live = await cluster.get(kind, name_of(manifest))
    if live:
        if "deletionTimestamp" in live["metadata"]:
            raise DeileError(f"The {kind} {name_of(manifest)} is still being deleted. Try again soon.")
        body["metadata"] = manifest["metadata"] | {"resourceVersion": live["metadata"]["resourceVersion"]}
        if kind == "Deployment":  # It keeps its current number of replicas.
            body["spec"] = manifest["spec"] | {"replicas": live["spec"]["replicas"]}
    return live, await cluster.apply(body, dry_run=dry_run)


def _comparable(live: Object) -> Object:
    """The object with only its labels for metadata, because the server changes the rest on every write."""
    return live | {"metadata": live["metadata"].get("labels")}
