"""The one agent loop."""

from __future__ import annotations

import json
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Self, TypeVar

from deile._agent.assignment import Assignment
from deile._agent.compaction import NOTE, compact
from deile._agent.context import Context
from deile._agent.loop_guard import LoopGuard
from deile._agent.observers import Observers
from deile._agent.personas import find_persona
from deile._agent.session import Session, Steered, new_id, write_lease
from deile._agent.toolbox import Toolbox
from deile._agent.toollist import meant
from deile._app.app import App
from deile._contracts.answer import Answer, Unreadable
from deile._contracts.errors import LimitReached
from deile._contracts.events import Event, Listener, Notice, Replied, ToolFinished
from deile._contracts.failures import ProviderError
from deile._contracts.messages import AssistantMessage, ToolCall, ToolResult, UserMessage
from deile._contracts.money import Spend
from deile._contracts.operating import Attributes
from deile._contracts.provider import Reply
from deile._contracts.worker import Task
from deile._models.meter import Meter
from deile._models.models import Model
from deile._models.router import Router
from deile._models.tokens import BYTES_PER_TOKEN, Gauge, Prompt, weight
from deile._settings import declared
from deile.hookspecs import Route

_A = TypeVar("_A", bound=Answer)
_FULL = 0.8
_TRIES = 3
_CUT = f"{NOTE}Your reply reached the output limit, and none of its tool calls ran. Go on in smaller steps."


