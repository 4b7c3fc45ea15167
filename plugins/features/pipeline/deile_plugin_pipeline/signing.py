"""Making commits in the mirror, signed if the user's git signs. That happens outside the sandbox, where the key is."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from deile.api import GitError, Sandbox, UsageError, one_line
from deile_plugin_pipeline.user_git import UserGit

_TIMEOUT_S = 60
_REMEDY = (
    "Check user.signingkey, and unlock the key in gpg-agent or ssh-agent so that `git commit -S` asks for nothing. "
    "To commit unsigned, run `git config commit.gpgsign false`."
)


class CannotSign(UsageError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"commit.gpgsign is on, but git cannot sign a commit ({cause}). {_REMEDY}")


async def write_commit(
    user: UserGit, identity: Mapping[str, str], tree: str, parents: Sequence[str], message: str
) -> str:
    git = replace(user.on_mirror, env={**user.on_mirror.env, **identity})
    command = ["commit-tree", tree, *(word for parent in parents for word in ("-p", parent))]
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
    """The private key or keyring, if it lies where the sandbox does not hide it."""
    if user.config.get("gpg.format") == "ssh":
        named = user.config.get("user.signingkey", "")
        if not named or named.startswith("key::"):
            return None
        place = user.git.folder / Path(named.removesuffix(".pub")).expanduser()
        if not (place.is_file() and b"PRIVATE KEY" in place.read_bytes()):
            return None  # An agent holds it.
    elif not (place := Path(user.git.env.get("GNUPGHOME") or "~/.gnupg").expanduser()).exists():
        return None
    return None if any(map(place.resolve().is_relative_to, sandbox.hidden)) else place
