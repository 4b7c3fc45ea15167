"""Reads a file's lines for the model: in constant memory, with only printable characters, and with secrets hidden."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Mapping
from itertools import count
from typing import BinaryIO, NamedTuple

from deile.internal import REDACTION_MARK

Redact = Callable[[str], str]

OUTPUT_BYTES = 40_000
REPLACEMENT = "\ufffd"
# Control characters but tab and line ends, bidirectional overrides, and bytes that are not UTF-8.
UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\udc80-\udcff\ufffd]|\r(?!\n)")

_SNIPPET_BYTES = 300
_MARGIN = 8192  # Longer than any secret, so that a secret which spans a cut is still seen whole.
_WINDOW = OUTPUT_BYTES + 2 * _MARGIN

_KEY_START = re.compile(rb"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?!.*-----END )")
_KEY_HEADER = re.compile(rb"\W*+(?:[A-Za-z-]{4,12}: .*)?")
_KEY_BODY = re.compile(rb"[^\w+/=]*+(?:\+ ?[\"'])?([A-Za-z0-9+/=]++)(?:\\[rn])*+(?:-----END .*|\W*+)")


def decode(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def printable(text: str) -> str:
    return UNPRINTABLE.sub(REPLACEMENT, text).replace("\r\n", "\n")


def is_binary(start: bytes) -> bool:
    return b"\0" in start[:8192]


class Line(NamedTuple):
    """A line without its line ending. For a huge line, `data` is only the part that starts at byte `offset`."""

    number: int
    offset: int
    data: bytes

    def excerpt(self, start: int, size: int, redact: Redact) -> tuple[str, int | None]:
        """Return about `size` bytes from byte `start`, and the byte at which the line continues, if it does."""
        first = self._safe_cut(start - self.offset, direction=-1, redact=redact)
        last = self._safe_cut(start - self.offset + size, direction=1, redact=redact)
        text = printable(redact(decode(self.data[first:last])))
        continues_at = self.offset + last if last < len(self.data) else None
        return text, continues_at

    def snippet(self, near: int, redact: Redact) -> str:
        """The whole line if it is short, and otherwise the part around byte `near`."""
        is_long = self.offset + len(self.data) > _SNIPPET_BYTES
        start = max(0, near - _SNIPPET_BYTES // 3) if is_long else 0
        text, continues_at = self.excerpt(start, _SNIPPET_BYTES, redact)
        prefix = f"[column {start + 1}] …" if start else ""
        suffix = "…" if continues_at else ""
        return prefix + text + suffix

    def _safe_cut(self, wanted: int, direction: int, redact: Redact) -> int:
        """The position nearest to `wanted` that splits neither a character nor a secret.

        The redactor would not recognise half of a secret.
        """
        data = self.data
        for position in range(wanted, wanted + direction * _MARGIN, direction * 32):
            if not 0 < position < len(data):
                break
            position = _character_start(data, position)
            left = decode(data[max(0, position - _MARGIN) : position])
            right = decode(data[position : position + _MARGIN])
            if redact(left) + redact(right) == redact(left + right):
                break
                break
        return max(0, position)


def _character_start(data: bytes, position: int) -> int:
    for index in range(position, max(position - 4, 0), -1):
        is_continuation_byte = data[index] & 0xC0 == 0x80
        if not is_continuation_byte:
            return index
    return position


def read_lines(file: BinaryIO, focus: Mapping[int, int]) -> Iterator[Line]:
    """Yield every line. Of a huge line only a part is kept: the part around the byte `focus[number]`, or its start.

    Private keys are masked here. The core's redactor recognises a key by its BEGIN line, which an excerpt may lack.
    """
    file.seek(0)
    if file.read(len(BOM_UTF8)) != BOM_UTF8:
        file.seek(0)
    # 0 outside a key, 32 between the BEGIN line and the body, and 1 in the body, whose last line can be short.
    min_key_line_length = 0
    for number in count(1):
        offset = 0
        data = file.readline(_WINDOW)
        if not data:
            return
        if not data.endswith(b"\n"):
            offset, data = _read_window(file, data, max(0, focus.get(number, 0) - _MARGIN))
        if data.endswith(b"\n"):
            data = data[:-1].removesuffix(b"\r")
        if min_key_line_length:
            body = _KEY_BODY.fullmatch(data)
            if body and len(body[1]) >= min_key_line_length:
                data = data[: body.start(1)] + REDACTION_MARK.encode() + data[body.end(1) :]
                min_key_line_length = 1
            elif min_key_line_length == 1 or not _KEY_HEADER.fullmatch(data):
                min_key_line_length = 0
        if b"PRIVATE KEY" in data and _KEY_START.search(data):
            min_key_line_length = 32
        yield Line(number, offset, data)


def _read_window(file: BinaryIO, piece: bytes, start: int) -> tuple[int, bytes]:
    """Read to the end of the line that begins with `piece`, keeping only a window that starts at byte `start`."""
    kept = b""
    consumed = 0
    while piece:
        kept += piece[max(0, start - consumed) :][: _WINDOW - len(kept)]
        consumed += len(piece)
        piece = b"" if piece.endswith(b"\n") else file.readline(_WINDOW)
    return start, kept
