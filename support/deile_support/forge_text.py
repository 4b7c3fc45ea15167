"""Making text safe to post on a forge."""

import re

_JOINER = "\u2060"  # The word joiner is invisible, but a forge does not recognise a keyword that contains it.
_SLASH_COMMAND = re.compile(r"^([^\S\n]*+)(?=/\w++(?:\s|\Z))", re.MULTILINE)
# Forges allow any number of these characters between a closing word and its issue. None of them can be part of a
# repository's path, which keeps the search linear.
_GAP = r"[\s:*_~`\[(<\\]"
_CLOSING_KEYWORD = re.compile(
    r"(?<![A-Za-z0-9])(?i:clos|fix|resolv|implement|reopen)(?=(?i:e[sd]?|s|ing)?"
    rf"(?:_*+[#!]\d|_*+{_GAP}++(?i:issues?{_GAP}++)?"
    r"(?:[\w./+-]*+(?:[#!]\d|://)|[A-Z][A-Z0-9_]*+-\d|(?i:g[hl]-\d|&#|&num;|(?<=\[)(?:issue|work_item):))))"
)
_SKIPS_CI = re.compile(
    r"(?:\[\s*+|\*\*\*)(?:s(?=kip[ _-](?:ci|actions))|c(?=i[ _-]skip)|a(?=ctions[ _-]skip)|n(?=o[ _-]ci))"
    r"|\bs(?=kip-checks:)",
    re.IGNORECASE,
)
# Forges look for mentions in the rendered text, where entities, escapes and unknown tags are gone.
_NAME_FOLLOWS = r"(?=[\w.&\\<])"
_ENCODED_AT_SIGN = re.compile(rf"&(?:commat;|#0*+64(?!\d);?|#[xX]0*+40(?![0-9a-fA-F]);?){_NAME_FOLLOWS}")
_AT_SIGN = r"(?:(?<![A-Za-z0-9])|&[#\w]\w++)@"


def escape_for_forge(text: str, spared: str | None = None) -> str:
    """Break up whatever a forge would act on: mentions, slash commands, "Closes #1" and "[skip ci]".

    A mention of the login `spared` keeps working. Code fences are escaped too, because the text around one can end it.
    """
    text = text.replace("\r", "").replace("\0", "").replace("<!-- deile:", f"<!-- {_JOINER}deile:")
    text = _SLASH_COMMAND.sub(r"\1\\", text)
    # The order matters: a joiner that one step inserts must not create a match for an earlier step.
    text = _ENCODED_AT_SIGN.sub(rf"\g<0>{_JOINER}", text)
    text = _SKIPS_CI.sub(rf"\g<0>{_JOINER}", text)
    text = _CLOSING_KEYWORD.sub(lambda word: f"{word[0][0]}{_JOINER}{word[0][1:]}", text)
    unless_spared = rf"(?!(?ai:{re.escape(spared)})\.*+(?![\w/&\\<{_JOINER}-]))" if spared else ""
    return re.sub(_AT_SIGN + unless_spared + _NAME_FOLLOWS, rf"\g<0>{_JOINER}", text)
