"""Replacing text as the model sees it, in a file whose bytes it does not see: line ends, a BOM, another encoding."""

import re
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import islice

from deile.api import REDACTION_MARK, ToolError
from deile_plugin_files.disk import LARGEST
from deile_plugin_files.lines import STAND_IN, UNSHOWN, shown

_BOM = "\ufeff"
_PATTERNS = {"\n": r"(?:\r\n|(?<!\r)\n)", STAND_IN: f"(?:{UNSHOWN.pattern})"}
_LISTED = 10


class NoMatch(ToolError):
    pass


@dataclass(frozen=True)
class Patched:
    text: str
    line: int
    """Where the first replacement starts."""
    count: int


def patch(text: str, find: str, replace: str, *, everywhere: bool = False) -> Patched:
    """`text` is a whole file, decoded with surrogateescape. Line ends are taken literally only where a CR is given."""
    bom = _BOM if text.startswith(_BOM) else ""
    text, find, replace = text.removeprefix(bom), find.removeprefix(bom), replace.removeprefix(bom)
    if not find and text:
        raise ToolError("`find` is empty. Give the text to replace, or a neighbouring line to add to.")
    literal = "\r" in find and find in text
    if literal:
        pattern = re.compile(re.escape(find))
    else:
        pattern = re.compile("".join(_PATTERNS.get(c) or re.escape(c) for c in find.replace("\r\n", "\n")))
    first = pattern.search(text)
    if first is None:
        if REDACTION_MARK in find:
            raise ToolError(
                f"`find` holds {REDACTION_MARK}, which stands for a secret that you are not shown and is not in the"
                " file. Match only the text before or after it."
            )
        raise NoMatch("`find` is not in the file.")
    if find and not everywhere and (second := pattern.search(text, first.start() + 1)):
        starts = [first.start(), *(match.start() for match in islice(pattern.finditer(text, second.start()), _LISTED))]
        numbers = ", ".join(dict.fromkeys(str(text.count("\n", 0, start) + 1) for start in starts[:_LISTED]))
        raise ToolError(
            f"`find` occurs more than once, on lines {numbers}{' and more' if len(starts) > _LISTED else ''}."
            " Add neighbouring text to make it unique, or set replace_all."
        )
    if everywhere and sum(len(replace) - len(find) for _ in pattern.finditer(text)) > LARGEST:
        raise ToolError(f"The file would grow by more than {LARGEST:,} bytes.")
    spelled: dict[tuple[str, str], str] = {}

    def replacement(match: re.Match[str]) -> str:
        key = match[0], _line_end(text, match.start()) if "\n" in replace else "\n"
        if key not in spelled:
            spelled[key] = replace if literal else _respell(match[0], replace, key[1])
        return spelled[key]

    result, count = pattern.subn(replacement, text)
    return Patched(bom + result, text.count("\n", 0, first.start()) + 1, count)


def rewrite(old: str, new: str) -> str:
    """New content for a whole file, in the old one's manner."""
    bom = _BOM if old.startswith(_BOM) else ""
    return bom + _respell(old.removeprefix(bom), new.removeprefix(bom), _line_end(old, 0))


def _line_end(text: str, place: int) -> str:
    """That of the line at `place`, or of the one before a last line that has none."""
    end = text.find("\n", place)
    end = text.rfind("\n") if end < 0 else end
    return "\r\n" if end > 0 and text[end - 1] == "\r" else "\n"


def _respell(old: str, new: str, end: str) -> str:
    """`new`, where each line has the end, and the unshown bytes, of the line of `old` that it takes the place of."""
    if "\r" in new or (end == "\n" and "\r" not in old and STAND_IN not in new):
        return new
    parts = re.split(r"(\r?\n)", old)
    before, ends, after = parts[::2], parts[1::2] or [end], new.split("\n")
    result: list[str] = []
    for kind, i, i_end, j, j_end in SequenceMatcher(None, [shown(line) for line in before], after).get_opcodes():
        block = before[i:i_end] if kind == "equal" else _restore(before[i:i_end], after[j:j_end])
        for step, line in enumerate(block):
            result += line, ends[max(0, min(i + step, i_end - 1, len(ends) - 1))]
    return "".join(result[:-1])


def _restore(before: list[str], after: list[str]) -> list[str]:
    unshown = [character for line in before for character in UNSHOWN.findall(line)]
    wanted = sum(line.count(STAND_IN) for line in after)
    if not wanted or set(unshown) <= {STAND_IN}:
        return after
    if wanted != len(unshown):
        raise ToolError(
            f"{STAND_IN} stands for bytes that cannot be shown, and it is unclear which of them you mean to keep."
            " Edit only the text around them."
        )
    originals = iter(unshown)
    return [re.sub(STAND_IN, lambda _: next(originals), line) for line in after]
