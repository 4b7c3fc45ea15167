"""Git with the user's own configuration: signing, filters and hooks. The mirror and its clones do not have it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from deile.api import Forge, Git
from deile.internal import Project


@dataclass(frozen=True)
class UserGit:
    git: Git
    """Runs outside the sandbox, in the user's checkout if there is one."""
    checkout: Path | None
    """None if the pipeline runs outside a checkout of its repository. Only the global configuration applies then."""
    config: Mapping[str, str]
    """The keys are spelt as by `git config --list`: in lower case, except for a subsection."""
    mirror_objects: Path

    @classmethod
    async def read(cls, project: Project, forge: Forge, mirror: Path) -> UserGit:
        if not forge.hosted or (project.root / ".git").exists():
            config = await _read_config(project.git())
            remote_urls = [value for key, value in config.items() if re.fullmatch(r"remote\..+\.url", key)]
            if not forge.hosted or _repository_name(forge.key) in map(_repository_name, remote_urls):
                return cls(project.git(), project.root, config, mirror / "objects")
        git = Git(mirror, {**project.env, "GIT_DIR": str(mirror)})
        return cls(git, None, await _read_config(git), mirror / "objects")

    @property
    def on_mirror(self) -> Git:
        """Git that uses the user's configuration, keys and programs, but reads and writes the mirror's objects."""
        return replace(self.git, env={**self.git.env, "GIT_OBJECT_DIRECTORY": str(self.mirror_objects)})

    @property
    def signs(self) -> bool:
        return self.config.get("commit.gpgsign", "").lower() not in ("", "false", "no", "off", "0")

    @property
    def filters(self) -> set[str]:
        """The names of the clean and smudge filters that are defined."""
        matches = (re.fullmatch(r"filter\.(.+)\.\w+", key) for key in self.config)
        return {match[1] for match in matches if match}


async def _read_config(git: Git) -> dict[str, str]:
    entries = (entry.partition("\n") for entry in (await git("config", "--list", "-z")).split("\0") if entry)
    return {key: value if has_value else "true" for key, has_value, value in entries}


def _repository_name(url: str) -> str:
    """The name without its owner, so that a checkout of a fork matches too."""
    return re.split("[/:]", url.rstrip("/"))[-1].removesuffix(".git").lower()
