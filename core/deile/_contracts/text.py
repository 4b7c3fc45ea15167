"""Text from users and models, made fit to show."""

import re

# Control characters but tab and line feed, bidirectional overrides, and halves of surrogate pairs.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Text that cannot steer a terminal."""
    return _UNPRINTABLE.sub("\ufffd", text.replace("\r\n", "\n"))


def first_line(text: str, width: int = 100) -> str:
    return one_line(text.lstrip().partition("\n")[0], width)


def one_line(text: str, width: int = 100) -> str:
    line = " ".join(text[: width * 4].split())
    return line if len(line) <= width else f"{line[: width - 1]}…"


_JOINER = "\u2060"  # It has no width, and breaks no line.
_CLOSING = re.compile(
    r"\b(?:clos|fix|resolv|implement|reopen)(?=(?:e[sd]?|s|ing)?\b[\s:*_`\[(]{0,20}(?:issues?\s{1,9})?"
    r"(?:[\w./-]{0,200}[#!]\d|gh-\d|https?://|[A-Z]{2,20}-\d))",
    re.IGNORECASE,
)


def defuse(text: str, spared: str | None = None) -> str:
    """The text, such that a forge finds no command, closing word or mention in it, but for a mention of `spared`.

    Code fences are no excuse, for the text around them can close them.
    """
    text = text.replace("\r", "").replace("<!-- deile:", f"<!-- {_JOINER}deile:")
    text = re.sub(r"^([ \t]*+)(?=/\w++(?:\s|\Z))", r"\1\\", text, flags=re.MULTILINE)
    text = _CLOSING.sub(lambda word: f"{word[0][0]}{_JOINER}{word[0][1:]}", text)
    exception = rf"(?!{re.escape(spared)}(?![\w/-]))" if spared else ""
    mention = rf"(?<![A-Za-z0-9])(?:@|&commat;|&#0*64;|&#x0*40;){exception}(?=[\w&\\])"
    return re.sub(mention, lambda sign: sign[0] + _JOINER, text, flags=re.IGNORECASE)
