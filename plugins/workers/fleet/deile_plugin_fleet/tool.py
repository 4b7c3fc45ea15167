"""Handing a task to DEILE's own agent on a worker's server."""

from deile.api import Tool, ToolContext, ToolError
from deile_plugin_fleet.remote import wire
from deile_plugin_fleet.remote.client import RemoteWorker


class Dispatch(Tool):
    """Give a task to the remote DEILE worker. It works in its channel's own folder, and cannot see this project."""

    brief: str
    channel_id: str
    user_message_id: str | None = None
    persona: str = "developer"
    wait_for_result: bool = True

    async def run(self, context: ToolContext) -> str:
        worker = RemoteWorker(context.app, context.app.catalog.worker("deile"))
        if not worker.endpoint:
            raise ToolError("No remote worker is set up: DEILE_WORKER_ENDPOINT is not set.")
        result = await worker.errand(wire.Dispatch.model_validate(self.model_dump()), context.session)
        if result.ok is False:
            raise ToolError(f"{result.error_code}: {result.error}")
        return result.result if result.ok else f"It runs as task {result.task_id}."
