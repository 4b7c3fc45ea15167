"""The `dispatch_deile_task` tool, which sends a task to DEILE's own agent on a worker's server."""

from deile.api import Tool, ToolContext, ToolError
from deile_plugin_fleet.remote import wire
from deile_plugin_fleet.remote.client import RemoteWorker


class Dispatch(Tool):
    """Give a task to the remote DEILE worker. It has one directory per channel, and cannot see this project."""

    brief: str
    channel_id: str
    persona: str = "developer"
    wait_for_result: bool = True

    async def run(self, context: ToolContext) -> str:
        worker = RemoteWorker(context.app, context.app.catalog.worker("deile"))
        if not worker.endpoint:
            raise ToolError("No remote worker is set up: DEILE_WORKER_ENDPOINT is not set.")
        state = await worker.run_without_code(wire.Dispatch.model_validate(self.model_dump()), context.session)
        if state.ok is False:
            raise ToolError(
                f"The task failed on the remote worker at {worker.endpoint} ({state.error_code}): {state.error}"
            )
        return state.result if state.ok else f"Started task {state.task_id}."
