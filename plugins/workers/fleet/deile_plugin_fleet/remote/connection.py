"""The HTTP connection from a caller to one worker's server."""

import re
from contextlib import suppress

from deile.api import DeileError, Http, HttpResponse, RetryLater, Settings, UsageError
from deile.internal import Telemetry
from deile_plugin_fleet import config
from deile_plugin_fleet.remote import wire
from deile_plugin_fleet.remote.wire import TaskState

_TIMEOUT_S = 300
_RETRY_DELAY_S = 0.25


class Connection(Http):
    body_bytes = wire.BUNDLE_BYTES

    def __init__(self, settings: Settings, telemetry: Telemetry, worker: str, endpoint: str) -> None:
        if not endpoint.startswith(("http://", "https://")):
            raise UsageError(f"The endpoint '{endpoint}' of {worker} must start with http:// or https://.")
        self.worker = worker
        self.endpoint = endpoint
        self._token = config.bearer_token(settings, worker)
        self._telemetry = telemetry
        url, _, self._server_name = endpoint.partition("#")
        super().__init__(f"{url.rstrip('/')}/v1", timeout_s=_TIMEOUT_S, retry_delay_s=_RETRY_DELAY_S)

    async def headers(self) -> dict[str, str]:
        headers = {
            "Authorization": f"Bearer {self._token}",
            "traceparent": self._telemetry.traceparent(),
            wire.SERVER_HEADER: self._server_name,
        }
        return {name: value for name, value in headers.items() if value}

    def error(self, method: str, response: HttpResponse) -> DeileError:
        if response.status == 401:
            return UsageError(f"{self.base} rejected DEILE_WORKER_BEARER_TOKEN. Set the same token on both sides.")
        return UsageError(f"{self.base} refused the request: {error_message(response)} (HTTP {response.status})")

    async def poll(self, task: str, wait_s: int = 0) -> TaskState | None:
        """The task's state, after waiting up to `wait_s` for it to finish. None if the server has no such task."""
        response = await self.request("GET", f"result/{task}", query={"wait": wait_s}, expect=[404])
        return self._parse_state(response)

    async def kill(self, task: str) -> TaskState | None:
        response = await self.request("POST", f"sessions/{task}/kill", expect=[404], repeatable=True)
        return self._parse_state(response)

    async def grant(self, task: str, grant: wire.Grant) -> None:
        await self.request("POST", f"dispatches/{task}/grant", json=grant.model_dump(), expect=[404], repeatable=True)

    def _parse_state(self, response: HttpResponse) -> TaskState | None:
        # A gateway can answer 404 while the server is down. Taking that for "no such task" would lose the task's costs.
        if response.status == 404 and not re.search(rb'"error_code":\s*"NOT_FOUND"', response.content):
            raise RetryLater(f"{self.base} answered 404, but the answer did not come from a worker's server.")
        return response.parse(TaskState) if response.status == 200 else None


def error_message(response: HttpResponse) -> str:
    with suppress(DeileError):
        error = response.parse(dict[str, object]).get("error")
        return str(error.get("message") if isinstance(error, dict) else error)[:400]
    return response.message
