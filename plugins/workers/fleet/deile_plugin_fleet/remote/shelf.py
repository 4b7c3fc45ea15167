"""The commits that a server has been sent, one bare repository for each project, and fresh clones made from them."""

import asyncio
import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from deile.api import App, Git, remove_folder
from deile_plugin_fleet.remote.code import REF
from deile_plugin_fleet.remote.wire import Code, Offer

_KEPT = 200


@dataclass
class Shelf:
    app: App
    root: Path
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def known(self, offer: Offer) -> list[str]:
        if not (git := self._git(offer.repo)).folder.exists():
            return []
        found = await git("cat-file", "--batch-check", stdin="".join(f"{name}\n" for name in offer.commits).encode())
        return [line.split()[0] for line in found.splitlines() if line.split()[1] == "commit"]

    async def put(self, repo: str, snapshot: str, bundle: Path) -> None:
        git = self._git(repo)
        async with self._lock:
            git.folder.mkdir(parents=True, exist_ok=True)
            await git("init", "--quiet", "--bare", _format(snapshot))
            await git("fetch", "--quiet", "--no-tags", str(bundle), f"+{REF}:refs/sent/{snapshot}")
            listed = await git("for-each-ref", "--sort=-committerdate", "--format=delete %(refname)", "refs/sent")
            if old := listed.splitlines()[_KEPT:]:
                await git("update-ref", "--stdin", stdin="".join(f"{line}\n" for line in old).encode())

    async def check_out(self, code: Code, folder: Path) -> str:
        """Into a folder that nobody has written to. Returns its HEAD."""
        git = await empty(self.app, folder, _format(code.snapshot))
        await git("fetch", "--quiet", "--no-tags", str(self._git(code.repo).folder), f"refs/sent/{code.snapshot}:{REF}")
        await git("checkout", "--quiet", "-B", code.branch, f"{REF}^")
        await git("read-tree", "-u", "--reset", REF)
        await git("config", "--", "user.name", code.name)
        await git("config", "--", "user.email", code.email)
        (folder / ".git" / "info").mkdir(exist_ok=True)
        (folder / ".git" / "info" / "exclude").write_text("".join(f"{line}\n" for line in code.litter), "utf-8")
        return await git("rev-parse", "HEAD")

    def _git(self, repo: str) -> Git:
        return self.app.git(self.root / f"{hashlib.sha256(repo.lower().encode()).hexdigest()[:16]}.git")


async def empty(app: App, folder: Path, *options: str) -> Git:
    await remove_folder(folder)
    folder.mkdir(parents=True)
    await (git := app.git(folder))("init", "--quiet", *options)
    return git


def _format(commit: str) -> str:
    return f"--object-format={'sha1' if len(commit) == 40 else 'sha256'}"
