"""The one agent loop."""

from __future__ import annotations

from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Self
from uuid import uuid4

from deile._agent.compaction import NOTE, compact
from deile._agent.context import Context
from deile._agent.loop_guard import LoopGuard
from deile._agent.observers import Observers
from deile._agent.session import Session, Steered
from deile._agent.system import system_prompt
from deile._agent.toolbox import Toolbox
from deile._app.app import App
from deile._contracts.errors import LimitReached
from deile._contracts.events import Event, Listener, Notice, Replied
from deile._contracts.failures import ProviderError
from deile._contracts.messages import AssistantMessage, UserMessage
from deile._contracts.money import Spend
from deile._contracts.provider import Reply
from deile._contracts.worker import Task
from deile._models.meter import Meter
from deile._models.router import Router
from deile._models.tokens import BYTES_PER_TOKEN, Prompt, weight
from deile._settings import declared

_FULL = 0.8
_TRIES = 3
_CUT = f"{NOTE}Your reply reached the output limit, and none of its tool calls ran. Go on in smaller steps."


class Agent:
    """A session with a model: `async with Agent(app, listener) as agent: await agent.turn(...)`.

    With a `task` it works unattended in that task's folder, on its route and under its caps.
    """

    def __init__(self, app: App, listener: Listener, *, resume: str | None = None, task: Task | None = None) -> None:
        self._resume = resume or (task.resume if task else None)
        self.session = self._resume or uuid4().hex[:12]
        self._app, self._listener, self._task = app, listener, task
        self._subject = (task.subject or task.stage) if task else None
        stage, caps = (task.stage, task.caps) if task else (None, ())
        self._meter = Meter(app, listener, self.session, self._subject, stage, caps)
        self._history = Session(app, self.session, self._subject)

    @property
    def spend(self) -> Spend:
        """What has been spent since the session was opened or resumed."""
        return self._meter.spend

    async def __aenter__(self) -> Self:
        before = await self._history.steering() if self._resume else Steered()
        steered = self._steering(before)
        effort = steered.effort or self._app.settings[declared.EFFORT]
        self._router = Router(self._app, self._meter, self.session, steered.model, effort)
        async with AsyncExitStack() as exits:
            held = f"Session {self.session} is open in another DEILE process. Close it there first."
            exits.enter_context(self._app.lease(f"session {self.session}", held=held))
            clone = self._task.folder.resolve() if self._task else None
            context = Context(self._app, self.session, clone, exits, self._consult)
            self._observers = Observers(context)
            self._toolbox = Toolbox(context, self._observers, self._listener, self._subject)
            if self._resume:
                await self._history.load()
            else:
                await self._history.begin(context.folder, system_prompt(context.folder), list(self._toolbox.schemas()))
            if steered != before:
                await self._history.steer(steered)
            replies = [message for message in self._history.messages if isinstance(message, AssistantMessage)]
            await self._router.choose(replies[-1].model if replies else None)
            self._exits = exits.pop_all()
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._exits.aclose()

    async def turn(self, message: UserMessage) -> str:
        """Work until the model answers, and return the answer. After any error the session can take another turn."""
        await self._history.answer_open_calls()
        await self._history.add(message)
        async with self._observers.turn(message):
            return await self._work()

    def _steering(self, before: Steered) -> Steered:
        """A flag or a task's route beats the session's earlier choice, which beats the settings."""
        settings, route = self._app.settings, self._task.route if self._task else None
        model, effort = (
            settings[setting] if settings.source(setting.key) == "flag" else None
            for setting in (declared.MODEL, declared.EFFORT)
        )
        return Steered(
            model=(route.model if route else None) or model or before.model,
            effort=(route.effort if route else None) or effort or before.effort,
        )

    async def _work(self) -> str:
        history, guard = self._history, LoopGuard(self._app.settings)
        for _ in range(steps := self._app.settings[declared.MAX_STEPS]):
            reply = await history.add_reply(await self._whole_reply())
            self._listener(Replied(reply.text, reply.calls, reply.model))
            if not reply.calls:
                return reply.text
            for call in reply.calls:
                result = await self._toolbox.run(call)
                await history.add(replace(result, text=result.text + guard.warning(call, result.text)))
            guard.check()
        raise LimitReached(f"Stopped after {steps} steps ({declared.MAX_STEPS.key}), before the work was finished.")

    async def _whole_reply(self) -> AssistantMessage:
        for _ in range(_TRIES):
            reply = await self._ask()
            if reply.stop == "complete":
                return reply.message
            if reply.stop == "refusal":
                raise ProviderError("refusal", f"{reply.message.model} declined to answer. {reply.message.text[:400]}")
            self._listener(Notice("The reply reached the output limit."))
            await self._history.add(replace(reply.message, calls=(), native=None))
            await self._history.add(UserMessage(_CUT))
        raise LimitReached(f"{_TRIES} replies in a row reached the output limit ({declared.MAX_OUTPUT.key}).")

    async def _ask(self) -> Reply:
        model = self._router.model
        if (
            model.window
            and (tokens := self._router.gauge.likely(str(model), self._history.prompt)) > model.window * _FULL
        ):
            await self._compact(model.window / 2 / tokens)
        for _ in range(_TRIES):
            try:
                return await self._router.ask(self._history.prompt, self._listener)
            except ProviderError as error:
                if error.failure != "overflow" or not await self._compact(0.5):
                    raise
        return await self._router.ask(self._history.prompt, self._listener)

    async def _compact(self, share: float) -> bool:
        """Bring the conversation down to this share of its size. False if it is as small as it can be."""
        before = sum(map(weight, self._history.messages))
        messages = await compact(
            self._history.messages, int(before * share), lambda text: self._consult(UserMessage(text), None)
        )
        after = sum(map(weight, messages))
        if after > before * 0.95:
            return False
        await self._history.restart_from(messages)
        sizes = f"about {before // BYTES_PER_TOKEN:,} tokens to {after // BYTES_PER_TOKEN:,}"
        self._listener(Notice(f"Compacted the conversation from {sizes}."))
        return True

    async def _consult(self, message: UserMessage, model: str | None) -> str:
        def notices(event: Event) -> None:
            if isinstance(event, Notice):
                self._listener(event)

        router = Router(self._app, self._meter, self.session, model or str(self._router.model), "auto")
        return (await router.ask(Prompt("", (), [message]), notices)).message.text
