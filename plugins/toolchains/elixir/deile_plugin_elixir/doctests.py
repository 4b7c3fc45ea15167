"""Combines the code of one version of an Elixir file with the documentation, and so the doctests, of another."""

import re
from collections import Counter
from dataclasses import dataclass

HEREDOC = r'(?:~[sS])?(?P<quotes>"""|\'\'\')\r?\n.*?^[ \t]*(?P=quotes)'
# Other heredocs are matched so that the code samples in them are skipped.
PART = re.compile(
    rf"(?:^[ \t]*@(?P<attribute>moduledoc|doc)[ \t]+)?{HEREDOC}"
    r"|^[ \t]*(?:defmodule[ \t]+(?P<module>[\w.]+)[^\n]*|def(?:macro|delegate|guard)?[ \t]+(?P<function>[\w?!]+))",
    re.MULTILINE | re.DOTALL,
)
# A module, a function (empty for the module's own documentation), and the number of the documented clause.
Address = tuple[str, str, int]


@dataclass(frozen=True)
class Documentation:
    """Where a module's or a function's documentation is. The span is empty if it has none."""

    start: int
    end: int

    def text(self, source: str) -> str:
        return source[self.start : self.end]


def combine(code_from: str, tests_from: str) -> str:
    """The examples of a function that `code_from` lacks are left out, as they have nothing to test."""
    test_docs = _find_documentation(tests_from)
    edits = []
    for address, code_doc in _find_documentation(code_from).items():
        text = test_docs[address].text(tests_from) if address in test_docs else ""
        if _examples(text) != _examples(code_doc.text(code_from)):
            is_insertion = code_doc.start == code_doc.end
            edits.append((code_doc.start, code_doc.end, f"\n{text}\n" if is_insertion else text))
    for start, end, text in sorted(edits, reverse=True):
        code_from = code_from[:start] + text + code_from[end:]
    return code_from


def _examples(documentation: str) -> list[str]:
    return re.findall(r"iex(?:\(\d+\))?>.*(?:\n[ \t]*[^\s\"'`].*|\n[ \t]*[\"'](?![\"']{2}).*)*", documentation)


def _find_documentation(source: str) -> dict[Address, Documentation]:
    """The documentation of each module and function, or the position where it would go."""
    found: dict[Address, Documentation] = {}
    seen: Counter[tuple[str, str]] = Counter()
    module = ""
    pending: Documentation | None = None  # An `@doc` that belongs to the next function.
    for part in PART.finditer(source):
        if part["module"]:
            module = part["module"]
            found[module, "", 0] = Documentation(part.end(), part.end())
        elif part["attribute"] == "moduledoc":
            found[module, "", 0] = Documentation(*part.span())
        elif part["attribute"]:
            pending = Documentation(*part.span())
        elif part["function"]:
            function = part["function"]
            if pending or not seen[module, function]:
                seen[module, function] += 1
                found[module, function, seen[module, function]] = pending or Documentation(part.start(), part.start())
            pending = None
    return found
