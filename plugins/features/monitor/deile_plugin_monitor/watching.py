"""The mechanical pass: every watcher here, and those of pipelines elsewhere. It calls no model."""

from pydantic import BaseModel

from deile.api import Alarm, App, DeileError, Http, Watcher
from deile_plugin_monitor import PIPELINES

_TOKEN = "DEILE_PIPELINE_STATUS_TOKEN"


class _Alarms(BaseModel):
    alarms: list[Alarm]


async def alarms(app: App) -> list[Alarm]:
    """The most urgent first."""
    found = await alarms_here(app)
    for address in app.settings[PIPELINES]:
        found += await _alarms_at(app, address.rstrip("/"))
    return sorted({alarm.fingerprint: alarm for alarm in found}.values(), key=lambda alarm: alarm.priority)


async def alarms_here(app: App) -> list[Alarm]:
    found: list[Alarm] = []
    for watcher in app.capabilities(Watcher):
        try:
            found += await watcher.look()
        except Exception as error:  # noqa: BLE001  A watcher that is blind must not pass for one that sees nothing.
            found.append(blind(type(watcher).__name__, error))
    return found


def blind(name: str, error: Exception | str) -> Alarm:
    return Alarm(f"blind:{name.lower()}", 1, f"The watcher {name} cannot look. {error}")


async def _alarms_at(app: App, address: str) -> list[Alarm]:
    if not address.startswith(("http://", "https://")) or not (token := app.settings.credentials([_TOKEN]).key):
        return [blind(address, f"{PIPELINES.key} takes addresses such as http://host:8768, and needs {_TOKEN}.")]
    http = Http(address, timeout_s=60, retry_delay_s=0.5)
    try:
        reply = await http.request("GET", "v1/alarms", headers={"Authorization": f"Bearer {token}"})
        return reply.parse(_Alarms).alarms
    except DeileError as error:
        return [Alarm(f"down:{address}", 0, f"The pipeline at {address} does not answer. {error}")]
    finally:
        await http.close()
