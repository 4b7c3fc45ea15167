"""Reading the layout of the user's repository."""

from pathlib import Path

from deile.internal import find_program
from deile_support.gitpython import load_gitpython


def index_file(root: Path, search_path: str | None) -> Path | None:
    """The index of the repository at `root`, if there is one. `search_path` is the PATH on which to find git."""
    if not (root / ".git").is_file():
        return root / ".git" / "index"

    # In a linked worktree or a submodule, `.git` is a file that points to the git directory.
    if not find_program("git", search_path):
        return None
    load_gitpython(search_path)
    import git

    try:
        with git.Repo(root, expand_vars=False) as repository:
            return Path(repository.git_dir, "index")
    except (git.GitError, OSError, ValueError):
        return None
