"""Classifies variable assignments by how they can affect the commands that follow."""

import re

from deile_plugin_shell.analysis.words import Word

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\+?=", re.ASCII)
_COSMETIC = re.compile(
    r"(LANG|LANGUAGE|LC_[A-Z]+|TZ|TERM|COLUMNS|LINES|CI|NO_COLOR|FORCE_COLOR|PYTHONUNBUFFERED|PYTHONDONTWRITEBYTECODE)"
    r"=[\w.@+-]*|(GIT_)?PAGER=(cat)?"
)
_SENSITIVE = re.compile(
    r"PATH|HOME|TMPDIR|(OLD)?PWD|IFS|ENV|CDPATH|PS[0-4]|SHELL(OPTS)?|(GLOB|EXEC)IGNORE|POSIXLY_CORRECT|GCONV_PATH"
    r"|(BASH|LD_|DYLD_|GIT_|XDG_CONFIG_|RIPGREP_|GREP_)\w*|S?RANDOM|OPTIND|HISTCMD"
)


def assigned_name(word: Word) -> str | None:
    """The variable that this word sets, if it is an assignment."""
    match = _ASSIGNMENT.match(word.text)
    return match[1] if match else None


def is_cosmetic(assignment: Word) -> bool:
    """Whether it only changes how output looks, as LANG or NO_COLOR does."""
    return bool(_COSMETIC.fullmatch(assignment.value or ""))


def is_sensitive(word: Word) -> bool:
    """Whether it names a variable that changes which program is run, or which file a path refers to."""
    name = re.split(r"\+?=", word.plain.strip("'\""))[0]
    return bool(_SENSITIVE.fullmatch(name)) and not is_cosmetic(word)
