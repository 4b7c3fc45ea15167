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
    is_exact_name = "::" in name or name.endswith("]")  # As a report gives it, and as `-k` does not take it.
    if is_exact_name and len(paths) == 1 and paths[0] in project.files:
        paths, name = [f"{paths[0]}::{name}"], ""
    return _narrowed(command, [] if list(paths) == ["."] else paths, name)


def example_command(command: str) -> str:
    return _narrowed(command, ["FILE.py"], "NAME") or ""


def _narrowed(command: str, paths: Sequence[str], name: str) -> str | None:
    assignments = _ASSIGNMENTS.match(command)
    prefix = assignments[0] if assignments else ""
    words = shlex.split(command.removeprefix(prefix))
    selected: list[str] | None
    if "pytest" in words:
        selected = _pytest(words, paths)
    elif "unittest" in words:
        selected = _unittest(words, paths)
    elif words[1:3] in (["manage.py", "test"], ["-m", "django"]):
        selected = _django(words, paths)
    else:
        return None
    return (
        prefix + shlex.join([*selected, *(["-k", name] if name and "-k" not in selected else [])]) if selected else None
    )


def _can_hold_tests(project: ProjectDirectory, path: str) -> bool:
    if path in project.files:
        return path.endswith(".py") or (path.endswith((".txt", ".rst", ".md")) and ">>> " in project.read(path))
    return any(is_inside(file, path) for file in project.files if file.endswith(".py"))


def _pytest(words: list[str], paths: Sequence[str]) -> list[str]:
    if not paths:
        return words
    start = words.index("pytest") + 1
    arguments = zip(words[start - 1 :], words[start:], strict=False)
    options = [word for before, word in arguments if word.startswith("-") or before in _TAKES_VALUE]
    return [*words[:start], *options, *(f"./{path}" for path in paths)]


def _unittest(words: list[str], paths: Sequence[str]) -> list[str] | None:
    """Discovery decides how a module is imported, so it is kept, with a narrower pattern."""
    if not paths:
        return words
    start = words.index("unittest") + 1
    if words[start : start + 1] != ["discover"]:
        return [*words[:start], *map(_dotted, paths)] if all(".py" in path for path in paths) else None
    file, *names = paths[0].split("::")
    options = words[start + 1 :]
    if len(paths) > 1 or not file.endswith(".py") or not all(option.startswith("-") for option in options[::2]):
        return None
    return [*words, "-p", posixpath.basename(file), *(["-k", ".".join(names)] if names else [])]


def _django(words: list[str], paths: Sequence[str]) -> list[str]:
    if not paths:
        return words
    start = words.index("test") + 1
    return [*words[:start], *(word for word in words[start:] if word.startswith("-")), *map(_dotted, paths)]


def _dotted(path: str) -> str:
    file, *names = path.split("::")
    return ".".join([file.removesuffix(".py").removesuffix("/__init__").replace("/", "."), *names])
