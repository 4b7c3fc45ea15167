"""The session that the user is in."""

from __future__ import annotations

from contextlib import AsyncExitStack

from deile._agent.agent import Agent
from deile._agent.session import Session, Steered, write_lease
from deile._agent.sessions import Sessions
from deile._app.app import App
from deile._contracts.errors import UsageError
from deile._contracts.events import Listener
from deile._models.models import Models


async def asked_for(app: App) -> str | None:
    """The session that `--resume` or `--continue` names."""
    if resume := app._flags.get("resume"):
        return str(resume)
    if not app._flags.get("continue"):
        return None
    if last := await _latest(app):
        return last
    raise UsageError(f"There is no session to continue in {app.folder}. Leave out --continue to start one.")


async def _latest(app: App) -> str | None:
    return next((summary.id for summary in await Sessions(app).summaries() if summary.folder == app.folder), None)


class Foreground:
    """`Foreground.of(app)`. In a REPL it is the open session; for a command run alone, this folder's last one."""

    def __init__(self, app: App) -> None:
        self.live = False
        """Whether a REPL has taken it."""
        self.agent: Agent | None = None
        """None until a session is open."""
        self._app, self._listener = app, app.out.listener()
        self._session: str | None = None
        self._early = Steered()
        """Choices made before the first message. A session stored for them alone would be what --continue finds."""
        self._exits = AsyncExitStack()
        app.runtime.cleanup.push_async_callback(self._close)

    @classmethod
    def of(cls, app: App) -> Foreground:
        if cls not in app.runtime.singletons:
            app.runtime.singletons[cls] = cls(app)
        foreground: Foreground = app.runtime.singletons[cls]
        return foreground

    async def take(self, listener: Listener) -> None:
        """Keep it for many turns, starting from a session that was switched to or named by a flag, or from none."""
        self._listener, self.live = listener, True
        await self.switch(self._session or await asked_for(self._app))

    async def session(self) -> str | None:
        """Its id. None if nothing has been said yet."""
        if self.live or self._session:
            return self._session
        return await asked_for(self._app) or await _latest(self._app)

    async def required(self) -> str:
        if session := await self.session():
            return session
        raise UsageError("There is no conversation here yet. Start one, or pass --resume ID.")

    async def open(self) -> Agent:
        """The agent, following the settings as they are now. It needs a model."""
        if self.agent is None:
            if self._session is None and self._early != Steered():
                self._session = await Sessions(self._app).create(self._app.folder)
                await Session(self._app, self._session, None).steer(self._early)
            agent = Agent(self._app, self._listener, resume=await self.session())
            self.agent = await self._exits.enter_async_context(agent)
            self._session = agent.session
        await self.agent._follow_settings()
        return self.agent

    async def switch(self, session: str | None) -> None:
        """Leave this session for another, or for a new one. If the other cannot be opened, nothing changes."""
        if self.agent and session == self._session:
            return
        exits, agent = AsyncExitStack(), None
        if session and self.live and await self._can_route(session):
            agent = await exits.enter_async_context(Agent(self._app, self._listener, resume=session))
        elif session:
            await Session(self._app, session, None).load()
        await self._close()
        self._exits, self.agent, self._session, self._early = exits, agent, session, Steered()

    async def _can_route(self, session: str) -> bool:
        """A session can be read, renamed and exported without a key."""
        try:
            return bool(Models(self._app).route((await Session(self._app, session, None).steering()).model))
        except UsageError:
            return False

    async def _steering(self) -> Steered:
        session = await self.session()
        return await Session(self._app, session, None).steering() if session else self._early

    async def _steer(self, **choices: str | None) -> None:
        if self.live and self._session is None:
            self._early = self._early.model_copy(update=choices)
            return
        self._session = await self.session() or await Sessions(self._app).create(self._app.folder)
        async with AsyncExitStack() as exits:
            if not self.agent:
                exits.enter_context(write_lease(self._app, self._session))
            await Session(self._app, self._session, None).steer((await self._steering()).model_copy(update=choices))

    async def _close(self) -> None:
        await self._exits.aclose()
