"""Builds the `cargo test` commands that run all tests, or only some."""

import posixpath
import re
import shlex
from collections.abc import Sequence

from deile.api import ProjectDirectory
from deile_plugin_rust.manifest import Table, in_directory, read_members, table

CARGO_TEST = ("cargo", "test", "--offline", "--no-fail-fast")
# Cargo's options that choose features or exclude packages, with their values.
OPTION = re.compile(
    r"""\s(--features|-F|--exclude)[= ]+("[^"]*"|'[^']*'|[^\s"']+)|\s(--all-features|--no-default-features)(?!\S)"""
)
# Such a command needs something that may not be installed, or tests only one part of the project.
UNSUITABLE = re.compile(r"\$|\s(--target|--manifest-path|--package|-p|--test|--no-run)(?![\w-])|\s-Z|nightly")


def documented_options(project: ProjectDirectory) -> list[str]:
    """The `--features` and `--exclude` options of the first documented test command that can run here."""
    for command in project.documented_commands:
        if re.search(r"\bcargo (\+stable )?(test|nextest run)\b", command) and not UNSUITABLE.search(command):
            cargo_part, _, _ = command.partition(" -- ")
            options = []
            for name, value, switch in OPTION.findall(cargo_part):
                if switch:
                    options.append(switch)
                else:
                    long_name = "--features" if name == "-F" else name
                    options.append(f"{long_name}={shlex.split(value)[0]}")
            return options
    return []


def all_tests(project: ProjectDirectory, members: dict[str, Table]) -> list[str]:
    scope = ["--workspace"] if "workspace" in members["."] else []
    return [*CARGO_TEST, *scope, *documented_options(project)]


def some_tests(project: ProjectDirectory, paths: Sequence[str], name: str) -> str | None:
    members = read_members(project)
    name = name.rpartition(".rs::")[2]
    if " - " in name:
        return None  # A doctest's number depends on the other examples of its item, so it cannot run alone.
    commands = []
    for path in map(posixpath.normpath, paths or ["."]):
        containing = [directory for directory in members if f"{path}/".startswith(f"{directory}/")]
        owner = max(containing, key=len, default=".")
        selections = _selections(project, owner, members[owner], posixpath.relpath(path, owner))
        if selections is None:
            return None
        cargo = all_tests(project, members) if path == "." else _package_tests(project, members, owner)
        for targets, prefix in selections:
            if name and targets == ["--doc"]:
                continue
            test_filter = name or prefix
            filter_arguments = ["--", test_filter] if test_filter else []
            commands.append(shlex.join([*cargo, *targets, *filter_arguments]))
    commands = list(dict.fromkeys(commands))
    if len(commands) == 1:
        return commands[0]
    # Run every command, and fail at the end if any failed.
    steps = "; ".join(f"{command} || status=$?" for command in commands)
    return f"(status=0; {steps}; exit $status)"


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
        if path != "." and posixpath.normpath(target.get("path", "")) == path:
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
