"""What setting a variable can do to the commands that see it."""

import re

from deile_plugin_shell.reading.words import Word

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\+?=", re.ASCII)
_COSMETIC = re.compile(
    r"(LANG|LANGUAGE|LC_[A-Z]+|TZ|TERM|COLUMNS|LINES|CI|NO_COLOR|FORCE_COLOR|PYTHONUNBUFFERED|PYTHONDONTWRITEBYTECODE)"
    r"=[\w.@+-]*|(GIT_)?PAGER=(cat)?"
)
_STEERING = re.compile(
    r"PATH|HOME|TMPDIR|(OLD)?PWD|IFS|ENV|CDPATH|PS[0-4]|SHELL(OPTS)?|(GLOB|EXEC)IGNORE|POSIXLY_CORRECT|GCONV_PATH"
    r"|(BASH|LD_|DYLD_|GIT_|XDG_CONFIG_|RIPGREP_|GREP_)\w*|S?RANDOM|OPTIND|HISTCMD"
)


def assigned(word: Word) -> str | None:
    """The variable that this word sets, if it is an assignment."""
    found = _ASSIGNMENT.match(word.text)
    return found[1] if found else None


def is_cosmetic(assignment: Word) -> bool:
    return bool(_COSMETIC.fullmatch(assignment.value or ""))


def steers(word: Word) -> bool:
    """Whether it names a variable that changes which program a name runs, or which file a path means."""
    return bool(_STEERING.fullmatch(re.split(r"\+?=", word.plain.strip("'\""))[0])) and not is_cosmetic(word)
