"""How a project of a common kind is prepared and tested."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from deile._system.places import find_program
from deile._system.process import run

_BY_FILE = {
    "Cargo.toml": "cargo test",
    "go.mod": "go test ./...",
    "pom.xml": "mvn --batch-mode test",
    "gradlew": "./gradlew test",
    "mix.exs": "mix test",
}
_NODE_INSTALLS = {
    "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
    "yarn.lock": "yarn install --frozen-lockfile",
    "package-lock.json": "npm ci",
}
_PROBE = "import pytest, site; print(*site.getsitepackages(), site.getusersitepackages(), sep='\\n')"
_TEST_FILES = [f"{folder}{name}" for folder in ("", "test/**/", "tests/**/") for name in ("test*.py", "*_test.py")]
_TEST = re.compile(
    r"(^|/)(tests?|testing|specs?|__tests__|testdata|fixtures)/"
    r"|(^|/)(test[_-][^/]*|tests?\.\w+|conftest\.py|[^/]*[._-](tests?|spec)\.\w+|[^/]*Tests?\.\w+)$"
)
_HARNESS = re.compile(
    r"(^|/)([Mm]akefile|GNUmakefile|[^/]*\.mk|[Jj]ustfile|package\.json|\.npmrc|(jest|vitest|vite)\.config\.\w+"
    r"|\.mocharc\.\w+|\.?pytest\.(ini|toml)|tox\.ini|setup\.(cfg|py)|pyproject\.toml|noxfile\.py|conftest\.py"
    r"|\.?ruff\.toml|\.flake8|\.?mypy\.ini|\.?pylintrc|\.eslint\w+(\.\w+)?|eslint\.config\.\w+|\.golangci\.\w+"
    r"|sitecustomize\.py|Cargo\.toml|pom\.xml|build\.gradle(\.kts)?|gradlew|mix\.exs)$|^\.cargo/|^\.venv/|^node_modules/"
)


@dataclass(frozen=True)
class Recipe:
    """Shell commands, run from the project's root."""

    setup: tuple[str, ...] = ()
    """What a fresh checkout needs first."""
    verify: tuple[str, ...] = ()

    @staticmethod
    def is_test(path: str) -> bool:
        """By a path from the project's root."""
        return bool(_TEST.search(path))

    @staticmethod
    def is_harness(path: str) -> bool:
        """Whether it says how tests are run. Through such a file a change could turn a failure into a pass."""
        return bool(_HARNESS.search(path))


async def detect_recipe(folder: Path, env: Mapping[str, str], *, installed: Path | None = None) -> Recipe:
    """Read `folder`, running none of its code. `installed` is another checkout, whose virtual environment may serve."""
    found = [_node(folder) or Recipe()]
    if re.search(r"^test\s*:(?!=)", _read(folder / "Makefile"), re.MULTILINE):
        found.append(Recipe(verify=("make test",)))  # The project's own word on how the rest is tested.
    else:
        found += [Recipe(verify=(command,)) for name, command in _BY_FILE.items() if (folder / name).is_file()]
        found.append(await _python(folder, installed or folder, env))
    setup = tuple(command for recipe in found for command in recipe.setup)
    return Recipe(setup, tuple(command for recipe in found for command in recipe.verify))


def _node(folder: Path) -> Recipe | None:
    with suppress(ValueError, KeyError, TypeError):
        package = json.loads(_read(folder / "package.json"))
        if "no test specified" not in package["scripts"]["test"]:
            locked = (command for name, command in _NODE_INSTALLS.items() if (folder / name).is_file())
            install = next(locked, "npm install --no-package-lock")
            needed = package.keys() & {"dependencies", "devDependencies", "workspaces"}
            return Recipe((install,) if needed else (), (f"{install.split()[0]} test",))
    return None


async def _python(folder: Path, installed: Path, env: Mapping[str, str]) -> Recipe:
    tests = sorted({path for pattern in _TEST_FILES for path in folder.glob(pattern)})
    configured = any(
        "pytest" in _read(folder / name) for name in ("pyproject.toml", "pytest.ini", "setup.cfg", "tox.ini")
    )
    if not tests and not configured:
        return Recipe()
    if (folder / "uv.lock").is_file() and shutil.which("uv", path=env.get("PATH")):
        return Recipe(("uv sync --frozen",), ("uv run --frozen --with pytest python -m pytest -q",))
    for venv in (installed / ".venv", installed / "venv"):
        if (venv / "bin" / "pytest").is_file():
            prefix = _own_code_first(folder, installed, venv.glob("lib/python*/site-packages"))
            return Recipe(verify=(f"{prefix}{shlex.quote(str(venv / 'bin' / 'python'))} -m pytest -q",))
    prefix = _own_code_first(folder, installed, ())
    if python := find_program("python3", env.get("PATH")):
        probe = await run([python, "-I", "-c", _PROBE], cwd=Path("/"), env=env, timeout=60, split=True)
        if probe.ok:
            prefix = _own_code_first(folder, installed, map(Path, os.fsdecode(probe.stdout).splitlines()))
            return Recipe(verify=(f"{prefix}python3 -m pytest -q",))
    sources = [_read(path) for path in tests[:200]]
    plain = not any(re.search(r"^(async )?def test|^(import|from) pytest", text, re.MULTILINE) for text in sources)
    homes = {path.parent.relative_to(folder) for path in tests if path.name.startswith("test")}
    if plain and len(homes) == 1 and any("TestCase" in text for text in sources):
        return Recipe(verify=(f"{prefix}python3 -m unittest discover -s {shlex.quote(str(homes.pop()))}",))
    wanted = [
        f"-r {path.name}" for path in sorted(folder.glob("requirements*.txt")) if re.fullmatch(r"[\w.-]+", path.name)
    ]
    wanted += ["-e ."] if "[project]" in _read(folder / "pyproject.toml") or (folder / "setup.py").is_file() else []
    setup = ("python3 -m venv .venv", " ".join([".venv/bin/pip install -q pytest", *wanted]))
    return Recipe(setup, (".venv/bin/python -m pytest -q",))


def _own_code_first(folder: Path, installed: Path, sites: Iterable[Path]) -> str:
    """An editable install points at the other checkout, whose code the tests would prove in place of this one's."""
    roots = ["src"] if (folder / "src").is_dir() else []
    within = re.escape(f"{installed}/")
    for site in sites:
        for file in sorted(site.glob("*.pth")):
            roots += re.findall(rf"^{within}(.+)$", _read(file), re.MULTILINE)
        for file in sorted(site.glob("__editable__*.py")):  # These name each package, not the folder that holds it.
            roots += [str(Path(package).parent) for package in re.findall(rf"'{within}([^']+)'", _read(file))]
    roots = [root for root in dict.fromkeys(roots) if root != "." and (folder / root).is_dir()]
    return f"PYTHONPATH={shlex.quote(':'.join(roots))} " if roots else ""


def _read(path: Path) -> str:
    return path.read_text("utf-8-sig", errors="replace") if path.is_file() else ""
