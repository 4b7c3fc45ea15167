"""Reads mix.exs and mix.lock. They are Elixir code and are not run, so only literal values are found."""

import re

from deile.api import ProjectDirectory

# A dependency in mix.exs, such as `{:jason, "~> 1.4", only: :test}`. The groups are its name, its version requirement
# (empty for a git dependency without one) and its options.
DECLARED = re.compile(r'\{\s*:(\w+)\s*,\s*("[~><=\d][^"]*"|(?=[^{}]*\b(?:git|github):))([^{}]*)\}')
# An option that says where a dependency comes from, such as `github: "owner/name"`.
SOURCE = re.compile(r'\b(?:git|github|ref|tag|branch|organization|repo):\s*"([^"]*)"')
# A line of mix.lock. The groups are the package's name, and its version or git commit.
LOCKED = re.compile(r'^\s*"(\w+)"(?::| =>) \{:(?:hex, :"?\w+"?|git, "[^"]*"), "([^"]*)"', re.MULTILINE)


def read_manifests(project: ProjectDirectory) -> dict[str, str]:
    """The text of mix.exs, and of those of an umbrella's applications, without comments."""
    root = project.read("mix.exs")
    files = ["mix.exs"]
    umbrella = re.search(r'apps_path:\s*"([^"]+)"', root)
    if umbrella:
        files += [file for file in project.files if re.fullmatch(rf"{re.escape(umbrella[1])}/[^/]+/mix\.exs", file)]
    return {file: re.sub(r"(?m)^\s*#.*", "", project.read(file)) for file in files}


def dependencies(project: ProjectDirectory, manifests: dict[str, str]) -> frozenset[str]:
    found = {f"{name} {version}" for name, version in LOCKED.findall(project.read("mix.lock"))}
    for name, requirement, options in DECLARED.findall("\n".join(manifests.values())):
        parts = [name, requirement.strip('"'), *SOURCE.findall(options)]
        found.add(" ".join(part for part in parts if part))
    return frozenset(found)


def git_dependencies(project: ProjectDirectory, manifests: dict[str, str]) -> list[str]:
    declared = DECLARED.findall("\n".join(manifests.values()))
    names = {name for name, _, options in declared if re.search(r"\bgit(hub)?:", options)}
    return sorted(names.union(re.findall(r'"(\w+)"(?::| =>) \{:git,', project.read("mix.lock"))))


def needs_hex(manifests: dict[str, str]) -> bool:
    """Whether any dependency comes from Hex, Elixir's package registry."""
    declared = DECLARED.findall("\n".join(manifests.values()))
    for _, requirement, options in declared:
        has_other_source = re.search(r"\b(path|git|github|in_umbrella):", options)
        if requirement and not has_other_source:
            return True
    return False


def minimum_elixir(manifests: dict[str, str]) -> str:
    # Finds the version in a requirement such as `elixir: "~> 1.15"`.
    stated = re.findall(r'\belixir:\s*"(?:~>|>=)\s*(\d+(?:\.\d+)+)[^" ]*"', "\n".join(manifests.values()))
    return max(stated, key=lambda version: list(map(int, version.split("."))), default="")
