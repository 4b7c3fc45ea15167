"""Handing a task to DEILE's own agent on a worker's server."""

import secrets

from deile.api import Tool, ToolContext, ToolError
from deile_plugin_fleet import config
from deile_plugin_fleet.remote.tickets import Line, Ticket, harvest


class Dispatch(Tool):
    """Give a task to the remote DEILE worker. It works in its channel's own folder, and cannot see this project."""

    brief: str
    channel_id: str
    user_message_id: str | None = None
    persona: str = "developer"
    wait_for_result: bool = True

    async def run(self, context: ToolContext) -> str:
        app = context.app
        if not (endpoint := config.endpoint(app.settings, app.catalog.worker("deile"))):
            raise ToolError("No remote worker is set up: DEILE_WORKER_ENDPOINT is not set.")
        ticket, line = Ticket(task=secrets.token_hex(6), endpoint=endpoint, folder="", digest=""), Line(app, endpoint)
        ticket.session = context.session
        room = await ticket.meter(app, None).room()
        fields = self.model_dump() | {"task_id": ticket.task, "wait_for_result": False}
        fields |= {"budget": room and {"micros": room.micros, "chosen": room.chosen}}
        fields |= {"heartbeat_s": app.settings[config.HEARTBEAT] if self.wait_for_result else None}
        try:
            await harvest(app, line, endpoint)
            with app.lease(f"ticket {ticket.task}", held=""):
                await ticket.save(app)
                await line.request("POST", "dispatch", json=fields, repeatable=True)
                if not self.wait_for_result:
                    return f"It runs as task {ticket.task}."
                while (result := await line.result(ticket.task, 2)) and result.ok is None:
                    await ticket.book(app, result)
                if result:
                    await ticket.book(app, result)
                await ticket.close(app)
        finally:
            await line.close()
        if not (result and result.ok):
            raise ToolError(f"{result.error_code}: {result.error}" if result else "The server has lost the task.")
        return result.result
