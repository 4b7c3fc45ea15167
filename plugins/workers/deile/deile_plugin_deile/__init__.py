"""DEILE's own agent as a pipeline worker."""

from deile.hookspecs import WorkerSpec, hookimpl

DEILE_API = 1


@hookimpl
def deile_workers() -> list[WorkerSpec]:
    return [
        WorkerSpec(
            "deile",
            "deile_plugin_deile.worker:DeileWorker",
            aliases=("deile-worker", "deile_worker", "worker"),
            port=8766,
        )
    ]
