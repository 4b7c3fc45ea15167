"""Reading a pod's status."""

from datetime import UTC, datetime

from deile_plugin_k8s.stack.names import Object


def is_ending(pod: Object) -> bool:
    """Whether the pod is being deleted, or has finished."""
    return "deletionTimestamp" in pod["metadata"] or pod["status"].get("phase") in ("Failed", "Succeeded")


def is_ready(pod: Object) -> bool:
    return not is_ending(pod) and has_condition(pod, "Ready")


def has_condition(pod_or_job: Object, condition_type: str) -> bool:
    conditions = pod_or_job["status"].get("conditions", ())
    return any(condition["type"] == condition_type and condition["status"] == "True" for condition in conditions)


def restarts(pod: Object) -> int:
    return sum(container["restartCount"] for container in pod["status"].get("containerStatuses", ()))


def describe(pod: Object) -> str:
    """`Ready`, or the most specific reason why the pod is not ready."""
    if "deletionTimestamp" in pod["metadata"]:
        return "Terminating"
    if is_ready(pod):
        return "Ready"
    status = pod["status"]
    reasons = [container["state"].get("waiting", {}).get("reason") for container in status.get("containerStatuses", ())]
    for condition in status.get("conditions", ()):
        if condition.get("reason") == "Unschedulable":
            reasons.append(condition.get("message"))
    reasons.append(status.get("phase"))
    return next((reason for reason in reasons if reason), "Pending")


def age_s(pod_or_job: Object) -> float:
    return (datetime.now(UTC) - datetime.fromisoformat(pod_or_job["metadata"]["creationTimestamp"])).total_seconds()
