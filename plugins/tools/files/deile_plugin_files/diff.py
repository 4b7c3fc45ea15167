"""A change as the user is shown it."""

import difflib
import re
from itertools import islice

from deile_plugin_files.lines import decode, is_binary

_CONTEXT = 3
_COMPARED = 3000  # difflib takes quadratic time.
_WIDTH = 2000


def unified(name: str, before: bytes | None, after: bytes | None) -> str:
    """None stands for no file."""
    rows = [f"--- {'/dev/null' if before is None else name}", f"+++ {'/dev/null' if after is None else name}"]
    if before and is_binary(before):
        rows.append(f"[The old content is binary, {len(before):,} bytes.]")
        before = b""
    old, new = (re.findall(r".*\n|.+", decode(data or b"")) for data in (before, after))
    head = max(_common(old, new) - _CONTEXT, 0)
    old, new = old[head:], new[head:]
    tail = max(_common(old[::-1], new[::-1]) - _CONTEXT, 0)
    old, new = old[: len(old) - tail], new[: len(new) - tail]
    for row in islice(difflib.unified_diff(old[:_COMPARED], new[:_COMPARED], n=_CONTEXT), 2, None):
        if row.startswith("@@"):
            row = re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + head), row)
        # What would be written is never clipped: it is what the user approves.
        clipped = len(row) > _WIDTH and not row.startswith("+")
        rows.append(f"{row[:_WIDTH]}…" if clipped else row.rstrip("\r\n"))
        if not row.endswith("\n"):
            rows.append("\\ No newline at end of file")
    if max(len(old), len(new)) > _COMPARED:
        rows.append(f"[The change goes on past line {head + _COMPARED:,}, and the rest is not shown.]")
    return "\n".join(rows)


def _common(old: list[str], new: list[str]) -> int:
    return next((i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
