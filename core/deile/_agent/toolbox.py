"""Running one tool call: parse it, have it permitted, run it, and make its result safe to pass on."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import ValidationError

from deile._agent import questions
from deile._agent.audit import Approval, ToolRun
from deile._agent.context import Context
from deile._agent.observers import Observers
from deile._app.app import App
from deile._contracts.errors import DeileError, LimitReached
from deile._contracts.events import Edited, Listener, ToolStarted
from deile._contracts.messages import ToolCall, ToolResult
from deile._contracts.provider import ToolSchema
from deile._contracts.text import one_line
from deile._contracts.tool import Need, Tool, ToolError
from deile._settings import declared
from deile._state.secrets import REDACTION_MARK
from deile.hookspecs import ToolSpec

_RESULT_CHARACTERS = 60_000


class Toolbox:
    def __init__(self, context: Context, observers: Observers, listener: Listener, subject: str | None) -> None:
        self._observers = observers
        self._context, self._app, self._listener, self._subject = context, context.app, listener, subject

    async def run(self, call: ToolCall) -> ToolResult:
        started, caption = time.monotonic(), None
        try:
            spec, tool = parse_call(self._app, call, unattended=self._context.unattended)
            caption = tool.caption()
            self._listener(ToolStarted(call.id, call.name, caption))
            self._context.running = spec
            asked = await self._permit(spec, tool, needs := tool.needs(self._context))
            await self._observers.before_call(spec, needs)
            unseen = spec.risk == "write" and not asked and self._app.out.interactive and not self._context.unattended
            preview = tool.preview(self._context) if unseen else ""
            text, ok = await tool.run(self._context), True
            if preview.startswith("--- "):
                self._listener(Edited(call.id, self._app.redact(preview)))
        except LimitReached:
            raise
        except Exception as error:  # noqa: BLE001  Whatever a tool does wrong, the model is told and the turn goes on.
            text, ok = str(error) if isinstance(error, DeileError) else f"{type(error).__name__}: {error}", False
            if caption is None:
                self._listener(ToolStarted(call.id, call.name, ""))
        safe = self._app.redact.within(text)
        redactions = safe.count(REDACTION_MARK)
        if (extra := len(safe) - _RESULT_CHARACTERS) > 0:
            half = _RESULT_CHARACTERS // 2
            safe = f"{safe[:half]}\n[... {extra:,} characters dropped ...]\n{safe[-half:]}"
        elapsed = round((time.monotonic() - started) * 1000)
        caption = one_line(self._app.redact(caption or ""), 500)
        await self._audit(ToolRun(tool=call.name, caption=caption, ok=ok, ms=elapsed, redactions=redactions))
        return ToolResult(call.id, call.name, safe or "(no output)", ok)

    async def _permit(self, spec: ToolSpec, tool: Tool, needs: Sequence[Need]) -> bool:
        """Raises `ToolError` unless the call may run. True if the user was shown it."""
        context = self._context
        ruling = context.permissions.judge(spec, needs)
        if ruling.verdict == "allow":
            return False
        caption = one_line(self._app.redact(tool.caption()), 500)
        if ruling.verdict == "deny":
            await self._audit(Approval(tool=spec.name, caption=caption, why=ruling.reason, answer="no", by="rule"))
            raise ToolError(f"Refused: {ruling.reason}. Do not try to get around that.")
        try:
            preview = tool.preview(context)
        except ToolError:  # Its text may quote a file that the model has no leave to read yet.
            preview = Tool.preview(tool, context)
        answer = await questions.ask(self._app, spec.name, ruling, preview)
        await self._audit(
            Approval(tool=spec.name, caption=caption, why=ruling.reason, answer=answer.choice, by=answer.by)
        )
        if answer.by == "nobody":
            raise ToolError(
                f"Refused: this needs approval ({ruling.reason}), and there is no terminal to ask on. The user can"
                " pass --yes or add an allow rule."
            )
        if answer.choice == "no":
            raise ToolError("Refused by the user" + (f": {answer.reason}" if answer.reason else "."))
        if answer.choice in ("session", "always"):
            context.permissions._granted += ruling.grants
        if answer.choice == "always":
            settings = self._app.settings
            settings.save(declared.ALLOW, (*settings.saved(declared.ALLOW), *map(str, ruling.grants)))
        return answer.by == "user"

    async def _audit(self, record: Approval | ToolRun) -> None:
        await self._app.ledger.append(record, session=self._context.session, subject=self._subject)


def _offered(app: App, unattended: bool) -> dict[str, ToolSpec]:
    return {name: spec for name, spec in app.catalog.tools.items() if spec.for_workers or not unattended}


def schemas(app: App, *, unattended: bool = False) -> Iterator[ToolSchema]:
    for spec in _offered(app, unattended).values():
        try:
            schema = app.catalog.load(spec.target).model_json_schema()
            description = " ".join(schema.pop("description", "").split())
            yield ToolSchema(spec.name, description, _lean(schema, schema.get("$defs", {})))
        except Exception as error:  # noqa: BLE001
            app.out.warn(f"The tool {spec.name} is left out. {error}")


def parse_call(app: App, call: ToolCall, *, unattended: bool = False) -> tuple[ToolSpec, Tool]:
    tools = _offered(app, unattended)
    if call.name not in tools:
        raise ToolError(f"There is no tool '{call.name}'. The tools are: {', '.join(tools)}.")
    try:
        tool = app.catalog.load(tools[call.name].target).model_validate_json(call.arguments.strip() or "{}")
    except ValidationError as error:
        faults = [f"{'.'.join(map(str, fault['loc'])) or 'arguments'}: {fault['msg']}" for fault in error.errors()]
        raise ToolError(f"Nothing ran, for the arguments are not valid. {'; '.join(faults[:5])}") from None
    return tools[call.name], tool


def _lean(schema: Any, definitions: dict[str, Any], depth: int = 0) -> Any:
    """A schema in the plain form that every service takes, without what pydantic adds and models do not need."""
    if isinstance(schema, list):
        return [_lean(item, definitions, depth) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if depth > 20:
        raise DeileError("Its parameters refer to themselves, which not every provider accepts.")
    schema = dict(schema)
    options = [option for option in schema.get("anyOf", ()) if option != {"type": "null"}]
    if len(options) == 1:
        del schema["anyOf"]
        schema = options[0] | schema
    if reference := schema.pop("$ref", None):
        schema = definitions[reference.rpartition("/")[2]] | schema
    lean = {}
    for key, value in schema.items():
        if key == "properties":
            lean[key] = {name: _lean(field, definitions, depth + 1) for name, field in value.items()}
        elif key in ("items", "anyOf", "oneOf", "additionalProperties"):
            lean[key] = _lean(value, definitions, depth + 1)
        elif key not in ("title", "$defs") and not (key == "default" and not value):
            lean[key] = value
    return lean
