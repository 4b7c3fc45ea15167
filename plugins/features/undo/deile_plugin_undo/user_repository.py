"""Reading the layout of the user's repository."""

import os
from pathlib import Path

from deile.internal import find_program

_EXECUTABLE_VARIABLE = "GIT_PYTHON_GIT_EXECUTABLE"


def index_file(root: Path, search_path: str | None) -> Path | None:
    """The index of the repository at `root`, if there is one. `search_path` is the PATH on which to find git."""
    if not (root / ".git").is_file():
        return root / ".git" / "index"

    # In a linked worktree or a submodule, `.git` is a file that points to the git directory.
    # Importing GitPython runs the first git on the PATH, which a sandboxed command could have put in the project.
    # So it is told which one to run.
    executable = find_program("git", search_path)
    if executable is None:
        return None
    users_choice = os.environ.get(_EXECUTABLE_VARIABLE)
    os.environ[_EXECUTABLE_VARIABLE] = executable
    try:
        import git
    finally:
        if users_choice is None:
            del os.environ[_EXECUTABLE_VARIABLE]
        else:
            os.environ[_EXECUTABLE_VARIABLE] = users_choice
    try:
        with git.Repo(root, expand_vars=False) as repository:
            return Path(repository.git_dir, "index")
    except (git.GitError, OSError, ValueError):
        return None
