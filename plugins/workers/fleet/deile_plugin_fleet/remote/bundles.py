"""Packing a clone into a git bundle, and unpacking one.

A snapshot is a commit on top of HEAD that holds the uncommitted work.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from deile.api import App, Git
from deile.internal import GitError, temporary_directory
from deile_plugin_fleet.remote.wire import BUNDLE_BYTES
from deile_support.snapshots import snapshot_clone, snapshot_tree

SNAPSHOT_REF = "refs/deile/snapshot"
_IDENTITY = {f"GIT_{role}_{part}": "DEILE" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}


@dataclass(frozen=True)
class Clone:
    """A clone that a worker can write to. Its config could start programs, so git runs there in the sandbox."""

    git: Git
    scratch: Path

    async def state(self, *, in_use: bool = False) -> tuple[str, str]:
        """Return the id of HEAD and the id of a tree that holds the working files.

        If a worker is still running in the clone (`in_use`), a temporary index is used in place of the clone's own.
        """
        head = await self.git("rev-parse", "HEAD")
        if not in_use:
            return head, await snapshot_clone(self.git, skip_unstorable=True)
        git = replace(self.git, env={**self.git.env, "GIT_INDEX_FILE": str(self.scratch / "index")})
        await git("read-tree", head)
        return head, await snapshot_tree(git, skip_unstorable=True)

    async def pack(self, state: tuple[str, str], known_commits: Sequence[str]) -> tuple[str, bytes]:
        """Commit `state` as a snapshot. Return its id and a bundle that leaves out the history of `known_commits`."""
        head, tree = state
        git = replace(self.git, env={**self.git.env, **_IDENTITY})
        file = self.scratch / "out.bundle"
        snapshot = await git("commit-tree", "--no-gpg-sign", tree, "-p", head, "-m", "A snapshot")
        await git("update-ref", SNAPSHOT_REF, snapshot)
        await git("bundle", "create", "--quiet", str(file), SNAPSHOT_REF, "--not", *known_commits)
        with os.fdopen(os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as bundle:
            if os.fstat(bundle.fileno()).st_size > BUNDLE_BYTES:
                raise GitError(f"The code is too large to send: the limit is {BUNDLE_BYTES // 1_000_000} MB.")
            return snapshot, bundle.read()

    async def unpack(self, bundle: bytes) -> None:
        """Set HEAD and the working files to those of the bundle's snapshot. A merge in progress stays in progress."""
        file = self.scratch / f"{os.urandom(8).hex()}.bundle"
        with file.open("xb") as written:
            written.write(bundle)
        await self.git("fetch", "--quiet", "--no-tags", str(file), f"+{SNAPSHOT_REF}:{SNAPSHOT_REF}")
        await self.state()  # Stages untracked files, so that read-tree removes those that the snapshot lacks.
        await self.git("read-tree", "-u", "--reset", SNAPSHOT_REF)
        await self.git("update-ref", "HEAD", f"{SNAPSHOT_REF}^")


@contextmanager
def open_clone(app: App, directory: Path) -> Iterator[Clone]:
    with temporary_directory() as scratch:
        yield Clone(Git(directory, app.env, app.sandbox(scratch, [directory], profile="worker")), scratch)
