"""One request to a service that takes messages."""

import httpx

from deile.api import App, DeileError, Http, HttpResponse, UsageError
from deile_plugin_messaging import BOT, TIMEOUT


async def call(app: App, name: str, url: str, body: object | None, token: str = "") -> HttpResponse:
    """A message that may have arrived is never sent twice. An address can be a secret, so errors give only `name`."""
    try:
        if (
            (address := httpx.URL(url)).scheme not in ("http", "https")
            or (address.port or 0) > 65535
            or not token.isascii()
        ):
            raise httpx.InvalidURL(url)
    except httpx.InvalidURL:
        raise UsageError(f"{name} needs an address that starts with https://, and a token of plain letters.") from None
    http = Http(url, timeout_s=app.settings[TIMEOUT], retry_delay_s=0.25)
    try:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return await http.request("GET" if body is None else "POST", url, json=body, headers=headers)
    except DeileError as error:
        text = str(error).replace(str(address), name).replace(str(address.copy_with(query=None)), name)
        raise DeileError(text.removeprefix("POST ").removeprefix("GET ")) from None
    finally:
        await http.close()


async def call_bot(app: App, path: str, body: object | None) -> HttpResponse:
    token = app.settings.variables("DEILE_BOT_").get("AUTH_TOKEN", "").strip()
    return await call(app, "deilebot", f"{app.settings[BOT].rstrip('/')}/v1/{path}", body, token)
