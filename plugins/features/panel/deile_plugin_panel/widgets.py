"""The panel's widgets. They draw all data as plain text, never as markup or escape codes."""

from collections.abc import Sequence
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import DataTable, Input, OptionList, Static

from deile.hookspecs import Pane
from deile.internal import one_line, printable
from deile_plugin_panel.sources import Row

_BAR_WIDTH = 24
_MAX_COLUMN_WIDTH = 44
_MAX_ROWS = 500


def plain_text(text: object, style: str = "") -> Text:
    return Text(printable(str(text)), style)


class PaneView(Vertical):
    """One pane: a caption, a table, and the detail of the selected row."""

    def __init__(self, pane: Pane) -> None:
        super().__init__()
        self.pane = pane
        self.border_title = plain_text(pane.title)
        self.result: Row = {}
        self._rows: list[Row] = []
        self._drawn_cells: list[list[Text]] | None = None
        has_editable_cells = any(action.key in pane.columns for action in pane.actions)
        self.table = DataTable[Text](cursor_type="cell" if has_editable_cells else "row")
        self._caption = Static(classes="caption")
        self._detail = Static()
        self._detail_scroll = VerticalScroll(self._detail, classes="detail", can_focus=False)
        self._detail_scroll.display = False

    def compose(self) -> ComposeResult:
        yield from (self._caption, self.table, self._detail_scroll)

    @property
    def selected_row(self) -> Row | None:
        return self._rows[self.table.cursor_row] if self.table.cursor_row < len(self._rows) else None

    @property
    def selected_column(self) -> str:
        fields = list(self.pane.columns)
        return fields[min(self.table.cursor_column, len(fields) - 1)]

    def show_caption(self, text: str, style: str = "") -> None:
        self._caption.update(plain_text(text, style))
        self._caption.display = bool(text)

    def show_result(self, result: Row) -> None:
        self.result = result
        rows = result.get(self.pane.rows) or []
        caption = result.get("text") or ""
        if not caption and not rows:
            caption = "Nothing yet."
        if len(rows) > _MAX_ROWS:
            caption += f" Showing the first {_MAX_ROWS} of {len(rows):,} rows."
        self.show_caption(caption.strip(), "dim")

        previous_row = self.selected_row
        self._rows = rows[:_MAX_ROWS]
        self.table.show_header = bool(rows)
        cells = self._format_cells(self._rows)
        if cells != self._drawn_cells:
            self._drawn_cells = cells
            self._redraw_table(cells, previous_row)

    def show_detail(self, text: str) -> None:
        was_at_end = self._detail_scroll.scroll_y >= self._detail_scroll.max_scroll_y
        self._detail.update(plain_text(text))
        self._detail_scroll.display = bool(text)
        if was_at_end:
            self._detail_scroll.scroll_end(animate=False)

    def _redraw_table(self, cells: list[list[Text]], previous_row: Row | None) -> None:
        """Replace the table's cells. The cursor stays on the same item, even if its row has moved."""
        cursor_column = self.table.cursor_column
        scroll_y = self.table.scroll_y
        self.table.clear(columns=True)
        headings = [plain_text(heading) for heading in self.pane.columns.values()]
        if self.pane.bar:
            headings.append(plain_text(""))
        for heading, *column in zip(headings, *cells, strict=True):
            # DataTable measures columns only when idle, and leaves rows drawn before then truncated. So set the width.
            self.table.add_column(heading, width=max(text.cell_len for text in (heading, *column)))
        self.table.add_rows(cells)

        id_field = next(iter(self.pane.columns))
        ids = [row.get(id_field) for row in self._rows]
        cursor_row = 0
        if previous_row and previous_row.get(id_field) in ids:
            cursor_row = ids.index(previous_row.get(id_field))
        self.table.scroll_y = scroll_y
        self.table.move_cursor(row=cursor_row, column=cursor_column)

    def _format_cells(self, rows: Sequence[Row]) -> list[list[Text]]:
        """The text of each row's cells, cut to fit. The last column gets the width that the others leave."""
        *first_fields, last_field = self.pane.columns
        first_columns = [
            [one_line(_format_value(row.get(field)), _MAX_COLUMN_WIDTH) for field in first_fields] for row in rows
        ]
        used_width = sum(max(map(len, column)) + 2 for column in zip(*first_columns, strict=True))
        last_width = max(20, self.size.width - 4 - used_width)
        bar_values = [row.get(self.pane.bar) or 0 for row in rows]
        largest_value = max(bar_values, default=0)
        cells = []
        for row, texts, bar_value in zip(rows, first_columns, bar_values, strict=True):
            last_text = one_line(_format_value(row.get(last_field)), last_width)
            row_cells = [plain_text(text) for text in (*texts, last_text)]
            if self.pane.bar:
                width = round(_BAR_WIDTH * bar_value / largest_value) if largest_value else 0
                row_cells.append(plain_text("█" * width if width else "▏", "cyan"))
            cells.append(row_cells)
        return cells


def _format_value(value: object) -> str:
    match value:
        case None:
            return "-"
        case list():
            return ", ".join(map(_format_value, value))
        case int():
            return f"{value:,}"
        case float():
            return f"{value:g}"
    return str(value)


class QuestionDialog(ModalScreen[str | None]):
    """Asks the user a question, with optional choices.

    Returns what was typed or picked, or None for Esc. No choice is preselected, so Enter alone confirms nothing.
    """

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss(None)"), Binding("down", "app.focus_next")]

    def __init__(self, text: str, choices: Sequence[str]) -> None:
        super().__init__()
        self._text = text
        self._choices = choices

    def compose(self) -> ComposeResult:
        with Vertical():
            yield Static(plain_text(self._text))
            hint = "Type an answer, or press Down to pick one. Esc cancels." if self._choices else "Esc cancels."
            yield Input(placeholder=hint, compact=True)
            if self._choices:
                yield OptionList(*map(plain_text, self._choices), compact=True)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value.strip())

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(self._choices[event.option_index])


class HelpDialog(ModalScreen[None]):
    def __init__(self, text: Text) -> None:
        super().__init__()
        self._text = text

    def compose(self) -> ComposeResult:
        yield Vertical(Static(self._text))
