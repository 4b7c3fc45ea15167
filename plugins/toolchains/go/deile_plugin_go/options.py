"""Chooses the options of `go test` from the commands that the project documents."""

import re
import shlex

from deile.api import ProjectDirectory

OPTION = re.compile(
    r"""\s--?(tags|timeout|p|vet|skip)[= ]+("[^"$]*"|'[^']*'|[^\s"'$]+)(?!\S)|\s--?(short|race)(?!\S)"""
)
PARTIAL_RUN = re.compile(r"\s--?(run|bench|fuzz|c)\b")


def documented_options(project: ProjectDirectory) -> list[str]:
    """Those of the first command that runs whole packages. Options for coverage and output are left out."""
    for command in project.documented_commands:
        start = re.search(r"\bgo test\b|\bgotestsum\b", command)
        if start and not PARTIAL_RUN.search(command):
            options = [
                f"-{switch}" if switch else f"-{name}={shlex.split(value)[0]}"
                for name, value, switch in OPTION.findall(command, start.end())
            ]
            return [option for option in options if option != "-race" or _can_detect_races(project)]
    return []


def _can_detect_races(project: ProjectDirectory) -> bool:
    match (project.probe("go", "env", "CGO_ENABLED", "CC") or "").split():
        case ["1", compiler, *_]:
            return project.probe(compiler, "--version") is not None
        case _:
            return False
