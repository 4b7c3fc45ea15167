"""The dependencies that a change adds. Finding them reads files and runs none of the project's code."""

import asyncio
from pathlib import PurePosixPath

from deile.api import App, UsageError
from deile_plugin_verify import paths
from deile_plugin_verify.git import SUBMODULE_MODE
from deile_plugin_verify.plan import detect, load_toolchains
from deile_plugin_verify.project import Project
from deile_plugin_verify.runs import fresh_checkout
from deile_support.change import Change
from deile_support.verification import Source

_LOCKS_AND_LISTS = ("*.lock", "*-lock.*", "*.sum", "*requirements*.txt", "*requirements*/*.txt", "*.versions.toml")


async def added_dependencies(app: App, source: Source, change: Change, commit: str) -> list[str]:
    """The packages and submodules that the change adds.

    A new version counts as a new dependency. Raises `UsageError` if the change breaks a manifest.
    """
    added = []
    for entry in (await change.git("diff", "--raw", "--no-abbrev", "--no-renames", change.base, commit)).splitlines():
        details, _, path = entry.partition("\t")
        _, mode, _, hash, _ = details.split()
        if mode == SUBMODULE_MODE:
            added.append(f"the submodule {path} at {hash}")
    if not _touches_manifest(app, change):
        return added
    try:
        before = await _declared(app, source, change.base)
    except UsageError:
        return added  # The base's own manifest is broken, and the user's commands do without it.
    return added + sorted(await _declared(app, source, commit) - before)


def _touches_manifest(app: App, change: Change) -> bool:
    globs = [*_LOCKS_AND_LISTS, *(marker for spec in app.catalog.toolchains.values() for marker in spec.markers)]
    globs += [glob for toolchain in load_toolchains(app).values() for glob in toolchain.config_files]
    candidates = [PurePosixPath(path) for path in change.paths if path.endswith(".txt") or not paths.is_test(path)]
    return any(path.match(glob) for path in candidates for glob in globs)


async def _declared(app: App, source: Source, commit: str) -> set[str]:
    async with fresh_checkout(app, source, commit) as git:
        suites = await asyncio.to_thread(detect, app, Project(git.folder, app.env))
    return {name for found in suites for name in found.suite.dependencies}
