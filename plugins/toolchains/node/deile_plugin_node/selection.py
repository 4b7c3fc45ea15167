"""Builds commands that run only some tests, keeping the options that the project's own script gives its runner."""

import posixpath
import re
import shlex
from collections.abc import Sequence

from deile_plugin_node.layout import SOURCE_FILE, TEST_FILE, Layout, in_directory, run_all
from deile_plugin_node.packages import Package
from deile_plugin_node.scripts import COVERAGE_WRAPPERS, WRAPPERS, Step

NAME_OPTIONS = {"jest": "-t", "vitest": "-t", "mocha": "--grep", "node": "--test-name-pattern"}
OPTION_WITH_VALUE = {
    "jest": r"-[ctw]|--(config|env|testEnvironment|maxWorkers|testTimeout|reporters|testNamePattern|coverageProvider)",
    "vitest": r"-[ct]|--(config|environment|pool|reporter|project|mode|testTimeout|maxWorkers|exclude|dir)",
    "mocha": r"-[rRutsgfjnO]|--(require|reporter|reporter-options?|ui|timeout|slow|f?grep|jobs|node-option|config|opts"
    r"|file|extension|ignore|exclude|retries|globals?|compilers|loader|import|experimental-loader)",
    "node": r"-[rC]|--(require|import|loader|experimental-loader|conditions|env-file|test-reporter(-destination)?"
    r"|test-(timeout|concurrency|name-pattern|skip-pattern))",
}
# A threshold for coverage would fail any run of a few tests.
COVERAGE_OPTION = re.compile(r"--(coverage|collectCoverage|experimental-test-coverage|test-coverage)\b")


def select_tests(layout: Layout, suite_command: str, paths: Sequence[str], name: str) -> str | None:
    files = _test_files(layout, paths)
    if paths and not files:
        return None
    root_steps = layout.scripts(layout.root).expand(suite_command)
    if any(step.runner for step in root_steps) or not layout.members:
        return _select_in_package(layout, root_steps, files, name)

    by_member: dict[str, tuple[Package, list[str]]] = {}
    for path in files:
        owners = [member for member in layout.members if path.startswith(member.directory + "/")]
        if not owners:
            return None
        owner = max(owners, key=lambda member: len(member.directory))
        _, member_files = by_member.setdefault(owner.directory, (owner, []))
        member_files.append(posixpath.relpath(path, owner.directory))

    commands = []
    for directory, (member, member_files) in by_member.items():
        command = _select_in_package(layout, layout.scripts(member).expand("npm test"), member_files, name)
        if command is None:
            return None
        commands.append(in_directory(directory, command))
    if not commands:
        return None

    # The root's script may build the members before it tests them.
    first_test = next((index for index, step in enumerate(root_steps) if step.tests_workspaces), 0)
    earlier_steps = [step for step in root_steps[:first_test] if not step.is_check]
    if not all(step.is_simple for step in earlier_steps):
        return None
    return " && ".join([*(layout.with_installed_programs(step.text) for step in earlier_steps), run_all(commands)])


def without_checks(layout: Layout, suite_command: str) -> str | None:
    """All the tests, whatever their runner, with no linter and no measuring of coverage."""
    steps = layout.scripts(layout.root).expand(suite_command)
    needed = [step for step in steps if not step.is_check]
    commands = [_without_coverage(layout, step) for step in needed]
    is_unchanged = commands == [step.text for step in steps]
    can_run_outside_script = all(step.is_simple for step in needed)
    if not needed or is_unchanged or not can_run_outside_script:
        return None
    command = " && ".join(commands)
    return layout.with_installed_programs(command) if layout.needs_install else command


def _without_coverage(layout: Layout, step: Step) -> str:
    words = [word for word in step.words if not (step.runner and COVERAGE_OPTION.match(word))]
    programs = [posixpath.basename(word) for word in words]
    wrapper = next((index for index, program in enumerate(programs) if program in COVERAGE_WRAPPERS), None)
    if wrapper is not None:
        for start in range(wrapper + 1, len(words)):
            if words[start] == "--require":  # The tests need what the wrapper loads.
                break
            if start == step.runner_position or programs[start] in WRAPPERS or layout.root.depends_on(programs[start]):
                return " ".join([*words[:wrapper], *words[start:]])
    return " ".join(words)


