"""A pane and a question. Whatever they are given is drawn as plain text."""

from collections.abc import Sequence
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import DataTable, Input, OptionList, Static

from deile.api import one_line, printable
from deile.hookspecs import Pane
from deile_plugin_panel.sources import Row

_BAR, _WIDEST, _MOST_ROWS = 24, 44, 500


def plain(text: object, style: str = "") -> Text:
    return Text(printable(str(text)), style)


class PaneView(Vertical):
    def __init__(self, pane: Pane) -> None:
        super().__init__()
        self.pane, self.border_title = pane, plain(pane.title)
        self.result: Row = {}
        self._rows: list[Row] = []
        self._drawn: object = None
        by_cell = any(action.key in pane.columns for action in pane.actions)
        self.table = DataTable[Text](cursor_type="cell" if by_cell else "row")
        self._caption, self._detail = Static(classes="caption"), Static()
        self._scroll = VerticalScroll(self._detail, classes="detail", can_focus=False)
        self._scroll.display = False

    def compose(self) -> ComposeResult:
        yield from (self._caption, self.table, self._scroll)

    @property
    def row(self) -> Row | None:
        return self._rows[self.table.cursor_row] if self.table.cursor_row < len(self._rows) else None

    @property
    def column(self) -> str:
        return list(self.pane.columns)[min(self.table.cursor_column, len(self.pane.columns) - 1)]

    def say(self, text: str, style: str = "") -> None:
        self._caption.update(plain(text, style))
        self._caption.display = bool(text)

    def show(self, result: Row) -> None:
        """The cursor stays on its row, wherever that has moved to."""
        rows, key, self.result = result.get(self.pane.rows) or [], next(iter(self.pane.columns)), result
        more = f"The first {_MOST_ROWS} of {len(rows):,}." * (len(rows) > _MOST_ROWS)
        self.say(f"{result.get('text') or ('' if rows else 'Nothing yet.')} {more}".strip(), "dim")
        chosen, column, rows = self.row, self.table.cursor_column, rows[:_MOST_ROWS]
        self._rows, self.table.show_header = rows, bool(rows)
        if (cells := self._cells(rows)) != self._drawn:
            self._drawn, offset = cells, self.table.scroll_y
            self.table.clear(columns=True)
            titles = [*map(plain, [*self.pane.columns.values(), *[""] * bool(self.pane.bar)])]
            for title, *texts in zip(titles, *cells, strict=True):
                # The table measures only when it is idle, and keeps rows that it drew before then, cut short.
                self.table.add_column(title, width=max(text.cell_len for text in (title, *texts)))
            self.table.add_rows(cells)
            place = next((at for at, row in enumerate(rows) if chosen and row.get(key) == chosen.get(key)), 0)
            self.table.scroll_y = offset
            self.table.move_cursor(row=place, column=column)

    def show_detail(self, text: str) -> None:
        following = self._scroll.scroll_y >= self._scroll.max_scroll_y
        self._detail.update(plain(text))
        self._scroll.display = bool(text)
        if following:
            self._scroll.scroll_end(animate=False)

    def _cells(self, rows: Sequence[Row]) -> list[list[Text]]:
        """The last column gets what room the others leave."""
        *first, last = self.pane.columns
        cells = [[one_line(_shown(row.get(field)), _WIDEST) for field in first] for row in rows]
        room = max(20, self.size.width - 4 - sum(max(map(len, column)) + 2 for column in zip(*cells, strict=True)))
        largest, drawn = max((row.get(self.pane.bar) or 0 for row in rows), default=0) or 1, []
        for row, texts in zip(rows, cells, strict=True):
            bar = "█" * round(_BAR * (row.get(self.pane.bar) or 0) / largest)
            drawn.append([*map(plain, [*texts, one_line(_shown(row.get(last)), room)])])
            drawn[-1] += [plain(bar or "▏", "cyan")] * bool(self.pane.bar)
        return drawn


def _shown(value: object) -> str:
    match value:
        case None:
            return "-"
        case list():
            return ", ".join(map(_shown, value))
        case int():
            return f"{value:,}"
        case float():
            return f"{value:g}"
    return str(value)


class Question(ModalScreen[str | None]):
    """Gives what was typed or picked, or None for Esc. None is picked beforehand, so Enter alone agrees to nothing."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss(None)"), Binding("down", "app.focus_next")]

    def __init__(self, text: str, choices: Sequence[str]) -> None:
        super().__init__()
        self._text, self._choices = text, choices

    def compose(self) -> ComposeResult:
        with Vertical():
            yield Static(plain(self._text))
            yield Input(placeholder="Type, or go down to pick. " * bool(self._choices) + "Esc cancels.", compact=True)
            if self._choices:
                yield OptionList(*map(plain, self._choices), compact=True)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value.strip())

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(self._choices[event.option_index])


class Help(ModalScreen[None]):
    def __init__(self, text: Text) -> None:
        super().__init__()
        self._text = text

    def compose(self) -> ComposeResult:
        yield Vertical(Static(self._text))
