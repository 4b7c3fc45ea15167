"""Chooses the options of `go test` from the commands that the project documents."""

import re
import shlex

from deile.api import ProjectDirectory

OPTION = re.compile(
    r"""\s--?(tags|timeout|p|vet|skip)[= ]+("[^"$]*"|'[^']*'|[^\s"'$]+)(?!\S)|\s--?(short|race)(?!\S)"""
)
PARTIAL_RUN = re.compile(r"\s--?(run|bench|fuzz|c)\b")


def documented_options(project: ProjectDirectory) -> list[str]:
    """The options of the first documented command that runs whole packages, except those for coverage and output."""
    for command in project.documented_commands:
        start = re.search(r"\bgo test\b|\bgotestsum\b", command)
        if start and not PARTIAL_RUN.search(command):
            options = []
            for name, value, switch in OPTION.findall(command, start.end()):
                if switch:
                    options.append(f"-{switch}")
                else:
                    options.append(f"-{name}={shlex.split(value)[0]}")
            return [option for option in options if option != "-race" or _can_detect_races(project)]
    return []


def _can_detect_races(project: ProjectDirectory) -> bool:
    """Go's race detector needs cgo and a C compiler."""
    match (project.probe("go", "env", "CGO_ENABLED", "CC") or "").split():
        case ["1", compiler, *_]:
            return project.probe(compiler, "--version") is not None
        case _:
            return False
