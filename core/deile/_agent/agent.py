"""The agent loop: ask the model, run the tools that it calls, and repeat until it answers."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from itertools import groupby
from typing import Self, TypeVar

from deile._agent.assignment import Assignment
from deile._agent.compaction import NOTE, compact, without_reasoning
from deile._agent.context import Context
from deile._agent.loop_guard import LoopGuard
from deile._agent.modes import PLAN_NOTE, PLAN_OVER_NOTE, Mode
from deile._agent.observers import Observers
from deile._agent.personas import find_persona
from deile._agent.session import Session, SessionChoices, new_id, write_lease
from deile._agent.text_calls import CALL_WAS_TEXT, has_call_as_text
from deile._agent.tool_list import only_reads, unwrap_call
from deile._agent.toolbox import Toolbox
from deile._app.app import App
from deile._contracts.answer import Answer, UnreadableAnswer
from deile._contracts.errors import DeileError, LimitReached
from deile._contracts.events import Event, Listener, MessageRefused, MessageSent, Notice, Replied, ToolFinished
from deile._contracts.failures import ProviderError
from deile._contracts.messages import AssistantMessage, ToolCall, ToolResult, UserMessage
from deile._contracts.money import Spend
from deile._contracts.provider import Reply
from deile._contracts.telemetry import Attributes
from deile._contracts.tool import ToolContext
from deile._contracts.worker import Task
from deile._models.meter import Meter
from deile._models.models import Model
from deile._models.router import Router
from deile._models.tokens import BYTES_PER_TOKEN, Prompt, TokenCounter, message_size
from deile._settings import declared
from deile._settings.settings import Settings
from deile.hookspecs import Setting

_A = TypeVar("_A", bound=Answer)
_COMPACT_AT = 0.8
"""The share of the context window at which the conversation is compacted."""
_SHARE_AFTER_REQUESTED_COMPACTION = 0.2
_READ_ONLY = "\nYou can only read: writes, and commands that could change anything, are refused."
_TRIES = 3
_MAX_CALLS_AT_ONCE = 8
_REPLY_TOO_LONG = (
    f"{NOTE}Your reply reached the output limit, and none of its tool calls ran. Continue in smaller steps."
)


class _RefusedByObserver(DeileError):
    pass


class Agent:
    """A session with a model: `async with Agent(app, listener) as agent: await agent.turn(...)`.

    With a `task` it works unattended in that task's directory, with the task's model and within its spending caps.
    Otherwise `terms` can give it a persona, a model, caps or a parent session.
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
        self._app = app
        self._listener = listener
        self._task = task
        self._resume = resume or (task.resume if task else None)
        self.session = self._resume or new_id()
        self._assignment = _assignment_for(task) if task else (terms or Assignment())
        parent = self._assignment.parent
        self._subject = self._assignment.subject or (f"session {parent.session}" if parent else None)
        """What this session works for, such as an issue. None for the user's own conversation."""
        paying_session = parent.session if parent else self.session
        stage = task.stage if task else None
        self._meter = Meter(app, listener, paying_session, self._assignment.subject, stage, self._assignment.caps)
        self._history = Session(app, self.session, self._subject)
        self._last_turn_finished = True
        self.unsent: list[UserMessage] = []
        """Add a message during a turn, and the model gets it at its next step. After an error, some may be left."""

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
    def context(self) -> ToolContext:
        """The open session as its tools see it."""
        return self._context

    @property
    def mode(self) -> Mode:
        """Whether edits are asked about, accepted or refused. A change applies from the next tool call."""
        return self._context.permissions.mode

    @mode.setter
    def mode(self, mode: Mode) -> None:
        self._context.permissions.mode = mode

    @property
    def tokens(self) -> int:
        """An estimate of the tokens that the conversation takes up in the context window."""
        return self._router.token_counter.likely(str(self.model), self._prompt)

    @property
    def _prompt(self) -> Prompt:
        return self._history.prompt(self.model.id)

    async def __aenter__(self) -> Self:
        await self._apply_choices()
        async with AsyncExitStack() as exits:
            exits.enter_context(write_lease(self._app.runtime, self.session))
            clone = self._task.folder.resolve() if self._task else None
            prepared = self._task.prepared if self._task else None
            deny = self._task.deny if self._task else ()
            self._context = Context(
                self._app, self.session, clone, exits, self._ask_outside_conversation, self._assignment, prepared, deny
            )
            self._context.listener = self._listener
            exits.enter_context(self._meter._registered_as(self.session))
            self._observers = Observers(self._context)
            exits.push_async_callback(self._observers.close)
            self._toolbox = Toolbox(self._context, self._observers, self._listener, self._subject)
            if self._resume:
                await self._history.load()
            await self._history.begin(self._context.folder, for_worker=bool(self._task or self._assignment.parent))
            await self._choose_model()
            await self._app.telemetry.announce("cli")
            self._exits = exits.pop_all()
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._exits.aclose()

    async def turn(self, message: UserMessage) -> str:
        """Work until the model answers, and return the answer. After any error the session can take another turn."""
        await self._recover()
        await self._add_users_message(message)
        attributes: Attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.conversation.id": self.session}
        with self._app.telemetry.span("deile.turn", attributes):
            async with self._observers.turn(message):
                answer = await self._run_until_answered()
        self._last_turn_finished = True
        return answer

    async def answer(self, text: str, kind: type[_A]) -> _A:
        """Run a turn, and parse the JSON that ends the reply as `kind`. If that fails, ask the model once more."""
        try:
            return kind.read(await self.turn(UserMessage(f"{text}\n\n{kind.request()}")))
        except UnreadableAnswer as fault:
            second = await self.turn(UserMessage(kind.request(fault)))
        try:
            return kind.read(second)
        except UnreadableAnswer as fault:
            raise UnreadableAnswer(f"The model's answer could not be used, twice: {fault}.") from None

    async def use(self, tool: str, /, **arguments: object) -> ToolResult:
        """Call a tool outside the conversation, under the same permission rules as the model."""
        result = await self._toolbox.run(ToolCall(new_id(), tool, json.dumps(arguments)))
        self._listener(ToolFinished(result.call_id, tool, result.ok, result.text))
        return result

    async def compact(self, focus: str = "") -> bool:
        """Summarise the older part of the conversation. False if it cannot be made smaller."""
        await self._recover()
        return await self._compact(_SHARE_AFTER_REQUESTED_COMPACTION, focus)

    async def _add_users_message(self, message: UserMessage) -> None:
        if reasons := await self._observers.reasons_to_refuse(message):
            raise _RefusedByObserver(f"The message was not sent. {' '.join(reasons)}")
        # Notes are extra text for the model, such as skills. The visible ones are those still in its context.
        notes = self._persona_note() | await self._notes(message)
        self._last_turn_finished = False
        await self._history.add(message, notes)

    async def _notes(self, message: UserMessage | None) -> dict[str, str]:
        """The observers' notes, and one about plan mode if it has begun or ended since the model was last told."""
        history = self._history
        notes = await self._observers.notes(message, history.visible_notes)
        mode_note = PLAN_NOTE if self.mode is Mode.PLAN else PLAN_OVER_NOTE
        is_relevant = self.mode is Mode.PLAN or "mode" in history.note_keys
        if is_relevant and mode_note != history.visible_notes.get("mode"):
            notes["mode"] = mode_note
        return notes

    def _persona_note(self) -> dict[str, str]:
        """The persona's instructions as a note, or no note if the model already has them.

        This also applies the persona's read-only flag. The persona is read at each turn, so edits apply at once.
        """
        persona = find_persona(self._app, self._persona)
        read_only = persona.read_only or self._assignment.read_only
        self._context.permissions.read_only_persona = persona.name if read_only else None
        if persona.implied and "persona" not in self._history.note_keys:
            return {}
        text = persona.text + _READ_ONLY if persona.read_only else persona.text
        note = self._app.redact(f'<persona name="{persona.name}">\n{text}\n</persona>')
        return {} if note == self._history.visible_notes.get("persona") else {"persona": note}

    async def _recover(self) -> None:
        """Repair what an interrupted turn left, and apply any change of settings."""
        if not self._last_turn_finished:  # The history may hold a message that was never saved.
            await self._history.load()
        await self._history.answer_open_calls(self._toolbox.interrupted_output)
        await self._follow_settings()

    async def _follow_settings(self) -> None:
        """If the settings were reloaded, apply the new permission rules, sandbox and model."""
        if self._settings is not self._app.settings:
            self._context.apply_settings()
            await self._apply_choices(self._router.token_counter)
            await self._choose_model()

    async def _apply_choices(self, token_counter: TokenCounter | None = None) -> None:
        """Choose the model, effort and persona. The task wins over a flag, then the session, then the settings."""
        settings = self._app.settings
        already_started = self._resume is not None or token_counter is not None
        saved = await self._history.choices() if already_started else SessionChoices()
        if parent := self._assignment.parent:
            inherited = await Session(self._app, parent.session, subject=None).choices()
            saved = SessionChoices(model=inherited.model, effort=inherited.effort)

        if self._subject:  # The user's choice of persona is only for their own conversation.
            requested_persona = self._assignment.persona
            default_persona = declared.PERSONA.default
        else:
            requested_persona = self._assignment.persona or _flag_value(settings, declared.PERSONA)
            default_persona = settings[declared.PERSONA]
        persona = find_persona(self._app, requested_persona).name if requested_persona else saved.persona
        self._persona = persona or default_persona

        model = self._assignment.model or _flag_value(settings, declared.MODEL) or saved.model
        task_effort = self._task.route.effort if self._task else None
        effort = task_effort or _flag_value(settings, declared.EFFORT) or saved.effort or settings[declared.EFFORT]
        self._effort = effort
        counter = token_counter or TokenCounter()
        self._router = Router(self._app, self._meter, self.session, model, effort, counter, self._assignment.stage)
        self._settings = settings
        choices = saved.model_copy(update={"model": model, "persona": persona})
        self._unsaved_choices = choices if choices != saved else None

    async def _choose_model(self) -> None:
        if self._unsaved_choices:
            await self._history.save_choices(self._unsaved_choices)
        replies = [message for message in self._history.messages if isinstance(message, AssistantMessage)]
        await self._router.choose(replies[-1].model if replies else None)

    async def _run_until_answered(self) -> str:
        history = self._history
        guard = LoopGuard(self._app.settings)
        max_steps = self._app.settings[declared.MAX_STEPS]
        calls_as_text = 0
        for _ in range(max_steps):
            await self._add_unsent_messages()
            reply = await history.add_reply(await self._ask_until_complete())
            self._listener(Replied(reply.text, reply.calls, reply.model))
            if reply.calls:
                await self._run_calls(reply.calls, guard)
            elif calls_as_text < _TRIES - 1 and has_call_as_text(reply.text, self._prompt.tools):
                calls_as_text += 1
                self._listener(Notice("The model wrote a tool call as text, so nothing ran. It is told so."))
                await history.add(UserMessage(CALL_WAS_TEXT))
            elif not self.unsent:
                reasons = await self._observers.reasons_to_continue(reply.text)
                if not reasons:
                    return reply.text
                await history.add(UserMessage(NOTE + "\n\n".join(reasons)))
        raise LimitReached(f"Stopped after {max_steps} steps ({declared.MAX_STEPS.key}), before the work was finished.")

    async def _add_unsent_messages(self) -> None:
        while self.unsent:
            try:
                await self._add_users_message(self.unsent[0])
                self._listener(MessageSent(self.unsent[0].text))
            except _RefusedByObserver as refusal:
                self._listener(Notice(str(refusal)))
                self._listener(MessageRefused(self.unsent[0].text))
            del self.unsent[0]

    async def _run_calls(self, calls: Sequence[ToolCall], guard: LoopGuard) -> None:
        """Calls that only read, and that follow each other, run at the same time. Results are stored in order."""
        for are_reads, group in groupby(calls, lambda call: only_reads(self._app.catalog, unwrap_call(call))):
            adjacent = list(group)
            size = _MAX_CALLS_AT_ONCE if are_reads else 1
            for start in range(0, len(adjacent), size):
                await self._run_at_once(adjacent[start : start + size], guard)
        guard.raise_if_looping()
        await self._observers.raise_if_stopped()

    async def _run_at_once(self, calls: Sequence[ToolCall], guard: LoopGuard) -> None:
        history = self._history
        tasks = [asyncio.create_task(self._toolbox.run(unwrap_call(call))) for call in calls]
        try:
            for call, task in zip(calls, tasks, strict=True):
                result = await task
                for_model = replace(result, name=call.name, text=result.text + guard.warning(call, result.text))
                await history.add(for_model, await self._notes(None))
                self._listener(ToolFinished(call.id, result.name, result.ok, result.text))
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _ask_until_complete(self) -> AssistantMessage:
        """Get a reply that was not cut off. After one that was, ask the model to continue in smaller steps."""
        for _ in range(_TRIES):
            reply = _raise_if_refused(await self._ask())
            if reply.stop == "complete":
                return reply.message
            self._listener(Notice("The reply reached the output limit."))
            text_only = replace(reply.message, calls=(), native=None)
            await self._history.add(text_only)
            wrote_call_as_text = has_call_as_text(text_only.text, self._prompt.tools)
            await self._history.add(UserMessage(CALL_WAS_TEXT if wrote_call_as_text else _REPLY_TOO_LONG))
        raise LimitReached(f"{_TRIES} replies in a row reached the output limit ({declared.MAX_OUTPUT.key}).")

    async def _ask(self) -> Reply:
        """Call the model, compacting the conversation if it nearly fills the context window or overflows it."""
        window = self.model.window
        if window and self.tokens > window * _COMPACT_AT:
            target_tokens = window / 2
            await self._compact(target_tokens / self.tokens)
        for _ in range(_TRIES):
            try:
                return await self._router.ask(self._history.prompt, self._listener)
            except ProviderError as error:
                if not await self._adapt_history(error):
                    raise
        return await self._router.ask(self._history.prompt, self._listener)

    async def _adapt_history(self, error: ProviderError) -> bool:
        """Change the conversation so that the service may accept it. Return False if no change could help."""
        if error.failure == "overflow":
            return await self._compact(share=0.5)
        if error.failure != "reasoning_state":
            return False
        # The error seldom says which reply is at fault, and a signature can depend on all that came before it.
        messages = [without_reasoning(message) for message in self._history.messages]
        if messages == list(self._history.messages):
            return False
        await self._history.restart_from(messages)
        self._listener(Notice(f"{self.model} rejected its earlier reasoning, and continues without it."))
        return True

    async def _compact(self, share: float, focus: str | None = None) -> bool:
        """Shrink the conversation to `share` of its size. Return False if it cannot be made noticeably smaller."""
        before = sum(map(message_size, self._history.messages))
        messages = await compact(
            self._history.messages,
            int(before * share),
            lambda text: self._ask_outside_conversation(UserMessage(text), None),
            focus,
        )
        after = sum(map(message_size, messages))
        if after >= before * 0.95:
            return False
        await self._history.restart_from(messages)
        sizes = f"about {before // BYTES_PER_TOKEN:,} tokens to {after // BYTES_PER_TOKEN:,}"
        self._listener(Notice(f"Compacted the conversation from {sizes}."))
        return True

    async def _ask_outside_conversation(self, message: UserMessage, model: str | None) -> str:
        def forward_notices(event: Event) -> None:
            if isinstance(event, Notice):
                self._listener(event)

        session_model = str(self.model) if self._router.named_by_user else None
        router = Router(self._app, self._meter, self.session, model or session_model, self._effort, TokenCounter())
        await router.choose(str(self.model))
        reply = await router.ask(lambda _: Prompt(system="", tools=(), messages=[message]), forward_notices)
        return _raise_if_refused(reply).message.text


def _assignment_for(task: Task) -> Assignment:
    return Assignment(
        persona=task.persona,
        model=task.route.model,
        stage=task.stage,
        subject=task.subject or task.stage,
        caps=task.caps,
    )


def _flag_value(settings: Settings, setting: Setting[str | None]) -> str | None:
    """The setting's value, if a command-line flag gave it."""
    return settings[setting] if settings.source(setting.key) == "flag" else None


def _raise_if_refused(reply: Reply) -> Reply:
    if reply.stop == "refusal":
        raise ProviderError("refusal", f"{reply.message.model} declined to answer. {reply.message.text[:400]}")
    return reply
