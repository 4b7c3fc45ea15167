"""Reads the test and install commands in AGENTS.md, CI workflows, tox's settings and the Makefile."""

import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, takewhile

from deile.api import ProjectDirectory

_ASSIGNMENT = re.compile(r"[A-Z][A-Z0-9_]*=.*")
_PYTHON = re.compile(r"python[\d.]*|py|pypy3?|coverage|PYTHON")
_LAUNCHERS = ("uv", "uvx", "poetry", "pdm", "pipenv", "hatch", "xvfb-run", "env", "time")
_MODULES = {"pytest": "pytest", "py.test": "pytest", "django-admin": "django"}
_TEST_SCRIPT = re.compile(r"(.*/)?(manage|run_?tests?|tests?|test_all)\.py")
_INSTALL = re.compile(r"\b(pip3?|uv|poetry|pdm)\b.*\b(install|sync|run)\b")
_INSTALL_OPTIONS = {
    **dict.fromkeys(("--extra", "--extras", "-E"), "extra"),
    **dict.fromkeys(("--group", "--only-group", "-G", "--with"), "group"),
    **dict.fromkeys(("-r", "--requirement", "--with-requirements"), "file"),
}


@dataclass(frozen=True)
class Invocation:
    """A command that starts a test runner."""

    runner: str
    """The module pytest, unittest or django, or the path of a script."""
    arguments: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    """Each as NAME=VALUE."""

    def words(self, python: str) -> list[str]:
        start = [self.runner] if self.runner.endswith(".py") else ["-m", self.runner]
        return [python, *start, *self.arguments]


@dataclass
class InstallHints:
    """What the project's documented install commands ask for."""

    extras: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    packages: list[str] = field(default_factory=list)
    all_extras: bool = False


def split_command(command: str) -> list[str]:
    """The words up to the first pipe or redirection. Each variable, of the shell or of a workflow, becomes `$`."""
    plain = re.sub(r"\$[({]PYTHON[)}]", "python", command)
    # Matches `${{ expression }}`, `${NAME}` and `$(command)`.
    plain = re.sub(r"\$\{\{.*?\}\}|\$\{[^}]*\}|\$\([^)]*\)", "$", plain)
    try:
        return list(takewhile(lambda word: not re.fullmatch(r"[|;&]+|\d?>.*", word), shlex.split(plain)))
    except ValueError:
        return []


def make_recipe(project: ProjectDirectory) -> list[str]:
    """The commands of the Makefile's `test` target, except those that change directory."""
    # A `test:` or `tests:` line, and the tab-indented lines below it.
    recipe = re.search(r"^tests?[ \t]*:(?!=).*\n((?:\t.*\n?)*)", project.read("Makefile").replace("\\\n", " "), re.M)
    lines = recipe[1].splitlines() if recipe else []
    return [part.strip("\t @") for line in lines if "cd " not in line for part in line.split("&&")]


def find_invocations(project: ProjectDirectory, commands: Iterable[str]) -> Iterator[Invocation]:
    for command in commands:
        words = split_command(command)
        variables = tuple(takewhile(_ASSIGNMENT.fullmatch, words))
        found = _runner_and_arguments(project, words[len(variables) :])
        if found:
            runner, arguments = found
            literal_variables = tuple(variable for variable in variables if not re.search(r"[${`]", variable))
            yield Invocation(runner, arguments, literal_variables)


def _runner_and_arguments(project: ProjectDirectory, words: Sequence[str]) -> tuple[str, tuple[str, ...]] | None:
    if not words or "install" in words or "add" in words:
        return None
    first = posixpath.basename(words[0])
    if not (first in _LAUNCHERS or first in _MODULES or _PYTHON.fullmatch(first) or first.endswith(".py")):
        return None
    for index, (previous, word) in enumerate(pairwise(["", *words])):
        arguments = tuple(words[index + 1 :])
        script = posixpath.normpath(word)
        if previous == "-m" and word in ("unittest", "django"):
            runner = word
        elif posixpath.basename(word) in _MODULES and previous != "--with":
            runner = _MODULES[posixpath.basename(word)]
        elif _TEST_SCRIPT.fullmatch(script) and script in project.files:
            runner = script
        else:
            continue
        is_django = runner == "django" or runner.endswith("manage.py")
        if is_django and arguments[:1] != ("test",):
            return None
        return runner, arguments
    return None


def find_install_hints(project: ProjectDirectory) -> InstallHints:
    hints = InstallHints()
    for command in filter(_INSTALL.search, project.documented_commands):
        words = []
        for word in split_command(command):
            # Separate an option from its value in `--extra=test` and `-rrequirements.txt`.
            words += re.split(r"(?<=[a-z])=(?!=)|(?<=^-r)(?=.)", word, maxsplit=1)
        hints.all_extras |= "--all-extras" in words
        installs_with_pip = "install" in words and any(re.search(r"pip3?$", word) for word in words)
        for previous, word in pairwise(words):
            kind = _INSTALL_OPTIONS.get(previous)
            if kind == "file":
                hints.files.append(posixpath.normpath(word))
            elif previous == "--with" and "uv" in words:
                hints.packages.append(word)
            elif kind == "extra":
                hints.extras += re.findall(r"[\w.-]+", word)
            elif kind == "group":
                hints.groups += re.findall(r"[\w.-]+", word)
            elif extras := re.fullmatch(r"(?:-e ?)?\./?\[(.*)\]", word):
                hints.extras += re.findall(r"[\w.-]+", extras[1])
            elif installs_with_pip and words.index("install") < words.index(word):
                hints.packages.append(word)
    return hints
