"""Git as the user has configured it, which the mirror and its clones know nothing of."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from deile.api import App, Forge, Git


@dataclass(frozen=True)
class UserGit:
    git: Git
    """Runs outside the sandbox, in the user's checkout if there is one."""
    checkout: Path | None
    """None if the pipeline runs outside a checkout of its repository. Only the global configuration holds then."""
    config: Mapping[str, str]
    """As `git config --list` spells the keys: in lower case, except for a subsection."""
    objects: Path
    """The mirror's object directory."""

    @classmethod
    async def read(cls, app: App, forge: Forge, mirror: Path) -> UserGit:
        if not forge.hosted or (app.project / ".git").exists():
            config = await _config(app.git())
            urls = [value for key, value in config.items() if re.fullmatch(r"remote\..+\.url", key)]
            if not forge.hosted or _repository_name(forge.key) in map(_repository_name, urls):
                return cls(app.git(), app.project, config, mirror / "objects")
        git = Git(mirror, {**app.env, "GIT_DIR": str(mirror)})
        return cls(git, None, await _config(git), mirror / "objects")

    @property
    def on_mirror(self) -> Git:
        """Git with the user's configuration, keys and programs, that reads and writes the mirror's objects."""
        return replace(self.git, env={**self.git.env, "GIT_OBJECT_DIRECTORY": str(self.objects)})

    @property
    def signs(self) -> bool:
        return self.config.get("commit.gpgsign", "").lower() not in ("", "false", "no", "off", "0")

    @property
    def filters(self) -> set[str]:
        """The names of the clean and smudge filters that are defined."""
        return {found[1] for key in self.config if (found := re.fullmatch(r"filter\.(.+)\.\w+", key))}


async def _config(git: Git) -> dict[str, str]:
    entries = (entry.partition("\n") for entry in (await git("config", "--list", "-z")).split("\0") if entry)
    return {key: value if has_value else "true" for key, has_value, value in entries}


def _repository_name(url: str) -> str:
    """Without its owner, so that a checkout of a fork counts too."""
    return re.split("[/:]", url.rstrip("/"))[-1].removesuffix(".git").lower()
