"""The agent's side of the Agent Client Protocol (ACP). DEILE's personas are offered as ACP's modes."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import acp
from acp import RequestError, schema

from deile.api import App, DeileError, UsageError
from deile.internal import Personas, find_persona
from deile_plugin_serve.acp_content import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    replay_updates,
    to_mcp_settings,
    to_user_message,
)
from deile_plugin_serve.acp_session import Session
from deile_support.sessions import Sessions
from deile_support.shared_settings import MCP_SERVERS


class EditorAgent:
    """Handles an editor's ACP requests. The SDK calls the public methods by their names in the protocol."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._sessions: dict[str, Session] = {}

    async def serve(self) -> None:
        try:
            await acp.run_agent(cast(acp.Agent, self))
        finally:
            await asyncio.gather(*(session.close() for session in self._sessions.values()))

    def on_connect(self, editor: acp.Client) -> None:
        self._editor = editor

    async def initialize(self, **_: Any) -> schema.InitializeResponse:
        capabilities = schema.AgentCapabilities(
            load_session=True,
            prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
            mcp_capabilities=schema.McpCapabilities(http=True, sse=True),
        )
        info = schema.Implementation(name="deile", title="DEILE", version=version("deile"))
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION, agent_capabilities=capabilities, agent_info=info
        )

    async def new_session(self, cwd: str, mcp_servers: list[Any] | None = None, **_: Any) -> schema.NewSessionResponse:
        session = await self._open(cwd, mcp_servers, resume=None)
        return schema.NewSessionResponse(session_id=session.agent.session, modes=_modes(session))

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: list[Any] | None = None, **_: Any
    ) -> schema.LoadSessionResponse:
        if session_id in self._sessions:
            await self._sessions.pop(session_id).close()
        session = await self._open(cwd, mcp_servers, resume=session_id)
        transcript = await Sessions(session.app.runtime).transcript(session_id)
        for update in replay_updates([stored.message for stored in transcript]):
            await self._editor.session_update(session_id, update)
        return schema.LoadSessionResponse(modes=_modes(session))

    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> schema.SetSessionModeResponse:
        session = self._idle_session(session_id)
        with self._as_request_errors():
            await session.open(session_id, find_persona(session.app, mode_id).name)
        return schema.SetSessionModeResponse()

    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> schema.PromptResponse:
        with self._as_request_errors():
            return schema.PromptResponse(
                stop_reason=await self._idle_session(session_id).prompt(to_user_message(prompt))
            )

    async def cancel(self, session_id: str, **_: Any) -> None:
        session = self._sessions.get(session_id)
        if session and session.turn and not session.turn.cancelling():
            session.turn.cancel()

    async def _open(self, cwd: str, servers: list[Any] | None, resume: str | None) -> Session:
        with self._as_request_errors():
            if not (Path(cwd).is_absolute() and Path(cwd).is_dir()):
                raise UsageError(f"{cwd} is not the absolute path of a directory.")
            app = self._app.derive(folder=Path(cwd), settings={MCP_SERVERS.key: to_mcp_settings(servers or ())})
            session = Session(app, self._editor)
            await session.open(resume)
        self._sessions[session.agent.session] = session
        return session

    def _idle_session(self, session_id: str) -> Session:
        session = self._sessions.get(session_id)
        if session is None:
            raise RequestError(INVALID_PARAMS, f"The session {session_id} is not open.")
        if session.turn and not session.turn.done():
            raise RequestError(INVALID_PARAMS, "The session is in the middle of a turn. Cancel the turn first.")
        return session

    @contextmanager
    def _as_request_errors(self) -> Iterator[None]:
        try:
            yield
        except DeileError as error:
            code = INVALID_PARAMS if isinstance(error, UsageError) else INTERNAL_ERROR
            raise RequestError(code, self._app.redact(str(error))) from None


def _modes(session: Session) -> schema.SessionModeState | None:
    personas = [persona for source in session.app.capabilities(Personas) for persona in source.personas().values()]
    modes = [
        schema.SessionMode(id=persona.name, name=persona.name.capitalize(), description=persona.summary)
        for persona in personas
    ]
    return schema.SessionModeState(current_mode_id=session.agent.persona, available_modes=modes) if modes else None
