"""`@path` in a message attaches that file."""

import base64
import re
from pathlib import Path

from rich.text import Text

from deile.api import App, Image, UsageError, UserMessage

_MENTION = re.compile(r'(?<![^\s(])@(?:"([^"\n]{1,1000})"|(\S{1,1000}))')
# By content, not by name: a provider refuses an image of the wrong type, and would on every later turn.
_IMAGE = re.compile(rb"(?P<png>\x89PNG)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)", re.DOTALL)
_LARGEST_TEXT, _LARGEST_IMAGE, _MOST = 250_000, 3_750_000, 20


def attach(app: App, typed: str, text: str) -> UserMessage:
    """The message `text`, with the files that `typed` mentions. A word such as `@property` names none, and stays."""
    paths = {name: path for name in _names(typed) if (path := _file(app, name))}
    if len(paths) > _MOST:
        raise UsageError(f"A message can attach up to {_MOST} files.")
    parts, images = [text], []
    for name, path in paths.items():
        with path.open("rb") as file:
            image = _IMAGE.match(data := file.read(_LARGEST_IMAGE + 1))
        if len(data) > (largest := _LARGEST_IMAGE if image else _LARGEST_TEXT):
            raise UsageError(f"{name} is over {largest // 1000:,} KB, too large to attach. Name it without the @.")
        if image:
            images.append(Image(f"image/{image.lastgroup}", base64.b64encode(data).decode()))
        elif re.search("[\0\udc80-\udcff]", content := data.decode("utf-8-sig", errors="surrogateescape")):
            raise UsageError(f"{name} is neither UTF-8 text nor a PNG, JPEG, GIF or WebP image. Name it without the @.")
        else:
            content = content.replace("\r\n", "\n")
            parts.append(f'<file path="{name}">\n{app.redact(content)}\n</file>')
    app.out.progress(*(Text(f"  attached {name}", "dim") for name in paths))
    return UserMessage("\n\n".join(parts), tuple(images))


def _names(typed: str) -> list[str]:
    return [quoted or bare.rstrip(".,;:!?)") for quoted, bare in _MENTION.findall(typed)]


def _file(app: App, name: str) -> Path | None:
    try:
        path = app.folder / Path(name).expanduser()
        return path if path.is_file() else None
    except (OSError, RuntimeError):
        return None
