"""Shortening and cleaning what commands print."""

import hashlib
import re

# Colour and cursor sequences, titles and links, character sets.
_ESCAPE = re.compile(r"(?:\x1b|#x1B)(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)|\([0-~])")
_ERROR_LINE = re.compile(
    r"error|ERR[_!]|fatal|no space|not found|no such|no tests|cannot|could not|failed|denied|forbidden|outdated", re.I
)
_NOT_A_CAUSE = re.compile(
    r"\bwarn(ing)?\b|complete log|re-run |more information|\[Help \d\] http|^\[ERROR\]$|^\s*(hint|note):|\[notice\]",
    re.I,
)


def without_colour(text: str) -> str:
    return _ESCAPE.sub("", text).replace("\r\n", "\n")


def shorten(text: str, size: int) -> str:
    """The start of a long output and, since failures are reported last, more of its end."""
    return text if len(text) <= size else f"{text[: size // 4]}\n[...]\n{text[-size * 3 // 4 :]}"


def cause_in(output: str) -> str:
    """The lines that say why a command failed. Tools end with advice and log paths, so the last lines often do not."""
    lines = [" ".join(line.split())[:300] for line in output.splitlines() if line.strip()]
    # Go and Cargo give the cause on the line after a heading.
    announced = {lines[at + 1] for at, line in enumerate(lines[:-1]) if re.search(r"(?i)(error.*|caused by):$", line)}
    errors = [line for line in dict.fromkeys(lines) if line in announced or _ERROR_LINE.search(line)]
    errors = [line for line in errors if not _NOT_A_CAUSE.search(line)]
    if len(errors) > 6:
        errors = [*errors[:4], *errors[-2:]]
    return "\n".join(errors or lines[-4:])


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
