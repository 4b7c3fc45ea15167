"""The repository that holds the tasks' code and answers. No worker sees it, or any history."""

import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from deile.api import App, Git, GitError, remove_folder, scratch_folder

_DATE = "2000-01-01T00:00:00Z"
Files = Mapping[str, str]
"""By path, each file's mode and object."""


@dataclass(frozen=True)
class Vault:
    app: App
    git: Git

    @classmethod
    @asynccontextmanager
    async def open(cls, app: App) -> AsyncIterator["Vault"]:
        folder = app.home / "eval"
        with app.lease("eval", held="Another `deile eval` is running."):
            await remove_folder(folder)
            (folder / "vault").mkdir(parents=True)
            try:
                await (git := app.git(folder / "vault"))("init", "--quiet", "--bare")
                yield cls(app, replace(git, env={**git.env, **await git.identity()}))
            finally:
                await remove_folder(folder)

    async def borrow(self, repository: Path) -> None:
        """Its objects are read where they are."""
        objects = await self.app.git(repository)("rev-parse", "--path-format=absolute", "--git-path", "objects")
        with (self.git.folder / "objects/info/alternates").open("ab") as listed:
            listed.write(os.fsencode(f"{objects}\n"))

    async def files(self, tree: str) -> Files:
        entries = (entry.split("\t", 1) for entry in (await self.git("ls-tree", "-r", "-z", tree)).split("\0")[:-1])
        return {path: about for about, path in entries}

    async def tree(self, files: Files) -> str:
        await self.git("read-tree", "--empty")
        entries = "".join(f"{about}\t{path}\0" for path, about in files.items())
        await self.git("update-index", "-z", "--index-info", stdin=os.fsencode(entries))
        return await self.git("write-tree")

    async def patched(self, tree: str, patch: bytes) -> str:
        await self.git("read-tree", tree)
        if patch.strip():
            await self.git("apply", "--cached", "--whitespace=nowarn", stdin=patch.removesuffix(b"\n") + b"\n")
        return await self.git("write-tree")

    async def overlaid(self, tree: str, source: str, chosen: Callable[[str], bool]) -> str:
        """The tree, with the chosen paths exactly as `source` has them, or lacks them."""
        ours, theirs = await self.files(tree), await self.files(source)
        kept = {path: about for path, about in ours.items() if not chosen(path)}
        return await self.tree(kept | {path: about for path, about in theirs.items() if chosen(path)})

    async def rewritten(self, tree: str, paths: Iterable[str], rewrite: Callable[[bytes, str], bytes]) -> str:
        files = dict(await self.files(tree))
        for path in files.keys() & paths:
            mode, kind, name = files[path].split()
            content = rewrite((await self.git.attempt("cat-file", kind, name)).stdout, path)
            files[path] = f"{mode} {kind} {await self.git('hash-object', '-w', '--stdin', stdin=content)}"
        return await self.tree(files)

    async def commit(self, tree: str, parent: str = "") -> str:
        """The same tree and parent always give the same commit. It becomes the only branch."""
        git = replace(self.git, env={**self.git.env, "GIT_AUTHOR_DATE": _DATE, "GIT_COMMITTER_DATE": _DATE})
        parents = ["-p", parent] if parent else []
        commit = await git("commit-tree", "--no-gpg-sign", tree, *parents, "-m", "The code as it stands")
        await git("update-ref", "refs/heads/main", commit)
        return commit

    @asynccontextmanager
    async def checkout(self, tree: str) -> AsyncIterator[Path]:
        """A repository whose only commit has this tree."""
        folder = self.git.folder.with_name("work")
        await self.commit(tree)
        try:
            await self.git("clone", "--quiet", "--no-local", "--branch=main", ".", str(folder))
            yield folder
        finally:
            await remove_folder(folder)

    async def collect(self, folder: Path, tree: str) -> str:
        """What a worker has made of a checkout of `tree`. Git is confined there, for its config is the worker's."""
        with scratch_folder() as scratch:
            git = replace(self.git, folder=folder, sandbox=self.app.sandbox(scratch, [folder]))
            (folder / ".git" / "index.lock").unlink(missing_ok=True)
            await git.attempt("add", "--all", "--ignore-errors")
            diff = await git.attempt("diff-index", "--cached", "--binary", "--patch", tree, "--")
        if diff.dropped or not diff.ok:
            raise GitError("Its change is too large, or it has broken its repository.")
        return await self.patched(tree, diff.stdout)
