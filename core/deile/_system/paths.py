"""Finds the project's root, and programs that are safe to run outside the sandbox."""

import functools
import os
import shutil
from pathlib import Path


def project_root(folder: Path) -> Path:
    """The top of the repository that holds `folder`, or the directory itself outside one."""
    return next((place for place in (folder, *folder.parents) if (place / ".git").exists()), folder)


@functools.cache
def find_program(name: str, path: str | None) -> str | None:
    """Find a program on `path`, skipping directories in the project, where the agent could have planted one."""
    project, folders = project_root(Path.cwd()), (path or os.defpath).split(os.pathsep)
    if not Path.home().resolve().is_relative_to(project):  # Otherwise all of the user's own tools would be skipped.
        folders = [folder for folder in folders if not Path(folder).resolve().is_relative_to(project)]
    return shutil.which(name, path=os.pathsep.join(folders))
