"""A home directory that a confined command can write to, as tests can in CI."""

import os
from collections.abc import Callable
from pathlib import Path
from tempfile import mkdtemp

# Programs make their own directories in these.
_WRITABLE_BELOW = (".cache", ".config", ".local", ".local/share", ".local/state")


def throwaway_home(real: Path, scratch: Path, is_visible: Callable[[Path], bool]) -> Path:
    """Create a writable home in `scratch`. It links to what is visible of the real home, so that tools still work."""
    # A new name each time, because an earlier command may have replaced an old one with a link.
    home = Path(mkdtemp(prefix="home-", dir=scratch))
    for name in _WRITABLE_BELOW:
        (home / name).mkdir()
    for name in ("", *_WRITABLE_BELOW):
        for entry in (real / name).glob("*"):
            link = home / name / entry.name
            if is_visible(entry) and not os.path.lexists(link):
                link.symlink_to(entry)
    return home
