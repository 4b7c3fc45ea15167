"""Applies hunks to a file's text. Every line that a hunk does not remove keeps its exact bytes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice

from deile.api import ToolError
from deile.internal import REDACTION_MARK
from deile_plugin_files.lines import printable
from deile_plugin_files.patches import restore_unprintable
from deile_support.patches import Hunk

_BOM = "\ufeff"
_MAX_LISTED_LINES = 10
# Models tend to copy typographic quotes, dashes and spaces as plain ones.
_PLAIN_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2011\u2013\u2014\u2212\xa0", "''\"\"----- ")


class HunkFailed(ToolError):
    def __init__(self, index: int, problem: str, *, missing: str = "") -> None:
        super().__init__(problem)
        self.number = index + 1
        self.missing = missing
        """The text that was looked for, if it is nowhere in the file."""


@dataclass(frozen=True)
class _Line:
    text: str
    ending: str


def apply_hunks(text: str, hunks: Sequence[Hunk]) -> tuple[str, list[int]]:
    """The new text, and the number of the line in it at which each hunk's first change is."""
    bom = _BOM if text.startswith(_BOM) else ""
    parts = re.split(r"(\r?\n)", text.removeprefix(bom))
    lines = [_Line(*pair) for pair in zip(parts[::2], parts[1::2], strict=False)]
    lacks_final_newline = bool(parts[-1])
    if lacks_final_newline:
        lines.append(_Line(parts[-1], lines[-1].ending if lines else "\n"))

    result: list[_Line] = []
    numbers = []
    position = 0
    for hunk, start in zip(hunks, _locate([printable(line.text) for line in lines], hunks), strict=True):
        result += lines[position:start]
        position = start
        changes = []
        for is_context, group in groupby(hunk.lines, lambda line: line[0] == " "):
            run = Hunk(lines=list(group))
            old = lines[position : position + len(run.old_lines)]
            if is_context:
                result += old
            else:
                changes.append(len(result) + 1)
                neighbours = old or result[-1:] or lines[:1] or [_Line("", "\n")]
                result += _added_lines(run, old, [line.ending for line in neighbours])
            position += len(old)
        numbers += changes[:1]
    result += lines[position:]
    if lacks_final_newline and result:
        result[-1] = _Line(result[-1].text, "")
    return bom + "".join(line.text + line.ending for line in result), numbers


def _added_lines(run: Hunk, removed: list[_Line], endings: list[str]) -> list[_Line]:
    added = [text for sign, text in run.lines if sign == "+"]
    texts = restore_unprintable([line.text for line in removed], added)
    return [_Line(text, endings[min(index, len(endings) - 1)]) for index, text in enumerate(texts)]


def _locate(lines: list[str], hunks: Sequence[Hunk]) -> list[int]:
    """The index of the line at which each hunk starts. Hunks are in the file's order."""
    starts: list[int] = []
    alternatives: list[list[int]] = []
    position = 0
    for index, hunk in enumerate(hunks):
        anchor = _find_anchors(lines, hunk, position, index)
        if hunk.old_lines:
            # The context may begin with the anchor's own line.
            matches = _matches(lines, hunk, position if anchor is None else anchor)
        else:
            matches = [len(lines) if anchor is None or hunk.at_end else anchor + 1]
        if not matches:
            raise _no_match(lines, hunk, index)
        starts.append(matches[0])
        alternatives.append(matches[1:] if anchor is None else [])
        position = matches[0] + len(hunk.old_lines)

    for index, next_start in enumerate([*starts, len(lines)][1:]):
        if others := [start for start in alternatives[index] if start < next_start]:
            numbers = ", ".join(str(start + 1) for start in [starts[index], *others])
            advice = "Add context lines, or name the enclosing function after `@@`."
            raise HunkFailed(index, f"it matches more than once, on lines {numbers}. {advice}")
    return starts


def _find_anchors(lines: list[str], hunk: Hunk, position: int, index: int) -> int | None:
    """The line of the hunk's last anchor. None if it has none from `position` on."""
    found = None
    for anchor in hunk.anchors:
        whole = [number for number, line in enumerate(lines) if line.strip() == anchor]
        part = re.compile(rf"(?<!\w){re.escape(anchor)}(?!\w)")
        candidates = whole or [number for number, line in enumerate(lines) if part.search(line)]
        if not candidates:
            raise HunkFailed(index, "the line named after `@@` is not in the file.", missing=anchor)
        # An anchor may be above `position`, if the previous hunk is in the same class or function.
        if later := [number for number in candidates if number >= position]:
            found = later[0]
            position = found + 1
    return found


def _matches(lines: list[str], hunk: Hunk, first: int) -> list[int]:
    """The first few exact matches or, if there is none, those that differ only in spaces and punctuation."""
    old = hunk.old_lines
    last = len(lines) - len(old)
    candidates = range(max(first, last) if hunk.at_end else first, last + 1)

    def starts(*, exact: bool) -> Iterator[int]:
        for start in candidates:
            if all(_is_same(sign, text, lines[start + offset], exact) for offset, (sign, text) in enumerate(old)):
                yield start

    return list(islice(starts(exact=True), _MAX_LISTED_LINES)) or list(islice(starts(exact=False), _MAX_LISTED_LINES))


def _is_same(sign: str, wanted: str, actual: str, exact: bool) -> bool:
    wanted = wanted.removeprefix(_BOM)
    if exact:
        return wanted == actual
    wanted, actual = (text.translate(_PLAIN_PUNCTUATION).rstrip() for text in (wanted, actual))
    # If a removed line has the wrong indentation, so will the line that replaces it.
    return wanted == actual if sign == "-" else wanted.lstrip() == actual.lstrip()


def _no_match(lines: list[str], hunk: Hunk, index: int) -> HunkFailed:
    old = "\n".join(text for _, text in hunk.old_lines)
    if REDACTION_MARK in old:
        return HunkFailed(index, f"it contains {REDACTION_MARK}, which hides a secret. Leave that line out.")
    if elsewhere := _matches(lines, Hunk(lines=hunk.lines), 0):
        advice = "Hunks must be in the file's order, not overlap, and lie below the line named after `@@`."
        if hunk.at_end:
            advice = "Use `*** End of File` only for the file's last lines."
        return HunkFailed(index, f"its lines are out of place, at line {elsewhere[0] + 1}. {advice}")
    return HunkFailed(index, "its context and `-` lines are not in the file.", missing=old)
