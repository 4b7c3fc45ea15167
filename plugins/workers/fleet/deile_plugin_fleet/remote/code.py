"""A clone as a git bundle, and back. A snapshot is a commit on top of HEAD that holds the uncommitted work."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from deile.api import App, Git, GitError, scratch_folder
from deile_plugin_fleet.remote.wire import BUNDLE_BYTES

REF = "refs/deile/snapshot"
_WHO = {f"GIT_{role}_{part}": "DEILE" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}


@dataclass(frozen=True)
class Clone:
    """Workers write to it, so git runs confined there."""

    git: Git
    scratch: Path

    async def state(self, *, busy: bool = False) -> tuple[str, str]:
        """HEAD, and the work tree as a tree. The index of a clone that is `busy` is its worker's, and is left alone."""
        git, head = self.git, await self.git("rev-parse", "HEAD")
        if busy:
            git = replace(git, env={**git.env, "GIT_INDEX_FILE": str(self.scratch / "index")})
            await git("read-tree", head)
        else:
            (git.folder / ".git" / "index.lock").unlink(missing_ok=True)  # Left by a worker that was killed.
        # Code 1 is for what git cannot hold, such as an empty repository inside. That must not cost all the rest.
        if (added := await git.attempt("add", "--all", "--ignore-errors")).code not in (0, 1):
            raise GitError(f"git add failed: {added.text.strip()[-4000:]}")
        return head, await git("write-tree")

    async def pack(self, state: tuple[str, str], known: Sequence[str]) -> tuple[str, bytes]:
        """The snapshot, and a bundle of all that it needs but for what the `known` commits hold."""
        git, file = replace(self.git, env={**self.git.env, **_WHO}), self.scratch / "out.bundle"
        snapshot = await git("commit-tree", "--no-gpg-sign", state[1], "-p", state[0], "-m", "A snapshot")
        await git("update-ref", REF, snapshot)
        await git("bundle", "create", "--quiet", str(file), REF, "--not", *known)
        with os.fdopen(os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as bundle:
            if os.fstat(bundle.fileno()).st_size > BUNDLE_BYTES:
                raise GitError(f"The code is too large to send: the limit is {BUNDLE_BYTES // 1_000_000} MB.")
            return snapshot, bundle.read()

    async def unpack(self, bundle: bytes) -> None:
        """Become the snapshot. A merge that is under way stays so."""
        with (file := self.scratch / f"{os.urandom(8).hex()}.bundle").open("xb") as written:
            written.write(bundle)
        await self.git("fetch", "--quiet", "--no-tags", str(file), f"+{REF}:{REF}")
        await self.state()
        await self.git("read-tree", "-u", "--reset", REF)
        await self.git("update-ref", "HEAD", f"{REF}^")


@contextmanager
def confined(app: App, folder: Path) -> Iterator[Clone]:
    with scratch_folder() as scratch:
        yield Clone(Git(folder, app.env, app.sandbox(scratch, [folder])), scratch)
