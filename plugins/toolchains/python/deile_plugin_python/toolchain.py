"""Python projects: pip, uv and Poetry, with pytest, unittest, Django's runner or doctests."""

import glob
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from deile.api import ProjectDirectory, Reporting, TestSuite, Toolchain, UndeclaredImport
from deile_plugin_python.commands import choose_invocation, command_text
from deile_plugin_python.dependencies import declared_dependencies
from deile_plugin_python.doctests import with_doctests
from deile_plugin_python.imports import required_imports
from deile_plugin_python.installers import SETUP_VARIABLES, VENV_PYTHON, Installer
from deile_plugin_python.interpreter import choose_interpreter
from deile_plugin_python.layout import Layout, is_inside
from deile_plugin_python.locks import LOCK_FILES
from deile_plugin_python.manifest import Manifest
from deile_plugin_python.needs import choose_needs
from deile_plugin_python.pytest_config import read_pytest_config
from deile_plugin_python.reporting import arrange_reports
from deile_plugin_python.requirements import REQUIREMENTS_FILE
from deile_plugin_python.selection import example_command, select_tests
from deile_plugin_python.task_runners import read_task_environment
from deile_plugin_python.undeclared import undeclared_imports

MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg")
VENV_NAMES = (".venv", "venv")
GENERATED = ("__pycache__/", ".pytest_cache/", ".hypothesis/", ".coverage", ".coverage.*", "/htmlcov/", "/coverage.xml")
USER_FILES = (
    *("~/.netrc", "~/.config/pip/pip.conf", "~/.pip/pip.conf", "~/.config/uv/uv.toml"),
    *("~/.config/pypoetry/auth.toml", "~/.local/share/uv/credentials/credentials.toml"),
)
# Everything in site-packages except __pycache__, which each checkout writes for itself.
LINKED = tuple(f"{venv}/lib/*/site-packages/{name}" for venv in VENV_NAMES for name in ("[!_]*", "_[!_]*"))


class PythonToolchain(Toolchain):
    config_files = (
        *MANIFESTS,
        *("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "conftest.py", "manage.py"),
        *("tox.ini", "tox.toml", "hatch.toml", "noxfile.py", "sitecustomize.py", "usercustomize.py"),
    )

    def detect(self, project: ProjectDirectory) -> TestSuite | None:
        if not any(path.endswith(".py") for path in project.files):
            return None
        manifest = Manifest(project)
        config = read_pytest_config(manifest)
        tasks = read_task_environment(manifest)
        layout = Layout(project, [*config.testpaths, *manifest.workspace_members], config.words("python_files"))
        if not (layout.test_files or (layout.has_manifest and layout.sources)):
            return None
        needs = choose_needs(manifest, layout, tasks)
        interpreter = choose_interpreter(project, manifest.requires_python)
        installer = Installer(manifest, needs, interpreter)

        user_venv = _user_venv(project)
        builds_venv = not (project.is_working_copy or project.has_custom_setup)
        if user_venv:
            has_pytest = any(project.path.glob(f"{user_venv}/lib/*/site-packages/pytest"))
        elif project.has_custom_setup and not project.is_working_copy:
            has_pytest = False  # The user's set-up may make an environment without it.
        else:
            has_pytest = interpreter.has_pytest or (builds_venv and installer.has_packages_to_install)
        invocation = choose_invocation(layout, config, tasks, can_use_pytest=has_pytest)
        if invocation is None:
            return None

        uses_pytest = invocation.runner == "pytest"
        needs_setup = installer.has_packages_to_install or (uses_pytest and not interpreter.has_pytest)
        uses_venv = builds_venv and needs_setup
        if user_venv:
            python = f"{user_venv}/bin/python"
        elif uses_venv:
            python = VENV_PYTHON
        else:
            python = "python3" if project.has_custom_setup else interpreter.program
        is_installed = uses_venv and manifest.is_package
        test = command_text(invocation, python, [] if is_installed else layout.import_roots)
        runner_packages = ["pytest", *config.plugins] if uses_pytest else []
        return TestSuite(
            test,
            test_one=example_command(test),
            setup=installer.commands(runner_packages) if needs_setup else (),
            build=installer.build if uses_venv else (),
            inputs=_inputs(installer) if needs_setup else (),
            tools=() if user_venv or project.has_custom_setup else interpreter.tools,
            dependencies=declared_dependencies(manifest, tasks, needs),
            variables=_variables(project, uses_venv),
            setup_variables=SETUP_VARIABLES,
            user_files=USER_FILES,
            user_variables=("PIP_*", "UV_*", "POETRY_*"),
            linked=LINKED,
            generated=(*GENERATED, *(("/build/", "*.so", "*.egg-info/") if installer.build else ())),
            covers=_covers(layout),
        )

    def reporting(self, project: ProjectDirectory, command: str, reports: Path) -> Reporting | None:
        return arrange_reports(project, command, reports)

    def select(self, project: ProjectDirectory, suite: TestSuite, paths: Sequence[str], name: str = "") -> str | None:
        return select_tests(project, suite.test, paths, name)

    def with_tests(self, path: str, code_from: str, tests_from: str) -> str | None:
        return with_doctests(code_from, tests_from) if path.endswith(".py") else None

    def imports(self, path: str, text: str) -> Collection[str]:
        return required_imports(text) if path.endswith(".py") else ()

    def undeclared(self, project: ProjectDirectory, imports: Mapping[str, Collection[str]]) -> list[UndeclaredImport]:
        return list(undeclared_imports(project, imports))


def _user_venv(project: ProjectDirectory) -> str:
    """The virtual environment that the user made in their working copy, if there is one."""
    if not project.is_working_copy:
        return ""
    return next((name for name in VENV_NAMES if project.has(f"{name}/bin/python")), "")


def _variables(project: ProjectDirectory, uses_venv: bool) -> dict[str, str]:
    """With these, `pytest` and `uv run pytest` in anyone's command use the checkout's environment."""
    shared = {"UV_NO_SYNC": "1", "UV_PROJECT_ENVIRONMENT": "$DIRECTORY/.venv", "POETRY_VIRTUALENVS_IN_PROJECT": "true"}
    if uses_venv:
        return {**shared, "PATH": "$DIRECTORY/.venv/bin:$PATH", "VIRTUAL_ENV": "$DIRECTORY/.venv"}
    if project.has_custom_setup:
        return {**shared, "PATH": ":".join([*(f"$DIRECTORY/{name}/bin" for name in VENV_NAMES), "$PATH"])}
    return {}


def _inputs(installer: Installer) -> tuple[str, ...]:
    project = installer.manifest.project
    from_files = installer.needs.from_files
    own = [*MANIFESTS, *LOCK_FILES, "uv.toml", "poetry.toml", "hatch.toml"]
    local_manifests = [f"{directory}/{name}" for directory in installer.local_directories for name in MANIFESTS]
    # A manifest may read its requirements from any of these.
    requirements_files = [path for path in project.files if REQUIREMENTS_FILE.fullmatch(path)]
    paths = dict.fromkeys([*own, *local_manifests, *requirements_files, *from_files.files, *from_files.constraints])
    return tuple(filter(project.has, paths))


def _covers(layout: Layout) -> tuple[str, ...]:
    separate = layout.separate_projects
    covered = [path for path in layout.marked_directories if not any(is_inside(path, other) for other in separate)]
    return tuple(map(glob.escape, covered))
