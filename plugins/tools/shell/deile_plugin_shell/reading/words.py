"""What one word of a command comes to once bash has taken its quotes off."""

import glob
import re
from collections.abc import Mapping
from dataclasses import dataclass

HOLE = "\0"
"""Stands in a word's text for a substitution or an expansion that the grammar has found."""

_PIECE = re.compile(
    r"""'(?P<single>[^'\0]*)' | \$'(?P<ansi>(?:[^'\\\0]|\\[^\0])*)' | "(?P<double>(?:[^"\\]|\\[^\0])*)"
    | \\(?P<escaped>[^\0]) | (?P<bare>(?:\$\$|\$(?!')|[^'"\\$\ \t\n;&|<>()])+) | (?P<stray>.)""",
    re.VERBOSE | re.DOTALL,
)
_EXPANDS = re.compile(r"\\(?P<escaped>[$`\"\\\n])|\$(?P<name>[A-Za-z_]\w*|\{\w+\}|[\d$?!#@*-])|\0", re.ASCII)
_UNSEEN = re.compile(r"`|\$(?:[({\[\0]|\\\n)")


class Misread(Exception):
    """Bash would not split the text where the grammar did."""


@dataclass(frozen=True)
class Word:
    text: str
    """As typed."""
    value: str | None = None
    """None if it is only known when the command runs."""
    pattern: str | None = None
    """For a word with wildcards, its glob."""

    @property
    def literal(self) -> str | None:
        return None if self.pattern else self.value

    @property
    def plain(self) -> str:
        return self.text if self.value is None else self.value


def hides_code(text: str) -> bool:
    """Whether text that bash expands holds a substitution which the grammar missed."""
    return bool(_UNSEEN.search(_EXPANDS.sub("_", text))) or "$\\\n" in text or f"\\{HOLE}" in text


def read_word(text: str, holed: str, known: Mapping[str, str]) -> Word:
    """`holed` is `text` with its holes; `known` gives the variables whose values can be told."""
    pieces: list[tuple[str, bool]] = []
    for piece in _PIECE.finditer(holed):
        kind = piece.lastgroup or ""
        body = piece[kind]
        if kind == "stray" or (kind in ("bare", "double") and hides_code(body)):
            raise Misread
        if body.endswith("$") and kind == "bare" and piece.end() < len(holed):
            if holed.startswith("\\\n", piece.end()):
                raise Misread
            body = HOLE
        if kind in ("bare", "double"):
            body = _EXPANDS.sub(lambda found: _expansion(found, known), body)
        elif kind == "ansi" and "\\" in body:
            body = HOLE
        elif kind == "escaped" and body == "\n":
            continue
        pieces.append((body, kind == "bare"))
    if re.match(r"~(/|$)", holed):
        pieces[:1] = [(known.get("HOME", HOLE), False), (pieces[0][0][1:], True)]
    value = "".join(body for body, _ in pieces)
    unquoted = "".join(body if bare else "_" for body, bare in pieces)
    if HOLE in value or _expands_further(unquoted):
        return Word(text)
    pattern = "".join(body if bare else glob.escape(body) for body, bare in pieces)
    return Word(text, value, pattern if "*" in unquoted or "?" in unquoted else None)


def _expansion(found: re.Match[str], known: Mapping[str, str]) -> str:
    if found["escaped"]:
        return found["escaped"].strip("\n")
    value = known.get((found["name"] or "").strip("{}"), HOLE)
    return value if re.fullmatch(r"[\w/.+-]+", value) else HOLE


def _expands_further(unquoted: str) -> bool:
    """Braces, bracket patterns and other users' homes, which are not worked out here."""
    braces = unquoted.partition("{")[2].rpartition("}")[0]
    brackets = "]" in unquoted.partition("[")[2]
    return "," in braces or ".." in braces or brackets or bool(re.search(r"(^|[=:])~", unquoted))
