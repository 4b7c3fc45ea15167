"""`@path` in a message attaches that file."""

import base64
import re
from pathlib import Path

from deile.api import App, Image, UsageError, UserMessage

_MENTION = re.compile(r'(?<![^\s(])@(?:"([^"\n]{1,1000})"|(\S{1,1000}))')
_IMAGES = {".png": "image/png", ".jpg": "image/jpeg", ".jpeg": "image/jpeg", ".gif": "image/gif", ".webp": "image/webp"}
_LARGEST_TEXT, _LARGEST_IMAGE, _MOST = 250_000, 3_750_000, 20


def attach(app: App, typed: str, text: str) -> UserMessage:
    """The message `text`, with the files that `typed` mentions. A word such as `@property` names none, and stays."""
    paths = {name: path for name in _names(typed) if (path := _file(app, name))}
    if len(paths) > _MOST:
        raise UsageError(f"A message can attach up to {_MOST} files.")
    parts, images = [text], []
    for name, path in paths.items():
        kind = _IMAGES.get(path.suffix.lower())
        if path.stat().st_size > (largest := _LARGEST_IMAGE if kind else _LARGEST_TEXT):
            raise UsageError(f"{name} is over {largest // 1000:,} KB, too large to attach. Name it without the @.")
        data = path.read_bytes()
        if kind and data.startswith((b"\x89PNG", b"\xff\xd8", b"GIF8", b"RIFF")):
            images.append(Image(kind, base64.b64encode(data).decode()))
        elif b"\0" in data:
            raise UsageError(f"{name} is neither UTF-8 text nor a PNG, JPEG, GIF or WebP image. Name it without the @.")
        else:
            content = data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
            parts.append(f'<file path="{name}">\n{app.redact(content)}\n</file>')
    return UserMessage("\n\n".join(parts), tuple(images))


def _names(typed: str) -> list[str]:
    return [quoted or bare.rstrip(".,;:!?)") for quoted, bare in _MENTION.findall(typed)]


def _file(app: App, name: str) -> Path | None:
    try:
        path = app.folder / Path(name).expanduser()
        return path if path.is_file() else None
    except (OSError, RuntimeError):
        return None
