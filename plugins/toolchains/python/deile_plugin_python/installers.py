"""Builds the commands that create `.venv` and install into it, with pip, uv or Poetry."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from packaging.utils import canonicalize_name

from deile_plugin_python.files import table
from deile_plugin_python.interpreter import Interpreter
from deile_plugin_python.locks import LockedPackage, read_lock, satisfies
from deile_plugin_python.manifest import Manifest
from deile_plugin_python.needs import Needs
from deile_plugin_python.requirements import RequirementList, name_of, parse_requirement

VENV_PYTHON = ".venv/bin/python"
SETUP_VARIABLES = {
    "PIP_CACHE_DIR": "$DOWNLOADS/pip",
    "PIP_USER": "0",
    "PIP_NO_INPUT": "1",
    "UV_CACHE_DIR": "$DOWNLOADS/uv",
    "UV_LINK_MODE": "copy",
    "UV_COMPILE_BYTECODE": "1",  # Tests cannot write bytecode into the shared packages.
    "UV_NO_SYNC": "0",
    "POETRY_CACHE_DIR": "$DOWNLOADS/poetry",
    "PYTHON_TOOLS": "$DOWNLOADS/python-tools",
}
_PIP_INSTALL = (VENV_PYTHON, "-m", "pip", "install", "-q")
# The bytecode of an editable install holds the path of the base's checkout, which is wrong in any other checkout.
_REMOVE_EDITABLE_BYTECODE = "rm -f .venv/lib/*/site-packages/__pycache__/_*editable*"
# When DEILE installs uv itself, the user has no uv settings. uv does not read pip's, so pip's index is passed to it.
_PIP_INDEX = "index=${PIP_INDEX_URL:-$(.venv/bin/python -m pip config get global.index-url 2>/dev/null || true)}"


@dataclass(frozen=True)
class Installer:
    manifest: Manifest
    needs: Needs
    interpreter: Interpreter

    @cached_property
    def manager(self) -> str:
        project = self.manifest.project
        poetry = self.manifest.poetry
        if project.has("pyproject.toml") and (project.has("uv.lock") or self.manifest.workspace_members):
            return "uv"
        needs_poetry = poetry.keys() & {"group", "dev-dependencies", "source", "package-mode"}
        lacks_backend = poetry and "build-system" not in self.manifest.pyproject
        if project.has("pyproject.toml") and (project.has("poetry.lock") or needs_poetry or lacks_backend):
            return "poetry"
        return "pip"

    @cached_property
    def lock(self) -> list[LockedPackage]:
        return [] if self.manager == "pip" else list(read_lock(self.manifest.project, f"{self.manager}.lock"))

    @cached_property
    def _other_requirements(self) -> RequirementList:
        """The requirements that installing the project itself, with its extras, does not install."""
        manifest = self.manifest
        wanted = RequirementList()
        lines = [text for group in self.needs.groups for text in manifest.groups.get(group, [])]
        if manifest.pipfile or not manifest.is_package:
            lines += manifest.runtime_requirements
        if not manifest.is_package:
            lines += [text for extra in self.needs.extras for text in manifest.extras[extra]]
        wanted.add(manifest.project, map(self._self_reference_as_path, [*lines, *self.needs.listed.packages]))
        return wanted

    def _self_reference_as_path(self, requirement: str) -> str:
        """Turns `project[extra]` into `.[extra]`. Given the name, pip would look for the project in the index."""
        parsed = parse_requirement(requirement)
        if not (parsed and self.manifest.is_package and name_of(requirement) == self.manifest.name):
            return requirement
        return f".[{','.join(sorted(parsed.extras))}]" if parsed.extras else "."

    @property
    def has_packages_to_install(self) -> bool:
        listed = self.needs.from_files
        in_files = listed.packages or listed.directories or listed.other
        return bool(self.manager != "pip" or self.manifest.is_package or self._other_requirements.packages or in_files)

    @property
    def local_directories(self) -> list[str]:
        lists = (self.needs.listed, self.needs.from_files, self._other_requirements)
        found = [directory for requirements in lists for directory in requirements.directories]
        found += [package.directory for package in self.lock if package.directory not in ("", ".")]
        return list(dict.fromkeys(found))

    def commands(self, runner_packages: Sequence[str]) -> tuple[str, ...]:
        """`runner_packages` are installed even if the project does not declare them."""
        is_working_copy = self.manifest.project.is_working_copy
        python = self.interpreter.program
        if not is_working_copy and self.interpreter.path:
            python = self.interpreter.path
        steps = [shlex.join([python, "-m", "venv", ".venv"])]
        if self.manager == "pip":
            steps += self._with_pip(runner_packages)
        else:
            steps += self._with_lock(runner_packages)
        if self.manifest.has_native_code:
            steps.append(_pip_install(self.manifest.build_requirements or ["setuptools"], ["wheel"]))
        if not is_working_copy:
            steps.append(_REMOVE_EDITABLE_BYTECODE)
        return tuple(steps)

    @property
    def build(self) -> tuple[str, ...]:
        """Recompiles native code, since an editable install does not notice changes to it."""
        if not self.manifest.has_native_code:
            return ()
        return (_pip_install(["--no-index", "--no-deps", "--no-build-isolation", "-e", "."]),)

    def _with_pip(self, runner_packages: Sequence[str]) -> Iterator[str]:
        """Installs each requirements file with its own command, and then everything else.

        The files' pins may conflict, and pip accepts no unhashed argument together with a file that has hashes.
        """
        needs = self.needs
        constraints = [word for path in needs.listed.constraints for word in ("-c", path)]
        for path in needs.listed.files:
            yield _pip_install(constraints, ["-r", path])
        extras = ",".join(dict.fromkeys([*needs.extras, *self._other_requirements.extras]))
        editable = []
        if self.manifest.is_package:
            editable += ["-e", f".[{extras}]" if extras else "."]
        for directory in self.local_directories:
            editable += ["-e", _as_path(directory)]
        packages = list(dict.fromkeys(self._other_requirements.packages))
        packages += [name for name in dict.fromkeys(runner_packages) if name not in map(name_of, packages)]
        if any("--hash" in self.manifest.project.read(path) for path in needs.listed.constraints):
            constraints = []
        if editable or packages:
            yield _pip_install(constraints, editable, packages)

    def _with_lock(self, runner_packages: Sequence[str]) -> Iterator[str]:
        project = self.manifest.project
        arguments = shlex.join(self._uv_arguments() if self.manager == "uv" else self._poetry_arguments())
        if project.is_working_copy or project.probe(self.manager, "--version") is not None:
            yield f"{self.manager} {arguments}"
        else:
            tools = f'"$PYTHON_TOOLS/{self.manager}-{self.interpreter.version}"'
            yield f"{VENV_PYTHON} -m venv {tools} && {tools}/bin/python -m pip install -q -U {self.manager}"
            run = f"{tools}/bin/{self.manager} {arguments}"
            yield f"{_PIP_INDEX}; UV_INDEX_URL=${{UV_INDEX_URL:-$index}} {run}" if self.manager == "uv" else run
        # Reinstall the repository's other packages as editable. Otherwise tests would import the base's code.
        copied = [package.directory for package in self.lock if package.directory and not package.is_editable]
        if copied:
            yield _pip_install(["--no-deps"], [word for path in copied for word in ("-e", _as_path(path))])
        if runner_packages:
            yield _pip_install(list(dict.fromkeys(runner_packages)))

    def _uv_arguments(self) -> list[str]:
        manifest = self.manifest
        arguments = ["sync", "-q", "--inexact", "--python", VENV_PYTHON]
        # --locked is only used to make an outdated lock file fail: with a mirror, it rejects a valid one too.
        # Without the option, uv still installs the locked versions.
        if self.lock and not satisfies(self.lock, manifest):
            arguments.append("--locked")
        if manifest.workspace_members:
            arguments.append("--all-packages")
        groups = set(map(canonicalize_name, table(manifest.pyproject, "dependency-groups")))
        arguments += [f"--extra={name}" for name in self.needs.extras if name in manifest.extras]
        return arguments + [f"--group={name}" for name in self.needs.groups if name in groups]

    def _poetry_arguments(self) -> list[str]:
        groups = table(self.manifest.poetry, "group")
        optional = [name for name in groups if table(groups, name).get("optional")]
        arguments = ["install", "--no-interaction", "--no-ansi"]
        arguments += [f"--extras={name}" for name in self.needs.extras if name in self.manifest.extras]
        return arguments + [f"--with={name}" for name in optional if canonicalize_name(name) in self.needs.groups]


def _as_path(directory: str) -> str:
    return directory if directory.startswith((".", "/")) else f"./{directory}"


def _pip_install(*arguments: Sequence[str]) -> str:
    return shlex.join([*_PIP_INSTALL, *(word for words in arguments for word in words)])
