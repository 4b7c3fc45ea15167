"""The pipeline's own bare copy of the repository. Nothing else writes to it, so git is safe to run there."""

from __future__ import annotations

import asyncio
import hashlib
import os
import re
import time
from collections import deque
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

from deile.api import App, Forge, Git, GitError, RetryLater, Sandbox, UsageError, find_program, one_line, remove_folder
from deile_plugin_pipeline.remembering import Remembering
from deile_plugin_pipeline.signing import write_commit
from deile_plugin_pipeline.user_git import UserGit

# The user's global git settings must not change what is proven, ask for a key, or leave a process behind.
_CONFIG = {
    "commit.gpgSign": "false",
    "push.gpgSign": "false",
    "push.followTags": "false",
    "push.recurseSubmodules": "no",
    "submodule.recurse": "false",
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
# Clones hold pointers, for the mirror has no LFS objects to give them. `git add` still turns content into a pointer.
_LFS_FILTER = {"clean": "git-lfs clean -- %f", "smudge": "git-lfs smudge --skip -- %f", "required": "true"}
_LFS_FILTER["process"] = "git-lfs filter-process --skip"
_NO_FILTER = {"clean": "", "smudge": "", "process": "", "required": "false"}
_SIGNING_TRUSTED_S = 300  # An agent forgets a passphrase after a while.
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
        self._made = self._has_tags = False
        self._signed_with: tuple[Mapping[str, str], float] = ({}, 0)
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
            if not self._has_tags and ref.startswith("refs/heads/"):
                with suppress(GitError):  # Only some builds need tags, and a partial clone cannot give all of them.
                    await self._remotely("fetch", "--quiet", "--no-tags", "--prune", "URL", "+refs/tags/*:refs/tags/*")
                self._has_tags = True
            self._fetched.append(commit)

    async def user_git(self) -> UserGit:
        """Read afresh, so that what a person has just fixed holds without a restart."""
        return await UserGit.read(self._app, self.forge, self.git.folder)

    @property
    def has_lfs(self) -> bool:
        return bool(find_program("git-lfs", self._app.env.get("PATH")))

    async def commit(self, user: UserGit, tree: str, parents: Sequence[str], message: str) -> str:
        """A commit in the user's name, signed if their git signs. Raises `CannotSign`."""
        return await write_commit(user, await self._app.git().identity(), tree, parents, message)

    async def check_signing(self, user: UserGit) -> None:
        """Raises `CannotSign`, unless a trial with this configuration works or has lately worked."""
        config, when = self._signed_with
        if config != user.config or time.monotonic() - when > _SIGNING_TRUSTED_S:
            await self.commit(user, await self.git("mktree"), [], "A trial of signing\n")
            self._signed_with = user.config, time.monotonic()

    async def draft(self, tree: str, parents: Sequence[str], name: str) -> str:
        """An unsigned commit that clones can check out, and that is never pushed."""
        git = replace(self.git, env={**self.git.env, **await self._app.git().identity()})
        commit = await git("commit-tree", tree, *(word for one in parents for word in ("-p", one)), "-m", "A draft")
        await self.git("update-ref", f"refs/heads/work/{name}", commit)
        return commit

    async def hand_back(self, commit: str, clone: Git, known: str, name: str) -> None:
        """Move a worker's clone from its commit `known` to the commit that replaces it."""
        await self.git("update-ref", f"refs/heads/work/{name}", commit)
        # The sandbox hides the mirror, so the clone cannot fetch from it.
        pack = await self.git.attempt(
            "pack-objects", "--quiet", "--revs", "--stdout", stdin=f"{commit}\n^{known}\n".encode()
        )
        await clone("unpack-objects", "-q", stdin=pack.stdout)
        await clone("reset", "--quiet", "--hard", commit)

    async def upload_lfs(self, objects: Sequence[str], base: str) -> None:
        """From the mirror's LFS store to the forge's, or to the one that the base's .lfsconfig names."""
        options = ["-c", "lfs.storage=lfs", "-c", "lfs.locksverify=false", "-c", "lfs.allowincompletepush=false"]
        url = (await self.forge.remote()).url
        named = await self.git.attempt("config", f"--blob={base}:.lfsconfig", "lfs.url")
        if Path(url).is_absolute():
            url = Path(url).as_uri()
        elif named.ok:
            options += ["-c", f"lfs.url={named.text.strip()}"]
        await self._remotely(*options, "-c", f"remote.forge.url={url}", "lfs", "push", "--object-id", "forge", *objects)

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

    async def combined(self, base: str, head: str, tree: str, name: str, *, signed: bool = True) -> str:
        """A commit with the tree that merging would give. One that is never pushed need not be `signed`."""
        if await self.git.contains(head, base):
            return head
        user = await self.user_git()
        user = user if signed else replace(user, config={})
        commit = await self.commit(user, tree, [base, head], "The change on its base\n")
        await self.git("update-ref", f"refs/heads/combined/{name}", commit)
        return commit

    async def clone(self, folder: Path, commit: str, branch: str) -> Git:
        """A repository that shares no file with the mirror. Use the result only until someone else writes there."""
        await remove_folder(folder)
        folder.parent.mkdir(parents=True, exist_ok=True)
        options = [f"--config={key}={value}" for key, value in (await self._clone_config()).items()]
        options += ["--quiet", "--no-hardlinks", "--no-checkout", "--origin=mirror"]
        async with self._lock:
            await self.git("clone", *options, ".", str(folder))
        git = Git(folder, self.git.env)
        await git("checkout", "--quiet", "--no-track", "-B", branch, commit)
        return git

    async def _clone_config(self) -> dict[str, str]:
        """Signing and filters need the user's keys, so they are off for a worker's own git too. Delivery does both."""
        filters = dict.fromkeys((await self.user_git()).filters, _NO_FILTER)
        if self.has_lfs:
            filters["lfs"] = _LFS_FILTER
        config = {f"filter.{name}.{key}": value for name, keys in filters.items() for key, value in keys.items()}
        return config | {"commit.gpgSign": "false", "tag.gpgSign": "false"}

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
    return configured | {"GIT_CONFIG_COUNT": str(given + len(config)), "GIT_LFS_SKIP_SMUDGE": "1"}
