"""Telling an old test that is corrected, or follows a rename, from one that is loosened.

Each function returns the old file with only that one kind of edit. All else that the change does to the file is left
out, or an assertion that it adds could cover for one that it loosens.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from difflib import SequenceMatcher

# A quoted string, a number or a boolean.
_LITERAL = re.compile(r"""("(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|-?\b\d[\d_.]*+|\b(?:[Tt]rue|[Ff]alse)\b)""")
# A line that is blank, or is an import in one of the supported languages.
_IMPORT = re.compile(r"\s*($|(import|from|use|#include)\b|.*\brequire\()")
_INNERMOST_CALL = re.compile(r"\b(\w++)\(([^()]*+)\)")
_MAX_LINES = 20_000
_MAX_HUNK_LINES = 50

Lines = Sequence[str]


def with_renames(old: str, new: str, renames: Mapping[str, str]) -> str:
    """The old test file, updated with the names that the change renames.

    The imports are taken from `new`, since renamed code may also have moved.
    """
    if not renames:
        return old

    def new_imports(old_lines: Lines, new_lines: Lines) -> Lines:
        return new_lines if all(map(_IMPORT.match, [*old_lines, *new_lines])) else old_lines

    renamed = re.sub(r"\w+", lambda word: renames.get(word[0], word[0]), old)
    return _merge_hunks(renamed, new, new_imports) if new else renamed


def with_corrected_values(old: str, new: str) -> str:
    """The old test file, with each line that `new` rewrites by changing one string, number or boolean."""
    return _merge_hunks(old, new, _corrected_values)


def with_corrected_assertions(old: str, new: str) -> str:
    """Like `with_corrected_values`, but also takes each rewritten assertion that still makes the same call."""

    def corrected(old_lines: Lines, new_lines: Lines) -> Lines:
        by_value = _corrected_values(old_lines, new_lines)
        if all(line in new_lines for line in by_value):
            return by_value
        old_calls = _calls("".join(old_lines))
        functions = {name for name, _ in old_calls[:1]}

        def has_other_input(line: str) -> bool:
            return any(call[0] in functions and call not in old_calls for call in _calls(line))

        kept = [line for line in new_lines if not has_other_input(line)]
        return kept if kept and set(old_calls[:1]) <= set(_calls("".join(kept))) else old_lines

    return _merge_hunks(old, new, corrected)


def _merge_hunks(old: str, new: str, choose: Callable[[Lines, Lines], Lines]) -> str:
    """Merges two texts. `choose` gives the lines to use for each hunk in which the two differ."""
    old_lines, new_lines = old.splitlines(keepends=True), new.splitlines(keepends=True)
    if max(len(old_lines), len(new_lines)) > _MAX_LINES:
        return old
    merged: list[str] = []
    for kind, start, end, new_start, new_end in SequenceMatcher(None, old_lines, new_lines).get_opcodes():
        hunk = old_lines[start:end]
        merged += hunk if kind == "equal" else choose(hunk, new_lines[new_start:new_end])
    return "".join(merged)


def _corrected_values(old_lines: Lines, new_lines: Lines) -> Lines:
    corrected = []
    candidates = list(new_lines)
    for line in old_lines:
        match = next((new for new in candidates[:_MAX_HUNK_LINES] if _differs_in_one_value(line, new)), None)
        if match:
            candidates = candidates[candidates.index(match) + 1 :]
        corrected.append(match or line)
    return corrected


def _differs_in_one_value(old: str, new: str) -> bool:
    old_parts, new_parts = _LITERAL.split(old), _LITERAL.split(new)
    same_code = old_parts[::2] == new_parts[::2]
    return same_code and sum(one != other for one, other in zip(old_parts, new_parts, strict=True)) == 1


def _calls(text: str) -> list[tuple[str, str]]:
    return [(name, "".join(arguments.split())) for name, arguments in _INNERMOST_CALL.findall(text)]
