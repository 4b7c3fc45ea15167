"""The pipeline's own bare copy of the repository. Workers never write to it, so git can run there unconfined."""

from __future__ import annotations

import asyncio
import hashlib
import os
import re
import time
import uuid
import zlib
from collections import deque
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from deile.api import App, Forge, Git, RetryLater, UsageError
from deile.internal import GitError, Sandbox, find_program, one_line, temporary_directory, write_atomically
from deile_plugin_pipeline.cached_git import CachedGit
from deile_plugin_pipeline.signing import parent_options, write_commit
from deile_plugin_pipeline.user_git import UserGit
from deile_support.checkouts import Checkouts, CloneRequest
from deile_support.git_config import git_config_variables

# The user's global git settings must not change what is proven, prompt for a key, or leave a process running.
_CONFIG = {
    "commit.gpgSign": "false",
    "push.gpgSign": "false",
    "push.followTags": "false",
    "push.recurseSubmodules": "no",
    "submodule.recurse": "false",
    "core.autocrlf": "false",
    "core.fsmonitor": "false",
    "core.fsync": "committed",  # The ledger names commits, so they must survive a power cut too.
    "core.quotePath": "false",
    "color.ui": "false",
    "diff.noprefix": "false",
    "diff.mnemonicPrefix": "false",
    "log.showSignature": "false",
    "gc.autoDetach": "false",
    "maintenance.auto": "false",
    "safe.bareRepository": "all",
}
# With a relative core.hooksPath, checking out a change would run that change's own hooks, outside the sandbox.
_CONFIG_WITHOUT_HOOKS = {**_CONFIG, "core.hooksPath": os.devnull}
# Clones hold LFS pointers, because the mirror has no LFS objects. `git add` still turns new content into a pointer.
_LFS_FILTER = {
    "clean": "git-lfs clean -- %f",
    "smudge": "git-lfs smudge --skip -- %f",
    "required": "true",
    "process": "git-lfs filter-process --skip",
}
_DISABLED_FILTER = {"clean": "", "smudge": "", "process": "", "required": "false"}
_SIGNING_CHECK_VALID_S = 300  # gpg-agent and ssh-agent forget a passphrase after a while.
_TRANSIENT_GIT_ERROR = re.compile(
    r"error: (429|5\d\d)|connect|resolve host|timed out|hung up|Empty reply|find remote ref|cannot lock", re.IGNORECASE
)
_FORGE_URL = "URL"
"""A placeholder in the arguments of `Mirror._remote_git`."""


class PushRefused(GitError):
    """The forge's rules forbid the push, so retrying cannot help."""


