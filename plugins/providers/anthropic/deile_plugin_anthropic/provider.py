"""The Anthropic provider. It streams replies from the Messages API through the official SDK."""

import json
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import suppress

import anthropic
import httpx2

from deile.api import Chunk, Provider, ProviderError, ReasoningDelta, Request
from deile_plugin_anthropic import thinking
from deile_plugin_anthropic.reply import ReplyBuilder
from deile_plugin_anthropic.request import build_body
from deile_plugin_anthropic.state import Json


class Anthropic(Provider):
    _client: anthropic.AsyncAnthropic | None = None

    def efforts(self, model: str) -> Sequence[str]:
        return thinking.efforts(model)

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        builder = ReplyBuilder()
        events = await self._send(build_body(request))
        try:
            async with events:
                # Raw events, because the parsed stream drops pings, and only pings arrive during hidden thinking.
                async for event in events.raw_events(events.response):
                    if event.event == "error":
                        raise _classify_error(None, event.data)
                    chunks = builder.add(event.json()) if event.event and event.data else []
                    for chunk in chunks or [ReasoningDelta("")]:
                        yield chunk
            reply = builder.reply()
        except (anthropic.APIConnectionError, httpx2.RequestError):
            # The connection broke. If the reply is incomplete, nothing is yielded and the core treats it as cut off.
            reply = builder.reply()
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ProviderError("unavailable", "the reply is not a Messages stream") from error
        if reply:
            yield reply

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    async def _send(self, fields: Json) -> anthropic.AsyncStream[Json]:
        try:
            client = self._connect()
            headers = {"Content-Type": "application/json"}
            if "block_binding" in fields.get("thinking", ()):
                betas = [
                    str(value) for name, value in client.default_headers.items() if name.lower() == "anthropic-beta"
                ]
                headers["anthropic-beta"] = ",".join([*betas, thinking.BINDING_BETA])
            # The body is passed as bytes, or the SDK would spend time converting the whole conversation on every step.
            return await client.post(
                "/v1/messages",
                content=json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode(errors="replace"),
                options={"headers": headers, "follow_redirects": False},
                cast_to=object,
                stream=True,
                stream_cls=anthropic.AsyncStream[Json],
            )
        except anthropic.APIStatusError as error:
            raise _classify_error(error.status_code, error.body or error.message, error.response.headers) from error
        except (anthropic.APIConnectionError, httpx2.RequestError, httpx2.InvalidURL) as error:
            host = self._client.base_url.netloc.decode() if self._client else ""
            cause = error.__cause__ if isinstance(error, anthropic.APIConnectionError) else error
            raise ProviderError.from_connection(f"cannot reach {host or 'that address'}", cause) from error

    def _connect(self) -> anthropic.AsyncAnthropic:
        key = self.credentials.key or "none"  # Without a key, the SDK would use a login that it finds on disk.
        if not (key.isascii() and key.isprintable()):
            raise ProviderError("auth", "the API key contains an invalid character")
        self._client = self._client or anthropic.AsyncAnthropic(
            api_key=key, base_url=self.credentials.url, max_retries=0, timeout=httpx2.Timeout(None, connect=10)
        )
        return self._client


def _classify_error(status: int | None, error_body: object, headers: Mapping[str, str] | None = None) -> ProviderError:
    with suppress(ValueError):
        error_body = json.loads(error_body) if isinstance(error_body, str) else error_body
    detail = error_body.get("error") if isinstance(error_body, dict) else None
    message = detail.get("message") if isinstance(detail, dict) else None
    return ProviderError.from_http(status, str(message or error_body), codes=str(error_body), headers=headers)
