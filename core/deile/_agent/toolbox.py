"""Runs one tool call: parses it, checks its permissions, runs it, and redacts and truncates its result."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from deile._agent import questions
from deile._agent.assignment import Assignment, Choice, Question
from deile._agent.audit import Approval, ToolRun
from deile._agent.context import Context, running_call_id, running_tool
from deile._agent.observers import Observers
from deile._agent.permissions import Ruling
from deile._agent.rules import Rule
from deile._agent.tool_list import decode_call, parse_call
from deile._app.app import App
from deile._contracts.errors import DeileError, LimitReached, UsageError
from deile._contracts.events import Edited, Listener, Notice, ToolStarted
from deile._contracts.messages import ToolCall, ToolResult, UserMessage
from deile._contracts.observer import CallVerdict
from deile._contracts.telemetry import Attributes
from deile._contracts.text import one_line, printable
from deile._contracts.tool import Need, Tool, ToolError
from deile._sandbox.hosts import HostRule
from deile._settings import declared
from deile._state.secrets import REDACTION_MARK
from deile.hookspecs import ToolSpec

_RESULT_CHARACTERS = 60_000


class Toolbox:
    def __init__(self, context: Context, observers: Observers, listener: Listener, subject: str | None) -> None:
        self._context = context
        self._app = context.app
        self._observers = observers
        self._listener = listener
        self._subject = subject
        self._host_refusals: list[str] = []
        """What the user typed when they refused a host during the running call."""
        self.interrupted_output: dict[str, str] = {}
        """What each interrupted call had printed, by the call's id."""

    async def run(self, call: ToolCall) -> ToolResult:
        started = time.monotonic()
        caption = ""
        is_announced = False
        has_run = False
        needs: Sequence[Need] = ()
        try:
            call = await decode_call(self._context, call)  # First, so that observers judge what will run.
            verdict = await self._observers.check_call(call)
            if verdict.arguments is not None:
                call = replace(call, arguments=verdict.arguments)
            spec, tool = await parse_call(self._context, call)
            caption = tool.caption()
            running_tool.set(spec)
            running_call_id.set(call.id)
            needs = tool.needs(self._context)
            ruling = await _judge(self._context, self._observers, spec, needs, verdict)
            asks = ruling.verdict == "ask" and questions.goes_to_terminal(self._app, self._context.ask)
            self._listener(ToolStarted(call.id, call.name, caption, asks))
            is_announced = True
            user_saw_it = await self._permit(call.id, spec, tool, ruling)
            has_run = True
            text = await self._run_permitted(call.id, spec, tool, needs, user_saw_it=user_saw_it)
            ok = True
        except LimitReached:
            raise
        except Exception as error:  # noqa: BLE001  Whatever a tool does wrong, the model is told and the turn continues.
            text = str(error) if isinstance(error, DeileError) else f"{type(error).__name__}: {error}"
            ok = False
            if not is_announced:
                self._listener(ToolStarted(call.id, call.name, caption))
        except BaseException:
            if output := await self._context.commands.cancel_call():
                self.interrupted_output[call.id] = _truncated(printable(self._app.redact(output)))
            raise
        notes = await self._context.commands.end_call(text, ok=ok)
        notes += self._host_refusals
        self._host_refusals = []
        redacted = self._app.redact.within("\n".join([text, *(f"[{note}]" for note in notes)]))
        await self._audit(
            ToolRun(
                tool=call.name,
                caption=one_line(self._app.redact(caption), 500),
                ok=ok,
                ms=round((time.monotonic() - started) * 1000),
                redactions=redacted.count(REDACTION_MARK),
            )
        )
        result = ToolResult(call.id, call.name, _truncated(redacted) or "(no output)", ok)
        feedback = await self._observers.feedback(call, result) if has_run else []
        await self._observers.after_call(needs, result)
        return replace(result, text="\n\n".join([result.text, *map(_truncated, self._app.redact.within(feedback))]))

    async def _run_permitted(
        self, call_id: str, spec: ToolSpec, tool: Tool, needs: Sequence[Need], *, user_saw_it: bool
    ) -> str:
        await self._observers.before_call(spec, needs)
        self._context.commands.begin_call(needs, partial(self._ask_about_hosts, call_id, spec))
        user_is_watching = self._app.out.interactive and not self._context.unattended
        show_diff = spec.risk == "write" and user_is_watching and not user_saw_it
        preview = tool.preview(self._context) if show_diff else ""
        attributes: Attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": spec.name}
        with self._app.telemetry.span(f"deile.tool.{spec.name}", attributes):
            text = await tool.run(self._context)
        if preview.startswith("--- "):
            self._listener(Edited(call_id, self._app.redact(preview)))
        return text

    async def _permit(self, call_id: str, spec: ToolSpec, tool: Tool, ruling: Ruling) -> bool:
        """Apply the ruling, and ask the user if needed. Raises `ToolError` if the call may not run.

        Returns whether the user saw a preview of the call.
        """
        context = self._context
        if ruling.verdict == "allow":
            return False
        caption = one_line(self._app.redact(tool.caption()), 500)
        if ruling.verdict == "deny":
            await self._audit(Approval(tool=spec.name, caption=caption, why=ruling.reason, answer="no", by="rule"))
            raise ToolError(f"Refused: {ruling.reason}. Do not try to get around that.")
        try:
            preview = tool.preview(context)
        except ToolError:  # Use the generic preview: the error may quote a file that the model may not read yet.
            preview = Tool.preview(tool, context)
        reason = ruling.short_reason or ruling.reason
        if context.name:
            reason += f", for {context.name}"
        redact = self._app.redact
        question = Question(call_id, spec.name, reason, redact(preview), bool(ruling.grants), redact(ruling.reach))
        answer = await questions.ask(self._app, question, context.ask)
        await self._audit(
            Approval(tool=spec.name, caption=caption, why=ruling.reason, answer=answer.choice, by=answer.by)
        )
        if answer.by == "nobody":
            remedy = "pass --yes or add an allow rule" if ruling.grants else "pass --yes"
            raise ToolError(
                f"Refused: this needs approval ({ruling.reason}), and there is no terminal to ask on. The user can"
                f" {remedy}."
            )
        if answer.choice == "no":
            raise ToolError("Refused by the user" + (f": {answer.reason}" if answer.reason else "."))
        if answer.choice in ("session", "always"):
            context.permissions.granted += ruling.grants
        if answer.choice == "always":
            self._save_for_project(ruling.grants)
        return answer.by == "user"

    def _save_for_project(self, rules: Sequence[Rule]) -> None:
        settings = self._app.settings
        saved = dict.fromkeys([*settings.saved(declared.ALLOW, local=True), *map(str, rules)])
        settings.save(declared.ALLOW, tuple(saved), local=True)
        where = _from_home(settings.local_file)
        self._listener(Notice(f"Saved for this project in {where}. `deile permissions` lists the rules."))

    async def _ask_about_hosts(self, call_id: str, spec: ToolSpec, hosts: Sequence[HostRule]) -> Choice:
        context = self._context
        reason = f"a command connects to {hosts[0]}, which is not in {declared.ALLOWED_HOSTS.key}"
        caption = f"connect to {', '.join(map(str, hosts))}"
        question = Question(
            call_id, spec.name, f"{reason}, for {context.name}" if context.name else reason, caption, True
        )
        answer = await questions.ask_user(self._app, question, context.ask)
        await self._audit(Approval(tool=spec.name, caption=caption, why=reason, answer=answer.choice, by=answer.by))
        if answer.reason:
            self._host_refusals.append(f"The user refused {hosts[0]}: {answer.reason}")
        if answer.choice == "always":
            where = _from_home(self._app.settings._user_file)
            self._listener(Notice(f"{declared.ALLOWED_HOSTS.key} in {where} now allows this, in every project."))
        return answer.choice

    async def _audit(self, record: Approval | ToolRun) -> None:
        await self._app.ledger.append(record, session=self._context.session, subject=self._subject)


