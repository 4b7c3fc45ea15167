"""The logins of the workers that stages are routed to. None is ever opened, so its expiry shows only as a refusal."""

from collections.abc import Sequence

from deile.api import Alarm, Watcher
from deile_plugin_fleet import config, survey
from deile_plugin_fleet.cli import accounts


class Logins(Watcher):
    async def look(self) -> Sequence[Alarm]:
        app, alarms = self.app, []
        for spec in app.catalog.workers.values():
            if spec.program and survey.stages(app, spec) and not config.endpoint(app.settings, spec):
                rests = (await accounts.rests(app, spec.name)).values()
                refused = [str(rest) for rest in rests if rest.error.failure == "auth"]
                if trouble := (await survey.logins(app, spec))["problem"] or " ".join(refused):
                    text = f"{spec.name}: {trouble} See `deile workers login {spec.name}`."
                    alarms.append(Alarm(f"login:{spec.name}", 0, text))
        return alarms
