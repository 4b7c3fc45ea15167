"""One turn of the agent loop, in the pipeline's own process."""

from dataclasses import replace

from deile.api import Agent, Listener, Models, Outcome, Task, UsageError, UserMessage, Worker
from deile.hookspecs import Route


class DeileWorker(Worker):
    async def check(self, route: Route) -> None:
        Models(self.app).route(route.model)

    async def work(self, task: Task, listener: Listener) -> Outcome:
        if task.payer:
            raise UsageError("No remote worker is set up: DEILE_WORKER_ENDPOINT is not set.")
        if task.resume and task.fresh_above is not None and not await self._has_room(task, task.fresh_above, listener):
            task = replace(task, resume=None)
        async with Agent(self.app, listener, task=task) as agent:
            if task.started:
                await task.started(agent.session)
            return Outcome(await agent.turn(UserMessage(task.brief)), agent.session)

    async def _has_room(self, task: Task, share: float, listener: Listener) -> bool:
        """By the size of the conversation as it stands, which is not the sum of what its calls were billed for."""
        try:
            async with Agent(self.app, listener, task=task) as agent:
                return not agent.model.window or agent.tokens < agent.model.window * share
        except UsageError:
            return False
