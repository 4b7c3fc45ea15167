"""`@path` in a message attaches that file."""

import base64
import re
from contextlib import suppress
from pathlib import Path

from rich.text import Text

from deile.api import Image, UsageError, UserMessage
from deile.internal import Output, Project

_MENTION = re.compile(r'(?<![^\s(])@(?:"([^"\n]{1,1000})"|(\S{1,1000}))')
# The type comes from the content, not the name: a provider rejects a mislabelled image, on every later turn too.
_IMAGE = re.compile(rb"(?P<png>\x89PNG)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)", re.DOTALL)
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
"""A NUL, or a byte that is not valid UTF-8 as `surrogateescape` decodes it."""
_MAX_TEXT_BYTES = 250_000
_MAX_IMAGE_BYTES = 3_750_000
_MAX_FILES = 20


def attach_mentions(project: Project, out: Output, typed: str, text: str) -> UserMessage:
    """The message `text`, with the files that `typed` mentions. A word that names no file, like `@property`, stays."""
    paths = _mentioned_files(project.directory, typed)
    if len(paths) > _MAX_FILES:
        raise UsageError(f"A message can attach up to {_MAX_FILES} files.")
    parts = [text]
    images = []
    for name, path in paths.items():
        attachment = _read_attachment(name, path)
        if isinstance(attachment, Image):
            images.append(attachment)
        else:
            parts.append(f'<file path="{name}">\n{project.runtime.redact(attachment)}\n</file>')
    out.progress(*(Text(f"  attached {name}", "dim") for name in paths))
    return UserMessage("\n\n".join(parts), tuple(images))


def _mentioned_files(directory: Path, typed: str) -> dict[str, Path]:
    files = {}
    for quoted_name, bare_name in _MENTION.findall(typed):
        name = quoted_name or bare_name.rstrip(".,;:!?)")
        with suppress(OSError, RuntimeError):
            path = directory / Path(name).expanduser()
            if path.is_file():
                files[name] = path
    return files


def _read_attachment(name: str, path: Path) -> Image | str:
    with path.open("rb") as file:
        data = file.read(_MAX_IMAGE_BYTES + 1)
    image_match = _IMAGE.match(data)
    max_bytes = _MAX_IMAGE_BYTES if image_match else _MAX_TEXT_BYTES
    if len(data) > max_bytes:
        raise UsageError(f"{name} is over {max_bytes // 1000:,} KB, too large to attach. Name it without the @.")
    if image_match:
        return Image(f"image/{image_match.lastgroup}", base64.b64encode(data).decode())
    content = data.decode("utf-8-sig", errors="surrogateescape")
    if _NOT_TEXT.search(content):
        raise UsageError(f"{name} is neither UTF-8 text nor a PNG, JPEG, GIF or WebP image. Name it without the @.")
    return content.replace("\r\n", "\n")
