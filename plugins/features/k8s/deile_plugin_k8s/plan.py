"""Every change to a cluster: it is worked out, checked against the user's rights, shown, and only then made."""

import itertools
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

from deile.api import App, DeileError, UsageError
from deile_plugin_k8s.cluster import Cluster, Conflict, name_of, right
from deile_plugin_k8s.stack import names
from deile_plugin_k8s.stack.names import Object

_TRIES = 10
_DATA = {
    names.PIPELINE: "the ledger of costs and sessions, the live routing, and work that was not pushed",
    names.MONITOR: "which alarms were told",
    names.BOT: "the bot's state",
}


@dataclass(frozen=True)
class Step:
    text: str
    rights: frozenset[tuple[str, str, str, str]]
    take: Callable[[], Awaitable[object]]


async def applying(cluster: Cluster, wanted: Sequence[Object], *, fresh: bool = False) -> list[Step]:
    """For each that is missing or differs. The server judges that, unless the namespace is `fresh` and has nothing."""
    steps = []
    for one in wanted:
        kind, name = one["kind"], name_of(one)
        live, after = (None, None) if fresh else await _apply(cluster, one, dry_run=True)
        if not (live and after) or _essence(live) != _essence(after):
            take = partial(_apply, cluster, one, dry_run=False)
            steps.append(Step(f"{'change' if live else 'create'} {kind} {name}", rights_for(one, new=not live), take))
    return steps


def rights_for(one: Object, *, new: bool) -> frozenset[tuple[str, str, str, str]]:
    """Nobody can grant a right that they lack."""
    granted = {
        (verb, rule["apiGroups"][0], rule["resources"][0], "")
        for rule in one.get("rules", ())
        for verb in rule["verbs"]
    }
    return frozenset({*granted, *(right(verb, one["kind"]) for verb in ("get", "patch", *["create"] * new))})


def deleting(cluster: Cluster, one: Object) -> Step:
    kind, name = one["kind"], name_of(one)
    lost = {
        "PersistentVolumeClaim": f", with {_DATA.get(name, 'its sessions, its login and costs that were not fetched')}"
    }
    take = partial(cluster.delete, kind, name)
    return Step(f"delete {kind} {name}{lost.get(kind, '')}", frozenset({right("delete", kind)}), take)


def patching(cluster: Cluster, text: str, name: str, patch: Object) -> Step:
    return Step(text, frozenset({right("patch", "Deployment")}), partial(cluster.patch, "Deployment", name, patch))


async def carry_out(app: App, cluster: Cluster, steps: Sequence[Step], dry_run: bool, then: str = "") -> None:
    plan, where = [step.text for step in steps], f"{cluster.namespace} at {cluster.server}"
    await cluster.require({one for step in steps for one in step.rights})
    if dry_run or not steps:
        text = f"That would be done in {where}." if steps else f"Nothing needs to change in {where}."
        app.out.result({"plan": plan, "changed": False, "text": text}, *plan, text)
        return
    app.out.progress(f"In {where}:", *(f"  {line}" for line in plan), data={"type": "plan", "plan": plan})
    if not app.yes:
        if not app.out.interactive:
            raise UsageError("Nothing was changed. Pass --yes to go ahead.")
        if (await app.out.ask("Go ahead? [y/N] ")).strip().lower() not in ("y", "yes"):
            raise DeileError("Nothing was changed.")
    for done, step in enumerate(steps):
        try:
            await step.take()
        except DeileError as error:
            raise DeileError(
                f"After {done} of {len(steps)} steps, '{step.text}' failed. {error} It is safe to repeat."
            ) from None
    text = f"Done. {then}".strip()
    app.out.result({"plan": plan, "changed": True, "text": text}, text)


async def _apply(cluster: Cluster, wanted: Object, *, dry_run: bool) -> tuple[Object | None, Object]:
    """The object before and after. A Deployment keeps its replicas, even if they change meanwhile."""
    for tried in itertools.count(1):
        body = wanted
        if live := await cluster.get(wanted["kind"], name_of(wanted)):
            body = wanted | {"metadata": wanted["metadata"] | {"resourceVersion": live["metadata"]["resourceVersion"]}}
            if "deletionTimestamp" in live["metadata"]:
                raise DeileError(f"The {wanted['kind']} {name_of(wanted)} is still being deleted. Try again soon.")
            if wanted["kind"] == "Deployment":
                body["spec"] = wanted["spec"] | {"replicas": live["spec"]["replicas"]}
        try:
            return live, await cluster.apply(body, dry_run=dry_run)
        except Conflict:
            if tried == _TRIES:
                raise
    raise AssertionError


def _essence(one: Object) -> Object:
    return one | {"metadata": one["metadata"].get("labels")}
