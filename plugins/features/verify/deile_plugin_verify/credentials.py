"""The package managers' credentials. Set-up gets them, and nothing that it leaves behind may hold them."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from deile.api import App
from deile_plugin_verify.plan import DetectedSuite

# A value of ten or more characters after a name such as `token` or `password`, or the password in a URL.
_SECRET = re.compile(
    rb"""(?:token|password|_auth|authIdent|secret)["']?[ \t]*[=:> ][ \t]*["']?([^\s"'<$]{10,})"""
    rb"|://[^/:@\s]+:([^@\s/$]{10,})@",
    re.I,
)
_SHORTEST_SECRET = 10  # A shorter one could be an ordinary word in an installed package.


def user_files(suites: Iterable[DetectedSuite]) -> list[Path]:
    paths = {Path(name).expanduser().resolve() for found in suites for name in found.suite.user_files}
    return sorted(path for path in paths if path.exists())


def user_variables(suites: Iterable[DetectedSuite]) -> dict[str, str]:
    """The user's environment variables that the suites ask for, even if they hold secrets."""
    globs = [glob for found in suites for glob in found.suite.user_variables]
    return {name: value for name, value in os.environ.items() if any(fnmatchcase(name, glob) for glob in globs)}


def secret_values(app: App, suites: Iterable[DetectedSuite]) -> Iterator[bytes]:
    suites = list(suites)
    for name, value in user_variables(suites).items():
        if name not in app.env and len(value) >= _SHORTEST_SECRET:
            yield os.fsencode(value)
        yield from (named or in_url for named, in_url in _SECRET.findall(os.fsencode(value)))
    for path in user_files(suites):
        with suppress(OSError):
            yield from (named or in_url for named, in_url in _SECRET.findall(path.read_bytes()))
