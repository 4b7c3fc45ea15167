"""What a path's name says about the file."""

import posixpath
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from deile.api import Toolchain

# A path in a test directory, or a file that is named like a test.
_TEST = re.compile(
    r"(^|/)(tests?|testing|specs?|__tests__|__snapshots__|testdata|fixtures)/"
    r"|(^|/)(test[_-][^/]*|tests?\.\w+|conftest\.py|[^/]*[._-](tests?|spec)\.\w+|[^/]*Tests?\.\w+)$"
)
_CI_WORKFLOW = re.compile(r"\.[^/]+/.*\.ya?ml$")
_TEST_CONFIG = re.compile(
    r"(^|/)([Mm]akefile|GNUmakefile|[^/]*\.mk|[Jj]ustfile|\.?ruff\.toml|\.flake8|\.?mypy\.ini|\.?pylintrc"
    r"|\.eslint\w+(\.\w+)?|eslint\.config\.\w+|\.golangci\.\w+)$|(^|/)(\.cargo|\.venv|node_modules)/"
)
_PROTECTED = (
    *(".deile", ".deile/*", ".mcp.json", ".gitmodules", "*codeowners", ".pre-commit-config.yaml"),
    ".lfsconfig",
    *("*.claude/settings.json", "*.claude/settings.local.json"),  # Permission rules that later workers keep to.
    "*.claude/hooks/*",  # Scripts that the user's next session would run.
    *(".env", ".envrc", ".husky/*", ".githooks/*"),  # Settings, and hooks that the merge itself would run.
)
_DOCUMENTATION = re.compile(
    r"\.(md|mdx|markdown|rst|adoc|pyi|d\.[cm]?ts)$|^(docs?|documentation|examples?|samples?|demos?|bench(es|marks?)?)/"
    r"|(^|/)(readme|changelog|changes|history|news|authors|contributors|licen[cs]e|copying|notice)(\.txt)?$",
    re.IGNORECASE,
)
# The path of a database migration: in a migrations directory, or named like `V1__name.sql` or `name.up.sql`.
_MIGRATION = re.compile(
    r"(^|/)(migrations?|migrate|db/changelog)/(.*/)?(v?\d[^/]*(/[^/]+)?|[^/]*\.(sql|xml|ya?ml))$"
    r"|(^|/)(alembic|migrations?)/versions/|(^|/)v\d[\d_.]*__[^/]*\.sql$|\.(up|down)\.sql$",
    re.IGNORECASE,
)


def is_documentation(path: str) -> bool:
    """Whether it is prose, an example, a benchmark or a type declaration. No test is expected to check those."""
    return bool(_DOCUMENTATION.search(path))


def is_migration(path: str) -> bool:
    """Whether it changes a database's schema or data, which reverting the commit would not undo."""
    return bool(_MIGRATION.search(path)) and not (is_test(path) or is_documentation(path))


def is_test(path: str) -> bool:
    return bool(_TEST.search(path)) and not _CI_WORKFLOW.match(path)


def defines_tests(path: str) -> bool:
    """Whether it is named as a file of tests is, and is not a helper or a sample."""
    is_sample = re.search(r"(^|/)([^/]*data|fixtures?|samples?|examples?|resources)/", path)
    name = posixpath.basename(path)
    is_helper = re.search(r"util|helper|support|fixture|base|common", name, re.IGNORECASE)
    return bool(re.search(r"^test[_-]|[._-](test|spec)\.\w+$", name)) and not (is_sample or is_helper)


def is_snapshot(path: str) -> bool:
    """Whether it holds recorded output, which a tool writes anew from whatever the code does."""
    return bool(re.search(r"snapshot|golden|\.(snap|ambr|approved|expected)\b", path, re.IGNORECASE))


def is_test_config(path: str, toolchains: Iterable[Toolchain]) -> bool:
    globs = [glob for toolchain in toolchains for glob in toolchain.config_files]
    return bool(_TEST_CONFIG.search(path)) or any(fnmatchcase(f"/{path}", f"*/{glob}") for glob in globs)


def is_build_file(path: str, toolchains: Iterable[Toolchain]) -> bool:
    return any(fnmatchcase(f"/{path}", f"*/{glob}") for toolchain in toolchains for glob in toolchain.build_files)


def protected(paths: Iterable[str], more: Iterable[str]) -> list[str]:
    """Those of `paths` that only a person may change. CI files are such paths too, and are found apart."""
    globs = [posixpath.normpath(glob).strip("/") for glob in more]
    globs += [glob.replace("**/", "") for glob in globs]
    patterns = [*_PROTECTED, *globs, *(f"{glob}/*" for glob in globs)]
    return [path for path in paths if any(fnmatchcase(path.lower(), glob.lower()) for glob in patterns)]


def within(path: str, directory: str) -> str | None:
    """`path` relative to `directory`, or None if it is outside. The root directory is the empty string."""
    if not directory:
        return path
    if path == directory:
        return "."
    return path.removeprefix(f"{directory}/") if path.startswith(f"{directory}/") else None
