"""A temporary bare repository with every task's code and answer. Workers never see it, nor any history."""

import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from deile.api import App, Git
from deile.internal import GitError, remove_directory, temporary_directory
from deile_support.snapshots import snapshot_clone

_FIXED_DATE = "2000-01-01T00:00:00Z"
TreeEntries = Mapping[str, str]
"""Each path in a tree, with its `MODE TYPE OBJECT` as `git ls-tree` prints it."""


@dataclass(frozen=True)
class TaskRepo:
    """The repository of tasks. Its methods take and return the ids of git trees."""

    app: App
    git: Git

    @classmethod
    @asynccontextmanager
    async def open(cls, app: App) -> AsyncIterator["TaskRepo"]:
        directory = app.home / "eval"
        with app.lease("eval", held="Another `deile eval` is running."):
            await remove_directory(directory)
            git = app.git(directory / "vault")
            git.folder.mkdir(parents=True)
            try:
                await git("init", "--quiet", "--bare")
                yield cls(app, replace(git, env={**git.env, **await git.identity()}))
            finally:
                await remove_directory(directory)

    async def add_alternate(self, repository: Path) -> None:
        """Make another repository's objects readable here, without copying them."""
        objects = await self.app.git(repository)("rev-parse", "--path-format=absolute", "--git-path", "objects")
        with (self.git.folder / "objects/info/alternates").open("ab") as alternates:
            alternates.write(os.fsencode(f"{objects}\n"))

    async def changed_paths(self, before: str, after: str) -> frozenset[str]:
        output = await self.git("diff-tree", "-r", "--name-only", "-z", before, after)
        return frozenset(output.split("\0")[:-1])

    async def apply_patch(self, tree: str, patch: bytes) -> str:
        await self.git("read-tree", tree)
        if patch.strip():
            await self.git("apply", "--cached", "--whitespace=nowarn", stdin=patch.removesuffix(b"\n") + b"\n")
        return await self.git("write-tree")

    async def overlay(self, tree: str, source: str, is_selected: Callable[[str], bool]) -> str:
        """Replace the selected paths with those of `source`. A selected path that `source` lacks is removed."""
        kept = {path: entry for path, entry in (await self._read_tree(tree)).items() if not is_selected(path)}
        taken = {path: entry for path, entry in (await self._read_tree(source)).items() if is_selected(path)}
        return await self._write_tree(kept | taken)

    async def rewrite_files(self, tree: str, paths: Iterable[str], rewrite: Callable[[bytes, str], bytes]) -> str:
        """Replace the content of each path with `rewrite(content, path)`."""
        entries = dict(await self._read_tree(tree))
        for path in entries.keys() & paths:
            mode, kind, object_id = entries[path].split()
            original = await self.git.attempt("cat-file", kind, object_id)
            new_id = await self.git("hash-object", "-w", "--stdin", stdin=rewrite(original.stdout, path))
            entries[path] = f"{mode} {kind} {new_id}"
        return await self._write_tree(entries)

    async def commit(self, tree: str, parent: str = "") -> str:
        """Commit a tree and point the only branch at it. The same tree and parent always give the same commit."""
        git = replace(self.git, env={**self.git.env, "GIT_AUTHOR_DATE": _FIXED_DATE, "GIT_COMMITTER_DATE": _FIXED_DATE})
        parent_options = ["-p", parent] if parent else []
        commit = await git("commit-tree", "--no-gpg-sign", tree, *parent_options, "-m", "The code as it stands")
        await git("update-ref", "refs/heads/main", commit)
        return commit

    @asynccontextmanager
    async def checkout(self, tree: str) -> AsyncIterator[Path]:
        """A temporary clone whose only commit has this tree."""
        directory = self.git.folder.with_name("work")
        await self.commit(tree)
        try:
            await self.git("clone", "--quiet", "--no-local", "--branch=main", ".", str(directory))
            yield directory
        finally:
            await remove_directory(directory)

    async def collect_changes(self, checkout: Path, tree: str) -> str:
        """The tree that a worker left in its checkout of `tree`.

        Git runs in a sandbox there, because the worker could have edited the checkout's config.
        """
        with temporary_directory() as scratch:
            git = replace(self.git, folder=checkout, sandbox=self.app.sandbox(scratch, [checkout], profile="worker"))
            changed_tree = await snapshot_clone(git, skip_unstorable=True)
            diff = await git.attempt("diff-tree", "-r", "--binary", "--patch", tree, changed_tree, "--")
        if diff.dropped or not diff.ok:
            raise GitError("The worker's change is too large, or the worker damaged its clone.")
        return await self.apply_patch(tree, diff.stdout)

    async def _read_tree(self, tree: str) -> TreeEntries:
        entries = {}
        for line in (await self.git("ls-tree", "-r", "-z", tree)).split("\0")[:-1]:
            entry, path = line.split("\t", 1)
            entries[path] = entry
        return entries

    async def _write_tree(self, entries: TreeEntries) -> str:
        await self.git("read-tree", "--empty")
        index_info = "".join(f"{entry}\t{path}\0" for path, entry in entries.items())
        await self.git("update-index", "-z", "--index-info", stdin=os.fsencode(index_info))
        return await self.git("write-tree")
