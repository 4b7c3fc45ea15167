"""No public name disappears by accident. test_format_1.py checks that what was stored still opens."""

import sys
from pathlib import Path

from shell import sh

HERE = Path(__file__).parent
INFRA = HERE.parent / "infra"


def test_the_public_surface_only_grows_and_never_by_accident():
    now = {*sh(sys.executable, "-c", "from surface import *; print(*surface(), sep='\\n')", cwd=INFRA).splitlines()}
    pinned = {*(HERE / "surface.txt").read_text().splitlines()}

    assert sorted(pinned - now) == [], "Programs depend on these."
    assert sorted(now - pinned) == [], "If these are meant to be offered for good, run `make surface`."
