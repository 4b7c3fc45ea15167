"""Text from users and models, made fit to show."""

import re
from collections.abc import Sequence

# Control characters but tab and line feed, bidirectional overrides, and halves of surrogate pairs.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_UNITS = ((86_400, "days"), (3_600, "h"), (60, "min"))


def printable(text: str) -> str:
    """Text that cannot steer a terminal."""
    return _UNPRINTABLE.sub("\ufffd", text.replace("\r\n", "\n"))


def first_line(text: str, width: int = 100) -> str:
    return one_line(text.lstrip().partition("\n")[0], width)


def one_line(text: str, width: int = 100) -> str:
    line = " ".join(text[: width * 4].split())
    return line if len(line) <= width else f"{line[: width - 1]}…"


def a_few(names: Sequence[str]) -> str:
    return ", ".join(names[:10]) + (f" and {len(names) - 10:,} more" if len(names) > 10 else "")


def span_of(seconds: float) -> str:
    """A length of time, roughly."""
    size, unit = next(((size, unit) for size, unit in _UNITS if seconds >= 2 * size), (1, "s"))
    return f"{max(0, seconds) / size:.0f} {unit}"


_JOINER = "\u2060"  # It has no width, and breaks no line.
_COMMAND = re.compile(r"^([^\S\n]*+)(?=/\w++(?:\s|\Z))", re.MULTILINE)
# Forges set no bound on a gap or a path. Time stays linear because a path follows a character that no path holds.
_GAP = r"[\s:*_~`\[(<\\]"
_CLOSING = re.compile(
    r"(?<![A-Za-z0-9])(?i:clos|fix|resolv|implement|reopen)(?=(?i:e[sd]?|s|ing)?"
    rf"(?:_*+[#!]\d|_*+{_GAP}++(?i:issues?{_GAP}++)?"
    r"(?:[\w./+-]*+(?:[#!]\d|://)|[A-Z][A-Z0-9_]*+-\d|(?i:g[hl]-\d|&#|&num;|(?<=\[)(?:issue|work_item):))))"
)
_SKIPS_CI = re.compile(
    r"(?:\[\s*+|\*\*\*)(?:s(?=kip[ _-](?:ci|actions))|c(?=i[ _-]skip)|a(?=ctions[ _-]skip)|n(?=o[ _-]ci))"
    r"|\bs(?=kip-checks:)",
    re.IGNORECASE,
)
# Mentions are sought in rendered text, where entities, escapes and unknown tags are gone.
_NAME = r"(?=[\w.&\\<])"
_ENCODED_SIGN = re.compile(rf"&(?:commat;|#0*+64(?!\d);?|#[xX]0*+40(?![0-9a-fA-F]);?){_NAME}")
_SIGN = r"(?:(?<![A-Za-z0-9])|&[#\w]\w++)@"


def defuse(text: str, spared: str | None = None) -> str:
    """The text, such that a forge finds no command, order to skip CI, closing word or mention but of `spared`.

    Code fences are no excuse, for the text around them can close them.
    """
    text = text.replace("\r", "").replace("\0", "").replace("<!-- deile:", f"<!-- {_JOINER}deile:")
    text = _COMMAND.sub(r"\1\\", text)
    # In this order, no joiner makes a match for an earlier step.
    text = _ENCODED_SIGN.sub(rf"\g<0>{_JOINER}", text)
    text = _SKIPS_CI.sub(rf"\g<0>{_JOINER}", text)
    text = _CLOSING.sub(lambda word: f"{word[0][0]}{_JOINER}{word[0][1:]}", text)
    exception = rf"(?!(?ai:{re.escape(spared)})\.*+(?![\w/&\\<{_JOINER}-]))" if spared else ""
    return re.sub(_SIGN + exception + _NAME, rf"\g<0>{_JOINER}", text)
