"""Requirements, and the files and lists in pip's syntax that hold them."""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from deile.api import ProjectDirectory
from deile_plugin_python.files import strings

REQUIREMENTS_FILE = re.compile(r"((tests?|testing|ci)/)?([^/]*req(uirement)?s[^/]*|requirements\.?d?/[^/]+)\.(txt|pip)")
# A line that includes another file, such as `-r base.txt`.
_INCLUDE = re.compile(r"(-r|--requirement|-c|--constraint)[ =]*(\S.*)")
# A line that may name a local directory, such as `-e ./lib[test]`. The groups are the path and the extras.
_LOCAL = re.compile(r"(?:(?:-e|--editable)[ =]*)?(?:file:(?!//))?([\w./-]+)(?:\[(.*)\])?")


def parse_requirement(text: str) -> Requirement | None:
    try:
        return Requirement(text)
    except InvalidRequirement:
        return None


def name_of(text: str) -> str:
    """The normalised name of the package in a requirement. Empty if the text is not a requirement."""
    requirement = parse_requirement(text)
    return canonicalize_name(requirement.name) if requirement else ""


def is_local_package(project: ProjectDirectory, directory: str) -> bool:
    return any(project.read(f"{directory}/{name}") for name in ("pyproject.toml", "setup.py"))


@dataclass
class RequirementList:
    """Lines in pip's syntax, grouped by what they ask for. Paths are relative to the project's directory."""

    packages: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    extras: list[str] = field(default_factory=list)
    """Extras of the project itself."""
    directories: list[str] = field(default_factory=list)
    """Other packages in the same repository."""
    other: list[str] = field(default_factory=list)
    """URLs and pip options."""

    def add(self, project: ProjectDirectory, lines: Iterable[str], relative_to: str = "") -> None:
        for line in lines:
            include = _INCLUDE.fullmatch(line)
            if include:
                option, name = include.groups()
                path = posixpath.normpath(posixpath.join(relative_to, name))
                if project.has(path):
                    if option in ("-r", "--requirement"):
                        self.files.append(path)
                    else:
                        self.constraints.append(path)
                    continue
            local = _LOCAL.fullmatch(line)
            if local and (local[1].startswith(".") or "/" in local[1] or line.startswith("-")):
                self._add_directory(project, line, posixpath.normpath(local[1]), local[2] or "")
            elif parse_requirement(line):
                self.packages.append(line)
            else:
                self.other.append(line)

    def _add_directory(self, project: ProjectDirectory, line: str, directory: str, extras: str) -> None:
        if directory == ".":
            self.extras += re.findall(r"[\w.-]+", extras)
        elif is_local_package(project, directory):
            self.directories.append(directory)
        else:
            self.other.append(line)


def read_requirement_files(project: ProjectDirectory, paths: Iterable[str]) -> RequirementList:
    """Reads these files, and all the files that they include."""
    found = RequirementList(files=list(paths))
    done: set[str] = set()
    while True:
        pending = [path for path in (*found.files, *found.constraints) if path not in done]
        if not pending:
            break
        for path in dict.fromkeys(pending):
            done.add(path)
            lines = [re.sub(r"\s+--hash[= ]\S+", "", line) for line in strings(project.read(path))]
            found.add(project, lines, posixpath.dirname(path))
    return found
