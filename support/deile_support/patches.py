"""Parses the `*** Begin Patch` format into one section for each file, for the tool and for what checks its calls."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field

from deile._contracts.tool import ToolError

_BEGIN, _END, _END_OF_FILE = "*** Begin Patch", "*** End Patch", "*** End of File"
_FILE_HEADER = re.compile(r"\*\*\* (Add|Update|Delete) File: *(\S.*?)\s*")
_MOVE_HEADER = re.compile(r"\*\*\* Move to: *(\S.*?)\s*")
# Models also learn to send the patch through a shell, and sometimes keep that wrapping, or a code fence.
_WRAPPER = re.compile(r"(```\w*|(apply_patch\s*)?<<\s*['\"]?\w+['\"]?|EOF|PATCH)?")
_LINE_NUMBERS = re.compile(r"-\d+(,\d+)? \+\d+(,\d+)? @@.*")


@dataclass
class Hunk:
    anchors: list[str] = field(default_factory=list)
    """The text after each `@@`: lines above the change, such as those that open its class and its function."""
    lines: list[tuple[str, str]] = field(default_factory=list)
    """Each line's sign, which is a space, `-` or `+`, and its text."""
    at_end: bool = False

    @property
    def old_lines(self) -> list[tuple[str, str]]:
        return [(sign, text) for sign, text in self.lines if sign != "+"]


@dataclass(frozen=True)
class AddFile:
    name: str
    content: str


@dataclass(frozen=True)
class UpdateFile:
    name: str
    hunks: list[Hunk]
    move_to: str | None


@dataclass(frozen=True)
class DeleteFile:
    name: str


Section = AddFile | UpdateFile | DeleteFile
_NumberedLines = list[tuple[int, str]]


def parse(patch: str) -> list[Section]:
    groups: list[tuple[re.Match[str], _NumberedLines]] = []
    for number, line in _body(patch):
        if header := _FILE_HEADER.fullmatch(line):
            groups.append((header, []))
        elif groups:
            groups[-1][1].append((number, line))
        elif line.strip():
            raise _invalid(f"line {number} must be a header, such as `*** Update File: PATH`")
    if not groups:
        raise _invalid("it names no file")
    return [_section(header[1], header[2], lines) for header, lines in groups]


def sections_in_call(arguments: str) -> list[Section]:
    """What a call of `apply_patch` with these JSON arguments would do. A patch that is not valid does nothing."""
    try:
        fields = json.loads(arguments.strip())
    except (ValueError, RecursionError):
        return []
    if not isinstance(fields, dict):
        return []
    sections = []
    for value in fields.values():  # The tool accepts the patch under more than one name.
        if isinstance(value, str):
            with suppress(ToolError):
                sections += parse(value)
    return sections


def _body(patch: str) -> _NumberedLines:
    lines = list(enumerate(re.split(r"\r?\n", patch), 1))
    content = [index for index, (_, line) in enumerate(lines) if not _WRAPPER.fullmatch(line.strip())]
    if not content or lines[content[0]][1].strip() != _BEGIN:
        raise _invalid(f"its first line must be `{_BEGIN}`")
    if lines[content[-1]][1].strip() != _END:
        raise _invalid(f"its last line must be `{_END}`")
    return lines[content[0] + 1 : content[-1]]


def _section(action: str, name: str, lines: _NumberedLines) -> Section:
    while lines and not lines[-1][1]:
        lines.pop()
    if action == "Delete":
        if lines:
            raise _invalid(f"line {lines[0][0]} follows `*** Delete File`, which takes no lines")
        return DeleteFile(name)
    if action == "Add":
        for number, line in lines:
            if line and not line.startswith("+"):
                raise _invalid(f"line {number} must start with `+`, as every line of a new file does")
        return AddFile(name, "".join(f"{line[1:]}\n" for _, line in lines))
    move = _MOVE_HEADER.fullmatch(lines[0][1]) if lines else None
    hunks = _hunks(lines[1:] if move else lines)
    if not move and all(sign == " " for hunk in hunks for sign, _ in hunk.lines):
        raise _invalid(f"it changes nothing in {name}: no line starts with `-` or `+`")
    return UpdateFile(name, hunks, move[1] if move else None)


def _hunks(lines: _NumberedLines) -> list[Hunk]:
    hunks = [Hunk()]
    empty_lines = 0
    for number, line in lines:
        if line.startswith("@@"):
            if hunks[-1].lines:
                hunks.append(Hunk())
            anchor = line[2:].strip()
            if anchor.strip("@") and not _LINE_NUMBERS.fullmatch(anchor):
                hunks[-1].anchors.append(anchor.removesuffix("@@").strip())
        elif line.rstrip() == _END_OF_FILE:
            hunks[-1].lines += [(" ", "")] * empty_lines
            hunks[-1].at_end = True
        elif line.startswith((" ", "-", "+")):
            # An empty line within a hunk is context that lacks its space. One between hunks means nothing.
            hunks[-1].lines += [(" ", "")] * empty_lines + [(line[0], line[1:])]
        elif line and not line.startswith("\\ No newline"):
            raise _invalid(f"line {number} must start with a space (context), `-`, `+` or `@@`")
        empty_lines = 0 if line else empty_lines + 1
    return [hunk for hunk in hunks if hunk.lines]


def _invalid(problem: str) -> ToolError:
    return ToolError(f"No file was changed. The patch is not valid: {problem}.")
