"""Reading a pod's state."""

from datetime import UTC, datetime

from deile_plugin_k8s.stack.names import Object


def leaving(pod: Object) -> bool:
    return "deletionTimestamp" in pod["metadata"] or pod["status"].get("phase") in ("Failed", "Succeeded")


def ready(pod: Object) -> bool:
    conditions = pod["status"].get("conditions", ())
    return not leaving(pod) and any((one["type"], one["status"]) == ("Ready", "True") for one in conditions)


def restarts(pod: Object) -> int:
    return sum(one["restartCount"] for one in pod["status"].get("containerStatuses", ()))


def state(pod: Object) -> str:
    """`Ready`, or the most telling reason why not."""
    status = pod["status"]
    waits = [one["state"].get("waiting", {}).get("reason") for one in status.get("containerStatuses", ())]
    unscheduled = [one.get("message") for one in status.get("conditions", ()) if one.get("reason") == "Unschedulable"]
    if "deletionTimestamp" in pod["metadata"]:
        return "Terminating"
    return "Ready" if ready(pod) else next(filter(None, [*waits, *unscheduled, status.get("phase")]), "Pending")


def age_s(one: Object) -> float:
    return (datetime.now(UTC) - datetime.fromisoformat(one["metadata"]["creationTimestamp"])).total_seconds()
