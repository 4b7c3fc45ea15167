"""Reads the refs of the user's repository with GitPython, without starting git."""

from pathlib import Path

from deile_support.gitpython import load_gitpython


class RefReader:
    def __init__(self, git_directory: Path, search_path: str | None) -> None:
        load_gitpython(search_path)
        from git import Repo

        self._repo = Repo(git_directory, expand_vars=False)

    def resolve(self, ref: str) -> str | None:
        """The commit that `ref` points at. None if there is no such ref, or GitPython cannot read it (reftable)."""
        from git import SymbolicReference

        try:
            return SymbolicReference.dereference_recursive(self._repo, ref)
        except (AssertionError, OSError, TypeError, ValueError):  # GitPython asserts that a ref's file is not empty.
            return None
