"""The record, in DEILE's home, of the plugins that the user added. Reinstalling DEILE drops them, but not this."""

import json
from collections.abc import Mapping
from pathlib import Path

from deile._contracts.errors import UsageError
from deile._settings.sources import read_json
from deile._system.files import write_atomically

FILE_NAME = "plugins.json"


def read(home: Path) -> dict[str, str]:
    """Each plugin's name, with what `deile plugins install` takes to install it again. That is empty if unknown."""
    sources = read_json(home / FILE_NAME)
    if not all(isinstance(source, str) for source in sources.values()):
        raise UsageError(f"{home / FILE_NAME} must map each plugin's name to its source. Fix or remove it.")
    return sources


def update(home: Path, changes: Mapping[str, str | None]) -> None:
    """Record these plugins' sources. None forgets a plugin."""
    before = read(home)
    after = {name: source for name, source in {**before, **changes}.items() if source is not None}
    if after != before:
        home.mkdir(parents=True, exist_ok=True, mode=0o700)
        write_atomically(home / FILE_NAME, f"{json.dumps(after, indent=2, sort_keys=True)}\n".encode(), mode=0o600)
