"""Fits a sandbox to the user's own repository."""

import os
import re
from dataclasses import replace
from pathlib import Path

from deile._sandbox.sandbox import Sandbox
from deile._system.git import Git, shared_git_directories


async def paths_that_git_runs(git: Git) -> list[Path]:
    """Those in the work tree: the directory in `core.hooksPath`, included configuration, and what hooks link to."""
    root = git.folder
    keys = r"^(core\.hookspath|include(if\..*)?\.path)$"
    listed = await git.attempt("config", "--show-origin", "--path", "-z", "--get-regexp", keys)
    fields = os.fsdecode(listed.stdout).split("\0")[:-1]
    paths = [hook for hook in (root / ".git" / "hooks").glob("*") if hook.is_symlink()]
    paths.append(root / ".git" / "hooks")
    for origin, entry in zip(fields[::2], fields[1::2], strict=True):
        key, _, value = entry.partition("\n")
        if key != "core.hookspath":
            paths.append((root / origin.removeprefix("file:")).parent / value)
        elif Path(value).name == "_":  # Husky's hooks there only call those of the directory above.
            paths.append((root / value).parent)
        else:
            paths.append(root / value)
    real = (Path(os.path.realpath(path)) for path in paths)
    return [path for path in real if root in path.parents and path != root / ".git" / "hooks"]


def linked_worktree_files(root: Path) -> list[Path]:
    """The `.git` file of each linked worktree. Git prunes a worktree whose file it cannot see."""
    records = (
        path for git in (root / ".git", *shared_git_directories(root)) for path in git.glob("worktrees/*/gitdir")
    )
    files = [Path(os.fsdecode(record.read_bytes()).strip()) for record in records if record.is_file()]
    return [file for file in files if file.name == ".git" and os.path.realpath(file) == str(file) and file.is_file()]


async def hide_from_git(sandbox: Sandbox, git: Git, private: Path) -> Sandbox:
    """Make git overlook the project's hidden files, on which `git add -A` and `git stash -u` would fail.

    An untracked file is excluded. A tracked one shows what the index has, which git would give a command anyway. The
    substitutes are written to `private`, which commands must not be able to write.
    """
    root = git.folder
    hidden = [path for path in sandbox.hidden if root in path.parents and path.is_file()]
    if not hidden:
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
            existing, added = file.read(), os.fsencode(f"{patterns}\n")
            contents[exclude] = existing + added
            if sandbox.backend != "bubblewrap" and added not in existing:  # Only bubblewrap can show a substitute.
                file.write(added)
    substitutes = {path: private / str(number) for number, path in enumerate(contents)}
    for path, substitute in substitutes.items():
        substitute.write_bytes(contents[path])
    return replace(sandbox, substitutes=substitutes)
