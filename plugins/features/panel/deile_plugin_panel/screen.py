"""The panel's Textual app. Each screen is selected by a key, and its panes refresh while it is visible."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from rich.text import Text
from textual import events
from textual.app import App, ComposeResult
from textual.containers import Vertical
from textual.widgets import ContentSwitcher, DataTable, Static

from deile.api import DeileError, RetryLater
from deile.hookspecs import Action, Pane
from deile.internal import printable
from deile_plugin_panel.sources import ActionRequest, LocalSource, PaneRequest, RemoteSource, Row, fill_template
from deile_plugin_panel.widgets import HelpDialog, PaneView, QuestionDialog, plain_text

_START_SCREEN = "2"
"""The pipeline's work queue."""
_EVERY_SCREEN = ""
"""The `screen` of a pane that is a banner above all screens."""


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

    def __init__(self, panes: Sequence[Pane], source: LocalSource | RemoteSource) -> None:
        super().__init__()
        self._source = source
        self._panes = sorted(panes, key=lambda pane: (not pane.screen.isdigit(), pane.screen))
        self._views = [PaneView(pane) for pane in self._panes if pane.screen != _EVERY_SCREEN]
        self._global_panes = [pane for pane in self._panes if pane.screen == _EVERY_SCREEN]
        self._banners = {pane: Static(classes="banner") for pane in self._global_panes if pane.words}
        self._screen_keys = list(dict.fromkeys(view.pane.screen for view in self._views))
        self._current_key = self._screen_keys[0] if self._screen_keys else _EVERY_SCREEN
        self._reload_events = {pane: asyncio.Event() for pane in self._panes}
        self._tab_bar = Static(id="tabs")
        self._key_bar = Static(id="keys")
        self._switcher = ContentSwitcher()

    def compose(self) -> ComposeResult:
        yield self._tab_bar
        yield from self._banners.values()
        with self._switcher:
            for index, key in enumerate(self._screen_keys):
                yield Vertical(*self._views_on(key), id=f"screen{index}")
        yield self._key_bar

    def on_mount(self) -> None:
        if self._screen_keys:
            self._show_screen(_START_SCREEN if _START_SCREEN in self._screen_keys else self._current_key)
        for pane, banner in self._banners.items():
            self.run_worker(self._keep_updated(pane, banner))
        for view in self._views:
            self.run_worker(self._keep_updated(view.pane, view))

    def on_key(self, event: events.Key) -> None:
        if isinstance(self.screen, HelpDialog):
            self.pop_screen()
        elif isinstance(self.screen, QuestionDialog):
            return
        elif event.character == "q" or event.key == "ctrl+c":
            self.exit()
        elif event.character == "?":
            self.push_screen(HelpDialog(self._help_text()))
        elif event.character in self._screen_keys:
            self._show_screen(str(event.character))
        elif event.character:
            self._start_action(event.character)

    def on_data_table_cell_selected(self, event: DataTable.CellSelected) -> None:
        view = next(view for view in self._views if view.table is event.data_table)
        self._start_action(view.selected_column)

    def on_data_table_row_highlighted(self, event: DataTable.RowHighlighted) -> None:
        view = next(view for view in self._views if view.table is event.data_table)
        if view.pane.detail:
            self._reload_events[view.pane].set()

    def on_resize(self) -> None:
        self._reload_all()

    def _views_on(self, key: str) -> list[PaneView]:
        return [view for view in self._views if view.pane.screen == key]

    def _show_screen(self, key: str) -> None:
        self._current_key = key
        self._switcher.current = f"screen{self._screen_keys.index(key)}"
        views = self._views_on(key)
        focused_view = next((view for view in views if view.pane.actions), views[0])
        focused_view.table.focus()

        tabs = [Text("DEILE", "bold")]
        for screen_key in self._screen_keys:
            title = self._views_on(screen_key)[0].pane.title
            tabs.append(plain_text(f"{screen_key}:{title}", "reverse bold" if screen_key == key else ""))
        self._tab_bar.update(Text("  ").join([*tabs, plain_text(self._source.name, "dim")]))
        actions = [action for pane in self._panes if pane.screen in (key, _EVERY_SCREEN) for action in pane.actions]
        self._key_bar.update(plain_text("  ".join([*_key_hints(actions), "? help", "q quit"]), "dim"))
        self._reload_all()

    def _reload_all(self) -> None:
        for event in self._reload_events.values():
            event.set()

    def _help_text(self) -> Text:
        lines = []
        for key in [*self._screen_keys, _EVERY_SCREEN]:
            panes = [pane for pane in self._panes if pane.screen == key]
            title = "On every screen" if key == _EVERY_SCREEN else f"{key}  {', '.join(pane.title for pane in panes)}"
            lines.append(plain_text(title, "bold"))
            lines += [plain_text(f"     {hint}") for pane in panes for hint in _key_hints(pane.actions)]
        return Text("\n").join([*lines, plain_text("     Tab next table\n     q quit")])

    async def _keep_updated(self, pane: Pane, widget: Static | PaneView) -> None:
        reload_event = self._reload_events[pane]
        while True:
            reload_event.clear()
            if pane.screen in (self._current_key, _EVERY_SCREEN):
                try:
                    await self._load(pane, widget)
                except Exception as error:  # noqa: BLE001  One failing pane must not close the panel.
                    self._show_error(pane, widget, error)
            with suppress(TimeoutError):
                await asyncio.wait_for(reload_event.wait(), pane.every_s)

    async def _load(self, pane: Pane, widget: Static | PaneView) -> None:
        result = await self._source.result(PaneRequest(pane=pane.title))
        if isinstance(widget, Static):
            widget.update(plain_text(result.get("text", "")))
            return
        widget.show_result(result)
        detail: Row = {}
        if pane.detail and widget.selected_row:
            detail = await self._source.result(PaneRequest(pane=pane.title, row=widget.selected_row))
        widget.show_detail(detail.get("text", ""))

    def _show_error(self, pane: Pane, widget: Static | PaneView, error: Exception) -> None:
        pipeline_is_down = isinstance(error, RetryLater) and isinstance(self._source, RemoteSource) and not pane.here
        if isinstance(widget, Static):
            down_message = f"The pipeline at {self._source.name} does not answer. The panel will keep trying."
            widget.update(plain_text(down_message if pipeline_is_down else _describe(error), "bold red"))
        else:
            widget.show_caption("This table is out of date." if pipeline_is_down else _describe(error), "red")

    def _start_action(self, key: str) -> None:
        """Run the action for a key. The focused table is searched first, then this screen, then the global panes.

        The action applies to the row that is under the cursor now, even if the table refreshes while the user answers.
        """
        views = sorted(self._views_on(self._current_key), key=lambda view: not view.table.has_focus)
        candidates: list[tuple[Pane, Row, Row]] = [(view.pane, view.selected_row or {}, view.result) for view in views]
        candidates += [(pane, {}, {}) for pane in self._global_panes]
        for pane, row, result in candidates:
            for action in pane.actions:
                if action.key == key:
                    if row or not _needs_row(action):
                        self.run_worker(self._perform_action(pane, action, row, result))
                    return

    async def _perform_action(self, pane: Pane, action: Action, row: Row, result: Row) -> None:
        """Ask the action's questions, and run its command unless the user cancels."""
        request = ActionRequest(pane=pane.title, key=action.key, row=row)
        if action.ask:
            choices = row.get(action.choices) or result.get(action.choices) or []
            answer = await self.push_screen_wait(QuestionDialog(fill_template(action.ask, row), choices))
            if answer is None:
                return
            request.answer = answer
        if action.confirm:
            question = fill_template(action.confirm, row, request.answer)
            answer = await self.push_screen_wait(QuestionDialog(question, ["no", "yes"]))
            if answer is None or answer.lower() not in ("y", "yes"):
                return
        try:
            outcome: Row = {}
            if action.terminal and isinstance(self._source, LocalSource):
                await self._run_on_terminal(self._source, request)
            else:
                outcome = await self._source.result(request)
            message = " ".join([outcome.get("text") or "Done.", *outcome.get("warnings", ())])
            self.notify(printable(message), markup=False)
        except Exception as error:  # noqa: BLE001  A failed action must not close the panel.
            self.notify(printable(_describe(error)), severity="error", markup=False, timeout=15)
        self._reload_all()

    async def _run_on_terminal(self, source: LocalSource, request: ActionRequest) -> None:
        # `suspend` does not take the terminal back if its block raises, so the error is raised after it.
        with self.suspend():
            (error,) = await asyncio.gather(source.run_on_terminal(request), return_exceptions=True)
        if error:
            raise error


def _needs_row(action: Action) -> bool:
    """Whether the action's command has a `{NAME}` placeholder."""
    return any(fill_template(word, {}, answer="{}") != word for word in action.words)


def _key_hints(actions: Sequence[Action]) -> list[str]:
    hints = []
    for action in actions:
        key = action.key if len(action.key) == 1 else "Enter"  # A longer key is the name of a column.
        hints.append(f"{key} {action.label}")
    return list(dict.fromkeys(hints))


def _describe(error: Exception) -> str:
    return str(error) if isinstance(error, DeileError) else f"{type(error).__name__}: {error}"
