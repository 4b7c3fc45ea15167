"""Reads a Makefile's rules as text, without evaluating it."""

import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from deile.api import ProjectDirectory

MAKEFILE_NAMES = ("GNUmakefile", "makefile", "Makefile")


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
        for _ in range(5):
            text = re.sub(r"\$[({](\w+)[)}]", lambda match: self.variables.get(match[1], match[0]), text)[:100_000]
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
        elif assignment := re.match(r"(\w+)\s*([:?+]*)=\s*([^#]*)", line):
            variable, operator, value = assignment.groups()
            before = makefile.variables.get(variable, "") if operator == "+" else ""
            makefile.variables[variable] = f"{before} {value}".strip()
        elif header := re.match(r"([^#:=]+)::?([^#=;]*)(?:;(.*)|#.*)?$", line):
            current = [makefile.rules.setdefault(target, Rule()) for target in makefile.expand(header[1]).split()]
            for rule in current:
                rule.prerequisites += header[2].split()
                rule.recipe += [header[3].strip()] if header[3] else []
    return makefile


def built_files(project: ProjectDirectory, makefile: Makefile) -> list[str]:
    """What a compiler is told to write, and what `make clean` deletes. The patterns are as in .gitignore."""
    words = []
    for target, rule in makefile.rules.items():
        for line in rule.recipe:
            command = makefile.expand(line).replace("$@", target).partition("#")[0]
            if re.match(r"[@-]*(\$[({](CC|CXX)[)}]|\S*(cc|\+\+|clang))\s", command):
                words += re.findall(r"\s-o\s*(\S+)", command)
            elif target == "clean" and (removal := re.match(r"[@-]*(?:rm|\$[({]RM[)}])\s([^;&|>]*)", command)):
                words += re.sub(r"\S*\$[({].*[)}]\S*", "", removal[1]).split()
    paths = dict.fromkeys(word.removeprefix("./").rstrip("/") for word in words)
    literal = [path for path in paths if re.fullmatch(r"[\w*.][\w*./+-]*", path) and ".." not in path]
    return [f"/{pattern}" for pattern in literal if not _matches_own_file(project, pattern)]


def _matches_own_file(project: ProjectDirectory, pattern: str) -> bool:
    return any(fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}/*") for path in project.files)
