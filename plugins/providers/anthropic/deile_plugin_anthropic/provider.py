"""The Messages API, streamed through the official SDK."""

import json
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import suppress

import anthropic
import httpx2

from deile.api import Chunk, Provider, ProviderError, ReasoningDelta, Request
from deile_plugin_anthropic import thinking
from deile_plugin_anthropic.reply import Draft
from deile_plugin_anthropic.request import body
from deile_plugin_anthropic.state import Json


class Anthropic(Provider):
    _client: anthropic.AsyncAnthropic | None = None

    def efforts(self, model: str) -> Sequence[str]:
        return thinking.efforts(model)

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        draft, events = Draft(), await self._send(body(request))
        try:
            async with events:
                # The parsed stream leaves out the pings, which are all that comes while a model thinks unseen.
                async for event in events.raw_events(events.response):
                    if event.event == "error":
                        raise _sorted(None, event.data)
                    chunks = draft.add(event.json()) if event.event and event.data else []
                    for chunk in chunks or [ReasoningDelta("")]:
                        yield chunk
            reply = draft.reply()
        except (anthropic.APIConnectionError, httpx2.RequestError):
            reply = draft.reply()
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
                chosen = [str(v) for name, v in client.default_headers.items() if name.lower() == "anthropic-beta"]
                headers["anthropic-beta"] = ",".join([*chosen, thinking.BINDING_BETA])
            # Given anything but bytes, the SDK walks the whole conversation on every step.
            return await client.post(
                "/v1/messages",
                content=json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode(errors="replace"),
                options={"headers": headers, "follow_redirects": False},
                cast_to=object,
                stream=True,
                stream_cls=anthropic.AsyncStream[Json],
            )
        except anthropic.APIStatusError as error:
            raise _sorted(error.status_code, error.body or error.message, error.response.headers) from error
        except (anthropic.APIConnectionError, httpx2.RequestError, httpx2.InvalidURL) as error:
            host = self._client.base_url.netloc.decode() if self._client else ""
            raise ProviderError("unreachable", f"cannot reach {host or 'that address'}") from error

    def _connect(self) -> anthropic.AsyncAnthropic:
        key = self.credentials.key or "none"  # Given no key, the SDK would take a login that it finds on disk.
        if not (key.isascii() and key.isprintable()):
            raise ProviderError("auth", "the key holds a character that no key has")
        self._client = self._client or anthropic.AsyncAnthropic(
            api_key=key, base_url=self.credentials.url, max_retries=0, timeout=httpx2.Timeout(None, connect=10)
        )
        return self._client


def _sorted(status: int | None, said: object, headers: Mapping[str, str] | None = None) -> ProviderError:
    with suppress(ValueError):
        said = json.loads(said) if isinstance(said, str) else said
    detail = said.get("error") if isinstance(said, dict) else None
    message = detail.get("message") if isinstance(detail, dict) else None
    return ProviderError.from_http(status, str(message or said), codes=str(said), headers=headers)
