"""Where a directory's Python tests, sources and nested projects are."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

from deile.api import ProjectDirectory
from deile_plugin_python import MARKERS

PACKAGE_MANIFESTS = ("pyproject.toml", "setup.py")
_TEST_FILE = re.compile(r"(^|/)(test[^/]*|[^/]*_tests?)\.py$")
_TEST_DIRECTORY = re.compile(r"(^|/)(tests?|testing)(/|$)")
_SKIPPED_DIRECTORY = re.compile(r"(^|/)(\.[^/]*|build|dist|venv|site-packages|vendor(ed)?|third[-_]?party)/")
_TEST_CODE = re.compile(r"^\s*(async +)?def test|TestCase|doctest", re.M)
# Code that unittest cannot run: a top-level test function, an import of pytest, or a test class with no base class.
_NEEDS_PYTEST = re.compile(r"^(async +)?def test|^\s*(import|from) pytest|^class Test\w*(\(object\))?:", re.M)
# The top-level module in an import statement (group 1) or an `importorskip` call (group 2).
_IMPORT = re.compile(r"""^\s*(?:import|from)\s+(\w+)|importorskip\(\s*["'](\w+)""", re.M)
_MAX_FILES_READ = 500


def is_inside(path: str, directory: str) -> bool:
    return directory == "." or path == directory or path.startswith(f"{directory}/")


@dataclass(frozen=True)
class Layout:
    project: ProjectDirectory
    included: Sequence[str] = ()
    """Globs for directories that the project's configuration says are tested from here."""
    file_patterns: Sequence[str] = ()
    """pytest's `python_files`."""

    @cached_property
    def has_manifest(self) -> bool:
        return any(map(self.project.has, MARKERS))

    @cached_property
    def marked_directories(self) -> list[str]:
        """Subdirectories with a file that marks a Python project, such as pyproject.toml."""
        split = map(posixpath.split, self.project.files)
        return sorted({directory for directory, name in split if directory and name in MARKERS})

    @cached_property
    def separate_projects(self) -> list[str]:
        """Nested projects that have their own dependencies, so that their tests cannot run from here."""
        found: list[str] = []
        for directory in self.marked_directories:
            if self._is_separate(directory) and not any(is_inside(directory, outer) for outer in found):
                found.append(directory)
        return found

    def _is_separate(self, directory: str) -> bool:
        has = self.project.has
        if _TEST_DIRECTORY.search(directory) or (has(f"{directory}/__init__.py") and self.has_manifest):
            return False
        if any(fnmatchcase(f"{directory}/", f"{glob}/*") or glob == "." for glob in self.included):
            return False
        is_project = not self.has_manifest or any(has(f"{directory}/{name}") for name in PACKAGE_MANIFESTS)
        return is_project and any(is_inside(path, directory) for path in self.project.files if _TEST_FILE.search(path))

    @cached_property
    def sources(self) -> list[str]:
        files = [path for path in self.project.files if path.endswith(".py") and not _SKIPPED_DIRECTORY.search(path)]
        return [path for path in files if not any(is_inside(path, nested) for nested in self.separate_projects)]

    @cached_property
    def test_files(self) -> list[str]:
        by_name = [path for path in self.sources if _TEST_FILE.search(path) or self._matches_pattern(path)]
        if self.has_manifest:
            return by_name
        # With no manifest, this may be a project in another language that has some scripts in Python.
        in_usual_places = [path for path in by_name if self._is_in_usual_place(path)]
        if any(map(self.project.has, ("Makefile", "CMakeLists.txt", "configure.ac", "meson.build"))):
            return [path for path in in_usual_places if _TEST_CODE.search(self.project.read(path))]
        return in_usual_places

    def _matches_pattern(self, path: str) -> bool:
        return any(fnmatchcase(posixpath.basename(path), pattern) for pattern in self.file_patterns)

    def _is_in_usual_place(self, path: str) -> bool:
        top = path.rpartition("/")[0].partition("/")[0]
        return top in ("", "test", "tests", "src") or self.project.has(f"{top}/__init__.py")

    @property
    def has_clashing_test_modules(self) -> bool:
        """Whether two tests would be imported under the same top-level module name."""
        top_level_names = set(map(self._top_level_module, self.test_files))
        return len(set(map(posixpath.basename, top_level_names))) < len(top_level_names)

    def _top_level_module(self, path: str) -> str:
        while (parent := posixpath.dirname(path)) and self.project.has(f"{parent}/__init__.py"):
            path = parent
        return path

    @cached_property
    def _test_texts(self) -> list[str]:
        support = [path for path in self.sources if _TEST_DIRECTORY.search(path) or path.endswith("conftest.py")]
        paths = list(dict.fromkeys([*self.test_files, *support]))
        return [self.project.read(path) for path in paths[:_MAX_FILES_READ]]

    @cached_property
    def needs_pytest(self) -> bool:
        """Whether unittest would miss some of the tests."""
        texts = [self.project.read(path) for path in self.test_files[:_MAX_FILES_READ]]
        return any(map(_NEEDS_PYTEST.search, texts)) or not any("TestCase" in text for text in self._test_texts)

    @cached_property
    def imported_by_tests(self) -> set[str]:
        return {(plain or optional).lower() for text in self._test_texts for plain, optional in _IMPORT.findall(text)}

    @cached_property
    def files_with_doctests(self) -> list[str]:
        sources = self.sources[:_MAX_FILES_READ]
        return [path for path in sources if re.search(r"^\s*>>> ", self.project.read(path), re.M)]

    @property
    def import_roots(self) -> list[str]:
        """Directories that hold the project's packages, and are not packages themselves."""
        top_level_names = {path.partition("/")[0] for path in self.sources}
        return [
            name for name in ("src", "lib") if name in top_level_names and not self.project.has(f"{name}/__init__.py")
        ]
