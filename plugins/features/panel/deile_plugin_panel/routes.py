"""The daemon's side of a panel that is far away."""

from collections.abc import Sequence

from starlette.routing import BaseRoute

from deile.api import Companion, command_result, json_route
from deile_plugin_panel.sources import Act, Look, words_for


class Window(Companion):
    def routes(self) -> Sequence[BaseRoute]:
        async def result(asked: Look | Act) -> object:
            return await command_result(self.app, *words_for(self.app, asked, terminal=False))

        return [
            json_route("/v1/panel", result, self.app.redact, body=Look),
            json_route("/v1/panel/action", result, self.app.redact, body=Act, acts=True),
        ]
