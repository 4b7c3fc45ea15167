"""The commands that fill `.venv`, with pip, uv or Poetry."""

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
# This bytecode would hold the path that an editable install has in the base's checkout.
_FORGET_BASE_PATH = "rm -f .venv/lib/*/site-packages/__pycache__/_*editable*"
# uv does not read pip's settings, and a user who has no uv has no settings for it.
_PIP_INDEX = "index=${PIP_INDEX_URL:-$(.venv/bin/python -m pip config get global.index-url 2>/dev/null || true)}"


@dataclass(frozen=True)
class Installer:
    manifest: Manifest
    needs: Needs
    interpreter: Interpreter

    @cached_property
    def manager(self) -> str:
        project, poetry = self.manifest.project, self.manifest.poetry
        if project.has("pyproject.toml") and (project.has("uv.lock") or self.manifest.workspace_members):
            return "uv"
        only_poetry_can = poetry.keys() & {"group", "dev-dependencies", "source", "package-mode"}
        lacks_backend = poetry and "build-system" not in self.manifest.pyproject
        if project.has("pyproject.toml") and (project.has("poetry.lock") or only_poetry_can or lacks_backend):
            return "poetry"
        return "pip"

    @cached_property
    def lock(self) -> list[LockedPackage]:
        return [] if self.manager == "pip" else list(read_lock(self.manifest.project, f"{self.manager}.lock"))

    @cached_property
    def _for_pip(self) -> RequirementList:
        """What installing the project itself, with its extras, does not bring."""
        manifest, wanted = self.manifest, RequirementList()
        lines = [text for group in self.needs.groups for text in manifest.groups.get(group, [])]
        if manifest.pipfile or not manifest.is_package:
            lines += manifest.runtime_requirements
        if not manifest.is_package:
            lines += [text for extra in self.needs.extras for text in manifest.extras[extra]]
        wanted.add(manifest.project, map(self._by_path, [*lines, *self.needs.listed.packages]))
        return wanted

    def _by_path(self, requirement: str) -> str:
        """A list may name the project itself, for an extra. By name, pip would look for it in the index."""
        parsed = parse_requirement(requirement)
        if not (parsed and self.manifest.is_package and name_of(requirement) == self.manifest.name):
            return requirement
        return f".[{','.join(sorted(parsed.extras))}]" if parsed.extras else "."

    @property
    def has_work(self) -> bool:
        listed = self.needs.from_files
        in_files = listed.packages or listed.directories or listed.other
        return bool(self.manager != "pip" or self.manifest.is_package or self._for_pip.packages or in_files)

    @property
    def local_directories(self) -> list[str]:
        lists = (self.needs.listed, self.needs.from_files, self._for_pip)
        found = [directory for requirements in lists for directory in requirements.directories]
        found += [package.directory for package in self.lock if package.directory not in ("", ".")]
        return list(dict.fromkeys(found))

    def commands(self, runner_packages: Sequence[str]) -> tuple[str, ...]:
        """`runner_packages` are installed even if the project does not declare them."""
        is_working_copy = self.manifest.project.is_working_copy
        python = self.interpreter.program if is_working_copy else self.interpreter.path or self.interpreter.program
        steps = [shlex.join([python, "-m", "venv", ".venv"])]
        if self.manager == "pip":
            steps += self._with_pip(runner_packages)
        else:
            steps += self._with_lock(runner_packages)
        if self.manifest.has_native_code:
            steps.append(_pip_install(self.manifest.build_requirements or ["setuptools"], ["wheel"]))
        return (*steps, *([] if is_working_copy else [_FORGET_BASE_PATH]))

    @property
    def build(self) -> tuple[str, ...]:
        """An editable install does not notice a change to compiled code."""
        if not self.manifest.has_native_code:
            return ()
        return (_pip_install(["--no-index", "--no-deps", "--no-build-isolation", "-e", "."]),)

    def _with_pip(self, runner_packages: Sequence[str]) -> Iterator[str]:
        """Files go first and one by one: their pins may disagree, and hashes rule out any other argument."""
        needs, read = self.needs, self.manifest.project.read
        constraints = [word for path in needs.listed.constraints for word in ("-c", path)]
        for path in needs.listed.files:
            yield _pip_install(constraints, ["-r", path])
        extras = ",".join(dict.fromkeys([*needs.extras, *self._for_pip.extras]))
        itself = [f".[{extras}]" if extras else "."] if self.manifest.is_package else []
        editable = [word for path in (*itself, *map(_as_path, self.local_directories)) for word in ("-e", path)]
        packages = list(dict.fromkeys(self._for_pip.packages))
        packages += [name for name in dict.fromkeys(runner_packages) if name not in map(name_of, packages)]
        if any("--hash" in read(path) for path in needs.listed.constraints):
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
        # A copy of a neighbouring package would keep the base's code.
        copied = [package.directory for package in self.lock if package.directory and not package.is_editable]
        if copied:
            yield _pip_install(["--no-deps"], [word for path in copied for word in ("-e", _as_path(path))])
        if runner_packages:
            yield _pip_install(list(dict.fromkeys(runner_packages)))

    def _uv_arguments(self) -> list[str]:
        manifest = self.manifest
        arguments = ["sync", "-q", "--inexact", "--python", VENV_PYTHON]
        # With the user's mirror, --locked rejects a sound lock. Without the option, uv still keeps the locked versions.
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
