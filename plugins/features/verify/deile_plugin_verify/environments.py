"""Finding or building the environment of a commit, and making a checkout ready with it."""

import asyncio
import os
import posixpath
import re
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from deile.api import App, DeileError
from deile.internal import (
    BaseUnusable,
    EnvironmentSpec,
    Progress,
    remove_directory,
    temporary_directory,
    write_atomically,
)
from deile_plugin_verify import building, config, generated, lfs, store
from deile_plugin_verify.git import SUBMODULE_MODE, TrackedFile, fetch_checkout, plain_git, tracked_files
from deile_plugin_verify.plan import Plan, make_plan, missing_tools, tool_version
from deile_plugin_verify.project import Project
from deile_plugin_verify.shell import Shell
from deile_plugin_verify.store import Manifest, RepositoryCache
from deile_plugin_verify.submodules import check_out_submodules
from deile_plugin_verify.text import digest

_LAYOUT_VERSION = 1
_REMEMBER_S = 600  # After that, a tool that the user upgraded is noticed.
_MARKER = ".git/deile-environment"


@dataclass(frozen=True)
class Detection:
    plan: Plan
    key: str
    """A digest of all that decides the environment."""
    tracked: Mapping[str, TrackedFile]
    made_at: float


@dataclass(frozen=True)
class ReadyCheckout:
    shell: Shell
    environment: Path
    manifest: Manifest
    project: Project


class Environments:
    def __init__(self, app: App) -> None:
        self.app = app
        self._detections: dict[EnvironmentSpec, Detection] = {}
        self._probes: dict[tuple[str, ...], str | None] = {}

    @asynccontextmanager
    async def ready(
        self, checkout: Path, spec: EnvironmentSpec, progress: Progress, *, is_pristine: bool = False
    ) -> AsyncIterator[ReadyCheckout]:
        """Finds or builds the environment, installs it into `checkout`, and yields the checkout ready for tests.

        A worker may have written to `checkout`, so git runs there only if `is_pristine`: it has just been checked out
        from the environment's own commit. Raises `BaseUnusable`.
        """
        checkout = checkout.resolve()
        cache = RepositoryCache.of(self.app, spec.repository)
        async with AsyncExitStack() as in_use:
            try:
                detection = await self.detect(checkout, spec, is_pristine=is_pristine)
                environment, manifest = await self._find_or_build(checkout, spec, detection, progress, in_use)
                project = self.project(checkout, spec)
                await asyncio.to_thread(_install, environment, manifest, detection.plan, project)
                if pointers := await asyncio.to_thread(lfs.find_pointers, checkout, project.files):
                    access = await self._git_access(spec)
                    await lfs.replace_pointers(self.app, pointers, cache.downloads / "lfs", spec.url, access, progress)
            except (OSError, DeileError) as error:
                if building.is_disk_full(error):
                    raise BaseUnusable(building.DISK_FULL) from error
                raise
            readable = (environment / "checkout", cache.packages)
            shell = Shell(self.app, detection.plan, cache, checkout, spec.timeout_s, progress, readable)
            yield ReadyCheckout(shell, environment, manifest, project)

    def project(self, checkout: Path, spec: EnvironmentSpec) -> Project:
        return Project(checkout, self.app.env, has_custom_setup=spec.setup is not None, probes=self._probes)

    async def detect(self, repository: Path, spec: EnvironmentSpec, *, is_pristine: bool = False) -> Detection:
        """From the environment's own commit, never from the change under test."""
        fresh = {key: found for key, found in self._detections.items() if time.time() - found.made_at < _REMEMBER_S}
        self._detections = dict(list(fresh.items())[-8:])
        if spec in fresh:
            return fresh[spec]
        if not fresh:
            self._probes.clear()
        with temporary_directory() as scratch:
            if is_pristine:
                git = plain_git(self.app, repository)
            else:
                git = await fetch_checkout(self.app, repository, spec.commit, scratch / "checkout", history=False)
            tracked = await tracked_files(git)
            project = self.project(git.folder, spec)
            plan = await asyncio.to_thread(make_plan, self.app, project, spec.setup, spec.verify)
            key = await asyncio.to_thread(_key, project, plan, tracked)
        self._detections[spec] = Detection(plan, key, tracked, time.time())
        return self._detections[spec]

    async def _find_or_build(
        self, source: Path, spec: EnvironmentSpec, detection: Detection, progress: Progress, in_use: AsyncExitStack
    ) -> tuple[Path, Manifest]:
        """The environment cannot be pruned until `in_use` is closed."""
        cache = RepositoryCache.of(self.app, spec.repository)
        if found := await _find(cache, detection, in_use):
            return found
        async with store.lock(cache.lock_file("build")):
            if found := await _find(cache, detection, in_use):  # Another process built it meanwhile.
                return found
            environment = cache.path / f"{detection.key}-{spec.commit[:8]}"
            await in_use.enter_async_context(store.lock(cache.lock_file(environment.name), shared=True))
            await remove_directory(environment)
            try:
                manifest = await self._build(source, spec, detection, environment, progress)
                building.save_manifest(environment, manifest)
            except BaseException:
                await remove_directory(environment)
                raise
        if manifest.files:
            await store.prune(self.app, self.app.settings[config.DISK] * 1e9)
        return environment, manifest

    async def _build(
        self, source: Path, spec: EnvironmentSpec, detection: Detection, environment: Path, progress: Progress
    ) -> Manifest:
        cache, checkout = RepositoryCache.of(self.app, spec.repository), environment / "checkout"
        for directory in (checkout, cache.packages, cache.downloads):
            directory.mkdir(parents=True, exist_ok=True)
        has_submodules = any(file.mode == SUBMODULE_MODE for file in detection.tracked.values())
        if not (detection.plan.setup or has_submodules):
            return Manifest(repository=spec.repository)
        progress(f"Building the environment from {spec.commit[:8]}. Later runs will reuse it")
        await fetch_checkout(self.app, source, spec.commit, checkout, history=True)
        if has_submodules:
            await check_out_submodules(self.app, checkout, spec.url, await self._git_access(spec))
        if pointers := lfs.find_pointers(checkout, detection.tracked):
            access = await self._git_access(spec)
            await lfs.replace_pointers(self.app, pointers, cache.downloads / "lfs", spec.url, access, progress)
        shell = Shell(self.app, detection.plan, cache, checkout, spec.timeout_s, progress)
        return await building.run_setup(shell, detection.tracked, spec.repository)

    async def _git_access(self, spec: EnvironmentSpec) -> dict[str, str]:
        """Variables with which git can reach the forge. A worker's server has no token, and gets none."""
        if not spec.url.startswith("http"):
            return {}
        try:
            remote = await (await self.app.forge(spec.url)).remote()
        except DeileError:
            return {}
        # The token goes only to the repository's own address. Other addresses may redirect, and need a helper.
        return {name: value for name, value in remote.variables.items() if name.startswith("GIT_CONFIG_")}


