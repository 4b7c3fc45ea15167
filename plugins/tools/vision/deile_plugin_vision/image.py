"""Loads an image from a file, a URL or base64, and checks that it really is an image."""

import asyncio
import base64
import re
from pathlib import Path

from deile.api import Connect, Image, ToolError

_MAX_BYTES = 5_000_000
_TIMEOUT_S = 30
_SIGNATURE = re.compile(rb"(?P<png>\x89PNG\r\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF.{4}WEBP)", re.S)


def as_image(data: bytes) -> Image:
    """Wrap the data for a model. Anything but an image is rejected, because images are not checked for secrets."""
    if len(data) > _MAX_BYTES:
        raise ToolError(f"The image is over {_MAX_BYTES:,} bytes. Scale it down first.")
    signature = _SIGNATURE.match(data)
    if not signature:
        raise ToolError("That is not a PNG, JPEG, GIF or WebP image.")
    return Image(f"image/{signature.lastgroup}", base64.b64encode(data).decode())


def from_file(path: Path) -> bytes:
    if not path.is_file():  # Opening a pipe would block.
        raise ToolError(f"There is no regular file at {path}.")
    with path.open("rb") as file:
        return file.read(_MAX_BYTES + 1)


def from_base64(text: str) -> bytes:
    """Decode base64, with or without the prefix of a data URL."""
    try:
        return base64.b64decode(text.rpartition(",")[2])
    except ValueError:
        raise ToolError("image_base64 is not valid base64.") from None


def permission_to_fetch(text: str) -> Connect:
    """The permission that fetching this URL needs."""
    import httpx  # Imported on use: every session loads this module, but few fetch an image.

    try:
        url = httpx.URL(text)
    except httpx.InvalidURL as error:
        raise ToolError(f"That is not a valid URL: {error}") from None
    if url.scheme not in ("http", "https") or not url.raw_host or url.userinfo:
        raise ToolError("Only http:// and https:// URLs with a host, and with no user or password, are fetched.")
    return Connect(url.raw_host.decode().lower().rstrip("."))


async def from_url(url: str) -> bytes:
    """Download an image. After a redirect, the model must call again with the new URL, so that its host is checked."""
    import httpx

    body = bytearray()
    headers = {"User-Agent": "DEILE", "Accept-Encoding": "identity"}
    try:
        async with (
            asyncio.timeout(_TIMEOUT_S),
            httpx.AsyncClient(timeout=None, headers=headers) as client,
            client.stream("GET", url) as response,
        ):
            if response.next_request:
                raise ToolError(f"The URL redirects to {response.next_request.url}. Call again with that URL.")
            if not response.is_success:
                raise ToolError(f"Could not fetch {url}: HTTP {response.status_code}")
            async for chunk in response.aiter_raw():
                body += chunk
                if len(body) > _MAX_BYTES:
                    break
    except (httpx.HTTPError, TimeoutError) as error:
        raise ToolError(f"Could not fetch {url}: {str(error) or type(error).__name__}") from None
    return bytes(body)
