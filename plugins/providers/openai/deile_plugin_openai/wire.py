"""What the three protocols share: JSON out, and errors in."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import httpx2
from pydantic_core import to_json

from deile.api import Billed, Credentials, Image, ProviderError, ReasoningDelta, Usage

Json = dict[str, Any]

TIMEOUT = httpx2.Timeout(None, connect=10)
"""The core times a silent model."""

ALIVE = ReasoningDelta("")
"""For an event with nothing to show: a model that thinks unseen is not silent."""

_BYTES_PER_TOKEN = 4


class Tally:
    """What a reply has cost so far. The core sees no fragment of a call, which is paid for even if it is cut off."""

    def __init__(self) -> None:
        self.counted = Usage()
        self._size = 0

    def add(self, text: str) -> str:
        self._size += len(text)
        return text

    def so_far(self) -> Billed:
        output = max(self.counted.output_tokens, self._size // _BYTES_PER_TOKEN)
        return Billed(replace(self.counted, output_tokens=output), final=False)


def encode(body: Json) -> bytes:
    try:
        return to_json(body)  # Five times as fast, and each step sends the whole conversation.
    except ValueError:  # Half of a surrogate pair, which a model can write, is not valid in any request.
        return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.base64}"


def address(text: str) -> httpx2.URL:
    try:
        url = httpx2.URL(text)
    except httpx2.InvalidURL as error:
        raise ProviderError("model", f"its address is not a URL: {error}") from None
    if url.scheme not in ("http", "https") or not url.host:
        raise ProviderError("model", "its address must be a URL that starts with http:// or https://")
    return url


def key(credentials: Credentials) -> str | None:
    """The key, if it can go in a header. The HTTP library's own complaint would quote it."""
    if credentials.key and not (credentials.key.isascii() and credentials.key.isprintable()):
        raise ProviderError("auth", "the key holds a character that no key has")
    return credentials.key


def unreachable(url: httpx2.URL, cause: BaseException) -> ProviderError:
    return ProviderError("unreachable", f"cannot reach {url.netloc.decode()} ({str(cause) or type(cause).__name__})")


def failure(status: int | None, error: object, headers: Mapping[str, str] | None = None) -> ProviderError:
    """Sort the `error` of a body. `status` is None inside a stream."""
    fields = error if isinstance(error, dict) else {"message": error}
    code, metadata = fields.get("code"), fields.get("metadata")
    message = str(fields.get("message") or fields.get("detail") or code or error or "the service gave no reason")
    if isinstance(metadata, dict) and metadata.get("raw"):  # OpenRouter's own message only says that another failed.
        message += f": {metadata['raw']}"
    if code == "tool_use_failed":  # Groq refuses a malformed call itself, and the next try may be well formed.
        return ProviderError("unavailable", "the model wrote a malformed tool call")
    codes = f"{fields.get('type')} {code} {fields.get('param')}"
    if status is None and isinstance(code, int) and code >= 400:
        status = code
    elif status is None and any(word in codes for word in ("invalid_", "image_", "_policy")):
        status = 400
    return ProviderError.from_http(status, message, codes=codes, headers=headers)


@contextmanager
def understood() -> Iterator[None]:
    """Around the reading of a reply, which a server can send in any shape."""
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ProviderError("unavailable", f"its reply cannot be read ({type(error).__name__}: {error})") from error
