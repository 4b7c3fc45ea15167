"""Reads a project's CMake files as text, without evaluating them."""

import posixpath
import re
from dataclasses import dataclass

from deile.api import ProjectDirectory

LIST_FILE = "CMakeLists.txt"
VENDORED = re.compile(r"(?i)(^|/)(vendor(ed)?|(third|3rd)[-_]?party|extern(als?)?|_?deps|subprojects)/")
COMMENT_OR_STRING = re.compile(r'("(?:\\.|[^"\\])*")|#\[(=*)\[.*?\]\2\]|#[^\n]*', re.DOTALL)
ARGUMENT = re.compile(r'"(?:\\.|[^"\\])*"|\S+')
CALL = re.compile(r'(\w+)\s*\(((?:"(?:\\.|[^"\\])*"|[^()"])*)\)', re.DOTALL)


@dataclass(frozen=True)
class Call:
    command: str
    """In lower case."""
    arguments: tuple[str, ...]
    file: str


def is_cmake_file(path: str) -> bool:
    return posixpath.basename(path) == LIST_FILE or path.endswith(".cmake")


def read_calls(project: ProjectDirectory, path: str) -> list[Call]:
    # Strings are matched too, and kept, so that a `#` inside one does not start a comment.
    text = COMMENT_OR_STRING.sub(lambda match: match[1] or "", project.read(path))
    calls = []
    for command, argument_text in CALL.findall(text):
        arguments = tuple(word.strip('"') for word in ARGUMENT.findall(argument_text))
        calls.append(Call(command.lower(), arguments, path))
    return calls


def project_calls(project: ProjectDirectory) -> list[Call]:
    """The calls in the top file, in the subdirectories that it adds, and in the project's own modules."""
    own_files = [path for path in project.files if is_cmake_file(path) and not VENDORED.search(path)]
    pending = [LIST_FILE]
    seen = {LIST_FILE}
    calls = []
    while pending:
        for call in read_calls(project, pending.pop(0)):
            calls.append(call)
            added = [path for path in _files_read_by(call, own_files) if path not in seen]
            seen.update(added)
            pending += added
    return calls


def _files_read_by(call: Call, files: list[str]) -> list[str]:
    if not call.arguments:
        return []
    if call.command == "include":
        name = posixpath.basename(call.arguments[0]).removesuffix(".cmake") + ".cmake"
        return [path for path in files if posixpath.basename(path) == name]
    if call.command != "add_subdirectory":
        return []
    parent = posixpath.dirname(call.file)
    directory = re.sub(r"^\$\{\w+_(SOURCE|LIST)_DIR\}/", "", call.arguments[0])
    if "$" in directory:
        # The directory's name depends on a variable, so it could be any subdirectory.
        return [path for path in files if path.startswith(parent) and path.endswith("/" + LIST_FILE)]
    wanted = posixpath.normpath(posixpath.join(parent, directory, LIST_FILE))
    return [path for path in files if path == wanted]
