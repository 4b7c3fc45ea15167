"""Making commits in the mirror, signed if the user's git signs. This runs outside the sandbox, where the key is."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from deile.api import UsageError
from deile.internal import GitError, Sandbox, one_line
from deile_plugin_pipeline.user_git import UserGit

_TIMEOUT_S = 60
_REMEDY = (
    "Check user.signingkey, and unlock the key in gpg-agent or ssh-agent so that `git commit -S` asks for nothing. "
    "To commit unsigned, run `git config commit.gpgsign false`."
)


class CannotSign(UsageError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"commit.gpgsign is on, but git cannot sign a commit ({cause}). {_REMEDY}")


def parent_options(parents: Sequence[str]) -> list[str]:
    """The options that give `git commit-tree` these parents."""
    return [word for parent in parents for word in ("-p", parent)]


async def write_commit(
    user: UserGit, identity: Mapping[str, str], tree: str, parents: Sequence[str], message: str
) -> str:
    git = replace(user.on_mirror, env={**user.on_mirror.env, **identity})
    command = ["commit-tree", tree, *parent_options(parents)]
    if not user.signs:
        return await git(*command, stdin=message.encode())
    try:
        async with asyncio.timeout(_TIMEOUT_S):
            return await git(*command, "-S", stdin=message.encode())
    except TimeoutError:
        raise CannotSign(f"the signing program did not answer in {_TIMEOUT_S} s") from None
    except GitError as error:
        raise CannotSign(one_line(str(error).removeprefix("git commit-tree failed: "), 400)) from error


def exposed_key(user: UserGit, sandbox: Sandbox) -> Path | None:
    """The path of the private key or keyring, if the sandbox does not hide it from workers."""
    key = _ssh_key_file(user) if user.config.get("gpg.format") == "ssh" else _gpg_directory(user)
    if key is None or sandbox.access(key.resolve()) == "hidden":
        return None
    return key


def _ssh_key_file(user: UserGit) -> Path | None:
    """None if the private key is not in a file, as when only an agent holds it."""
    configured = user.config.get("user.signingkey", "")
    if not configured or configured.startswith("key::"):
        return None
    path = user.git.folder / Path(configured.removesuffix(".pub")).expanduser()
    return path if path.is_file() and b"PRIVATE KEY" in path.read_bytes() else None


def _gpg_directory(user: UserGit) -> Path | None:
    path = Path(user.git.env.get("GNUPGHOME") or "~/.gnupg").expanduser()
    return path if path.exists() else None
