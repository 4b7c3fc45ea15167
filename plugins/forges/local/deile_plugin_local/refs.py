"""Reads the refs of the user's repository with GitPython, without starting git."""

import importlib
import os
from pathlib import Path

from deile.internal import find_program


class RefReader:
    def __init__(self, git_directory: Path, search_path: str | None) -> None:
        _import_gitpython(search_path)
        from git import Repo

        self._repo = Repo(git_directory, expand_vars=False)

    def resolve(self, ref: str) -> str | None:
        """The commit that `ref` points at. None if there is no such ref, or GitPython cannot read it (reftable)."""
        from git import SymbolicReference

        try:
            return SymbolicReference.dereference_recursive(self._repo, ref)
        except (AssertionError, OSError, TypeError, ValueError):  # GitPython asserts that a ref's file is not empty.
            return None


def _import_gitpython(search_path: str | None) -> None:
    """Importing GitPython runs `git version` outside the sandbox, so it must not find a `git` inside the project."""
    variable = "GIT_PYTHON_GIT_EXECUTABLE"
    previous = os.environ.get(variable)
    os.environ[variable] = find_program("git", search_path) or os.devnull
    try:
        importlib.import_module("git")
    finally:
        if previous is None:
            del os.environ[variable]
        else:
            os.environ[variable] = previous
