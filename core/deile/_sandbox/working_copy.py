"""Fits a sandbox to the user's own repository."""

import os
import re
from dataclasses import replace
from pathlib import Path

from deile._sandbox.sandbox import Sandbox
from deile._system.git import Git


async def hooks_in_work_tree(git: Git) -> list[Path]:
    """The directory that `core.hooksPath` names, if it is in the work tree."""
    configured = await git.attempt("config", "--path", "core.hooksPath")
    if not configured.ok:
        return []
    hooks = (git.folder / os.fsdecode(configured.stdout).strip()).resolve()
    if hooks.name == "_":  # Husky's hooks there only call those of the directory above.
        hooks = hooks.parent
    return [hooks] if git.folder in hooks.parents and hooks.is_dir() else []


async def hide_from_git(sandbox: Sandbox, git: Git, private: Path) -> Sandbox:
    """Make git overlook the project's hidden files, on which `git add -A` and `git stash -u` would fail.

    An untracked file is excluded. A tracked one shows what the index has, which git would give a command anyway. The
    substitutes are written to `private`, which commands must not be able to write.
    """
    root = git.folder
    hidden = [path for path in sandbox.hidden if root in path.parents and path.is_file()]
    if sandbox.backend != "bubblewrap" or not hidden:
        return sandbox
    contents: dict[Path, bytes] = {}
    patterns = ""
    for path in hidden:
        name = str(path.relative_to(root))
        staged = await git.attempt("cat-file", "blob", f":{name}")
        if staged.ok:
            contents[path] = staged.stdout
        else:
            patterns += "\n/" + re.sub(r"[*?\[\\ ]", r"\\\g<0>", name)
    exclude = (root / await git("rev-parse", "--git-path", "info/exclude")).resolve()
    if patterns and exclude.parts[-2:] == ("info", "exclude") and sandbox.access(exclude) == "write":
        exclude.parent.mkdir(exist_ok=True)
        with exclude.open("a+b") as file:
            file.seek(0)
            contents[exclude] = file.read() + os.fsencode(patterns)
    substitutes = {path: private / str(number) for number, path in enumerate(contents)}
    for path, substitute in substitutes.items():
        substitute.write_bytes(contents[path])
    return replace(sandbox, substitutes=substitutes)
