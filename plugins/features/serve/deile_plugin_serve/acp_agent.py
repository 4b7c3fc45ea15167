"""The Agent Client Protocol's methods. Personas are its modes."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import acp
from acp import RequestError, schema

from deile.api import App, DeileError, Personas, Sessions, UsageError, find_persona
from deile_plugin_serve.acp_content import message_of, replay, servers_of
from deile_plugin_serve.acp_session import Session

_INVALID, _INTERNAL = -32602, -32603


class EditorAgent:
    def __init__(self, app: App) -> None:
        self._app, self._sessions = app, dict[str, Session]()

    async def serve(self) -> None:
        try:
            await acp.run_agent(cast(acp.Agent, self))
        finally:
            await asyncio.gather(*(session.close() for session in self._sessions.values()))

    def on_connect(self, editor: acp.Client) -> None:
        self._editor = editor

    async def initialize(self, **_: Any) -> schema.InitializeResponse:
        can = schema.AgentCapabilities(
            load_session=True,
            prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
            mcp_capabilities=schema.McpCapabilities(http=True, sse=True),
        )
        about = schema.Implementation(name="deile", title="DEILE", version=version("deile"))
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION, agent_capabilities=can, agent_info=about
        )

    async def new_session(self, cwd: str, mcp_servers: list[Any] | None = None, **_: Any) -> schema.NewSessionResponse:
        session = await self._open(cwd, mcp_servers, None)
        return schema.NewSessionResponse(session_id=session.agent.session, modes=_modes(session))

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: list[Any] | None = None, **_: Any
    ) -> schema.LoadSessionResponse:
        if earlier := self._sessions.pop(session_id, None):
            await earlier.close()
        session = await self._open(cwd, mcp_servers, session_id)
        for update in replay([stored.message for stored in await Sessions(session.app).transcript(session_id)]):
            await self._editor.session_update(session_id, update)
        return schema.LoadSessionResponse(modes=_modes(session))

    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> schema.SetSessionModeResponse:
        session = self._idle(session_id)
        with self._explained():
            await session.open(session_id, find_persona(session.app, mode_id).name)
        return schema.SetSessionModeResponse()

    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> schema.PromptResponse:
        with self._explained():
            return schema.PromptResponse(stop_reason=await self._idle(session_id).prompt(message_of(prompt)))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if (session := self._sessions.get(session_id)) and session.turn and not session.turn.cancelling():
            session.turn.cancel()

    async def _open(self, cwd: str, servers: list[Any] | None, resume: str | None) -> Session:
        with self._explained():
            if not (Path(cwd).is_absolute() and Path(cwd).is_dir()):
                raise UsageError(f"{cwd} is not the whole path of a folder.")
            app = self._app.derive(folder=Path(cwd), settings={"mcp.servers": servers_of(servers or ())})
            await (session := Session(app, self._editor)).open(resume)
        self._sessions[session.agent.session] = session
        return session

    def _idle(self, session_id: str) -> Session:
        if not (session := self._sessions.get(session_id)):
            raise RequestError(_INVALID, f"The session {session_id} is not open.")
        if session.turn and not session.turn.done():
            raise RequestError(_INVALID, "The session is at work. Cancel that first.")
        return session

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except DeileError as error:
            raise RequestError(
                _INVALID if isinstance(error, UsageError) else _INTERNAL, self._app.redact(str(error))
            ) from None


def _modes(session: Session) -> schema.SessionModeState | None:
    known = [one for keeper in session.app.capabilities(Personas) for one in keeper.personas().values()]
    modes = [schema.SessionMode(id=one.name, name=one.name.capitalize(), description=one.summary) for one in known]
    return schema.SessionModeState(current_mode_id=session.agent.persona, available_modes=modes) if modes else None
