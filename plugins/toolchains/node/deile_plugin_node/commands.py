"""Decides which command runs all of a project's tests."""

import posixpath
import re
import shlex

from deile_plugin_node.layout import TEST_FILE, Layout, in_directory, run_all
from deile_plugin_node.scripts import MANAGERS, split_steps
from deile_plugin_node.selection import names_files_or_tests

RUNNER_COMMANDS = {"vitest": "vitest run", "jest": "jest", "mocha": "mocha"}
OTHER_TEST_SCRIPTS = ("test:unit", "test-unit", "unit", "tests", "test:ci", "test:run", "spec")
# Options that make a runner wait for a person, rewrite snapshots, run only some tests or run benchmarks.
UNSUITABLE_OPTION = re.compile(r"(^|\s)(--watch(All)?(\s|$)|watch\b|--ui\b|-u\b|--update|--shard|--inspect|bench\b)")


def all_tests_command(layout: Layout) -> str | None:
    for find in (_documented, _from_scripts, _from_makefile, _from_runner, _documented_test_files):
        command = find(layout)
        if command:
            return _without_network(layout, command)
    return None


def is_test_run(layout: Layout, command: str) -> bool:
    scripts = layout.scripts(layout.root)
    return "test" in scripts.called_by(command) or any(step.runner for step in scripts.expand(command))


def _without_network(layout: Layout, command: str) -> str:
    """Leaves out the steps that need the network, such as `npm audit`, since they could never pass offline."""
    steps = layout.scripts(layout.root).expand(command)
    offline = [step for step in steps if not step.needs_network]
    if offline == steps:
        return command  # There is nothing to leave out.
    if not offline:
        return command  # Nothing would be left to run.
    can_run_outside_script = all(step.is_simple or step.is_check for step in offline)
    if not can_run_outside_script:
        return command
    return " && ".join(layout.with_installed_programs(step.text) for step in offline)


def _documented(layout: Layout) -> str | None:
    """The test command from AGENTS.md or CI. None if there is none, or if the `test` script is the better choice."""
    scripts = layout.scripts(layout.root)
    candidates = [command for command in layout.project.documented_commands if _runs_whole_suite(layout, command)]
    if not candidates:
        return None

    # CI often runs the parts of the `test` script one at a time.
    in_test_script = {step.text for step in scripts.expand("npm test")}
    is_part_of_test_script = all(step.text in in_test_script for step in scripts.expand(candidates[0]))
    if is_part_of_test_script or any(scripts.called_by(command) == ["test"] for command in candidates[1:]):
        return None

    program, _, rest = candidates[0].partition(" ")
    if program == layout.manager.program or program == "node":
        return candidates[0]
    names = scripts.called_by(candidates[0])
    if program in MANAGERS and names:
        return f"{layout.manager.program} run {shlex.quote(names[0])}"
    if program in (*MANAGERS, "npx"):
        return layout.with_installed_programs(re.sub(r"^(exec|run) (-- )?", "", rest))
    return layout.with_installed_programs(candidates[0])


def _runs_whole_suite(layout: Layout, command: str) -> bool:
    if "$" in command or not all(step.is_simple for step in split_steps(command)):
        return False
    scripts = layout.scripts(layout.root)
    steps = scripts.expand(command)
    if not is_test_run(layout, command) or any(step.runner and UNSUITABLE_OPTION.search(step.text) for step in steps):
        return False
    # A command that names a file or a test is only an example, unless one of the project's scripts runs it too.
    scripted = {step.text for name in scripts.by_name for step in scripts.expand(f"npm run {name}")}
    return not any(names_files_or_tests(step) and step.text not in scripted for step in steps)


def _from_scripts(layout: Layout) -> str | None:
    program = layout.manager.program
    scripts = layout.scripts(layout.root)
    commands = [f"{program} test"] if layout.root.has_test_script else []
    if commands and any(step.runner or step.tests_workspaces for step in scripts.expand(commands[0])):
        return commands[0]

    # Each member is tested by its own command. The managers' workspace commands stop at the first failure, or run
    # the placeholder script that `npm init` writes.
    for member in layout.members:
        if member.has_test_script:
            commands.append(in_directory(member.directory, f"{program} test"))
    if commands:
        return run_all(commands)

    for name in OTHER_TEST_SCRIPTS:
        if name in scripts.by_name and is_test_run(layout, f"npm run {name}"):
            return f"{program} run {name}"
    return None


def _from_makefile(layout: Layout) -> str | None:
    """`make test`, if the Makefile has that target and mentions a JavaScript test runner.

    The make toolchain can detect the same command, but it would not install the Node packages that the tests need.
    """
    makefile = layout.project.read("Makefile")
    runs_node_tests = re.search(r"\b(jest|vitest|_?mocha|tape?|ava)\b|node --test", makefile)
    return "make test" if runs_node_tests and re.search(r"(?m)^test\s*:(?!=)", makefile) else None


def _from_runner(layout: Layout) -> str | None:
    test_files = [path for path in layout.project.files if TEST_FILE.search(path)]
    if not test_files:
        return None
    for name, command in RUNNER_COMMANDS.items():
        if layout.root.depends_on(name):
            return layout.with_installed_programs(command)
    if any("node:test" in layout.project.read(path) for path in test_files[:50]):
        return "node --test"
    return None


def _documented_test_files(layout: Layout) -> str | None:
    """A command that runs the test files that the project's CI or docs start directly, as in `node test/run.js`."""
    commands = []
    for command in layout.project.documented_commands:
        started = re.fullmatch(r"node +([\w./-]+)", command)
        if started and TEST_FILE.search(started[1]) and posixpath.normpath(started[1]) in layout.project.files:
            commands.append(command)
    return run_all(commands) if commands else None
