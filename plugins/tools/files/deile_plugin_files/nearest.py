"""Finds the part of a file that most resembles a text, to help the model correct an edit that did not match."""

from collections import defaultdict
from collections.abc import Iterator
from io import BytesIO
from itertools import islice

from deile_plugin_files.lines import Redact, encode, read_lines

_MAX_FRAGMENTS = 48
_MAX_OCCURRENCES = 300
_MAX_LINES = 30


def nearest_match(text: str, find: str, redact: Redact) -> str:
    """Return the numbered lines of `text` that are most like `find`, or an empty string.

    Each occurrence of a fragment of `find` votes for the line on which `find` would start. Rare fragments count more.
    """
    data = encode(text)
    wanted_lines = encode(find).split(b"\n")
    hits = []
    for line_index, fragment in _fragments(wanted_lines):
        positions = list(islice(_occurrences(data, fragment), _MAX_OCCURRENCES))
        hits += [(position, line_index, 1 / len(positions)) for position in positions]

    votes: defaultdict[int, float] = defaultdict(float)
    best_hits: dict[int, tuple[float, int]] = {}  # By line number, the weight and the column of its best hit.
    line_number = 1
    line_start = 0
    previous_position = 0
    for position, line_index, weight in sorted(hits):
        if newlines := data.count(b"\n", previous_position, position):
            line_number += newlines
            line_start = data.rfind(b"\n", previous_position, position) + 1
        previous_position = position
        votes[line_number - line_index] += weight
        best_hits[line_number] = max(best_hits.get(line_number, (0, 0)), (weight, position - line_start))
    if not votes:
        return ""

    winner = max(votes, key=lambda number: votes[number])
    first = max(winner - 1, 1)
    last = first + min(len(wanted_lines) + 1, _MAX_LINES)
    focus = {number: column for number, (_, column) in best_hits.items()}
    lines = islice(read_lines(BytesIO(data), focus), first - 1, last)
    return "\n".join(f"{line.number}\t{line.snippet(focus.get(line.number, 0), redact)}" for line in lines)


def _fragments(lines: list[bytes]) -> list[tuple[int, bytes]]:
    """Short pieces from across the text, each with its line's index. Indentation is left out: it is often wrong."""
    stripped = [line.strip() for line in lines]
    longest = max(map(len, stripped))
    size = min(max(longest // 3, 2), 10)
    fragments = [
        (index, line[start : start + size])
        for index, line in enumerate(stripped)
        if line
        for start in range(max(len(line) - size, 0) + 1)
    ]
    step = len(fragments) // _MAX_FRAGMENTS + 1
    return fragments[::step]


def _occurrences(data: bytes, fragment: bytes) -> Iterator[int]:
    position = data.find(fragment)
    while position >= 0:
        yield position
        position = data.find(fragment, position + 1)
