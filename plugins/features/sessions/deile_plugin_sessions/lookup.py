"""Listing sessions with their names, and finding one by what the user typed."""

from dataclasses import dataclass
from pathlib import Path

from deile.api import UsageError
from deile.internal import Project, Runtime, SessionSummary, first_line
from deile_plugin_sessions.records import SessionHeld, SessionNamed
from deile_support.sessions import Sessions


@dataclass(frozen=True)
class SessionInfo:
    summary: SessionSummary
    name: str
    held: bool

    @property
    def id(self) -> str:
        return self.summary.id

    @property
    def title(self) -> str:
        return self.name or first_line(self.summary.opening, 46)

    def is_listed_in(self, project_root: Path) -> bool:
        """Whether the session appears in this project's list.

        An empty session is not listed. One that was stored without a directory is listed in every project.
        """
        directory = self.summary.folder
        return self.summary.messages > 0 and (directory is None or directory.is_relative_to(project_root))

    def as_data(self) -> dict[str, object]:
        return {**vars(self.summary), "name": self.name, "held": self.held}


async def all_sessions(runtime: Runtime, *, include_workers: bool = False) -> list[SessionInfo]:
    """The sessions of all projects, latest first."""
    names = {entry.session: entry.record.name for entry in await runtime.ledger.read(SessionNamed)}
    holds = {entry.session: entry.record.held for entry in await runtime.ledger.read(SessionHeld)}
    summaries = await Sessions(runtime).summaries(workers=include_workers)
    return [SessionInfo(summary, names.get(summary.id, ""), holds.get(summary.id, False)) for summary in summaries]


async def project_sessions(project: Project) -> list[SessionInfo]:
    return [session for session in await all_sessions(project.runtime) if session.is_listed_in(project.root)]


async def find_session(runtime: Runtime, text: str) -> SessionInfo:
    """Find a session by its name, its id, or the start of its id."""
    sessions = await all_sessions(runtime, include_workers=True)
    wanted = text.strip().casefold()
    matches = [session for session in sessions if wanted in (session.id, session.name.casefold())]
    if not matches:
        matches = [session for session in sessions if session.id.startswith(wanted)]
    if not wanted or not matches:
        raise UsageError(f"There is no session '{text}'. See `deile sessions list --all`.")
    if len(matches) > 1:
        ids = ", ".join(session.id for session in matches[:8])
        raise UsageError(f"'{text}' matches several sessions. Give one of these ids: {ids}.")
    return matches[0]