def _key(project: Project, plan: Plan, tracked: Mapping[str, TrackedFile]) -> str:
    """A hash of what decides an environment: the set-up commands, their input files and variables, and tool versions.

    Raises `BaseUnusable` if a tool is missing.
    """
    if problems := [problem for found in plan.suites for problem in missing_tools(project, found)]:
        raise BaseUnusable(" ".join([*dict.fromkeys(problems), f"Or choose the commands with {config.VERIFY.key}."]))
    terms: list[object] = [_LAYOUT_VERSION, [str(step) for step in plan.setup]]
    terms.append([(path, file.hash) for path, file in tracked.items() if file.mode == SUBMODULE_MODE])
    for found in plan.suites:
        suite = found.suite
        inputs = [tracked.get(posixpath.normpath(posixpath.join(found.directory, name))) for name in suite.inputs]
        versions = [re.findall(r"\d+(?:\.\d+)+", tool_version(project, tool) or "") for tool in suite.tools]
        variables = sorted({**suite.variables, **suite.setup_variables}.items())
        terms.append((found.directory, inputs, versions, variables, suite.linked))
    return digest(terms)


async def _find(cache: RepositoryCache, detection: Detection, in_use: AsyncExitStack) -> tuple[Path, Manifest] | None:
    for environment in cache.environments(detection.key):
        async with AsyncExitStack() as held:
            await held.enter_async_context(store.lock(cache.lock_file(environment.name), shared=True))
            manifest = store.read_manifest(environment)
            if manifest and manifest.built_at in ("", str(environment)) and _fits(manifest, detection.tracked):
                for directory in (cache.packages, cache.downloads):  # A CI cache may have left them out.
                    directory.mkdir(exist_ok=True)
                os.utime(environment)
                await in_use.enter_async_context(held.pop_all())
                return environment, manifest
    return None


def _fits(manifest: Manifest, tracked: Mapping[str, TrackedFile]) -> bool:
    return not any(reads_changed(step, tracked) for step in manifest.custom_steps if not step.repeatable)


def reads_changed(step: store.CustomStep, tracked: Mapping[str, TrackedFile]) -> bool:
    return any(path not in tracked or tracked[path].hash != hash for path, hash in step.read.items())


def _install(environment: Path, manifest: Manifest, plan: Plan, project: Project) -> None:
    checkout, sources = project.root, project.files
    marker, exclude = checkout / _MARKER, checkout / ".git" / "info" / "exclude"
    if any(path.resolve() != path for path in (marker, exclude)) or not marker.parent.is_dir():
        return  # A worker has replaced part of .git by a link.
    top_level = generated.top_level(manifest.files)
    earlier = marker.read_text("utf-8", errors="replace") if marker.is_file() else ""
    if earlier and earlier != environment.name:
        generated.remove([path for path in top_level if (checkout / path).is_dir()], checkout)
    generated.install(manifest.files, environment / "checkout", checkout)
    if earlier == environment.name:
        return
    if _may_run_make(plan, project):
        generated.touch(sources, checkout)  # Or a committed `configure` could look older than its `configure.ac`.
    elif manifest.files:
        generated.touch(sources, checkout, built_at=(environment / store.MANIFEST).stat().st_mtime)
    patterns = ["/" + re.sub(r"([*?\[\\ ])", r"\\\1", path) for path in top_level]
    for found in plan.suites:
        patterns += [_anchored(found.directory, pattern) for pattern in found.suite.generated]
    exclude.parent.mkdir(exist_ok=True)
    known = exclude.read_bytes() if exclude.is_file() else b""
    write_atomically(exclude, known + os.fsencode("".join(f"\n{pattern}" for pattern in patterns) + "\n"))
    write_atomically(marker, environment.name.encode())


def _may_run_make(plan: Plan, project: Project) -> bool:
    has_makefile = bool(project.files_named("*[Mm]akefile*"))
    has_custom_command = any(step.origin is None for step in plan.tests)
    return any("make" in step.command for step in plan.tests) or (has_makefile and has_custom_command)


def _anchored(directory: str, pattern: str) -> str:
    """A pattern of a subdirectory's .gitignore, as the root's would have it."""
    if not directory:
        return pattern
    return f"/{directory}/{pattern.lstrip('/')}" if "/" in pattern.rstrip("/") else f"/{directory}/**/{pattern}"
