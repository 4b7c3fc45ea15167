"""Where the project is, and which programs are not the project's."""

import functools
import os
import shutil
from pathlib import Path


def project_root(folder: Path) -> Path:
    """The top of the repository that holds `folder`, or the directory itself outside one."""
    return next((place for place in (folder, *folder.parents) if (place / ".git").exists()), folder)


@functools.cache
def find_program(name: str, path: str | None) -> str | None:
    """A program for DEILE to run unconfined. Not the project's: a command could have put one in an active .venv."""
    project, folders = project_root(Path.cwd()), (path or os.defpath).split(os.pathsep)
    if not Path.home().resolve().is_relative_to(project):
        folders = [folder for folder in folders if not Path(folder).resolve().is_relative_to(project)]
    return shutil.which(name, path=os.pathsep.join(folders))
