"""The base's submodules. They are part of its environment, so checkouts get their files without their repositories."""

from pathlib import Path

from deile.api import App, Git
from deile.internal import BaseUnusable, GitError
from deile_plugin_verify.git import plain_git
from deile_plugin_verify.text import cause_in


async def check_out_submodules(app: App, checkout: Path, url: str, variables: dict[str, str]) -> None:
    """Git runs outside the sandbox, with the user's keys, before any code of the project has run in this checkout."""
    git = plain_git(app, checkout, variables)
    local = Path(url) if url.startswith("/") else None
    upstream = await plain_git(app, local).attempt("config", "remote.origin.url") if local and local.is_dir() else None
    origin = upstream.text.strip() if upstream and upstream.ok else url.removesuffix("/.git")
    await git("config", "remote.origin.url", origin)
    try:
        await _update(git, local / "modules" if local else None)
    except GitError as error:
        advice = "Check that `git submodule update --init --recursive` works in your own checkout."
        raise BaseUnusable(f"The base's submodules cannot be fetched: {cause_in(str(error))}\n{advice}") from error
    finally:
        await git("config", "--unset", "remote.origin.url")


async def _update(git: Git, modules: Path | None) -> None:
    """Take each submodule from the user's own copy in `modules` if that has the commit, and else from its address."""
    listed = await git.attempt("config", "--file", ".gitmodules", "--null", "--get-regexp", r"^submodule\..*\.path$")
    for entry in listed.text.split("\0")[:-1]:
        key, _, path = entry.partition("\n")
        name = key.removeprefix("submodule.").removesuffix(".path")
        if not (await git("ls-files", "--stage", "--", path)).startswith("160000"):
            continue  # .gitmodules still lists a submodule that was removed.
        own_copy = modules / name if modules and ".." not in name.split("/") else None
        update = ("submodule", "update", "--quiet", "--init", "--", path)
        from_own_copy = ("-c", "protocol.file.allow=always", "-c", f"submodule.{name}.url={own_copy}")
        if not (own_copy and own_copy.is_dir() and (await git.attempt(*from_own_copy, *update)).ok):
            await git.attempt("submodule", "sync", "--quiet", "--", path)
            await git(*update)
        if (git.folder / path / ".gitmodules").is_file():
            await _update(Git(git.folder / path, git.env), own_copy / "modules" if own_copy else None)
