"""Decides which imports are neither declared by a Node.js project nor its own packages, modules or aliases."""

import json
import posixpath
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache

from deile.api import ProjectDirectory, UndeclaredImport, UsageError
from deile_plugin_node.layout import SOURCE_FILE
from deile_plugin_node.packages import DEPENDENCY_FIELDS, Package, read_package

# Samples, build output, other people's code and the project's own tools.
_NOT_CHECKED = re.compile(
    r"(^|/)(\.[^/]+|vendor(ed)?|third[-_]?party|_*fixtures?_*|templates?|test[-_]?data|dist)/"
    r"|^(docs?|website|examples?|samples?|demos?|playground|bench\w*|perf|scripts?|tools?|tasks|build|config|ci)/"
    r"|(^|/)(\.[^/]+|[^/]*\.(config|conf|workspace)(\.[^/]+)+|(?i:gulpfile|gruntfile)[^/]*)$"
)
_TEST_CODE = re.compile(
    r"(^|[/._-])(tests?|testing|specs?|mocks?|e2e|cypress|stories|bench|tst|setupTests|testUtils)([/._-])"
    r"|(^|/)(jest|vitest)\."
)
_CONFIG_FILE = re.compile(
    r"[jt]sconfig.*\.json|.*\.(config|conf)\..*|\.babelrc.*|\.swcrc|deno\.jsonc?|import.?map\.json"
)
# These copy what a project imports into its build, so that a development dependency is enough.
_BUNDLER = re.compile(
    r"(?<![\w-])(webpack|rollup|rolldown|esbuild|vite|tsup|tsdown|parcel|browserify|ncc|microbundle|unbuild|bunchee"
    r"|pkgroll|rspack|rsbuild|rslib|bun build|next|nuxt|astro|svelte-kit|react-scripts|electron|ember|ng|wrangler)\b"
)
# These tell their users to import from a scope that they provide.
_PROVIDER_OF_SCOPE = {
    "@jest": "jest",
    **dict.fromkeys(("@docusaurus", "@generated", "@site", "@theme", "@theme-original"), "@docusaurus/core"),
}


def undeclared_imports(root: ProjectDirectory, imports: Mapping[str, Collection[str]]) -> Iterator[UndeclaredImport]:
    packages = _readable_packages(root)
    own = {package.name for package in packages.values()}
    directories = {part for path in root.files if SOURCE_FILE.search(path) for part in path.split("/")[:-1]}
    modules = {posixpath.basename(path).partition(".")[0] for path in root.files if SOURCE_FILE.search(path)}

    @cache
    def settings_in(directory: str) -> str:
        return _settings(root, packages[directory])

    for path, names in imports.items():
        owners = [package for directory, package in packages.items() if path.startswith(posixpath.join(directory, ""))]
        owners.sort(key=lambda package: -len(package.directory))
        inside = [path.removeprefix(f"{package.directory}/") for package in owners]
        if not owners or any(map(_NOT_CHECKED.search, [path, *inside])):
            continue
        settings = "\n".join(settings_in(package.directory) for package in owners)
        has_search_path = re.search(r"baseUrl|NODE_PATH|modulePaths|moduleDirectories|modules\W*:\s*\[", settings)
        is_shipped = not _TEST_CODE.search(path) and _is_published(owners[0], inside[0])
        for name in names:
            fields = {field for package in owners for field in DEPENDENCY_FIELDS if _declares(package, field, name)}
            is_dev_dependency = fields == {"devDependencies"}
            if is_dev_dependency:
                is_allowed = not is_shipped or _is_bundled(owners) or name in own
            else:
                scope = name.partition("/")[0]
                is_own_module = (has_search_path and name in directories | modules) or (
                    scope != name and scope[1:] in directories
                )
                is_allowed = bool(fields) or name in own or is_own_module or _is_alias(name, settings)
            if not is_allowed:
                yield UndeclaredImport(
                    path,
                    name,
                    directory=owners[0].directory,
                    is_shipped=is_shipped,
                    is_dev_dependency=is_dev_dependency,
                    second_look="" if is_shipped else _is_not_installed(name, owners),
                )


def _is_not_installed(name: str, owners: Sequence[Package]) -> str:
    """A shell command that succeeds if none of the owners has the package in its `node_modules`.

    A test that imports a package that is not installed either mocks it, or fails without this check's help.
    """
    return " && ".join(f"test ! -e {shlex.quote(package.path(f'node_modules/{name}'))}" for package in owners)


def _readable_packages(root: ProjectDirectory) -> dict[str, Package]:
    packages = {}
    for directory, name in map(posixpath.split, root.files):
        if name == "package.json":
            with suppress(UsageError):
                packages[directory] = read_package(root, directory)
    return packages


def _declares(package: Package, field: str, name: str) -> bool:
    declared = package.manifest.get(field) or {}
    return name in declared or _PROVIDER_OF_SCOPE.get(name.partition("/")[0]) in declared


def _settings(root: ProjectDirectory, package: Package) -> str:
    """The text in which a package can define aliases, or name a host such as `vscode` that provides a module."""
    ignored = {*DEPENDENCY_FIELDS, "keywords", "description", "overrides", "resolutions", "pnpm"}
    manifest = {field: value for field, value in package.manifest.items() if field not in ignored}
    places = {package.directory, package.path("config"), package.path("build")}
    files = [path for path in root.files if posixpath.dirname(path) in places]
    configs = [path for path in files if _CONFIG_FILE.fullmatch(posixpath.basename(path))]
    return "\n".join([json.dumps(manifest), *map(root.read, configs)])


def _is_alias(name: str, settings: str) -> bool:
    """Whether the name, or its scope, is a key or a pattern in the settings, as in `"@app/*": ["src/*"]`."""
    names = "|".join(map(re.escape, {name, name.partition("/")[0]}))
    key = rf"""(?<![\w@/.-])({names})(\\?/[^\s'"]*|[*$(][^\s'"]*)?['"]?\s*:|find:\s*\W+({names})\b"""
    return bool(re.search(key, settings))


def _is_published(package: Package, path: str) -> bool:
    """Sources count, since what is published is often built from them."""
    listed = package.manifest.get("files")
    if not isinstance(listed, list) or path.startswith(("src/", "source/", "lib/")):
        return True
    entries = [
        posixpath.normpath(str(entry)).strip("/") for entry in (*listed, package.manifest.get("main", "index.js"))
    ]
    return any(fnmatchcase(path, entry) or fnmatchcase(path, f"{entry}/*") for entry in entries)


def _is_bundled(owners: Sequence[Package]) -> bool:
    tools = [text for package in owners for text in package.scripts.values()]
    tools += [name for package in owners for name, _ in package.declared]
    return any(map(_BUNDLER.search, tools))
