"""Reads a Makefile's rules as text, without evaluating it."""

import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from deile.api import ProjectDirectory

MAKEFILE_NAMES = ("GNUmakefile", "makefile", "Makefile")
# Such as `NAME := value`. The groups are the name, the characters before `=`, and the value.
ASSIGNMENT = re.compile(r"(\w+)\s*([:?+]*)=\s*([^#]*)")
# `targets: prerequisites; recipe`, with a group for each. The recipe is optional.
RULE_HEADER = re.compile(r"([^#:=]+)::?([^#=;]*)(?:;(.*)|#.*)?$")
# A recipe line that starts with a C or C++ compiler, such as `$(CC)` or `g++`.
COMPILER_COMMAND = re.compile(r"[@-]*(\$[({](CC|CXX)[)}]|\S*(cc|\+\+|clang))\s")
# A recipe line that starts with `rm` or `$(RM)`. The group is its arguments.
REMOVE_COMMAND = re.compile(r"[@-]*(?:rm|\$[({]RM[)}])\s([^;&|>]*)")
# A variable may refer to itself, so expansion needs limits.
MAX_EXPANSION_DEPTH = 5
MAX_EXPANDED_LENGTH = 100_000


@dataclass
class Rule:
    prerequisites: list[str] = field(default_factory=list)
    recipe: list[str] = field(default_factory=list)


@dataclass
class Makefile:
    rules: dict[str, Rule] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)

    def expand(self, text: str) -> str:
        """Replaces plain variables, and leaves functions as they are."""
        for _ in range(MAX_EXPANSION_DEPTH):
            text = re.sub(r"\$[({](\w+)[)}]", lambda match: self.variables.get(match[1], match[0]), text)
            text = text[:MAX_EXPANDED_LENGTH]
        return text


def read_makefile(project: ProjectDirectory, name: str) -> Makefile:
    text = project.read(name)
    for included in re.findall(r"(?m)^-?include\s+(.+)", text):
        text += "".join("\n" + project.read(path) for path in included.split() if project.has(path))

    makefile = Makefile()
    current: list[Rule] = []
    for line in text.replace("\\\n", " ").splitlines():
        if line.startswith("\t"):
            for rule in current:
                rule.recipe.append(line.strip())
            continue
        assignment = ASSIGNMENT.match(line)
        if assignment:
            variable, operator, value = assignment.groups()
            before = makefile.variables.get(variable, "") if operator == "+" else ""
            makefile.variables[variable] = f"{before} {value}".strip()
            continue
        header = RULE_HEADER.match(line)
        if header:
            targets, prerequisites, inline_recipe = header.groups()
            current = [makefile.rules.setdefault(target, Rule()) for target in makefile.expand(targets).split()]
            for rule in current:
                rule.prerequisites += prerequisites.split()
                if inline_recipe:
                    rule.recipe.append(inline_recipe.strip())
    return makefile


def built_files(project: ProjectDirectory, makefile: Makefile) -> list[str]:
    """Patterns, as in .gitignore, for the files that compiler commands write and that `make clean` deletes."""
    words = []
    for target, rule in makefile.rules.items():
        for line in rule.recipe:
            command = makefile.expand(line).replace("$@", target).partition("#")[0]
            removal = REMOVE_COMMAND.match(command)
            if COMPILER_COMMAND.match(command):
                words += re.findall(r"\s-o\s*(\S+)", command)
            elif target == "clean" and removal:
                without_variables = re.sub(r"\S*\$[({].*[)}]\S*", "", removal[1])
                words += without_variables.split()
    paths = dict.fromkeys(word.removeprefix("./").rstrip("/") for word in words)
    literal = [path for path in paths if re.fullmatch(r"[\w*.][\w*./+-]*", path) and ".." not in path]
    return [f"/{pattern}" for pattern in literal if not _matches_project_file(project, pattern)]


def _matches_project_file(project: ProjectDirectory, pattern: str) -> bool:
    return any(fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}/*") for path in project.files)
