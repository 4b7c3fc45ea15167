"""The part of a file that is most like a text which it does not hold."""

from collections import defaultdict
from collections.abc import Iterator
from io import BytesIO
from itertools import islice

from deile_plugin_files.lines import Redact, encode, lines

_SCRAPS = 48
_PLACES = 300
_ROWS = 30


def nearest(text: str, find: str, redact: Redact) -> str:
    """Numbered lines, or nothing. Scraps of `find` vote for where it starts, the rare ones with more weight."""
    data, wanted = encode(text), encode(find).split(b"\n")
    hits = []
    for row, scrap in _scraps(wanted):
        places = list(islice(_places(data, scrap), _PLACES))
        hits += [(place, row, 1 / len(places)) for place in places]
    votes: defaultdict[int, float] = defaultdict(float)
    columns: dict[int, tuple[float, int]] = {}
    number, line_start, passed = 1, 0, 0
    for place, row, weight in sorted(hits):
        number += data.count(b"\n", passed, place)
        line_start, passed = data.rfind(b"\n", passed, place) + 1 or line_start, place
        votes[number - row] += weight
        columns[number] = max(columns.get(number, (0, 0)), (weight, place - line_start))
    if not votes:
        return ""
    first = max(max(votes, key=votes.__getitem__) - 1, 1)
    focus = {number: column for number, (_, column) in columns.items()}
    found = islice(lines(BytesIO(data), focus), first - 1, first + min(len(wanted) + 1, _ROWS))
    return "\n".join(f"{line.number}\t{line.glimpse(focus.get(line.number, 0), redact)}" for line in found)


def _scraps(wanted: list[bytes]) -> list[tuple[int, bytes]]:
    """Short pieces from all over the text, each with its row. Indentation, the usual mistake, is left out."""
    rows = [line.strip() for line in wanted]
    size = min(max(max(map(len, rows)) // 3, 2), 10)
    scraps = [
        (row, line[start : start + size])
        for row, line in enumerate(rows)
        if line
        for start in range(max(len(line) - size, 0) + 1)
    ]
    return scraps[:: len(scraps) // _SCRAPS + 1]


def _places(data: bytes, scrap: bytes) -> Iterator[int]:
    place = -1
    while (place := data.find(scrap, place + 1)) >= 0:
        yield place
