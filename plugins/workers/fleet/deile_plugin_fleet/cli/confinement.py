"""The sandbox of a coding CLI."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from deile.api import App, Listener, Notice
from deile.internal import GitGuard, PreparedCheckout, Sandbox


@asynccontextmanager
async def open_sandbox(
    app: App,
    clone: Path,
    scratch: Path,
    home: Path,
    hosts: Sequence[str],
    prepared: PreparedCheckout,
    listener: Listener,
) -> AsyncIterator[Sandbox]:
    """A worker's sandbox in which the CLI can also write to `home`, and reach `hosts`."""
    sandbox = prepared.apply(app.sandbox(scratch, [clone], login=home, profile="worker"))
    sandbox = replace(sandbox, own_home=False).allowing(hosts)
    guard = GitGuard(app.git(clone))
    try:
        async with sandbox.connected(sandbox.refuser(lambda text: listener(Notice(text)))) as connected:
            yield await guard.protect(connected)
    finally:
        for text in await guard.revert():
            listener(Notice(text))


def without_proxy_for_loopback(env: Mapping[str, str]) -> dict[str, str]:
    """Where a CLI uses the user's own proxy, these variables keep it from sending the metered calls there."""
    hosts = ",".join(filter(None, ["127.0.0.1", env.get("NO_PROXY") or env.get("no_proxy")]))
    return {"NO_PROXY": hosts, "no_proxy": hosts}
