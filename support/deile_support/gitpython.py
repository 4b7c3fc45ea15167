"""Loading GitPython, which reads the user's repository without starting git."""

import importlib
import os

from deile._system.paths import find_program

_EXECUTABLE_VARIABLE = "GIT_PYTHON_GIT_EXECUTABLE"


def load_gitpython(search_path: str | None) -> None:
    """Import GitPython safely. Call this before any `import git`.

    The import runs `git version` outside the sandbox. By default it takes the first git on the PATH, and a sandboxed
    command could have put one in the project.
    """
    previous = os.environ.get(_EXECUTABLE_VARIABLE)
    os.environ[_EXECUTABLE_VARIABLE] = find_program("git", search_path) or os.devnull
    try:
        importlib.import_module("git")
    finally:
        if previous is None:
            del os.environ[_EXECUTABLE_VARIABLE]
        else:
            os.environ[_EXECUTABLE_VARIABLE] = previous
