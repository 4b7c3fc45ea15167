"""Asking the verifier, which may be on another machine, to run tests in a fresh checkout."""

import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import PurePosixPath

from deile.api import App, Git
from deile.internal import BaseUnusable, EnvironmentSpec, Progress
from deile_plugin_verify import store
from deile_plugin_verify.git import plain_git
from deile_support.checkouts import Checkouts, CloneRequest
from deile_support.verification import CommandResult, Rerun, Source, VerifyRequest


@dataclass(frozen=True)
class Overlay:
    """Files that a run takes from elsewhere than the commit under test."""

    commit: str
    paths: Sequence[str]
    """As they are in `commit`. One that is not there is removed."""
    texts: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Runner:
    app: App
    source: Source
    environment: EnvironmentSpec
    progress: Progress
    base: str = ""

    async def run(
        self,
        commit: str,
        *,
        overlay: Overlay | None = None,
        tests: bool = True,
        only: Sequence[str] = (),
        reruns: Sequence[Rerun] = (),
        commands: Sequence[str] = (),
        baseline: bool = False,
    ) -> Sequence[CommandResult]:
        """Runs the tests or the given commands in a fresh checkout of `commit`.

        Raises `BaseUnusable` if the environment cannot be built.
        """
        async with fresh_checkout(self.app, self.source, commit) as git:
            if overlay:
                await _apply(git, overlay)
            request = VerifyRequest(
                git.folder,
                self.environment,
                tests=tests,
                only=tuple(only),
                reruns=tuple(reruns),
                commands=tuple(commands),
                variables={"BASE_COMMIT": self.base} if self.base else {},
                baseline=baseline,
                progress=self.progress,
            )
            results = await self.app.worker("verifier").prove(request)
        if results and results[0].kind == "environment":
            raise BaseUnusable(results[0].output)
        return results

    async def rerun(self, commit: str, reruns: Sequence[Rerun]) -> list[list[CommandResult]]:
        """The results of each rerun, all in one checkout. They are empty for one that was left out."""
        return by_rerun(await self.run(commit, tests=False, reruns=reruns), len(reruns)) if reruns else []


def by_rerun(results: Sequence[CommandResult], rerun_count: int) -> list[list[CommandResult]]:
    return [[result for result in results if result.rerun == index] for index in range(rerun_count)]


@asynccontextmanager
async def fresh_checkout(app: App, source: Source, commit: str) -> AsyncIterator[Git]:
    """Yields a temporary clone at `commit`, which shares no file with the source.

    The same numbered directories are reused, so a clone that a crash left behind is removed by a later run.
    """
    root = app.home.resolve() / "checkouts"
    for slot in count():
        with store.try_lock(root / f"{slot}.lock") as locked:
            if not locked:
                continue
            request = CloneRequest(
                plain_git(app, source.git.folder), root / str(slot) / "project", commit, "deile-verify"
            )
            async with (source.checkouts or Checkouts(app)).temporary_clone(request) as git:
                yield git
            return


async def _apply(git: Git, overlay: Overlay) -> None:
    if paths := await _paths_to_restore(git, overlay):
        where = (f"--source={overlay.commit}", "--staged", "--worktree")
        from_stdin = ("--pathspec-from-file=-", "--pathspec-file-nul")
        await git("--literal-pathspecs", "restore", *where, *from_stdin, stdin=os.fsencode("\0".join(paths)))
    for path, text in overlay.texts.items():  # Through git, which never writes beyond a link.
        blob = await git("hash-object", "-w", "--stdin", stdin=os.fsencode(text))
        mode = "100755" if text.startswith("#!") else "100644"
        await git("update-index", "--add", "--replace", "--cacheinfo", mode, blob, path)
        await git("checkout-index", "--force", "--", path)


async def _paths_to_restore(git: Git, overlay: Overlay) -> list[str]:
    """Those of the overlay's paths at which the checkout differs from the overlay's commit."""
    if not overlay.paths:
        return []
    options = ("--cached", "--name-only", "--no-renames", "--ignore-submodules=none", "-z")
    different = set((await git("diff-index", *options, overlay.commit, "--")).split("\0"))
    paths = different.intersection(overlay.paths)
    # Where a file became a directory, its path covers those below it, and git would refuse them as unmatched.
    return sorted(path for path in paths if paths.isdisjoint(map(str, PurePosixPath(path).parents)))
