"""Where a pane's command runs. A request names a declared pane, so no other command can be run from afar."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from deile.api import App, DeileError, Http, HttpResponse, UsageError, command_result, run_command
from deile.hookspecs import Pane

Row = dict[str, Any]
_TOKENS = ("DEILE_PIPELINE_ADMIN_TOKEN", "DEILE_PIPELINE_STATUS_TOKEN")


class Look(BaseModel):
    pane: str
    row: Row | None = None
    """With one, it is that row's detail."""


class Act(BaseModel):
    pane: str
    key: str
    row: Row = {}
    answer: str = ""


def panes_of(app: App) -> dict[str, Pane]:
    return {pane.title: pane for spec in app.catalog.commands.values() for pane in spec.panes}


def filled(template: str, row: Mapping[str, Any], answer: str = "") -> str:
    return re.sub(r"\{(\w*)\}", lambda field: str(row.get(field[1], "")) if field[1] else answer, template)


def words_for(app: App, asked: Look | Act, *, terminal: bool) -> list[str]:
    words: tuple[str, ...] = ()
    if (pane := panes_of(app).get(asked.pane)) and isinstance(asked, Look):
        words = pane.words if asked.row is None else pane.detail
    elif pane and isinstance(asked, Act) and (action := next((a for a in pane.actions if a.key == asked.key), None)):
        if action.terminal and not terminal:
            raise UsageError(f"To {action.label}, use a terminal on the pipeline's machine.")
        words = action.words
    if not words:
        raise UsageError(f"The plugins there declare no such part of '{asked.pane}'.")
    return [filled(word, asked.row or {}, getattr(asked, "answer", "")) for word in words]


class Here:
    name = ""

    def __init__(self, app: App) -> None:
        self._app = app

    async def result(self, asked: Look | Act) -> Row:
        self._app.reload()
        return await command_result(self._app, *words_for(self._app, asked, terminal=False))

    async def on_terminal(self, asked: Act) -> None:
        await run_command(self._app, *words_for(self._app, asked, terminal=True))

    async def close(self) -> None:
        pass


class Far(Http):
    def __init__(self, app: App, url: str) -> None:
        if not re.fullmatch(r"https?://[\w.:\[\]-]+(/\S*)?", url):
            raise UsageError("--url takes an address such as http://host:8768. `deile pipeline status` shows it.")
        if not (token := app.settings.credentials(_TOKENS).key):
            raise UsageError(f"Set {_TOKENS[0]} to that pipeline's, or {_TOKENS[1]} if you only want to look.")
        self.name, self._token, self._app = url.rstrip("/"), token, app
        super().__init__(self.name, timeout_s=120, retry_delay_s=0.05)

    async def headers(self) -> Mapping[str, str]:
        return {"Authorization": f"Bearer {self._token}"}

    def error(self, method: str, response: HttpResponse) -> DeileError:
        if response.status == 401:
            return UsageError(f"{self.name} refuses the token.")
        error = response.parse(Row).get("error")
        return UsageError(str(error.get("message")) if isinstance(error, dict) else response.message)

    async def result(self, asked: Look | Act) -> Row:
        if panes_of(self._app)[asked.pane].here:
            return await Here(self._app).result(asked)
        path = "v1/panel" if isinstance(asked, Look) else "v1/panel/action"
        return (await self.request("POST", path, json=asked.model_dump())).parse(Row)
