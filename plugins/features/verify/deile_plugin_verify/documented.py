"""The commands that a project's instruction files and CI workflows run."""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence

import yaml

_INSTRUCTIONS = ("agents.md", "claude.md", "deile.md")
# The path of a CI configuration file.
_WORKFLOW = re.compile(r"\.(github|gitea|forgejo)/workflows/[^/]+\.ya?ml|\.(gitlab-ci|travis|circleci/config)\.yml")
_NOT_FOR_TESTS = re.compile(r"release|publish|deploy|docs|pages|bench|fuzz|nightly|codeql|downstream", re.I)
_SCRIPT_KEYS = ("run", "command", "install", "before_script", "script")
# Code in Markdown: a fenced block (group 1) or an inline span (group 2).
_CODE = re.compile(r"^[ \t]*```[^\n]*\n(.*?)^[ \t]*```|`([^`\n]+)`", re.M | re.S)
_MAX_BYTES = 200_000
_MAX_NODES = 20_000


def documented_commands(files: Sequence[str], read: Callable[[str], str]) -> list[tuple[str, str]]:
    """Each command with the directory that it runs in. Instruction files come first."""
    scripts: list[tuple[str, str]] = []
    for path in files:
        directory, name = posixpath.split(path)
        if name.lower() in _INSTRUCTIONS:
            scripts += [(directory, block or inline) for block, inline in _CODE.findall(read(path)[:_MAX_BYTES])]
    for path in files:
        if _WORKFLOW.fullmatch(path) and not _NOT_FOR_TESTS.search(posixpath.basename(path)):
            scripts += _workflow_scripts(read(path)[:_MAX_BYTES])
    return list(dict.fromkeys(command for directory, script in scripts for command in _commands(directory, script)))


def _workflow_scripts(text: str) -> Iterator[tuple[str, str]]:
    try:
        pending: list[tuple[str, object]] = [("", yaml.safe_load(text))]
    except (yaml.YAMLError, RecursionError, ValueError):
        return  # The forge reports a broken workflow. Here it only means that there is no hint.
    for _ in range(_MAX_NODES):  # YAML's aliases can make a small file endless.
        if not pending:
            return
        directory, node = pending.pop()
        if isinstance(node, list):
            pending += [(directory, child) for child in reversed(node)]
        elif isinstance(node, dict):
            directory = _working_directory(node) or directory
            for key in _SCRIPT_KEYS:
                value = node.get(key)
                lines = value if isinstance(value, list) else [value]
                yield directory, "\n".join(line for line in lines if isinstance(line, str))
            pending += [(directory, child) for child in reversed(node.values())]


def _working_directory(node: dict[object, object]) -> str:
    defaults = node.get("defaults")
    run = defaults.get("run") if isinstance(defaults, dict) else None
    found = (run if isinstance(run, dict) else node).get("working-directory")
    return found if isinstance(found, str) else ""


def _commands(start: str, script: str) -> Iterator[tuple[str, str]]:
    directory = start
    for part in re.split(r"\n|&&", script.replace("\\\n", " ")):
        command = re.sub(r"(^|\s)#.*", "", part).strip().removeprefix("$ ")
        if command.startswith("cd "):
            directory = posixpath.join(directory, command.removeprefix("cd ").strip(" \"'"))
        elif command:
            normal = posixpath.normpath(directory)
            yield ("" if normal == "." else normal), command
