"""Works out the value of one word of a command, after bash removes its quotes and expands it."""

import glob
import re
from collections.abc import Mapping
from dataclasses import dataclass

UNKNOWN = "\0"
"""Takes the place of a substitution or an expansion whose value is only known when the command runs."""

_PIECE = re.compile(
    r"""'(?P<single>[^'\0]*)' | \$'(?P<ansi>(?:[^'\\\0]|\\[^\0])*)' | "(?P<double>(?:[^"\\]|\\[^\0])*)"
    | \\(?P<escaped>[^\0]) | (?P<bare>(?:\$\$|\$(?!')|[^'"\\$\ \t\n;&|<>()])+) | (?P<stray>.)""",
    re.VERBOSE | re.DOTALL,
)
_EXPANDS = re.compile(r"\\(?P<escaped>[$`\"\\\n])|\$(?P<name>[A-Za-z_]\w*|\{\w+\}|[\d$?!#@*-])|\0", re.ASCII)
_SUBSTITUTION_START = re.compile(r"`|\$(?:[({\[\0]|\\\n)")


class ParseMismatch(Exception):
    """Bash would not split the text where the grammar did."""


@dataclass(frozen=True)
class Word:
    text: str
    """The word as it was typed."""
    value: str | None = None
    """The word after quote removal and expansion. None if that is only known when the command runs."""
    pattern: str | None = None
    """For a word with wildcards, its glob."""

    @property
    def literal(self) -> str | None:
        """The value, if it is known and has no wildcards."""
        return None if self.pattern else self.value

    @property
    def plain(self) -> str:
        """The value if it is known, and otherwise the text as typed."""
        return self.text if self.value is None else self.value


def has_missed_substitution(text: str) -> bool:
    """Whether `text`, which bash will expand, contains a substitution that the grammar did not report."""
    return bool(_SUBSTITUTION_START.search(_EXPANDS.sub("_", text))) or "$\\\n" in text or f"\\{UNKNOWN}" in text


def parse_word(text: str, masked: str, known_variables: Mapping[str, str]) -> Word:
    """Work out the value of the word `text`. `masked` is `text` with UNKNOWN in place of its substitutions."""
    pieces: list[tuple[str, bool]] = []  # Each piece's value, and whether it was unquoted.
    for piece in _PIECE.finditer(masked):
        kind = piece.lastgroup or ""
        body = piece[kind]
        if kind == "stray" or (kind in ("bare", "double") and has_missed_substitution(body)):
            raise ParseMismatch
        if body.endswith("$") and kind == "bare" and piece.end() < len(masked):
            if masked.startswith("\\\n", piece.end()):
                raise ParseMismatch
            body = UNKNOWN
        if kind in ("bare", "double"):
            body = _EXPANDS.sub(lambda match: _expansion(match, known_variables), body)
        elif kind == "ansi" and "\\" in body:
            body = UNKNOWN
        elif kind == "escaped" and body == "\n":
            continue
        pieces.append((body, kind == "bare"))
    if re.match(r"~(/|$)", masked):
        after_tilde = pieces[0][0][1:]
        pieces[:1] = [(known_variables.get("HOME", UNKNOWN), False), (after_tilde, True)]
    value = "".join(body for body, _ in pieces)
    unquoted = "".join(body if bare else "_" for body, bare in pieces)
    if UNKNOWN in value or _has_unsupported_expansion(unquoted):
        return Word(text)
    pattern = "".join(body if bare else glob.escape(body) for body, bare in pieces)
    return Word(text, value, pattern if "*" in unquoted or "?" in unquoted else None)


def _expansion(match: re.Match[str], known_variables: Mapping[str, str]) -> str:
    if match["escaped"]:
        return match["escaped"].strip("\n")
    value = known_variables.get((match["name"] or "").strip("{}"), UNKNOWN)
    # A value with spaces or wildcards could be split or expanded further.
    return value if re.fullmatch(r"[\w/.+-]+", value) else UNKNOWN


def _has_unsupported_expansion(unquoted: str) -> bool:
    """Whether the word has braces, a bracket pattern or `~user`, which this module does not expand."""
    braces = unquoted.partition("{")[2].rpartition("}")[0]
    brackets = "]" in unquoted.partition("[")[2]
    return "," in braces or ".." in braces or brackets or bool(re.search(r"(^|[=:])~", unquoted))
