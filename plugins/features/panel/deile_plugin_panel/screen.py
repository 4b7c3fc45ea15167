"""The panel: a screen for each key, and a loop for each pane that asks its command again while it is shown."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from rich.text import Text
from textual import events
from textual.app import App, ComposeResult
from textual.containers import Vertical
from textual.widgets import ContentSwitcher, DataTable, Static

from deile.api import DeileError, RetryLater, printable
from deile.hookspecs import Action, Pane
from deile_plugin_panel.sources import Act, Far, Here, Look, Row, filled
from deile_plugin_panel.widgets import Help, PaneView, Question, plain


class Panel(App[None]):
    ENABLE_COMMAND_PALETTE = False
    CSS = """
    #tabs, #keys, .banner { height: auto; padding: 0 1 }
    ContentSwitcher { height: 1fr }
    PaneView { border: round $panel-lighten-2; border-title-color: $text; height: 1fr }
    PaneView:focus-within { border: round $accent }
    DataTable { height: 1fr; background: $background }
    .caption { height: auto; max-height: 50%; padding: 0 1 }
    .detail { height: 1fr; border-top: solid $panel-lighten-2; padding: 0 1 }
    ModalScreen { align: center middle }
    ModalScreen > Vertical { width: 80; height: auto; max-height: 90%; border: round $accent; padding: 0 1 }
    Input { margin: 1 0 }
    OptionList { max-height: 12 }
    """

    def __init__(self, panes: Sequence[Pane], source: Here | Far) -> None:
        super().__init__()
        self._panes, self._source = sorted(panes, key=lambda pane: (not pane.screen.isdigit(), pane.screen)), source
        self._views = [PaneView(pane) for pane in self._panes if pane.screen]
        self._banners = {pane: Static(classes="banner") for pane in self._panes if not pane.screen and pane.words}
        self._order = list(dict.fromkeys(view.pane.screen for view in self._views))
        self._shown = self._order[0] if self._order else ""
        self._again = {pane: asyncio.Event() for pane in self._panes}
        self._tabs, self._keys, self._switcher = Static(id="tabs"), Static(id="keys"), ContentSwitcher()

    def compose(self) -> ComposeResult:
        yield from (self._tabs, *self._banners.values())
        with self._switcher:
            for number, key in enumerate(self._order):
                yield Vertical(*(view for view in self._views if view.pane.screen == key), id=f"screen{number}")
        yield self._keys

    def on_mount(self) -> None:
        if self._order:
            self._switch("2" if "2" in self._order else self._shown)
        for pane, banner in self._banners.items():
            self.run_worker(self._follow(pane, banner))
        for view in self._views:
            self.run_worker(self._follow(view.pane, view))

    def on_key(self, event: events.Key) -> None:
        if isinstance(self.screen, Help):
            self.pop_screen()
        elif isinstance(self.screen, Question):
            return
        elif event.character == "q" or event.key == "ctrl+c":
            self.exit()
        elif event.character == "?":
            self.push_screen(Help(self._help()))
        elif event.character in self._order:
            self._switch(str(event.character))
        elif event.character:
            self._take(event.character)

    def on_data_table_cell_selected(self, event: DataTable.CellSelected) -> None:
        self._take(next(view for view in self._views if view.table is event.data_table).column)

    def on_data_table_row_highlighted(self, event: DataTable.RowHighlighted) -> None:
        if (view := next(view for view in self._views if view.table is event.data_table)).pane.detail:
            self._again[view.pane].set()

    def on_resize(self) -> None:
        self._refresh()

    def _switch(self, key: str) -> None:
        self._shown, self._switcher.current = key, f"screen{self._order.index(key)}"
        views = [view for view in self._views if view.pane.screen == key]
        next((view for view in views if view.pane.actions), views[0]).table.focus()
        tabs = [plain(f"{one}:{self._name_of(one)}", "reverse bold" if one == key else "") for one in self._order]
        self._tabs.update(Text("  ").join([Text("DEILE", "bold"), *tabs, plain(self._source.name, "dim")]))
        actions = [action for pane in self._panes if pane.screen in (key, "") for action in pane.actions]
        self._keys.update(plain("  ".join([*_listed(actions), "? help", "q quit"]), "dim"))
        self._refresh()

    def _name_of(self, screen: str) -> str:
        return next(pane.title for pane in self._panes if pane.screen == screen)

    def _refresh(self) -> None:
        for event in self._again.values():
            event.set()

    def _help(self) -> Text:
        lines = []
        for key in [*self._order, ""]:
            panes = [pane for pane in self._panes if pane.screen == key]
            title = f"{key}  {', '.join(pane.title for pane in panes)}" if key else "On every screen"
            lines += [plain(title, "bold"), *(plain(f"     {one}") for pane in panes for one in _listed(pane.actions))]
        return Text("\n").join([*lines, plain("     Tab the next table\n     q quit")])

    async def _follow(self, pane: Pane, shown: Static | PaneView) -> None:
        while True:
            self._again[pane].clear()
            if pane.screen in (self._shown, ""):
                await self._fill(pane, shown)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._again[pane].wait(), pane.every_s)

    async def _fill(self, pane: Pane, shown: Static | PaneView) -> None:
        try:
            result = await self._source.result(Look(pane=pane.title))
            if isinstance(shown, Static):
                shown.update(plain(result.get("text", "")))
                return
            shown.show(result)
            detail = (
                await self._source.result(Look(pane=pane.title, row=shown.row)) if pane.detail and shown.row else {}
            )
            shown.show_detail(detail.get("text", ""))
        except Exception as error:  # noqa: BLE001  One pane's trouble must not close the panel.
            if isinstance(shown, Static):
                down = f"The pipeline at {self._source.name} does not answer. The panel goes on when it does."
                shown.update(plain(down if self._is_down(pane, error) else _explained(error), "bold red"))
            else:
                shown.say("This is out of date." if self._is_down(pane, error) else _explained(error), "red")

    def _is_down(self, pane: Pane, error: Exception) -> bool:
        return isinstance(error, RetryLater) and isinstance(self._source, Far) and not pane.here

    def _take(self, key: str) -> None:
        """The row is the one that was under the cursor when the key was pressed."""
        views = sorted(self._views, key=lambda view: not view.table.has_focus)
        near: list[tuple[Pane, PaneView | None]] = [(v.pane, v) for v in views if v.pane.screen == self._shown]
        for pane, view in [*near, *((pane, None) for pane in self._panes if not pane.screen)]:
            if action := next((action for action in pane.actions if action.key == key), None):
                row, result = (view.row or {}, view.result) if view else ({}, {})
                if row or all(filled(word, {}, "{}") == word for word in action.words):
                    self.run_worker(self._act(pane, action, row, result))
                return

    async def _act(self, pane: Pane, action: Action, row: Row, result: Row) -> None:
        asked = Act(pane=pane.title, key=action.key, row=row)
        if action.ask:
            choices = row.get(action.choices) or result.get(action.choices) or []
            if (answer := await self.push_screen_wait(Question(filled(action.ask, row), choices))) is None:
                return
            asked.answer = answer
        if action.confirm:
            answer = await self.push_screen_wait(Question(filled(action.confirm, row, asked.answer), ["no", "yes"]))
            if (answer or "").lower() not in ("y", "yes"):
                return
        try:
            if action.terminal and isinstance(self._source, Here):
                done = await self._on_terminal(self._source, asked)
            else:
                done = await self._source.result(asked)
            self.notify(printable(" ".join([done.get("text") or "Done.", *done.get("warnings", ())])), markup=False)
        except Exception as error:  # noqa: BLE001
            self.notify(printable(_explained(error)), severity="error", markup=False, timeout=15)
        self._refresh()

    async def _on_terminal(self, source: Here, asked: Act) -> Row:
        with self.suspend():  # It does not take the terminal back after an error.
            (error,) = await asyncio.gather(source.on_terminal(asked), return_exceptions=True)
        if error:
            raise error
        return {}


def _listed(actions: Sequence[Action]) -> list[str]:
    return list(dict.fromkeys(f"{one.key if len(one.key) == 1 else 'Enter'} {one.label}" for one in actions))


def _explained(error: Exception) -> str:
    return str(error) if isinstance(error, DeileError) else f"{type(error).__name__}: {error}"
