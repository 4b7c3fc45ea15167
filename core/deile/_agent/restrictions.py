"""The deny and ask rules in force: those in the settings, and those that plugins read from other programs' files."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from deile._agent.rules import Rule
from deile._contracts.capabilities import Capability
from deile._settings import declared
from deile._system.files import read_text

if TYPE_CHECKING:
    from deile._app.app import App


@dataclass(frozen=True)
class Restrictions:
    deny: tuple[Rule, ...] = ()
    ask: tuple[Rule, ...] = ()
    files: frozenset[Path] = frozenset()
    """The real paths of other programs' files that hold some of these rules. Writing to one always needs approval."""

    def __or__(self, other: Restrictions) -> Restrictions:
        deny = tuple(dict.fromkeys(self.deny + other.deny))
        ask = tuple(dict.fromkeys(self.ask + other.ask))
        return Restrictions(deny, ask, self.files | other.files)


class RuleSource(Capability, ABC):
    """Reads rules from another program's files. It can only restrict, so it needs no trust in the project."""

    @abstractmethod
    def project_files(self) -> Sequence[str]:
        """Relative paths, which are looked for in each directory from the project's root down to the user's."""

    @abstractmethod
    def user_files(self) -> Sequence[Path]: ...

    @abstractmethod
    def parse(self, text: str, file: Path) -> Restrictions:
        """The rules in the text of one of those files. Raises `UsageError` if it cannot be understood."""


def restrictions(app: App) -> Restrictions:
    """Every deny and ask rule for this project. The files are read again on each call."""
    found = Restrictions(
        deny=tuple(map(Rule.parse, app.settings[declared.DENY])),
        ask=tuple(map(Rule.parse, app.settings[declared.ASK])),
    )
    directories = [path for path in (*reversed(app.folder.parents), app.folder) if path.is_relative_to(app.project)]
    for source in app.capabilities(RuleSource):
        project_files = [directory / name for directory in directories for name in source.project_files()]
        for file in dict.fromkeys([*source.user_files(), *project_files]):
            parsed = source.parse(read_text(file, errors="replace"), file)
            if parsed.deny or parsed.ask:
                found |= Restrictions(parsed.deny, parsed.ask, frozenset([file.resolve()]))
    return found
