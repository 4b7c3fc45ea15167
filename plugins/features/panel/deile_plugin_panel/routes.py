"""The daemon's side of a panel that is far away."""

from collections.abc import Sequence

from starlette.routing import BaseRoute

from deile.api import Companion, UsageError, command_result, json_route
from deile_plugin_panel.sources import Act, Look, panes_of, words_for


class Window(Companion):
    def routes(self) -> Sequence[BaseRoute]:
        async def result(asked: Look | Act) -> object:
            if (pane := panes_of(self.app).get(asked.pane)) and pane.here:
                raise UsageError(f"'{asked.pane}' is filled on the user's own machine.")
            return await command_result(self.app, *words_for(self.app, asked, terminal=False))

        return [
            json_route("/v1/panel", result, self.app.redact, body=Look),
            json_route("/v1/panel/action", result, self.app.redact, body=Act, acts=True),
        ]
