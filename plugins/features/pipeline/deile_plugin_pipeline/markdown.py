"""Putting untrusted text from users, models and commands into Markdown, so that it cannot hide anything."""

import re

_CODE_OR_HTML_COMMENT = re.compile(
    r"(?P<code>^ {0,3}+(?P<fence>`{3,}+|~{3,}+)[^`\n]*+\n.*?(?:^ {0,3}+(?P=fence)|\Z)|(?<![`\\])`[^`\n]++`(?!`))"
    r"|<!--.*?(?:-->|\Z)",
    re.MULTILINE | re.DOTALL,
)
_UNICODE_TAGS = re.compile("[\U000e0000-\U000e007f]")
_START_OF_MEDIA_OR_DETAILS_TAG = re.compile(r"<(?=/?(?:img|picture|video|details)\b)", re.IGNORECASE)
WORD_JOINER = "\u2060"
"""An invisible character. Inside a mention or a tag, it stops the forge from acting on it."""


def quote(text: str) -> str:
    """A block quote that keeps the text's formatting, but cannot hide anything or load an image."""
    escaped = text.strip().replace("<!--", f"<!{WORD_JOINER}--").replace("![", f"!{WORD_JOINER}[")
    escaped = _START_OF_MEDIA_OR_DETAILS_TAG.sub("&lt;", escaped)
    return "\n".join(f"> {line}" for line in escaped.splitlines())


def strip_hidden(text: str) -> str:
    """Remove what a reader cannot see: HTML comments outside code, and Unicode's invisible copies of ASCII."""
    return _CODE_OR_HTML_COMMENT.sub(lambda match: match["code"] or "", _UNICODE_TAGS.sub("", text))
