"""The pipeline's own bare copy of the repository. Nothing else writes to it, so git is safe to run there."""

from __future__ import annotations

import asyncio
import hashlib
import os
import re
import time
from collections import deque
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from deile.api import App, Forge, Git, GitError, RetryLater, Sandbox, UsageError, one_line, remove_folder
from deile_plugin_pipeline.remembering import Remembering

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
_PASSING = re.compile(
    r"error: (429|5\d\d)|connect|resolve host|timed out|hung up|Empty reply|find remote ref|cannot lock", re.I
)


class Refused(GitError):
    """The forge's rules forbid a push. Trying again cannot help."""


class Mirror:
    def __init__(self, app: App, forge: Forge, folder: Path) -> None:
        self.folder = folder
        self.git = Remembering(self.folder / "mirror.git", _configured(app.env, _HOOKLESS))
        self._app, self.forge = app, forge
        self._lock = asyncio.Lock()
        self._made = False
        self._fetched: deque[str] = deque(maxlen=200)

    async def ready(self) -> None:
        async with self._lock:
            if self._made:
                return
            self.git.folder.mkdir(parents=True, exist_ok=True)
            for stale in [*self.git.folder.glob("*.lock"), *self.git.folder.glob("refs/**/*.lock")]:
                stale.unlink(missing_ok=True)  # Left by a crash: the pipeline's lease says that nobody else is here.
            sample = await self.forge.tip(await self.forge.default_branch())
            if not sample:
                raise UsageError("The repository has no commits yet. Push a first one.")
            await self.git("init", "--quiet", "--bare", f"--object-format={'sha1' if len(sample) == 40 else 'sha256'}")
            self._made = True

    async def fetch(self, ref: str, commit: str) -> None:
        """Make sure that a commit which the forge reported under `ref` is here."""
        async with self._lock:
            if commit in self._fetched:
                return
            await self._remotely("fetch", "--quiet", "--no-tags", "--update-shallow", "URL", f"+{ref}:{_kept(ref)}")
            if not await self.git.resolve(f"{commit}^{{commit}}"):
                raise RetryLater(f"{ref} was rewritten while it was being read.")
            self._fetched.append(commit)

    async def collect(self, clone: Path, name: str) -> str:
        """Fetch a worker's commits. Fetching is the one thing that git promises is safe on an untrusted repository."""
        ref = f"refs/heads/work/{name}"
        async with self._lock:
            await self.git("-c", "fetch.fsckObjects=true", "fetch", "--quiet", "--no-tags", str(clone), f"+HEAD:{ref}")
        commit = await self.git("rev-parse", ref)
        if not (self.git.folder / "shallow").exists():  # A shallow one's clones get only what a ref still reaches.
            self._fetched.append(commit)
        return commit

    async def remote_tip(self, ref: str) -> str | None:
        return (await self.remote_refs(ref)).get(ref)

    async def remote_refs(self, pattern: str) -> dict[str, str]:
        listed = (line.split("\t") for line in (await self._remotely("ls-remote", "URL", pattern)).splitlines())
        return {name: commit for commit, name in listed}

    async def push(self, commit: str | None, ref: str, *, replacing: str | None) -> bool:
        """Set a ref, or delete it. False if it is no longer at `replacing`: nobody's commits are ever overwritten."""
        guard = f"--force-with-lease={ref}:{replacing or ''}"
        try:
            await self._remotely("push", "--quiet", "--no-verify", guard, "URL", f"{commit or ''}:{ref}")
        except (GitError, RetryLater) as error:
            if (tip := await self.remote_tip(ref)) == replacing != commit:
                if "[remote rejected]" in str(error) and "cannot lock" not in str(error):
                    raise Refused(one_line(str(error), 600)) from error
                raise
            return tip == commit
        return True

    async def note(self, text: str) -> str:
        """A commit that holds nothing but a line of text and the time."""
        who = {f"GIT_{role}_{part}": "DEILE" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}
        git = replace(self.git, env={**self.git.env, **who, "GIT_COMMITTER_DATE": f"{time.time():.0f} +0000"})
        return await git("commit-tree", await git("mktree"), "-m", text)

    async def combined(self, base: str, head: str, tree: str, name: str) -> str:
        """A commit with the tree that merging would give."""
        if await self.git.contains(head, base):
            return head
        git = replace(self.git, env={**self.git.env, **await self._app.git().identity()})
        commit = await git("commit-tree", tree, "-p", base, "-p", head, "-m", "The change on its base")
        await self.git("update-ref", f"refs/heads/combined/{name}", commit)
        return commit

    async def clone(self, folder: Path, commit: str, branch: str) -> Git:
        """A repository that shares no file with the mirror. Use the result only until someone else writes there."""
        await remove_folder(folder)
        folder.parent.mkdir(parents=True, exist_ok=True)
        async with self._lock:
            await self.git("clone", "--quiet", "--no-hardlinks", "--no-checkout", "--origin=mirror", ".", str(folder))
        git = Git(folder, self.git.env)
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
            await remove_folder(folder)

    async def forget(self, name: str, *refs: str) -> None:
        """Remove an item's folder, and what was fetched for it."""
        names = {f"refs/heads/work/{name}", f"refs/heads/combined/{name}", *map(_kept, refs)}
        async with self._lock:
            await self.git("update-ref", "--stdin", stdin="".join(f"delete {name}\n" for name in names).encode())
        await remove_folder(self.folder / name)

    async def pack(self) -> None:
        """Only while no item is in progress."""
        if self._made:
            self._fetched.clear()
            self.git.answers.clear()
            await self.git.attempt("gc", "--auto", "--quiet")

    async def _remotely(self, *arguments: str) -> str:
        remote = await self.forge.remote()
        git = replace(self.git, env=_configured({**self._app.env, **remote.variables}, _HOOKLESS))
        try:
            return await git(*(remote.url if word == "URL" else word for word in arguments))
        except GitError as error:
            if self.forge.hosted and _PASSING.search(str(error)):
                raise RetryLater(one_line(str(error), 400)) from error
            raise


def _kept(ref: str) -> str:
    space = "heads/forge" if not ref.startswith("refs/deile/") else "seen"
    return f"refs/{space}/{hashlib.sha256(os.fsencode(ref)).hexdigest()[:16]}"


def _configured(env: Mapping[str, str], config: Mapping[str, str]) -> dict[str, str]:
    configured, given = dict(env), int(env.get("GIT_CONFIG_COUNT") or 0)
    for index, (key, value) in enumerate(config.items(), given):
        configured |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return configured | {"GIT_CONFIG_COUNT": str(given + len(config))}
