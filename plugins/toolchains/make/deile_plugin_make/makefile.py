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


def removed_by_clean(project: ProjectDirectory, makefile: Makefile) -> list[str]:
    """What `make clean` deletes is what the build makes. The patterns are as in .gitignore."""
    patterns = []
    for line in makefile.rules.get("clean", Rule()).recipe:
        if removal := re.match(r"[@-]*(?:rm|\$[({]RM[)}])\s([^;&|>]*)", makefile.expand(line)):
            without_functions = re.sub(r"\S*\$[({].*[)}]\S*", "", removal[1])
            words = [word.removeprefix("./").rstrip("/") for word in without_functions.split()]
            patterns += [word for word in words if re.fullmatch(r"[\w*.][\w*./+-]*", word) and ".." not in word]
    return [f"/{pattern}" for pattern in patterns if not _matches_own_file(project, pattern)]


def _matches_own_file(project: ProjectDirectory, pattern: str) -> bool:
    return any(fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}/*") for path in project.files)
