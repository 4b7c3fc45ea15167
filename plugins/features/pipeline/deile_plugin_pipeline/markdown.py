"""Putting text from users, models and commands into Markdown so that it stays text, and hides nothing."""

import re

from deile.api import one_line

_HIDDEN = re.compile(
    r"(?P<code>^ {0,3}+(?P<fence>`{3,}+|~{3,}+)[^`\n]*+\n.*?(?:^ {0,3}+(?P=fence)|\Z)|(?<![`\\])`[^`\n]++`(?!`))"
    r"|<!--.*?(?:-->|\Z)",
    re.M | re.S,
)
_SHAPELESS = re.compile("[\U000e0000-\U000e007f]")


def _fence(text: str, shortest: int) -> str:
    return "`" * max(shortest, 1 + max(map(len, re.findall("`+", text)), default=0))


def block(*paragraphs: str) -> str:
    text = "\n\n".join(filter(None, paragraphs))
    fence = _fence(text, 3)
    return f"{fence}\n{text.strip(chr(10))}\n{fence}"


def quote(text: str) -> str:
    """Prose that keeps its formatting, but can hide nothing and load no image."""
    shown = text.strip().replace("<!--", "<!\u2060--").replace("![", "!\u2060[")
    return "\n".join(
        f"> {line}"
        for line in re.sub(r"<(?=/?(?:img|picture|video|details)\b)", "&lt;", shown, flags=re.I).splitlines()
    )


def visible(text: str) -> str:
    """Without HTML comments outside code, and without Unicode's tag characters, which copy ASCII and have no shape."""
    return _HIDDEN.sub(lambda found: found["code"] or "", _SHAPELESS.sub("", text))


def span(text: str) -> str:
    line = one_line(text, 500)
    return f"{_fence(line, 1)} {line} {_fence(line, 1)}"


def ends(text: str, size: int) -> str:
    """The start of a long output and, since failures are reported last, more of its end."""
    return text if len(text) <= size else f"{text[: size // 4]}\n[...]\n{text[-size * 3 // 4 :]}"
