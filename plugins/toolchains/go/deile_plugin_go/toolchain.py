"""How a Go module or workspace is set up and tested."""

import posixpath
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from deile.api import ProjectDirectory, Reporting, RequiredTool, TestResult, TestSuite, Toolchain
from deile_plugin_go.modules import Module, in_directory, read_directives, read_modules, test_functions
from deile_plugin_go.options import documented_options
from deile_plugin_go.report import read_results

GO_TEST = re.compile(r"(?<![\w.-])go\s+test(?!\S)")
STALE_MANIFEST = "missing go.sum entry|updates to go.mod needed|inconsistent vendoring"
# This is first on PATH while a script or a Makefile runs. It removes itself from PATH, so that tests get the real `go`.
GO_WRAPPER = """#!/bin/sh
PATH=$(printf %s "$PATH" | tr : '\\n' | grep -vxF "${0%/go}" | paste -sd: -)
if [ "$1" = test ]; then shift; exec go test -json -count=1 "$@"; fi
exec go "$@"
"""


class Go(Toolchain):
    config_files = ("go.work", "go.env")

    def detect(self, project: ProjectDirectory) -> TestSuite | None:
        modules = read_modules(project)
        if not modules or not any(file.endswith(".go") for file in project.files):
            return None
        options = documented_options(project)
        packages = ["./..." if module.directory == "." else f"./{module.directory}/..." for module in modules]
        manifests = [in_directory(module.directory, name) for module in modules for name in ("go.mod", "go.sum")]
        return TestSuite(
            shlex.join(["go", "test", *options, *packages]),
            test_one=f"{shlex.join(['go', 'test', *options])} ./PACKAGE -run '^TestName$'",
            setup=("go mod download",) if project.is_working_copy else _setup_commands(project, options, packages),
            inputs=tuple(filter(project.has, ["go.work", "go.work.sum", "vendor/modules.txt", *manifests])),
            tools=(_required_go(project, modules),),
            dependencies=frozenset().union(*(module.dependencies for module in modules)),
            variables=_variables(project),
            setup_variables={"GOPROXY": "$GOPROXY"},
            user_files=("~/.netrc", "~/.git-credentials"),
            user_variables=("GOPROXY", "GOAUTH"),
            generated=("/.gocache/",) if project.has("go.work.sum") else ("/.gocache/", "/go.work.sum"),
            covers=tuple(module.directory for module in modules if module.directory != "."),
        )

    def reporting(self, project: ProjectDirectory, command: str, reports: Path) -> Reporting | None:
        if GO_TEST.search(command):
            return Reporting(GO_TEST.sub("go test -json -count=1", command))
        if not project.has("go.mod") and not project.has("go.work"):
            return None
        wrapper = reports / "go"
        wrapper.write_text(GO_WRAPPER, "utf-8")
        wrapper.chmod(0o755)
        return Reporting(f'export PATH={shlex.quote(str(reports))}:"$PATH"; {command}', required=False)

    def results(self, project: ProjectDirectory, reports: Path, log: str) -> Sequence[TestResult] | None:
        return read_results(project, log)

    def select(self, project: ProjectDirectory, suite: TestSuite, paths: Sequence[str], name: str = "") -> str | None:
        packages: list[str] = []
        functions: list[str] = []
        for path in map(posixpath.normpath, paths or ["."]):
            if path.endswith("_test.go") and project.has(path):
                packages.append(f"./{posixpath.dirname(path)}")
                functions += test_functions(project, path)
            elif path == ".":
                packages += [f"./{in_directory(module.directory, '...')}" for module in read_modules(project)]
            elif any(file.startswith(f"{path}/") and file.endswith("_test.go") for file in project.files):
                packages.append(f"./{path}/...")
            else:
                return None
        command = ["go", "test", *documented_options(project), *dict.fromkeys(packages)]
        if name:
            levels = name.split("::", 1)[-1].split("/")
            command += ["-run", "/".join(f"^{re.escape(level.replace(' ', '_'))}$" for level in levels)]
        elif functions and not any(package.endswith("...") for package in packages):
            command += ["-run", f"^({'|'.join(functions)})$"]
        return shlex.join(command)


def _setup_commands(project: ProjectDirectory, options: list[str], packages: list[str]) -> tuple[str, ...]:
    tags = [option for option in options if option.startswith("-tags")]
    # Without -modcacherw, Go makes its cache impossible to delete.
    download = () if project.has("vendor/modules.txt") else ("go mod download -modcacherw",)
    listing = shlex.join(["go", "list", "-modcacherw", "-deps", "-test", *tags, *packages])
    repair = "go mod tidy" if download else "go mod vendor"
    advice = f"Error: the files that record the dependencies are out of date. Run `{repair}`."
    # Checked before the download, which would update go.mod and go.sum during set-up but not in other checkouts.
    check = f"if ({listing} || true) 2>&1 | grep -E '{STALE_MANIFEST}'; then echo '{advice}'; exit 1; fi"
    # `-exec true` compiles the tests without running them. The test run will report any compile errors.
    warm_cache = f"{shlex.join(['go', 'test', '-exec', 'true', *options, *packages])} || true"
    return (check, *download, warm_cache)


def _variables(project: ProjectDirectory) -> dict[str, str]:
    if project.is_working_copy:
        return {}
    variables = {"GOPATH": "$PACKAGES/go", "GOMODCACHE": "$PACKAGES/go/pkg/mod", "GOCACHE": "$DIRECTORY/.gocache"}
    # The user's GOPROXY may contain a password, and a missing module should fail at once.
    variables["GOPROXY"] = "off"
    if not project.has("go.work"):
        # If a go.work in a parent directory listed this module, the module would be tested from there.
        variables["GOWORK"] = "off"
    return variables


def _required_go(project: ProjectDirectory, modules: list[Module]) -> RequiredTool:
    """The `go` line is a hard minimum from Go 1.21 on, unless the installed Go may download a newer one."""
    stated = [module.go_version for module in modules]
    stated += [words[0] for words in read_directives(project, "go.work")["go"]]
    versions = []
    for text in stated:
        number = re.match(r"\d+(\.\d+)+", text)
        if number:
            versions.append(tuple(map(int, number[0].split("."))))
    newest = max(versions, default=())
    is_enforced = newest >= (1, 21) and "auto" not in (project.probe("go", "env", "GOTOOLCHAIN") or "")
    minimum = ".".join(map(str, newest)) if is_enforced else ""
    return RequiredTool("go", "Install it from https://go.dev/dl/.", ("version",), minimum)
