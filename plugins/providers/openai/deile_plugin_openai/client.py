"""Streaming through the official SDK, for Responses and Chat Completions alike."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from functools import cached_property

import httpx2
import openai

from deile.api import Provider, ProviderError
from deile_plugin_openai import services, wire
from deile_plugin_openai.dialects import DIALECTS, Dialect
from deile_plugin_openai.wire import Json


class _Elsewhere(openai.AsyncOpenAI):
    """A client for another vendor. The SDK would send it OPENAI_ORG_ID, OPENAI_PROJECT_ID and OPENAI_CUSTOM_HEADERS."""

    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        return {"Accept": "application/json", "Content-Type": "application/json", "User-Agent": self.user_agent}


class SdkProvider(Provider):
    _client: openai.AsyncOpenAI | None = None

    @cached_property
    def dialect(self) -> Dialect:
        return DIALECTS.get(self.spec.name, Dialect())

    def efforts(self, model: str) -> Sequence[str]:
        return self.dialect.levels(model)

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    async def events(self, path: str, body: Json) -> AsyncGenerator[Json, None]:
        """The events of one request. If the connection breaks, they simply end."""
        client = self._client = self._client or self._connect()
        try:
            # The typed call walks the whole conversation on every step; a plain body is the same on the wire.
            stream = await client.post(
                path, content=wire.encode(body), cast_to=object, stream=True, stream_cls=openai.AsyncStream[object]
            )
        except openai.APIStatusError as error:
            raise wire.failure(error.status_code, error.body, error.response.headers) from error
        except openai.APIConnectionError as error:
            raise wire.unreachable(client.base_url, error.__cause__ or error) from error
        except httpx2.RequestError as error:
            raise wire.unreachable(client.base_url, error) from error
        try:
            async with stream:
                await _insist_on_events(stream.response)
                async for event in stream:
                    if isinstance(event, dict):
                        yield event
        except (openai.APIConnectionError, httpx2.RequestError):
            return
        except openai.APIError as error:
            raise wire.failure(None, error.body) from error

    def _connect(self) -> openai.AsyncOpenAI:
        url = wire.address(self.credentials.url or "")
        if self.dialect.path and url.path == "/":
            url = url.copy_with(path=self.dialect.path)
        kind = openai.AsyncOpenAI if self.spec.name == services.OPENAI.name else _Elsewhere
        return kind(
            api_key=wire.key(self.credentials) or "none",  # Given no key, the SDK takes OpenAI's.
            admin_api_key="",
            base_url=url.copy_with(query=None),
            default_query=dict(url.params),
            max_retries=0,
            timeout=wire.TIMEOUT,
        )


async def _insist_on_events(response: httpx2.Response) -> None:
    """The SDK reads an error, or a web page, that comes with status 200 as a stream without events."""
    if not response.headers.get("content-type", "").startswith(("application/json", "text/html")):
        return
    if b"\ndata:" in b"\n" + await response.aread():
        return
    with suppress(ValueError, LookupError, TypeError):
        raise wire.failure(None, response.json()["error"], response.headers)
    raise ProviderError("model", f"{response.url.netloc.decode()}{response.url.path} does not answer with a stream")
