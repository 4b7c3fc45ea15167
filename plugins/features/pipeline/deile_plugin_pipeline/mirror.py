"""The pipeline's own bare copy of the repository. Nothing else writes to it, so git is safe to run there."""

from __future__ import annotations

import asyncio
import hashlib
import os
import shutil
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

from deile.api import App, DeileError, Forge, Git, Sandbox

# The user's global git settings must not change what is proven, ask for a key, or leave a process behind.
_CONFIG = {
    "commit.gpgSign": "false",
    "push.gpgSign": "false",
    "core.autocrlf": "false",
    "core.fsmonitor": "false",
    "core.quotePath": "false",
    "color.ui": "false",
    "diff.noprefix": "false",
    "diff.mnemonicPrefix": "false",
    "log.showSignature": "false",
    "gc.autoDetach": "false",
    "maintenance.auto": "false",
    "safe.bareRepository": "all",
}
# With a relative core.hooksPath, checking a change out would run the change's own hooks, outside the sandbox.
_HOOKLESS = {**_CONFIG, "core.hooksPath": os.devnull}


class Mirror:
    def __init__(self, app: App, forge: Forge) -> None:
        self.folder = app.home / "pipeline" / hashlib.sha256(forge.key.encode()).hexdigest()[:16]
        self.git = Git(self.folder / "mirror.git", _configured(app.env, _HOOKLESS))
        self._app, self._forge = app, forge
        self._lock = asyncio.Lock()
        self._fetched: set[str] = set()

    async def fetch(self, branch: str, commit: str) -> None:
        """Make sure that a commit which the forge reported on `branch` is here."""
        async with self._lock:
            if commit in self._fetched:
                return
            if not self._fetched:
                await self._create(commit)
            git, url = await self._credentialed()
            await git("fetch", "--quiet", "--no-tags", "--update-shallow", url, f"+refs/heads/{branch}:{_ref(branch)}")
            if not await self.git.resolve(f"{commit}^{{commit}}"):
                raise DeileError(f"Branch {branch} was rewritten while it was being read. Try again.")
            self._fetched.add(commit)

    async def collect(self, clone: Path, number: int) -> str:
        """Fetch a worker's commits. Fetching is the one thing that git promises is safe on an untrusted repository."""
        name = f"refs/heads/work/{number}"
        async with self._lock:
            await self.git("-c", "fetch.fsckObjects=true", "fetch", "--quiet", "--no-tags", str(clone), f"+HEAD:{name}")
        return await self.git("rev-parse", name)

    async def push(self, commit: str, branch: str, *, replacing: str | None) -> bool:
        """False if the branch is no longer at `replacing`: someone else's commits are never overwritten."""
        git, url = await self._credentialed()
        guard = f"--force-with-lease=refs/heads/{branch}:{replacing or ''}"
        if await self._forge.tip(branch) not in (commit, replacing):
            return False
        await git("push", "--quiet", "--no-verify", guard, url, f"{commit}:refs/heads/{branch}")
        return True

    async def combined(self, base: str, head: str, tree: str, number: int) -> str:
        """A commit with the tree that merging would give."""
        if await self.git.contains(head, base):
            return head
        git = replace(self.git, env={**self.git.env, **await self._app.git().identity()})
        commit = await git("commit-tree", tree, "-p", base, "-p", head, "-m", "The change on its base")
        await self.git("update-ref", f"refs/heads/combined/{number}", commit)
        return commit

    async def clone(self, folder: Path, commit: str, branch: str) -> Git:
        """A repository that shares no file with the mirror. Use the result only until someone else writes there."""
        await remove(folder)
        folder.parent.mkdir(parents=True, exist_ok=True)
        async with self._lock:
            await self.git("clone", "--quiet", "--no-hardlinks", "--no-checkout", "--origin=mirror", ".", str(folder))
        git = replace(self.git, folder=folder)
        await git("checkout", "--quiet", "--no-track", "-B", branch, commit)
        return git

    def confined(self, clone: Path, sandbox: Sandbox) -> Git:
        """Git for a clone that a worker has written to."""
        return Git(clone, _configured(self._app.env, _CONFIG), sandbox)

    @asynccontextmanager
    async def checkout(self, folder: Path, commit: str, branch: str) -> AsyncIterator[Git]:
        """A clone that is thrown away afterwards."""
        try:
            yield await self.clone(folder, commit, branch)
        finally:
            await remove(folder)

    async def forget(self, number: int, branch: str) -> None:
        names = (f"refs/heads/work/{number}", f"refs/heads/combined/{number}", _ref(branch))
        async with self._lock:
            await self.git("update-ref", "--stdin", stdin="".join(f"delete {name}\n" for name in names).encode())
        await remove(self.folder / str(number))

    async def _create(self, sample: str) -> None:
        self.git.folder.mkdir(parents=True, exist_ok=True)
        for stale in [*self.git.folder.glob("*.lock"), *self.git.folder.glob("refs/**/*.lock")]:
            stale.unlink()  # Left by a crash: the pipeline's lease says that nobody else is here.
        await self.git("init", "--quiet", "--bare", f"--object-format={'sha1' if len(sample) == 40 else 'sha256'}")

    async def _credentialed(self) -> tuple[Git, str]:
        remote = await self._forge.remote()
        return replace(self.git, env=_configured({**self._app.env, **remote.variables}, _HOOKLESS)), remote.url


def _ref(branch: str) -> str:
    return f"refs/heads/forge/{hashlib.sha256(os.fsencode(branch)).hexdigest()[:16]}"


def _configured(env: Mapping[str, str], config: Mapping[str, str]) -> dict[str, str]:
    configured, given = dict(env), int(env.get("GIT_CONFIG_COUNT") or 0)
    for index, (key, value) in enumerate(config.items(), given):
        configured |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return configured | {"GIT_CONFIG_COUNT": str(given + len(config))}


async def remove(folder: Path) -> None:
    def wipe() -> None:
        shutil.rmtree(folder, ignore_errors=True)
        if folder.exists():  # Some build tools leave folders that cannot be written.
            for place, names, _ in os.walk(folder):
                for inner in (Path(place, name) for name in names):
                    with suppress(OSError):
                        if not inner.is_symlink():
                            inner.chmod(0o700)
            shutil.rmtree(folder)

    await asyncio.to_thread(wipe)