def names_files_or_tests(step: Step) -> bool:
    """Whether the step tells its runner which files or tests to run."""
    if step.runner is None:
        return False
    _, _, files = _split_arguments(step)
    return NAME_OPTIONS[step.runner] in step.words or bool(files)


def _test_files(layout: Layout, paths: Sequence[str]) -> list[str]:
    files = []
    for path in map(posixpath.normpath, paths):
        if SOURCE_FILE.search(path):
            files.append(path)
        else:
            prefix = "" if path == "." else path + "/"
            files += [file for file in layout.project.files if file.startswith(prefix) and TEST_FILE.search(file)]
    return files


def _select_in_package(layout: Layout, steps: list[Step], files: list[str], name: str) -> str | None:
    runners = [step for step in steps if step.runner]
    if len(runners) != 1:
        return None
    step = runners[0]
    earlier_steps = [earlier for earlier in steps[: steps.index(step)] if not earlier.is_check]
    if step.runner is None or not all(each.is_simple for each in [*earlier_steps, step]):
        return None

    start, options, script_files = _split_arguments(step)
    measures_coverage = any(posixpath.basename(word) in COVERAGE_WRAPPERS for word in start)
    if measures_coverage and "--require" not in start:
        # Drop the coverage wrapper: keep only the variable assignments and the runner.
        start = [*(word for word in start if re.match(r"\w+=", word)), start[-1]]
    # The script may run compiled copies of the tests, whose names are not those of the sources.
    if earlier_steps and files and any(not _could_match(script_files, path) for path in files):
        return None

    options = [option for option in options if not COVERAGE_OPTION.match(option)]
    if name:
        title = name.rpartition(" > ")[2]
        options += [NAME_OPTIONS[step.runner], shlex.quote(_escape(title) + "$")]
    quoted_files = [shlex.quote(path) for path in files] or script_files
    if step.runner == "jest":
        # Jest takes patterns. They go first, since an option that takes a list would consume any that follow it.
        patterns = [shlex.quote(_escape(path)) for path in files] or script_files
        words = [*start, *patterns, *options]
    elif step.runner == "vitest":
        words = [*start, "run", *quoted_files, *options]
    else:
        words = [*start, *options, *quoted_files]

    command = " && ".join([*(earlier.text for earlier in earlier_steps), " ".join(words)])
    return layout.with_installed_programs(command) if layout.needs_install else command


def _split_arguments(step: Step) -> tuple[list[str], list[str], list[str]]:
    """The words that start the runner, its options with their values, and the files that it is given."""
    if step.runner is None or step.runner_position is None:
        raise ValueError(f"`{step.text}` does not start a test runner.")
    start = list(step.words[: step.runner_position + 1])
    options: list[str] = []
    files = []
    previous = ""
    for word in step.words[step.runner_position + 1 :]:
        is_value = re.fullmatch(OPTION_WITH_VALUE[step.runner], previous) or word in ("true", "false") or word.isdigit()
        if word == "--" or (step.runner == "vitest" and word == "run"):
            pass
        elif word.startswith("-") or is_value:
            options.append(word)
        else:
            files.append(word)
        previous = word
    return start, options, files


def _could_match(script_files: list[str], path: str) -> bool:
    """Whether `path` could be among the files and globs that the script gives its runner."""
    prefixes = [re.split(r"[*?{\[]", word.strip("\"'").removeprefix("./"))[0] for word in script_files]
    return not prefixes or path.startswith(tuple(prefixes))


def _escape(text: str) -> str:
    """Escapes text for use in a JavaScript regular expression."""
    return re.sub(r"[\\^$.*+?()\[\]{}|]", r"\\\g<0>", text)
