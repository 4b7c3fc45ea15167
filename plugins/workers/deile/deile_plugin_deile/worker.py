"""Runs a task as one turn of the agent loop, in the pipeline's own process."""

from dataclasses import replace

from deile.api import Agent, Listener, Models, Outcome, Task, UsageError, UserMessage, Worker
from deile.hookspecs import Route


class DeileWorker(Worker):
    async def check(self, route: Route) -> None:
        Models(self.app).route(route.model)

    async def work(self, task: Task, listener: Listener) -> Outcome:
        if task.payer:  # Only tasks that are meant for a server name a paying session.
            raise UsageError("No remote worker is set up: DEILE_WORKER_ENDPOINT is not set.")
        if task.resume and task.fresh_above is not None:
            has_room = await self._context_has_room(task, task.fresh_above, listener)
            if not has_room:
                task = replace(task, resume=None)
        async with Agent(self.app, listener, task=task) as agent:
            if task.started:
                await task.started(agent.session)
            return Outcome(await agent.turn(UserMessage(task.brief)), agent.session)

    async def _context_has_room(self, task: Task, share: float, listener: Listener) -> bool:
        """Whether the session to resume fills less than `share` of the model's context window."""
        try:
            async with Agent(self.app, listener, task=task) as agent:
                return not agent.model.window or agent.tokens < agent.model.window * share
        except UsageError:  # The session cannot be opened, for example because it was pruned.
            return False
