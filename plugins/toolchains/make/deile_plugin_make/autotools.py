"""Projects whose Makefile is written by `./configure`."""

import re

from deile.api import ProjectDirectory, RequiredTool

GENERATED = (
    "Makefile.in",
    "/aclocal.m4",
    "autom4te.cache/",
    "/configure",
    "/configure~",
    "/compile",
    "/config.guess",
    "/config.h",
    "/config.h.in",
    "/config.h.in~",
    "/config.log",
    "/config.status",
    "/config.sub",
    "/depcomp",
    "/install-sh",
    "/libtool",
    "/ltmain.sh",
    "/missing",
    "/test-driver",
    "stamp-h1",
    ".deps/",
    ".dirstamp",
    ".libs/",
    "*.la",
    "*.lo",
    "*.trs",
    "*.log",
)
# Git does not keep modification times. If the committed generated files looked stale, make would try to regenerate
# them, with the exact version of automake that wrote them.
MARK_AS_CURRENT = (
    r"touch -c aclocal.m4 && find . \( -name configure -o -name '*.h.in' -o -name Makefile.in \) -exec touch {} +"
)


def uses_configure(project: ProjectDirectory) -> bool:
    has_script = project.has("configure") or project.has("configure.ac")
    return has_script and (project.has("Makefile.am") or project.has("Makefile.in"))


def automake_files(project: ProjectDirectory) -> list[str]:
    return [path for path in project.files if path.endswith(".am")]


def has_automake_tests(project: ProjectDirectory) -> bool:
    return any(re.search(r"(?m)^\s*TESTS\s*\+?=", project.read(path)) for path in automake_files(project))


def has_other_automake_checks(project: ProjectDirectory) -> bool:
    return any(re.search(r"(?m)^(check-local|DEJATOOL)\b", project.read(path)) for path in automake_files(project))


def configure_command(project: ProjectDirectory) -> str:
    """Configures a checkout that is not configured yet. After that, make reconfigures it when needed."""
    if project.has("configure"):
        prepare = MARK_AS_CURRENT
    elif project.has("autogen.sh"):
        prepare = "NOCONFIGURE=1 bash ./autogen.sh"
    else:
        prepare = "autoreconf --install"
    return f"test -f Makefile -a -f config.status || {{ {prepare} && ./configure; }}"


def required_tools(project: ProjectDirectory) -> list[RequiredTool]:
    if project.has("configure"):
        return []
    packages = {"autoreconf": "autoconf"}
    if project.has("Makefile.am"):
        packages["automake"] = "automake"
    if re.search(r"LT_INIT|A[CM]_PROG_LIBTOOL", project.read("configure.ac")):
        packages["libtoolize"] = "libtool"
    return [RequiredTool(program, f"Install your system's package `{name}`.") for program, name in packages.items()]


def generated_files(project: ProjectDirectory) -> list[str]:
    """Autoconf's own files, each Makefile, and the programs that automake builds."""
    patterns = list(GENERATED)
    if not project.has("Makefile.am"):
        patterns.remove("Makefile.in")
    for path in project.files:
        if not path.endswith(("Makefile.am", "Makefile.in")):
            continue
        directory = "/" + path[: -len("Makefile.am")]  # "Makefile.in" has the same length.
        text = project.read(path).replace("\\\n", " ")
        programs = []
        for value in re.findall(r"(?m)^\w+_PROGRAMS\s*\+?=(.*)", text):
            programs += [word for word in value.split() if "$" not in word]
        patterns += [directory + name for name in ("Makefile", *programs)]
    return list(dict.fromkeys(patterns))
