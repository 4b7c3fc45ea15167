"""Keeping keys out of checkpoints.

A file is stored with a placeholder for each key. When it is restored, the key is taken from the file as it is then. So
a key needs a copy only if a change takes it out of its file. Those copies are kept outside the checkpoints, until the
key is back or the change is pruned.
"""

import codecs
import hashlib
import json
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from deile.internal import REDACTION_MARK, Runtime, write_atomically

MAX_SEARCHED_BYTES = 1_000_000
_PLACEHOLDER = re.compile(r"<deile-key:(?P<length>\d+):[0-9a-f]{32}>")
_DOTENV_NAME = re.compile(r"\.env(\..*|rc)?|.*\.env|.*env\.(bak|backup|old|orig)")
# A key that was only just put in such a file is not among the configured ones yet.
_DOTENV_KEY = re.compile(
    r"""(?:KEY|TOKEN|SECRET|PASS)\w{0,50}[ \t]*=[ \t]*(?:"([^"\r\n]{8,})"|'([^'\r\n]{8,})'|["']?([^\s"']{8,}))""",
    re.ASCII | re.IGNORECASE,
)


class Key(NamedTuple):
    path: str
    value: str


class Keys:
    """The keys in the files under one directory."""

    def __init__(self, runtime: Runtime, root: Path, store_name: str) -> None:
        self._redact = runtime.redact
        self._root = root
        self._file = runtime.home / "removed-keys" / f"{store_name}.json"

    def find(self, path: str, data: bytes) -> set[str]:
        text, _ = _decode(data)
        if "\0" in text:
            return set()
        # A private key is left in: it spans lines, and a placeholder for it would shift the lines of a patch.
        values = {value for value in self._redact.find(text) if value.isascii() and "\n" not in value}
        if _DOTENV_NAME.fullmatch(path.rpartition("/")[2]):
            values.update("".join(groups) for groups in _DOTENV_KEY.findall(text))
        return values

    def mask(self, path: str, data: bytes) -> bytes:
        """The content of the file `path`, with a placeholder for each key."""
        values = sorted(self.find(path, data), key=len, reverse=True)
        if not values:
            return data
        text, encoding = _decode(data)
        return re.sub("|".join(map(re.escape, values)), lambda match: _placeholder(match[0]), text).encode(encoding)

    def unmask(self, path: str, data: bytes) -> bytes | None:
        """The reverse of `mask`. None if the user has removed one of the keys from the file since."""
        text, encoding = _decode(data)
        values = {match[0]: self._look_up(match, [path]) for match in _PLACEHOLDER.finditer(text)}
        if None in values.values():
            return None
        return _PLACEHOLDER.sub(lambda match: values[match[0]] or "", text).encode(encoding)

    def unmask_patch(self, paths: Iterable[str], patch: str) -> str:
        paths = list(paths)
        return _PLACEHOLDER.sub(lambda match: self._look_up(match, paths) or REDACTION_MARK, patch)

    def in_files(self, paths: Iterable[str]) -> set[Key]:
        return {Key(path, value) for path in paths for value in self.find(path, self.read(path))}

    def save(self, keys: Iterable[Key]) -> None:
        """Copy keys that a change may be about to remove."""
        if added := dict.fromkeys(keys, time.time()):
            self._write(self._saved() | added)

    def keep_removed(self, keys: Iterable[Key] = ()) -> None:
        """Of `keys` and those already saved, keep copies of only the ones that are no longer in their files."""
        saved = self._saved() | dict.fromkeys(keys, time.time())
        self._write({key: at for key, at in saved.items() if key.value not in _decode(self.read(key.path))[0]})

    def delete_older_than(self, timestamp: float) -> None:
        self._write({key: at for key, at in self._saved().items() if at >= timestamp})

    def read(self, path: str) -> bytes:
        """A file's content, or nothing if it is not a regular file that is small enough to search."""
        file = self._root / path
        with suppress(OSError):
            if file.is_file() and file.stat().st_size <= MAX_SEARCHED_BYTES:
                return file.read_bytes()
        return b""

    def _look_up(self, placeholder: re.Match[str], paths: Iterable[str]) -> str | None:
        for value in self._candidates(paths, int(placeholder["length"])):
            if _placeholder(value) == placeholder[0]:
                return value
        return None

    def _candidates(self, paths: Iterable[str], length: int) -> Iterable[str]:
        """Texts that may be a key, the likely ones first."""
        yield from (key.value for key in (*self._saved(), *self.in_files(paths)))
        for path in paths:  # A key whose variable was renamed may no longer be recognised.
            text, _ = _decode(self.read(path))
            yield from (text[start : start + length] for start in range(len(text) - length + 1))

    def _saved(self) -> dict[Key, float]:
        try:
            return {Key(path, value): at for path, value, at in json.loads(self._file.read_bytes())}
        except (FileNotFoundError, ValueError):
            return {}

    def _write(self, saved: dict[Key, float]) -> None:
        if saved:
            write_atomically(self._file, json.dumps([[*key, at] for key, at in saved.items()]).encode(), mode=0o600)
        else:
            self._file.unlink(missing_ok=True)


def _placeholder(value: str) -> str:
    return f"<deile-key:{len(value)}:{hashlib.sha256(value.encode()).hexdigest()[:32]}>"


def _decode(data: bytes) -> tuple[str, str]:
    """The text, and an encoding that gives exactly the same bytes again."""
    for mark, encoding in ((codecs.BOM_UTF16_LE, "utf-16-le"), (codecs.BOM_UTF16_BE, "utf-16-be")):
        if data.startswith(mark):
            with suppress(UnicodeDecodeError):
                return data.decode(encoding), encoding
    return data.decode("latin-1"), "latin-1"