async def _judge(
    context: Context, observers: Observers, spec: ToolSpec, needs: Sequence[Need], verdict: CallVerdict
) -> Ruling:
    """The permission rules' verdict, made a question if an observer has a reason to ask. No rule avoids that one."""
    ruling = context.permissions.judge(spec, needs)
    if ruling.verdict == "deny":
        return ruling
    reason = verdict.reason.rstrip(".") or "a plugin says so"
    if verdict.decision == "deny":
        return Ruling("deny", reason)
    if verdict.decision == "allow" and ruling.grants:  # Only where an allow rule could have done the same.
        ruling = Ruling("allow", reason)
    reasons = await observers.reasons_to_ask(spec, needs)
    if verdict.decision == "ask":
        reasons.append(reason)
    if not reasons:
        return ruling
    if ruling.verdict != "ask":
        return Ruling("ask", "; ".join(reasons))
    return Ruling("ask", "; ".join([ruling.reason, *reasons]), short_reason="; ".join([ruling.short_reason, *reasons]))


def _from_home(path: Path) -> Path:
    home = Path.home().resolve()
    return "~" / path.relative_to(home) if path.is_relative_to(home) else path


def _truncated(text: str) -> str:
    excess = len(text) - _RESULT_CHARACTERS
    if excess <= 0:
        return text
    half = _RESULT_CHARACTERS // 2
    return f"{text[:half]}\n[... {excess:,} characters dropped ...]\n{text[-half:]}"


async def judge_call(app: App, call: ToolCall) -> Ruling:
    """What the permission rules say about a call, without running it. Raises `ToolError` for bad arguments."""

    async def no_model(message: UserMessage, model: str | None) -> str:
        raise UsageError("A permission check calls no model.")

    async with AsyncExitStack() as exits:
        context = Context(app, session="check", clone=None, exits=exits, consult=no_model, terms=Assignment())
        spec, tool = await parse_call(context, call)
        running_tool.set(spec)
        observers = Observers(context)
        exits.push_async_callback(observers.close)
        return await _judge(context, observers, spec, tool.needs(context), CallVerdict())
