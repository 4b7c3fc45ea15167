"""Decides which of the user's environment variables a confined command gets."""

import fnmatch
import functools
import re
from collections.abc import Callable, Collection, Iterator, Mapping

_SECRET_WORDS = (
    *(
        "[A-Z]*(?<!BY)(?<!COM)PASS",
        "[A-Z]*PWD?",
        "[A-Z]*(?<!COM)PAT",
        "KEYS?",
        "AUTH",
        "AUTHORIZATION",
        "CREDS?",
        "COOKIES?",
        "DSN",
        "JWT",
    ),
    *("BEARER", "SALT", "PRIVATE", "SESSION", "HEADERS", "OTP", "PIN", "PSK", "SAS"),
)
_SECRET_PARTS = (
    *("PASSWORD", "PASSPHRASE", "SECRET", "CREDENTIAL", "WEBHOOK", "TOKEN(?!IZER)", "(API|ACCESS|PRIVATE)KEY"),
    *("PASSWD", "CONNECTION_?STRING"),
)
_SECRET_NAME = re.compile(rf"(^|[\W_])({'|'.join(_SECRET_WORDS)})\d*($|[\W_])|{'|'.join(_SECRET_PARTS)}", re.I)
# Their names look secret, and git fails if one of a numbered pair is missing.
_NOT_SECRET_NAME = re.compile(r"(OLD)?PWD|XDG_SESSION_\w+|GIT_CONFIG_KEY_\d+")
_SECRET_IN_TEXT = re.compile(
    r"(?:password|passwd|pwd|secret|token|api_?key|accountkey|\bsig)[\"']?\s{0,3}[=:]\s{0,3}[\"']?([^\s;&\"']{4,})"
    r"|\b(?:bearer|basic)\s([\w+/=.-]{12,})|\b(eyJ[\w-]{8,}\.eyJ[\w.-]{8,})",
    re.I,
)
_LOGIN_IN_URL = re.compile(r"(?<=://)(?:[^\s/@:]*:([^\s/]+)|([^\s/@:]{16,}))@")
_RANDOM_TEXT = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+=-][\w+/=-]+")
_SHORTEST_DISTINCT_SECRET = 16  # `DB_PASSWORD=postgres` must not hide that word in every text.

WORKER_VARIABLES = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "NO_COLOR", "CI", "LANG", "LANGUAGE", "LC_*", "TZ"),
    *("SSL_CERT_*", "*_CA_BUNDLE", "*_CA_CERTS", "LD_LIBRARY_PATH", "LOCALE_ARCHIVE", "ASDF_*", "MISE_*_DIR"),
    *(
        "GIT_AUTHOR_*",
        "GIT_COMMITTER_*",
        "GIT_CONFIG_COUNT",
        "GIT_CONFIG_KEY_*",
        "GIT_CONFIG_VALUE_*",
        "GIT_SSL_CAINFO",
    ),
    *("GIT_CONFIG_NOSYSTEM", "GIT_CEILING_DIRECTORIES", "GIT_EXEC_PATH", "GIT_TERMINAL_PROMPT", "GIT_LFS_SKIP_SMUDGE"),
)
"""What any program may need. Toolchains and `sandbox.pass_env` add to it."""
PROXY_VARIABLES = ("*_proxy", "*_PROXY")


def filter_variables(
    env: Mapping[str, str], allowed: Collection[str], passed: Collection[str], redact: Callable[[str], str]
) -> dict[str, str]:
    """The `allowed` variables that hold no secret, and the `passed` ones whatever they hold. Both are globs.

    A URL loses only its login, so that a package manager does not turn from a private mirror to a public index.
    """
    kept = {}
    for name, value in env.items():
        if matches_any(name, passed):
            kept[name] = value
        elif matches_any(name, allowed) and not has_secret_name(name):
            without_login = _LOGIN_IN_URL.sub("", value)
            if not _SECRET_IN_TEXT.search(without_login) and redact(without_login) == without_login:
                kept[name] = without_login
            elif name.startswith("GIT_CONFIG_VALUE_"):
                kept[name] = ""
    return kept


def has_secret_name(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    return bool(_SECRET_NAME.search(words)) and not _NOT_SECRET_NAME.fullmatch(name)


def distinct_secrets(env: Mapping[str, str]) -> Iterator[str]:
    """The secrets in these variables that are long enough to be redacted wherever they appear."""
    for name, value in env.items():
        found = [part for groups in _LOGIN_IN_URL.findall(value) for part in groups]
        if has_secret_name(name) and _RANDOM_TEXT.fullmatch(value):
            found.append(value)
        yield from (secret for secret in found if len(secret) >= _SHORTEST_DISTINCT_SECRET)


def matches_any(name: str, globs: Collection[str]) -> bool:
    return bool(globs) and bool(_any_of(tuple(globs)).match(name))


@functools.cache
def _any_of(globs: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, globs)))
