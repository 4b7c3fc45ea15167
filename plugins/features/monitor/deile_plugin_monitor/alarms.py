"""Collecting alarms from this process's watchers and from remote pipelines. No model is called."""

from pydantic import BaseModel

from deile.api import Alarm, App, DeileError, Http, Settings, Watcher
from deile_plugin_monitor import PIPELINES

_TOKEN_VARIABLE = "DEILE_PIPELINE_STATUS_TOKEN"


class _AlarmsReply(BaseModel):
    alarms: list[Alarm]


async def collect_alarms(app: App) -> list[Alarm]:
    """Local and remote alarms without duplicates, most urgent first."""
    alarms = await local_alarms(app)
    for address in app.settings[PIPELINES]:
        alarms += await _remote_alarms(app.settings, address.rstrip("/"))
    by_fingerprint = {alarm.fingerprint: alarm for alarm in alarms}
    return sorted(by_fingerprint.values(), key=lambda alarm: alarm.priority)


async def local_alarms(app: App) -> list[Alarm]:
    alarms: list[Alarm] = []
    for watcher in app.capabilities(Watcher):
        try:
            alarms += await watcher.look()
        except Exception as error:  # noqa: BLE001  A broken watcher must not look like one that found no problem.
            alarms.append(watcher_failed(type(watcher).__name__, error))
    return alarms


def watcher_failed(name: str, error: Exception | str) -> Alarm:
    """The alarm that reports a check which could not run."""
    return Alarm(f"blind:{name.lower()}", priority=1, text=f"The watcher {name} could not run its check. {error}")


async def _remote_alarms(settings: Settings, address: str) -> list[Alarm]:
    token = settings.credentials([_TOKEN_VARIABLE]).key
    if not token or not address.startswith(("http://", "https://")):
        problem = f"{PIPELINES.key} takes URLs such as http://host:8768, and needs {_TOKEN_VARIABLE}."
        return [watcher_failed(address, problem)]
    http = Http(address, timeout_s=60, retry_delay_s=0.5)
    try:
        reply = await http.request("GET", "v1/alarms", headers={"Authorization": f"Bearer {token}"})
        return reply.parse(_AlarmsReply).alarms
    except DeileError as error:
        return [Alarm(f"down:{address}", priority=0, text=f"The pipeline at {address} does not answer. {error}")]
    finally:
        await http.close()
