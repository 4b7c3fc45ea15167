"""Writes the `cargo test` commands for all tests and for some."""

import posixpath
import re
import shlex
from collections.abc import Sequence

from deile.api import ProjectDirectory
from deile_plugin_rust.manifest import Table, in_directory, read_members, table

CARGO_TEST = ("cargo", "test", "--offline", "--no-fail-fast")
OPTION = re.compile(
    r"""\s(--features|-F|--exclude)[= ]+("[^"]*"|'[^']*'|[^\s"']+)|\s(--all-features|--no-default-features)(?!\S)"""
)
# These need something that may not be here, or run a part of the project whose features the rest lacks.
UNSUITABLE = re.compile(r"\$|\s(--target|--manifest-path|--package|-p|--test|--no-run)(?![\w-])|\s-Z|nightly")


def documented_options(project: ProjectDirectory) -> list[str]:
    """The features and excluded members of the first documented command that can run here."""
    for command in project.documented_commands:
        if re.search(r"\bcargo (\+stable )?(test|nextest run)\b", command) and not UNSUITABLE.search(command):
            found = OPTION.findall(command.partition(" -- ")[0])
            return [
                switch or f"{name.replace('-F', '--features')}={shlex.split(value)[0]}" for name, value, switch in found
            ]
    return []


def all_tests(project: ProjectDirectory, members: dict[str, Table]) -> list[str]:
    scope = ["--workspace"] if "workspace" in members["."] else []
    return [*CARGO_TEST, *scope, *documented_options(project)]


def some_tests(project: ProjectDirectory, paths: Sequence[str], name: str) -> str | None:
    members = read_members(project)
    name = name.rpartition(".rs::")[2]
    if " - " in name:
        return None  # A doctest is numbered among the others of its item, so it cannot run alone under its name.
    commands = []
    for path in map(posixpath.normpath, paths or ["."]):
        owner = max((each for each in members if f"{path}/".startswith(f"{each}/")), key=len, default=".")
        selections = _selections(project, owner, members[owner], posixpath.relpath(path, owner))
        if selections is None:
            return None
        cargo = all_tests(project, members) if path == "." else _package_tests(project, members, owner)
        for targets, prefix in selections:
            if name and targets == ["--doc"]:
                continue
            test_filter = name or prefix
            commands.append(shlex.join([*cargo, *targets, *(["--", test_filter] if test_filter else [])]))
    commands = list(dict.fromkeys(commands))
    if len(commands) == 1:
        return commands[0]
    return f"(status=0; {'; '.join(f'{command} || status=$?' for command in commands)}; exit $status)"


def _package_tests(project: ProjectDirectory, members: dict[str, Table], directory: str) -> list[str]:
    options = documented_options(project)
    package = table(members[directory], "package").get("name")
    if len(members) == 1 or not package or any(option.startswith("--features") for option in options):
        return all_tests(project, members)  # Cargo rejects a feature that belongs to another member.
    return [*CARGO_TEST, "--package", package, *(option for option in options if not option.startswith("--exclude"))]


def _selections(
    project: ProjectDirectory, owner: str, manifest: Table, path: str
) -> list[tuple[list[str], str]] | None:
    """For a path in a package: Cargo's options that pick the targets, each with a filter for the tests' names."""
    for target in manifest.get("test", []):
        if posixpath.normpath(target.get("path", "")) == path != ".":
            return [(["--test", target["name"]], "")]
    has_library = "lib" in manifest or project.has(in_directory(owner, "src/lib.rs"))
    match path.removesuffix(".rs").split("/"):
        case ["."]:
            return [([], "")]
        case ["tests"]:
            return [(["--test", "*"], "")]
        case ["tests", target, *_]:
            roots = (in_directory(owner, f"tests/{target}{ending}") for ending in (".rs", "/main.rs"))
            is_target = table(manifest, "package").get("autotests", True) and any(map(project.has, roots))
            return [(["--test", target], "")] if is_target else None
        case ["src", "main"] | ["src", "bin", *_]:
            return [(["--bins"], "")]
        case ["src", *modules]:
            prefix = "".join(f"{module}::" for module in modules if module not in ("lib", "mod"))
            if not has_library:
                return [(["--bins"], prefix)]
            return [(["--lib", "--bins"], prefix), (["--doc"], path)]
        case _:
            return None
