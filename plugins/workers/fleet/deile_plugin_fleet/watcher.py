"""Alerts about the logins of workers in use. DEILE never reads a login, so it learns of expiry only from a refusal."""

from collections.abc import Sequence

from deile.api import Alarm, Watcher
from deile.hookspecs import WorkerSpec
from deile_plugin_fleet import config, status
from deile_plugin_fleet.cli import accounts


class LoginWatcher(Watcher):
    async def look(self) -> Sequence[Alarm]:
        alarms = []
        for spec in self.app.catalog.workers.values():
            if problem := await self._login_problem(spec):
                text = f"{spec.name}: {problem} See `deile workers login {spec.name}`."
                alarms.append(Alarm(f"login:{spec.name}", 0, text))
        return alarms

    async def _login_problem(self, spec: WorkerSpec) -> str | None:
        app = self.app
        # Only a coding CLI has a login, and it matters only if some stage uses that CLI.
        if not spec.program or not status.routed_stages(app.catalog, app.settings, spec):
            return None
        if config.endpoint(app.settings, spec):  # Its logins are on another machine.
            return None
        logins = await status.login_status(app, spec)
        if logins["problem"]:
            return logins["problem"]
        cooldowns = await accounts.active_cooldowns(app.store, spec.name)
        return " ".join(str(cooldown) for cooldown in cooldowns.values() if cooldown.error.failure == "auth")
