"""Reads go.mod and go.work, and finds a package's tests."""

import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass

from deile.api import ProjectDirectory, UsageError

TEST_FUNCTION = re.compile(r"^func\s+((?:Test|Example|Fuzz)\w*)\s*\(", re.MULTILINE)


@dataclass(frozen=True)
class Module:
    directory: str
    path: str
    go_version: str
    dependencies: frozenset[str]


def read_modules(project: ProjectDirectory) -> list[Module]:
    """The modules of the workspace that are inside this directory, or else its one module."""
    if project.has("go.work"):
        used = [posixpath.normpath(words[0]) for words in read_directives(project, "go.work")["use"]]
        return [_read_module(project, directory) for directory in used if not directory.startswith(("..", "/"))]
    return [_read_module(project, ".")] if project.has("go.mod") else []


def read_directives(project: ProjectDirectory, file: str) -> defaultdict[str, list[list[str]]]:
    """The arguments of each directive, such as `require`, with each line of a block as one entry."""
    directives: defaultdict[str, list[list[str]]] = defaultdict(list)
    block = ""
    for line in project.read(file).splitlines():
        words = [word.strip('"`') for word in re.findall(r'"[^"]*"|[()]|[^\s()]+', line.partition("//")[0])]
        match words:
            case [] | [_, "(", ")"]:
                pass
            case [")"]:
                block = ""
            case [directive, "("]:
                block = directive
            case _ if block:
                directives[block].append(words)
            case [directive, *arguments] if arguments:
                directives[directive].append(arguments)
    if block:
        raise UsageError(f"{file} has a `{block} (` block with no closing parenthesis.")
    return directives


def _read_module(project: ProjectDirectory, directory: str) -> Module:
    manifest = in_directory(directory, "go.mod")
    if not project.has(manifest):
        raise UsageError(f"go.work uses {directory}, which has no go.mod.")
    directives = read_directives(project, manifest)
    if not directives["module"]:
        raise UsageError(f"{manifest} has no `module` line.")
    dependencies = {" ".join(words) for words in directives["require"] + directives["replace"]}
    for line in project.read(in_directory(directory, "go.sum")).splitlines():
        match line.split():
            case [path, version, _] if not version.endswith("/go.mod"):
                dependencies.add(f"{path} {version}")
    go_version = directives["go"][0][0] if directives["go"] else ""
    return Module(directory, directives["module"][0][0], go_version, frozenset(dependencies))


def in_directory(directory: str, name: str) -> str:
    return posixpath.normpath(posixpath.join(directory, name))


def is_ignored(path: str) -> bool:
    """Whether `./...` leaves this file out."""
    return any(part in ("testdata", "vendor") or part.startswith((".", "_")) for part in path.split("/"))


def test_functions(project: ProjectDirectory, file: str) -> list[str]:
    return [name for name in TEST_FUNCTION.findall(project.read(file)) if name != "TestMain"]


def test_files(project: ProjectDirectory) -> dict[tuple[str, str], str]:
    """The file that defines each test, by import path and function."""
    # The innermost module first, so that a file belongs to the first module that contains it.
    modules = sorted(read_modules(project), key=lambda module: (module.directory == ".", -len(module.directory)))
    found: dict[tuple[str, str], str] = {}
    for file in project.files:
        if not file.endswith("_test.go") or is_ignored(file):
            continue
        owner = next((each for each in modules if each.directory == "." or file.startswith(f"{each.directory}/")), None)
        if owner:
            package = in_directory(owner.path, posixpath.dirname(file.removeprefix(f"{owner.directory}/")))
            found |= {(package, function): file for function in test_functions(project, file)}
    return found
