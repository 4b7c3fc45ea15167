"""Narrows a suite's command to some files, or to the tests of one name."""

import posixpath
import re
import shlex
from collections.abc import Sequence

from deile.api import ProjectDirectory
from deile_plugin_python.layout import is_inside

# The options that a suite's command gives with the value as a separate word.
_TAKES_VALUE = ("-m", "-o", "-c", "-W")
_ASSIGNMENTS = re.compile(r"(\w+=('[^']*'|[^\s'])* )+")


def select_tests(project: ProjectDirectory, command: str, paths: Sequence[str], name: str) -> str | None:
    if not paths or not all(_can_hold_tests(project, path.partition("::")[0]) for path in paths):
        return None
    # A name as a report gives it, such as `TestSum::test_adds[1]`, is not a valid expression for `-k`.
    is_exact_name = "::" in name or name.endswith("]")
    if is_exact_name and len(paths) == 1 and paths[0] in project.files:
        paths = [f"{paths[0]}::{name}"]
        name = ""
    return _narrowed(command, [] if list(paths) == ["."] else paths, name)


def example_command(command: str) -> str:
    return _narrowed(command, ["FILE.py"], "NAME") or ""


def _narrowed(command: str, paths: Sequence[str], name: str) -> str | None:
    assignments = _ASSIGNMENTS.match(command)
    prefix = assignments[0] if assignments else ""
    words = shlex.split(command.removeprefix(prefix))
    selected: list[str] | None
    if "pytest" in words:
        selected = _narrow_pytest(words, paths)
    elif "unittest" in words:
        selected = _narrow_unittest(words, paths)
    elif words[1:3] in (["manage.py", "test"], ["-m", "django"]):
        selected = _narrow_django(words, paths)
    else:
        return None
    if not selected:
        return None
    if name and "-k" not in selected:
        selected = [*selected, "-k", name]
    return prefix + shlex.join(selected)


def _can_hold_tests(project: ProjectDirectory, path: str) -> bool:
    if path in project.files:
        return path.endswith(".py") or (path.endswith((".txt", ".rst", ".md")) and ">>> " in project.read(path))
    return any(is_inside(file, path) for file in project.files if file.endswith(".py"))


def _narrow_pytest(words: list[str], paths: Sequence[str]) -> list[str]:
    if not paths:
        return words
    start = words.index("pytest") + 1
    arguments = zip(words[start - 1 :], words[start:], strict=False)
    options = [word for previous, word in arguments if word.startswith("-") or previous in _TAKES_VALUE]
    return [*words[:start], *options, *(f"./{path}" for path in paths)]


def _narrow_unittest(words: list[str], paths: Sequence[str]) -> list[str] | None:
    """The words of a unittest command, changed to run only `paths`. None if that is not possible.

    `discover` decides how a module is imported, so it stays in the command, with a narrower file pattern.
    """
    if not paths:
        return words
    start = words.index("unittest") + 1
    if words[start : start + 1] != ["discover"]:
        return [*words[:start], *map(_dotted_name, paths)] if all(".py" in path for path in paths) else None
    file, *names = paths[0].split("::")
    options = words[start + 1 :]
    is_one_python_file = len(paths) == 1 and file.endswith(".py")
    are_option_value_pairs = all(option.startswith("-") for option in options[::2])
    if not (is_one_python_file and are_option_value_pairs):
        return None
    narrowed = [*words, "-p", posixpath.basename(file)]
    if names:
        narrowed += ["-k", ".".join(names)]
    return narrowed


def _narrow_django(words: list[str], paths: Sequence[str]) -> list[str]:
    if not paths:
        return words
    start = words.index("test") + 1
    options = [word for word in words[start:] if word.startswith("-")]
    return [*words[:start], *options, *map(_dotted_name, paths)]


def _dotted_name(path: str) -> str:
    """Turns `tests/test_a.py::Sum::test_adds` into `tests.test_a.Sum.test_adds`."""
    file, *names = path.split("::")
    return ".".join([file.removesuffix(".py").removesuffix("/__init__").replace("/", "."), *names])
