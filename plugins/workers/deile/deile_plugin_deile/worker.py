"""One turn of the agent loop, in the pipeline's own process."""

from deile.api import Agent, Listener, Models, Outcome, Task, UserMessage, Worker
from deile.hookspecs import Route


class DeileWorker(Worker):
    async def check(self, route: Route) -> None:
        Models(self.app).route(route.model)

    async def work(self, task: Task, listener: Listener) -> Outcome:
        async with Agent(self.app, listener, task=task) as agent:
            return Outcome(await agent.turn(UserMessage(task.brief)), agent.session)
