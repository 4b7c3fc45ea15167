"""Lines as the model is shown them: in flat memory, printable, and never with part of a secret."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Mapping
from itertools import count
from typing import BinaryIO, NamedTuple

from deile.api import REDACTION_MARK

Redact = Callable[[str], str]

OUTPUT_BYTES = 40_000
STAND_IN = "\ufffd"
# Control characters but tab and line ends, bidirectional overrides, and bytes that are not UTF-8.
UNSHOWN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\udc80-\udcff\ufffd]|\r(?!\n)")

_GLIMPSE = 300
_MARGIN = 8192  # Longer than any secret, so that one which lies across a cut is seen whole.
_WINDOW = OUTPUT_BYTES + 2 * _MARGIN

_KEY_START = re.compile(rb"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?!.*-----END )")
_KEY_HEADER = re.compile(rb"\W*+(?:[A-Za-z-]{4,12}: .*)?")
_KEY_BODY = re.compile(rb"[^\w+/=]*+(?:\+ ?[\"'])?([A-Za-z0-9+/=]++)(?:\\[rn])*+(?:-----END .*|\W*+)")


def decode(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def shown(text: str) -> str:
    return UNSHOWN.sub(STAND_IN, text).replace("\r\n", "\n")


def is_binary(start: bytes) -> bool:
    return b"\0" in start[:8192]


class Line(NamedTuple):
    """A line without its end. Of a huge one, only `data` is held, which starts `offset` bytes in."""

    number: int
    offset: int
    data: bytes

    def excerpt(self, start: int, size: int, redact: Redact) -> tuple[str, int | None]:
        """About `size` bytes from byte `start`, and where the line goes on, if it does."""
        first = self._cut(start - self.offset, -1, redact)
        last = self._cut(start - self.offset + size, 1, redact)
        return shown(redact(decode(self.data[first:last]))), self.offset + last if last < len(self.data) else None

    def glimpse(self, near: int, redact: Redact) -> str:
        """The line, or of a long one the part around byte `near`."""
        start = max(0, near - _GLIMPSE // 3) if self.offset + len(self.data) > _GLIMPSE else 0
        text, rest = self.excerpt(start, _GLIMPSE, redact)
        return (f"[column {start + 1}] …" if start else "") + text + ("…" if rest else "")

    def _cut(self, at: int, direction: int, redact: Redact) -> int:
        """The nearest place that splits no character, nor a secret into halves that the redactor would not know."""
        data = self.data
        for place in range(at, at + direction * _MARGIN, direction * 32):
            if not 0 < place < len(data):
                break
            place = next((i for i in range(place, max(place - 4, 0), -1) if data[i] & 0xC0 != 0x80), place)
            left, right = decode(data[max(0, place - _MARGIN) : place]), decode(data[place : place + _MARGIN])
            if redact(left) + redact(right) == redact(left + right):
                break
        return max(0, place)


def lines(file: BinaryIO, focus: Mapping[int, int]) -> Iterator[Line]:
    """Every line from the top. `focus` gives, by line number, the byte around which a huge line is wanted.

    The body of a private key is masked here, for the core knows it only below its first line, which may not be shown.
    """
    file.seek(0)
    if file.read(len(BOM_UTF8)) != BOM_UTF8:
        file.seek(0)
    shortest_body = 0  # Not in a key.
    for number in count(1):
        offset, data = 0, file.readline(_WINDOW)
        if not data:
            return
        if not data.endswith(b"\n"):
            offset, data = _window(file, data, max(0, focus.get(number, 0) - _MARGIN))
        if data.endswith(b"\n"):
            data = data[:-1].removesuffix(b"\r")
        if shortest_body:
            if (body := _KEY_BODY.fullmatch(data)) and len(body[1]) >= shortest_body:
                data, shortest_body = data[: body.start(1)] + REDACTION_MARK.encode() + data[body.end(1) :], 1
            elif shortest_body == 1 or not _KEY_HEADER.fullmatch(data):
                shortest_body = 0
        if b"PRIVATE KEY" in data and _KEY_START.search(data):
            shortest_body = 32
        yield Line(number, offset, data)


def _window(file: BinaryIO, piece: bytes, start: int) -> tuple[int, bytes]:
    """Go through the rest of a line that begins with `piece`, and keep a window on it."""
    kept, passed = b"", 0
    while piece:
        kept += piece[max(0, start - passed) :][: _WINDOW - len(kept)]
        passed += len(piece)
        piece = b"" if piece.endswith(b"\n") else file.readline(_WINDOW)
    return start, kept