class Mirror:
    """A `slug` is an `ItemRef.slug`. It names the item's directory and its temporary refs."""

    def __init__(self, app: App, forge: Forge, directory: Path) -> None:
        self.directory = directory
        self.forge = forge
        self.git = CachedGit(directory / "mirror.git", _env_with_config(app.env, _CONFIG_WITHOUT_HOOKS))
        self._app = app  # Not its project, which the daemon replaces when it reloads the settings.
        self._lock = asyncio.Lock()
        self.checkouts = Checkouts(app, self._lock)
        self._is_initialised = False
        self._object_format = ""
        self._has_tags = False
        self._accounts_identity: tuple[str, str] | None = None
        self._signing_checked_config: Mapping[str, str] = {}
        self._signing_checked_at = 0.0
        self._user_git: UserGit | None = None
        self._bookkeeping_author = ""
        self._clone_identity: dict[str, str] = {}
        self._clone_identity_config: Mapping[str, str] | None = None
        self._recently_fetched: deque[str] = deque(maxlen=200)

    async def initialise(self) -> None:
        """Create the mirror if it does not exist."""
        async with self._lock:
            if self._is_initialised:
                return
            self.git.folder.mkdir(parents=True, exist_ok=True)
            for pattern in ("*.lock", "refs/**/*.lock", "*.draft"):
                for stale in self.git.folder.glob(pattern):
                    stale.unlink(missing_ok=True)  # Left by a crash: we hold the lease, so no other process is here.
            if not (await self.git.attempt("--git-dir=.", "rev-parse", "--git-dir")).ok:
                await self._create()
            self._is_initialised = True

    async def _create(self) -> None:
        any_commit = await self.forge.tip(await self.forge.default_branch())
        if not any_commit:
            raise UsageError("The repository has no commits yet. Push a first one.")
        object_format = "sha1" if len(any_commit) == 40 else "sha256"
        await self.git("init", "--quiet", "--bare", f"--object-format={object_format}")

    async def fetch(self, ref: str, commit: str) -> None:
        """Make sure that the mirror has `commit`, which the forge reported as the tip of `ref`."""
        async with self._lock:
            if commit in self._recently_fetched:
                return
            refspec = f"+{ref}:{_local_ref(ref)}"
            await self._remote_git("fetch", "--quiet", "--no-tags", "--update-shallow", _FORGE_URL, refspec)
            if not await self.git.resolve(f"{commit}^{{commit}}"):
                raise RetryLater(f"{ref} was rewritten while it was being fetched.")
            if not self._has_tags and ref.startswith("refs/heads/"):
                all_tags = "+refs/tags/*:refs/tags/*"
                with suppress(GitError):  # Only some builds need tags, and a partial clone cannot supply all of them.
                    await self._remote_git("fetch", "--quiet", "--no-tags", "--prune", _FORGE_URL, all_tags)
                self._has_tags = True
            self._recently_fetched.append(commit)

    async def user_git(self) -> UserGit:
        """The user's git configuration."""
        self._user_git = self._user_git or await UserGit.read(self._app.active_project, self.forge, self.git.folder)
        return self._user_git

    def forget_user_git(self) -> None:
        """Call it before each step, so that a fix to the configuration needs no restart."""
        self._user_git = None

    @property
    def has_lfs(self) -> bool:
        return bool(find_program("git-lfs", self._app.env.get("PATH")))

    async def identity(self) -> dict[str, str]:
        """The variables for the author and committer: the user's, or else those of the forge's account."""
        git = self._app.git()
        if self.forge.hosted and not await git("config", "--default", "", "user.email"):
            self._accounts_identity = self._accounts_identity or await self.forge.commit_author()
            if self._accounts_identity:
                name, email = self._accounts_identity
                git = replace(git, env=_env_with_config(git.env, {"user.name": name, "user.email": email}))
        return await git.identity()

    async def commit(self, user: UserGit, tree: str, parents: Sequence[str], message: str) -> str:
        """Make a commit in the user's name, signed if their git signs. Raises `CannotSign`."""
        return await write_commit(user, await self.identity(), tree, parents, message)

    async def check_signing(self, user: UserGit) -> None:
        """Sign a test commit, unless that worked recently with the same configuration. Raises `CannotSign`."""
        is_recent = time.monotonic() - self._signing_checked_at <= _SIGNING_CHECK_VALID_S
        if is_recent and self._signing_checked_config == user.config:
            return
        await self.commit(user, await self.empty_tree(), [], "A test of signing\n")
        self._signing_checked_config = user.config
        self._signing_checked_at = time.monotonic()

    async def draft_commit(self, tree: str, parents: Sequence[str], slug: str) -> str:
        """Make an unsigned commit that clones can check out. It is never pushed."""
        git = replace(self.git, env={**self.git.env, **await self.identity()})
        commit = await git("commit-tree", tree, *parent_options(parents), "-m", "A draft")
        await self.git("update-ref", _work_ref(slug), commit)
        return commit

    async def reset_clone(self, clone: Git, old_commit: str, new_commit: str, slug: str) -> None:
        """Move a worker's clone from its own commit to the commit in the mirror that replaces it."""
        await self.git("update-ref", _work_ref(slug), new_commit)
        # The sandbox hides the mirror, so the clone cannot fetch from it. The objects go through standard input.
        revisions = f"{new_commit}\n^{old_commit}\n".encode()
        pack = await self.git.attempt("pack-objects", "--quiet", "--revs", "--stdout", stdin=revisions)
        await clone("unpack-objects", "-q", stdin=pack.stdout)
        await clone("reset", "--quiet", "--hard", new_commit)

    async def upload_lfs(self, object_ids: Sequence[str], base: str) -> None:
        """Upload from the mirror's LFS store to the forge's, or to the store that the base's .lfsconfig names."""
        options = ["-c", "lfs.storage=lfs", "-c", "lfs.locksverify=false", "-c", "lfs.allowincompletepush=false"]
        url = (await self.forge.remote()).url
        configured_url = await self.git.attempt("config", f"--blob={base}:.lfsconfig", "lfs.url")
        if Path(url).is_absolute():
            url = Path(url).as_uri()
        elif configured_url.ok:
            options += ["-c", f"lfs.url={configured_url.text.strip()}"]
        options += ["-c", f"remote.forge.url={url}"]
        await self._remote_git(*options, "lfs", "push", "--object-id", "forge", *object_ids)

    async def fetch_from_clone(self, clone: Path, slug: str) -> str:
        """Fetch a worker's HEAD. Git promises that fetching, unlike other commands, is safe on an untrusted clone."""
        ref = _work_ref(slug)
        async with self._lock:
            await self.git("-c", "fetch.fsckObjects=true", "fetch", "--quiet", "--no-tags", str(clone), f"+HEAD:{ref}")
        commit = await self.git("rev-parse", ref)
        # Clones of a shallow mirror get only the commits that a ref reaches, so there it must be fetched again later.
        if not (self.git.folder / "shallow").exists():
            self._recently_fetched.append(commit)
        return commit

    async def remote_tip(self, ref: str) -> str | None:
        return (await self.remote_refs(ref)).get(ref)

    async def remote_refs(self, pattern: str) -> dict[str, str]:
        """The forge's refs that match, each with its commit."""
        self.git.folder.mkdir(parents=True, exist_ok=True)
        lines = (await self._remote_git("ls-remote", _FORGE_URL, pattern)).splitlines()
        return {ref: commit for commit, ref in (line.split("\t") for line in lines)}

    async def read_remote_file(self, branch: str, path: str) -> str | None:
        """A file on the forge, or None if there is none. Neither the history nor any other file is fetched."""
        self.git.folder.mkdir(parents=True, exist_ok=True)
        options = ["--quiet", "--bare", "--template=", "--no-tags", "--depth=1", "--filter=blob:none"]
        with temporary_directory() as clone:
            await self._remote_git("clone", *options, f"--branch={branch}", _FORGE_URL, str(clone))
            if not await self._remote_git("-C", str(clone), "ls-tree", "HEAD", "--", path):
                return None
            return await self._remote_git("-C", str(clone), "cat-file", "blob", f"HEAD:{path}")

    async def push(self, commit: str | None, ref: str, *, replacing: str | None) -> bool:
        """Set a ref on the forge, or delete it if `commit` is None.

        Returns False if the ref is no longer at `replacing`. Other people's commits are never overwritten.
        """
        lease = f"--force-with-lease={ref}:{replacing or ''}"
        durable = [] if self.forge.hosted else ["--receive-pack=git -c core.fsync=committed receive-pack"]
        try:
            await self._remote_git(
                "push", "--quiet", "--no-verify", *durable, lease, _FORGE_URL, f"{commit or ''}:{ref}"
            )
        except (GitError, RetryLater) as error:
            tip = await self.remote_tip(ref)
            if tip == commit:
                return True  # The push arrived, and only its reply was lost.
            if tip != replacing:
                return False
            if "[remote rejected]" in str(error) and "cannot lock" not in str(error):
                raise PushRefused(one_line(str(error), 600)) from error
            raise
        return True

    async def bookkeeping_commit(self, tree: str, message: str) -> str:
        """Make a commit for a ref under `refs/deile/`. It has no parent, and is dated now."""
        if not self._bookkeeping_author:
            git = replace(self.git, env={**self.git.env, **await self.identity()})
            self._bookkeeping_author = (await git("var", "GIT_COMMITTER_IDENT")).rsplit(" ", 2)[0]
        signature = f"{self._bookkeeping_author} {time.time():.0f} +0000"
        text = f"tree {tree}\nauthor {signature}\ncommitter {signature}\n\n{message.rstrip()}\n"
        return await self.write_object("commit", os.fsencode(text))

    async def empty_tree(self) -> str:
        return await self.write_object("tree", b"")

    async def write_object(self, kind: Literal["blob", "tree", "commit"], content: bytes) -> str:
        """As `git hash-object -w`, but with no process: an issue writes some fifty objects for its claims."""
        self._object_format = self._object_format or await self.git("rev-parse", "--show-object-format")
        stored = f"{kind} {len(content)}\0".encode() + content
        object_id = hashlib.new(self._object_format, stored).hexdigest()
        path = self.git.folder / "objects" / object_id[:2] / object_id[2:]
        if not path.exists():
            draft = self.git.folder / f"{uuid.uuid4()}.draft"  # A clone in progress copies all that is in `objects`.
            await asyncio.to_thread(write_atomically, draft, zlib.compress(stored), mode=0o444)
            path.parent.mkdir(exist_ok=True)
            draft.replace(path)
        return object_id

    async def merge_commit(self, base: str, head: str, tree: str, slug: str, *, sign: bool = True) -> str:
        """A commit that merges `base` and `head` into `tree`, or `head` itself if it already contains `base`."""
        if await self.git.contains(head, base):
            return head
        user = await self.user_git()
        if not sign:
            user = replace(user, config={})
        commit = await self.commit(user, tree, [base, head], "The change on its base\n")
        await self.git("update-ref", _merge_ref(slug), commit)
        return commit

    async def combined_commit(self, base: str, head: str, tree: str, slug: str) -> str:
        """An unsigned merge commit for a test run. It is never pushed."""
        git = replace(self.git, env={**self.git.env, **await self.identity()})
        commit = await git("commit-tree", tree, *parent_options([base, head]), "-m", "The change on its base")
        await self.git("update-ref", _merge_ref(slug), commit)
        return commit

    async def clone(self, directory: Path, commit: str, branch: str) -> Git:
        """Make a clone that shares no file with the mirror.

        The result is not confined. Once a worker has written to the clone, use `confined_git` instead.
        """
        return await self.checkouts.clone(await self._clone_request(directory, commit, branch))

    async def _clone_request(self, directory: Path, commit: str, branch: str) -> CloneRequest:
        return CloneRequest(self.git, directory, commit, branch, "mirror", await self._clone_config())

    async def _clone_config(self) -> dict[str, str]:
        """Signing and filters need the user's keys, so they are turned off in clones. Delivery applies both."""
        user = await self.user_git()
        filters = dict.fromkeys(user.filters, _DISABLED_FILTER)
        if self.has_lfs:
            filters["lfs"] = _LFS_FILTER
        config = {f"filter.{name}.{key}": value for name, keys in filters.items() for key, value in keys.items()}
        if user.config != self._clone_identity_config:
            self._clone_identity = await self.identity()
            self._clone_identity_config = user.config
        identity = self._clone_identity  # Workers cannot read the user's own configuration.
        config |= {"user.name": identity["GIT_AUTHOR_NAME"], "user.email": identity["GIT_AUTHOR_EMAIL"]}
        return config | {"commit.gpgSign": "false", "tag.gpgSign": "false"}

    def confined_git(self, clone: Path, sandbox: Sandbox) -> Git:
        """Git for a clone that a worker has written to."""
        return Git(clone, _env_with_config(self._app.env, _CONFIG), sandbox)

    @asynccontextmanager
    async def temporary_clone(self, directory: Path, commit: str, branch: str) -> AsyncIterator[Git]:
        async with self.checkouts.temporary_clone(await self._clone_request(directory, commit, branch)) as git:
            yield git

    async def remove_item(self, slug: str, *fetched_refs: str) -> None:
        """Remove an item's directory, its temporary refs, and the local copies of these refs of the forge."""
        refs = {_work_ref(slug), _merge_ref(slug), *map(_local_ref, fetched_refs)}
        async with self._lock:
            await self.git("update-ref", "--stdin", stdin="".join(f"delete {ref}\n" for ref in refs).encode())
        await self.checkouts.remove(self.directory / slug)

    async def collect_garbage(self) -> None:
        """Call it only while no item is in progress."""
        if self._is_initialised:
            self._recently_fetched.clear()
            self.git.cache.clear()
            await self.git.attempt("gc", "--auto", "--quiet")

    async def _remote_git(self, *arguments: str) -> str:
        """Run git with the forge's credentials."""
        remote = await self.forge.remote()
        # Until the mirror is initialised, git would look for a repository in the directories above it.
        env = {**self._app.env, **remote.variables, "GIT_CEILING_DIRECTORIES": str(self.directory)}
        git = replace(self.git, env=_env_with_config(env, _CONFIG_WITHOUT_HOOKS))
        try:
            return await git(*(remote.url if word == _FORGE_URL else word for word in arguments))
        except GitError as error:
            if self.forge.hosted and _TRANSIENT_GIT_ERROR.search(str(error)):
                raise RetryLater(one_line(str(error), 400)) from error
            raise


def _work_ref(slug: str) -> str:
    return f"refs/heads/work/{slug}"


def _merge_ref(slug: str) -> str:
    return f"refs/heads/combined/{slug}"


def _local_ref(forge_ref: str) -> str:
    """Where the mirror keeps a ref of the forge. Claims are outside `refs/heads`, so that clones do not get them."""
    namespace = "seen" if forge_ref.startswith("refs/deile/") else "heads/forge"
    return f"refs/{namespace}/{hashlib.sha256(os.fsencode(forge_ref)).hexdigest()[:16]}"


def _env_with_config(env: Mapping[str, str], config: Mapping[str, str]) -> dict[str, str]:
    """Add git configuration to an environment, after any that the environment already has."""
    return {**env, **git_config_variables(env, config.items()), "GIT_LFS_SKIP_SMUDGE": "1"}