class Agent:
    """A session with a model: `async with Agent(app, listener) as agent: await agent.turn(...)`.

    With a `task` it works unattended in that task's folder, on its route and under its caps.
    """

    def __init__(
        self,
        app: App,
        listener: Listener,
        *,
        resume: str | None = None,
        task: Task | None = None,
        terms: Assignment | None = None,
    ) -> None:
        self._resume = resume or (task.resume if task else None)
        self.session = self._resume or new_id()
        if task:
            terms = Assignment(
                persona=task.persona, model=task.route.model, subject=task.subject or task.stage, caps=task.caps
            )
        self._app, self._listener, self._task, self._terms = app, listener, task, terms or Assignment()
        parent, subject = self._terms.parent, self._terms.subject
        self._subject = subject or (f"session {parent.session}" if parent else None)
        payer = parent.session if parent else self.session
        self._meter = Meter(app, listener, payer, subject, task.stage if task else None, self._terms.caps)
        self._history = Session(app, self.session, self._subject)
        self._in_step = True

    @property
    def spend(self) -> Spend:
        """What has been spent since the session was opened or resumed."""
        return self._meter.spend

    @property
    def model(self) -> Model:
        """The model that the next call goes to."""
        return self._router.model

    @property
    def persona(self) -> str:
        return self._persona

    @property
    def tokens(self) -> int:
        """About how much of the model's window the conversation fills."""
        return self._router.gauge.likely(str(self.model), self._history.prompt)

    async def __aenter__(self) -> Self:
        await self._route()
        async with AsyncExitStack() as exits:
            exits.enter_context(write_lease(self._app, self.session))
            clone = self._task.folder.resolve() if self._task else None
            prepared = self._task.prepared if self._task else None
            self._context = Context(self._app, self.session, clone, exits, self._consult, self._terms, prepared)
            self._context.listener = self._listener
            exits.enter_context(self._meter._leading(self.session))
            self._observers = Observers(self._context)
            exits.push_async_callback(self._observers.close)
            self._toolbox = Toolbox(self._context, self._observers, self._listener, self._subject)
            if self._resume:
                await self._history.load()
            await self._history.begin(self._context.folder, for_worker=bool(self._task or self._terms.parent))
            await self._choose()
            await self._app.telemetry.announce("cli")
            self._exits = exits.pop_all()
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._exits.aclose()

    async def turn(self, message: UserMessage) -> str:
        """Work until the model answers, and return the answer. After any error the session can take another turn."""
        await self._catch_up()
        notes = self._persona_note() | await self._observers.notes(message, self._history.told)
        self._in_step = False
        await self._history.add(message, notes)
        about: Attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.conversation.id": self.session}
        with self._app.telemetry.span("deile.turn", about):
            async with self._observers.turn(message):
                answer = await self._work()
        self._in_step = True
        return answer

    async def answer(self, text: str, kind: type[_A]) -> _A:
        """A turn that ends in data. An answer that cannot be read is asked for once more."""
        try:
            return kind.read(await self.turn(UserMessage(f"{text}\n\n{kind.request()}")))
        except Unreadable as fault:
            second = await self.turn(UserMessage(kind.request(fault)))
        try:
            return kind.read(second)
        except Unreadable as fault:
            raise Unreadable(f"The model's answer could not be used, twice: {fault}.") from None

    async def use(self, tool: str, /, **arguments: object) -> ToolResult:
        """Call a tool outside the conversation, under the rules that hold for the model."""
        result = await self._toolbox.run(ToolCall(new_id(), tool, json.dumps(arguments)))
        self._listener(ToolFinished(result.call_id, tool, result.ok, result.text))
        return result

    def _persona_note(self) -> dict[str, str]:
        """Read at each turn, so an edit to its file counts at once."""
        persona, told = find_persona(self._app, self._persona), self._history.told.get("persona")
        self._context.permissions.reader = persona.name if persona.read_only or self._terms.read_only else None
        limit = "\nYou can only read: writes, and commands that could change anything, are refused." * persona.read_only
        note = self._app.redact(f'<persona name="{persona.name}">\n{persona.text}{limit}\n</persona>')
        return {} if note == told or (persona.implied and "persona" not in self._history.topics) else {"persona": note}

    async def _catch_up(self) -> None:
        if not self._in_step:  # A message may have been half stored, and the store is what a later process will see.
            await self._history.load()
        await self._history.answer_open_calls()
        await self._follow_settings()

    async def _follow_settings(self) -> None:
        if self._settings is not self._app.settings:
            self._context.follow_settings()
            await self._route(self._router.gauge)
            await self._choose()

    async def _route(self, gauge: Gauge | None = None) -> None:
        """A task's route or a flag beats the session's own choice, which beats the settings."""
        settings, route = self._app.settings, self._task.route if self._task else Route("")
        own = await self._history.steering() if self._resume or gauge else Steered()
        model, effort, persona = (
            settings[setting] if settings.source(setting.key) == "flag" else None
            for setting in (declared.MODEL, declared.EFFORT, declared.PERSONA)
        )
        if parent := self._terms.parent:
            theirs = await Session(self._app, parent.session, None).steering()
            own = Steered(model=theirs.model, effort=theirs.effort)
        if self._subject:  # The user's choice of persona is for their own conversation.
            persona, usual = self._terms.persona, declared.PERSONA.default
        else:
            persona, usual = self._terms.persona or persona, settings[declared.PERSONA]
        persona = find_persona(self._app, persona).name if persona else own.persona
        self._persona = persona or usual
        named = self._terms.model or model or own.model
        effort = route.effort or effort or own.effort or settings[declared.EFFORT]
        self._router = Router(self._app, self._meter, self.session, named, effort, gauge or Gauge())
        chosen = own.model_copy(update={"model": named, "persona": persona})
        self._settings, self._newly_named = settings, chosen if chosen != own else None

    async def _choose(self) -> None:
        if self._newly_named:
            await self._history.steer(self._newly_named)
        replies = [message for message in self._history.messages if isinstance(message, AssistantMessage)]
        await self._router.choose(replies[-1].model if replies else None)

    async def _work(self) -> str:
        history, guard = self._history, LoopGuard(self._app.settings)
        for _ in range(steps := self._app.settings[declared.MAX_STEPS]):
            reply = await history.add_reply(await self._whole_reply())
            self._listener(Replied(reply.text, reply.calls, reply.model))
            if not reply.calls:
                return reply.text
            for call in reply.calls:
                result = await self._toolbox.run(meant(call))
                told = replace(result, name=call.name, text=result.text + guard.warning(call, result.text))
                await history.add(told, await self._observers.notes(None, history.told))
                self._listener(ToolFinished(call.id, result.name, result.ok, result.text))
            guard.check()
        raise LimitReached(f"Stopped after {steps} steps ({declared.MAX_STEPS.key}), before the work was finished.")

    async def _whole_reply(self) -> AssistantMessage:
        for _ in range(_TRIES):
            reply = _accepted(await self._ask())
            if reply.stop == "complete":
                return reply.message
            self._listener(Notice("The reply reached the output limit."))
            await self._history.add(replace(reply.message, calls=(), native=None))
            await self._history.add(UserMessage(_CUT))
        raise LimitReached(f"{_TRIES} replies in a row reached the output limit ({declared.MAX_OUTPUT.key}).")

    async def _ask(self) -> Reply:
        if (window := self.model.window) and (tokens := self.tokens) > window * _FULL:
            await self._compact(window / 2 / tokens)
        for _ in range(_TRIES):
            try:
                return await self._router.ask(self._history.prompt, self._listener)
            except ProviderError as error:
                if error.failure != "overflow" or not await self._compact(0.5):
                    raise
        return await self._router.ask(self._history.prompt, self._listener)

    async def _compact(self, share: float, focus: str | None = None) -> bool:
        """Bring the conversation down to this share of its size. False if it is as small as it can be."""
        before = sum(map(weight, self._history.messages))
        messages = await compact(
            self._history.messages, int(before * share), lambda text: self._consult(UserMessage(text), None), focus
        )
        after = sum(map(weight, messages))
        if after >= before * 0.95:
            return False
        await self._history.restart_from(messages)
        sizes = f"about {before // BYTES_PER_TOKEN:,} tokens to {after // BYTES_PER_TOKEN:,}"
        self._listener(Notice(f"Compacted the conversation from {sizes}."))
        return True

    async def _consult(self, message: UserMessage, model: str | None) -> str:
        def notices(event: Event) -> None:
            if isinstance(event, Notice):
                self._listener(event)

        named = model or (str(self.model) if self._router.named else None)
        router = Router(self._app, self._meter, self.session, named, "auto", Gauge())
        await router.choose(str(self.model))
        return _accepted(await router.ask(Prompt("", (), [message]), notices)).message.text


def _accepted(reply: Reply) -> Reply:
    if reply.stop == "refusal":
        raise ProviderError("refusal", f"{reply.message.model} declined to answer. {reply.message.text[:400]}")
    return reply
