"""Node.js projects: npm, pnpm and Yarn, with jest, vitest, mocha or node:test."""

import glob
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from deile.api import ProjectDirectory, Reporting, RequiredTool, TestResult, TestSuite, Toolchain, UndeclaredImport
from deile_plugin_node.builds import build_commands
from deile_plugin_node.commands import all_tests_command
from deile_plugin_node.dependencies import NPM_LOCK_FILES, dependencies
from deile_plugin_node.imports import required_imports
from deile_plugin_node.layout import Layout, layout_if_readable, read_layout
from deile_plugin_node.packages import Package, nested_package_directories
from deile_plugin_node.reporting import arrange_reports
from deile_plugin_node.results import read_results
from deile_plugin_node.selection import select_tests, without_checks
from deile_plugin_node.undeclared import undeclared_imports

INSTALL_FILES = (
    *NPM_LOCK_FILES,
    "pnpm-lock.yaml",
    "pnpm-workspace.yaml",
    "yarn.lock",
    ".npmrc",
    ".pnpmfile.cjs",
    ".yarnrc",
    ".yarnrc.yml",
)
INSTALL_DIRECTORIES = ("patches/", ".yarn/patches/", ".yarn/releases/", ".yarn/plugins/")
GENERATED = (
    "node_modules",
    "/coverage/",
    ".nyc_output/",
    ".turbo/",
    ".eslintcache",
    "*.tsbuildinfo",
    "yarn-error.log",
    ".pnp.*",
    "/.yarn/cache/",
    "/.yarn/unplugged/",
    "/.yarn/install-state.gz",
)
SAMPLE_DIRECTORY = re.compile(r"(^|/)(_*(fixtures?|tests?|mocks)_*|examples?|templates?)/")


class NodeToolchain(Toolchain):
    config_files = (
        "package.json",
        "jest.config.*",
        "jest.setup.*",
        "vitest.config.*",
        "vitest.setup.*",
        "vitest.workspace.*",
        "vite.config.*",
        ".mocharc*",
        "mocha.opts",
        "ava.config.*",
        ".taprc",
        ".npmrc",
        "pnpm-workspace.yaml",
    )

    def detect(self, project: ProjectDirectory) -> TestSuite | None:
        if not project.has("package.json"):
            return None
        layout = read_layout(project)
        test = all_tests_command(layout)
        if test is None:
            return None

        manager = layout.manager
        config = layout.config
        samples = [path for path in nested_package_directories(project) if SAMPLE_DIRECTORY.search(path)]
        return TestSuite(
            test,
            test_one=_example_command(layout, test),
            setup=manager.setup if layout.needs_install else (),
            build=build_commands(layout, test),
            inputs=_inputs(layout) if layout.needs_install else (),
            tools=(_required_node(layout.root), manager.tool),
            dependencies=dependencies(project, layout.packages),
            variables={"npm_config_update_notifier": "false"} | config.variables | manager.variables,
            setup_variables={"HUSKY": "0", "npm_config_devdir": "$DOWNLOADS/node-gyp"} | manager.setup_variables,
            user_files=config.user_files,
            user_variables=config.user_variables,
            linked=manager.linked if _can_link(layout) else (),
            generated=GENERATED,
            covers=tuple(map(glob.escape, [*(member.directory for member in layout.members), *samples])),
        )

    def reporting(self, project: ProjectDirectory, command: str, reports: Path) -> Reporting | None:
        return arrange_reports(project, command, reports)

    def results(self, project: ProjectDirectory, reports: Path, log: str) -> Sequence[TestResult] | None:
        return read_results(project.path, reports)

    def select(self, project: ProjectDirectory, suite: TestSuite, paths: Sequence[str], name: str = "") -> str | None:
        layout = layout_if_readable(project)
        return select_tests(layout, suite.test, paths, name) if layout else None

    def imports(self, path: str, text: str) -> Collection[str]:
        return required_imports(path, text)

    def undeclared(self, project: ProjectDirectory, imports: Mapping[str, Collection[str]]) -> list[UndeclaredImport]:
        return list(undeclared_imports(project, imports))

    def tests_only(self, project: ProjectDirectory, suite: TestSuite) -> str | None:
        layout = layout_if_readable(project)
        return without_checks(layout, suite.test) if layout else None


def _example_command(layout: Layout, test: str) -> str:
    tested = [member.path("FILE.js") for member in layout.members if member.has_test_script]
    command = select_tests(layout, test, tested[:1] or ["FILE.js"], "NAME") or ""
    return re.sub(r"FILE\\?\.js", "FILE", command)


def _inputs(layout: Layout) -> tuple[str, ...]:
    manifests = [package.path("package.json") for package in layout.packages]
    files = layout.project.files
    return (*manifests, *(path for path in files if path in INSTALL_FILES or path.startswith(INSTALL_DIRECTORIES)))


def _required_node(root: Package) -> RequiredTool:
    engines = root.manifest.get("engines")
    accepted = str(engines.get("node", "")) if isinstance(engines, dict) else ""
    # `engines.node` is a range such as "^18.17 || >=20". An alternative with no lower bound accepts any version.
    lower_bounds = [re.match(r"\s*(?:>=?|\^|~|=)?\s*v?(\d+(?:\.\d+)*)", part) for part in accepted.split("||")]
    versions = [bound[1] if bound else "0" for bound in lower_bounds]
    oldest = min(versions, key=lambda version: [int(number) for number in version.split(".")])
    how_to_get = "Install it from https://nodejs.org/en/download."
    return RequiredTool("node", how_to_get, minimum_version="" if oldest == "0" else oldest)


def _can_link(layout: Layout) -> bool:
    """Whether checkouts can link to the shared node_modules instead of copying it.

    A linked package resolves its imports in the shared copy, which is read-only and lacks the project's own code.
    """
    root = layout.root
    has_local_dependency = any(re.match(r"(file|link|portal|workspace):|\.", version) for _, version in root.declared)
    writes_into_packages = root.depends_on("prisma") or root.depends_on("patch-package")
    return not (layout.members or has_local_dependency or writes_into_packages or root.depends_on(root.name))
