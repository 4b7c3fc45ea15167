"""Combines the code of one version of an Elixir file with the documentation, and so the doctests, of another."""

import re
from collections import Counter
from dataclasses import dataclass

# A multi-line string between triple quotes, with an optional `~s` or `~S` before it.
HEREDOC = r'(?:~[sS])?(?P<quotes>"""|\'\'\')\r?\n.*?^[ \t]*(?P=quotes)'
# Other heredocs are matched so that the code samples in them are skipped.
DOC_OR_DEFINITION = re.compile(
    # A heredoc, with the `@moduledoc` or `@doc` before it if it has one.
    rf"(?:^[ \t]*@(?P<attribute>moduledoc|doc)[ \t]+)?{HEREDOC}"
    # Or the start of a module, function, macro, delegate or guard.
    r"|^[ \t]*(?:defmodule[ \t]+(?P<module>[\w.]+)[^\n]*|def(?:macro|delegate|guard)?[ \t]+(?P<function>[\w?!]+))",
    re.MULTILINE | re.DOTALL,
)
# One doctest. It ends at a blank line, a code fence or the heredoc's closing quotes.
EXAMPLE = re.compile(
    r"iex(?:\(\d+\))?>.*"  # The prompt, `iex>` or `iex(1)>`, and the rest of its line.
    r"(?:\n[ \t]*[^\s\"'`].*"  # Then lines that start with neither a quote nor a backtick,
    r"|\n[ \t]*[\"'](?![\"']{2}).*)*"  # or with a quote that is not the first of three.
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


def combine(code_version: str, doctests_version: str) -> str:
    """Returns `code_version` with the doctests of `doctests_version`. Both are the text of the same file.

    Where the examples of a module or function differ, its whole documentation is replaced. The examples of a function
    that `code_version` lacks are left out, as they have nothing to test.
    """
    test_docs = _find_documentation(doctests_version)
    edits = []
    for address, code_doc in _find_documentation(code_version).items():
        text = test_docs[address].text(doctests_version) if address in test_docs else ""
        if _examples(text) != _examples(code_doc.text(code_version)):
            is_insertion = code_doc.start == code_doc.end
            edits.append((code_doc.start, code_doc.end, f"\n{text}\n" if is_insertion else text))
    for start, end, text in sorted(edits, reverse=True):
        code_version = code_version[:start] + text + code_version[end:]
    return code_version


def _examples(documentation: str) -> list[str]:
    return EXAMPLE.findall(documentation)


def _find_documentation(source: str) -> dict[Address, Documentation]:
    """The documentation of each module and function, or the position where it would go."""
    found: dict[Address, Documentation] = {}
    seen: Counter[tuple[str, str]] = Counter()
    module = ""
    pending: Documentation | None = None  # An `@doc` that belongs to the next function.
    for match in DOC_OR_DEFINITION.finditer(source):
        if match["module"]:
            module = match["module"]
            found[module, "", 0] = Documentation(match.end(), match.end())
        elif match["attribute"] == "moduledoc":
            found[module, "", 0] = Documentation(*match.span())
        elif match["attribute"]:
            pending = Documentation(*match.span())
        elif match["function"]:
            function = match["function"]
            if pending or not seen[module, function]:
                seen[module, function] += 1
                found[module, function, seen[module, function]] = pending or Documentation(match.start(), match.start())
            pending = None
    return found
