"""The command with which an agent runs a checkout's tests, or some of them."""

import posixpath
import shlex
from collections.abc import Sequence
from pathlib import Path

from deile.api import App, Toolchain
from deile_plugin_verify.paths import within
from deile_plugin_verify.plan import DetectedSuite, Step, load_toolchains, make_plan
from deile_plugin_verify.project import Directory, Project


def test_command(
    app: App,
    root: Path,
    path: str,
    name: str,
    *,
    setup: tuple[str, ...] | None,
    verify: tuple[str, ...] | None,
    prepared: bool,
) -> tuple[str, str]:
    """See `Verification.test_command`."""
    project = Project(root, app.env, is_working_copy=not prepared, has_custom_setup=setup is not None)
    plan = make_plan(app, project, setup, verify)
    tests, notes = list(plan.tests), []
    if path and (selected := _select(project, load_toolchains(app), plan.suites, path, name)):
        tests = selected
    elif path:
        tests = [step for step in tests if within(path, step.directory)] or tests
        notes.append("This runner takes no path, so all tests ran.")
    if plan.setup and not prepared:
        notes.append(f"If dependencies are missing, run: {_joined(plan.setup)}")
    if not tests:
        return "", ""
    builds = [step for step in plan.build if any(test.origin in (None, step.origin) for test in tests)]
    return _joined([*builds, *tests]), " ".join(notes)


def _select(
    project: Project, toolchains: dict[str, Toolchain], suites: Sequence[DetectedSuite], path: str, name: str
) -> list[Step]:
    """The innermost suites that hold `path`, or else those below it."""
    holding = [found for found in suites if within(path, found.directory)]
    innermost = max((found.directory for found in holding), key=len, default=None)
    steps = []
    for found in (found for found in holding if found.directory == innermost):
        relative, directory = within(path, found.directory) or ".", Directory(project, found.directory)
        if command := toolchains[found.toolchain].select(directory, found.suite, [relative], name):
            steps.append(Step(command, found))
    return steps or [Step(found.suite.test, found) for found in suites if within(found.directory, path)]


def _joined(steps: Sequence[Step]) -> str:
    parts, directory = [], ""
    for step in steps:
        if step.directory != directory:
            parts.append(f"cd {shlex.quote(posixpath.relpath(step.directory or '.', directory or '.'))}")
            directory = step.directory
        parts.append(step.command)
    return " && ".join(parts)
