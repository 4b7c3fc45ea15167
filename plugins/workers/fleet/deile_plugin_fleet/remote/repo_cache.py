"""A server's cache of the commits that callers have sent: one bare repository for each project."""

import asyncio
import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from deile.api import Git
from deile.internal import remove_directory
from deile_plugin_fleet.remote.bundles import SNAPSHOT_REF
from deile_plugin_fleet.remote.wire import Code, Offer

_MAX_SNAPSHOTS = 200


@dataclass
class RepoCache:
    git_in: Callable[[Path], Git]
    root: Path
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def known_commits(self, offer: Offer) -> list[str]:
        """Those of the offered commits that the cache already has."""
        git = self._git(offer.repo)
        if not git.folder.exists():
            return []
        found = await git("cat-file", "--batch-check", stdin="".join(f"{name}\n" for name in offer.commits).encode())
        return [line.split()[0] for line in found.splitlines() if line.split()[1] == "commit"]

    async def put(self, repo: str, snapshot: str, bundle: Path) -> None:
        """Add a bundle's snapshot to the cache, and drop the oldest snapshots."""
        git = self._git(repo)
        async with self._lock:
            git.folder.mkdir(parents=True, exist_ok=True)
            await git("init", "--quiet", "--bare", _object_format(snapshot))
            await git("fetch", "--quiet", "--no-tags", str(bundle), f"+{SNAPSHOT_REF}:refs/sent/{snapshot}")
            listed = await git("for-each-ref", "--sort=-committerdate", "--format=delete %(refname)", "refs/sent")
            if old := listed.splitlines()[_MAX_SNAPSHOTS:]:
                await git("update-ref", "--stdin", stdin="".join(f"{line}\n" for line in old).encode())

    async def check_out(self, code: Code, directory: Path) -> str:
        """Replace `directory` with a fresh clone of the snapshot. Return the id of its HEAD."""
        git = self.git_in(directory)
        await init_empty_repository(git, _object_format(code.snapshot))
        await git(
            "fetch",
            "--quiet",
            "--no-tags",
            str(self._git(code.repo).folder),
            f"refs/sent/{code.snapshot}:{SNAPSHOT_REF}",
        )
        await git("checkout", "--quiet", "-B", code.branch, f"{SNAPSHOT_REF}^")
        await git("read-tree", "-u", "--reset", SNAPSHOT_REF)
        await git("config", "--", "user.name", code.name)
        await git("config", "--", "user.email", code.email)
        (directory / ".git" / "info").mkdir(exist_ok=True)
        (directory / ".git" / "info" / "exclude").write_text("".join(f"{line}\n" for line in code.litter), "utf-8")
        return await git("rev-parse", "HEAD")

    def _git(self, repo: str) -> Git:
        return self.git_in(self.root / f"{hashlib.sha256(repo.lower().encode()).hexdigest()[:16]}.git")


async def init_empty_repository(git: Git, *options: str) -> None:
    """Replace git's directory with an empty repository."""
    await remove_directory(git.folder)
    git.folder.mkdir(parents=True)
    await git("init", "--quiet", *options)


def _object_format(commit: str) -> str:
    return f"--object-format={'sha1' if len(commit) == 40 else 'sha256'}"
