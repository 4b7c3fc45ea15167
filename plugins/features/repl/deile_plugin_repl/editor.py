"""The editor at the foot of the scrollback. It stays there during a turn, so the user can type ahead or stop it."""

import asyncio
import io
import os
import re
import sys
import textwrap
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, redirect_stderr, redirect_stdout, suppress

from prompt_toolkit import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import Completer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import AnyContainer, ConditionalContainer, Dimension, HSplit, Layout, Window
from prompt_toolkit.layout.controls import BufferControl, FormattedTextControl
from prompt_toolkit.layout.menus import CompletionsMenu
from prompt_toolkit.layout.processors import BeforeInput, ConditionalProcessor, PasswordProcessor
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.renderer import CPR_Support
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar
from rich.text import Text

from deile.api import App, UsageError, one_line
from deile_plugin_repl.history import History
from deile_plugin_repl.scrollback import Above
from deile_plugin_repl.terminal import Line, Terminal

_LARGEST_PASTE = 1_000_000
_SHOWN_LINES, _SHOWN_CHARACTERS = 10, 1_000
_PENDING_ROWS = 8
_TYPING_PAUSE_S = 1.5
_PASTE_MARK = re.compile(r"\[paste \d+: [\d,]+ characters\]")
_LEAVING = "Ctrl-C again, or Ctrl-D, leaves."
_STYLE = Style.from_dict(
    {
        "prompt": "bold ansicyan",
        "quiet": "dim",
        "completion-menu": "bg:default fg:default",
        "completion-menu.completion.current": "bg:default fg:default reverse",
        "completion-menu.meta.completion": "bg:default fg:default dim",
        "completion-menu.meta.completion.current": "bg:default fg:default",
        "scrollbar.background": "bg:default",
    }
)


class _Taken(io.RawIOBase):
    """Stands in for stdin. With the terminal in raw mode, no key could end a read or interrupt it."""

    def readinto(self, buffer: object) -> int:
        raise UsageError("In the REPL there is no standard input for `-` to read. Give a file or the text itself.")

    def readable(self) -> bool:
        return True

    def isatty(self) -> bool:
        return True


class Editor(Terminal):
    def __init__(self, app: App, completer: Completer) -> None:
        super().__init__(app)
        self._queue: deque[Line | None] = deque()
        self._arrived = asyncio.Event()
        self._pastes: dict[str, str] = {}
        self._question, self._hidden, self._hint = "", False, ""
        self._typed_at = 0.0
        self._answer: asyncio.Future[str] | None = None
        self._message = Buffer(completer=completer, history=History(app), complete_while_typing=True)
        self._message.on_text_changed += self._on_typing
        self._reply = Buffer()
        self._screen: Application[None] = Application(
            self._layout(),
            _STYLE,
            key_bindings=self._keys(),
            color_depth=ColorDepth.MONOCHROME if os.environ.get("NO_COLOR") else None,
            erase_when_done=True,
        )
        self._screen.ttimeoutlen, self._screen.timeoutlen = 0.05, 0.15  # How long a lone Esc waits to be Alt instead.
        self._screen.renderer.cpr_support = CPR_Support.NOT_SUPPORTED  # Or it would fill the screen below it.

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        above, drawn, usual = Above(self._screen, sys.stdout), asyncio.Event(), self._app.out.keyboard
        self._screen.after_render += lambda _: drawn.set()
        task = asyncio.create_task(self._screen.run_async(set_exception_handler=False))
        task.add_done_callback(lambda _: self._hang_up(drawn))
        await drawn.wait()
        self._app.out.keyboard = self._ask
        stdin, sys.stdin = sys.stdin, io.TextIOWrapper(io.BufferedReader(_Taken()))
        try:
            with redirect_stdout(above), redirect_stderr(above):
                yield
        finally:
            self._app.out.keyboard, sys.stdin = usual, stdin
            task.cancel()
            with suppress(asyncio.CancelledError, EOFError, OSError):
                await task

    async def read(self) -> Line | None:
        while not self._queue:
            self._arrived.clear()
            self._screen.invalidate()
            await self._arrived.wait()
        if line := self._queue.popleft():
            self._app.out.progress("", Text(f"> {line.typed}".replace("\n", "\n  "), "bold"))
        return line

    def hand_back(self, line: Line | None) -> None:
        texts = [line.typed for line in (line, *self._queue) if line]
        self._queue = deque(line for line in self._queue if line is None)
        self._message.document = Document("\n".join(filter(None, [*texts, self._message.text])))

    def redraw(self) -> None:
        self._screen.invalidate()

    async def _ask(self, prompt: str, hidden: bool) -> str:
        """In a field of its own, so that what was being typed is neither lost nor taken for the answer."""
        # In the middle of "run the tests", the last letter and Enter would allow a command for the whole session.
        while self._message.text and time.monotonic() - self._typed_at < _TYPING_PAUSE_S:
            await asyncio.sleep(0.05)
        before = self._screen.layout.current_window
        self._question, self._hidden, self._answer = prompt, hidden, asyncio.get_running_loop().create_future()
        self._reply.reset()
        self._screen.layout.focus(self._reply)
        self._screen.invalidate()
        try:
            answer = await self._answer
        finally:
            self._answer = None
            self._screen.layout.focus(before)
        self._app.out.progress(Text(prompt + ("" if hidden else answer), "dim"))
        return answer

    def _send(self, line: Line | None) -> None:
        self._queue.append(line)
        self._arrived.set()

    def _hang_up(self, drawn: asyncio.Event) -> None:
        drawn.set()
        self._send(None)
        if self.stop:
            self.stop()

    def _on_typing(self, buffer: Buffer) -> None:
        self._hint, self._typed_at = "", time.monotonic()

    def _above(self) -> str:
        """The last rows of the block that is being written, and the queue."""
        size, lines = self._screen.output.get_size(), self.pending().expandtabs().splitlines()[-_PENDING_ROWS:]
        rows = [row for line in lines for row in textwrap.wrap(line, max(size.columns, 1)) or [""]]
        rows = [*rows[-min(_PENDING_ROWS, size.rows // 3 + 1) :], ""] if rows else []
        queued = [f"queued: {one_line(line.typed, 60) if line else '/exit'}" for line in self._queue if self.stop]
        return "\n".join(["", *rows, *self.panel.rows(max(size.columns - 1, 10)), *queued[-3:]])

    def _layout(self) -> Layout:
        asking, search = Condition(lambda: self._answer is not None), SearchToolbar(ignore_case=True)
        message = Window(
            BufferControl(self._message, search_buffer_control=search.control, preview_search=True),
            get_line_prefix=lambda line, wrap: [("class:prompt", "  " if line or wrap else "> ")],
            height=Dimension(min=1, max=12),
            wrap_lines=True,
            dont_extend_height=True,
        )
        hide = ConditionalProcessor(PasswordProcessor(), Condition(lambda: self._hidden))
        reply = BufferControl(self._reply, [hide, BeforeInput(lambda: self._question, "bold")])
        status = FormattedTextControl(lambda: self._hint or self.status(not asking()), "class:quiet")
        parts: list[AnyContainer] = [
            Window(FormattedTextControl(self._above), dont_extend_height=True),
            ConditionalContainer(message, ~asking),
            ConditionalContainer(Window(reply, wrap_lines=True, dont_extend_height=True), asking),
            search,
            CompletionsMenu(max_height=8, extra_filter=~asking),
            Window(status, height=1),
        ]
        return Layout(HSplit(parts), message)

    def _keys(self) -> KeyBindings:
        keys, writing, answering = KeyBindings(), has_focus(self._message), has_focus(self._reply)
        empty, message = Condition(lambda: not self._message.text), self._message

        @keys.add("enter", filter=writing)
        def send(event: KeyPressEvent) -> None:
            if message.document.text_before_cursor.endswith("\\"):
                message.delete_before_cursor()
                message.newline(copy_margin=False)
            elif set(_PASTE_MARK.findall(message.text)) - self._pastes.keys():
                self._hint = "That paste is from an earlier run, and was not kept. Paste it again."
            elif self.stop and message.text.strip().lower() == "/stop":  # In the queue it would come too late.
                self.stop()
                message.reset()
            elif typed := message.text.strip():
                self._send(Line(typed, _PASTE_MARK.sub(lambda mark: self._pastes[mark[0]], typed)))
                message.reset(append_to_history=True)

        @keys.add("escape", "enter", filter=writing)
        def new_line(event: KeyPressEvent) -> None:
            message.newline(copy_margin=False)

        @keys.add("enter", filter=answering)
        def answer(event: KeyPressEvent) -> None:
            if self._answer and not self._answer.done():
                self._answer.set_result(self._reply.text)

        @keys.add("escape", filter=writing | answering)
        def escape(event: KeyPressEvent) -> None:
            if message.complete_state:
                message.cancel_completion()
            elif self.panel.shown:
                self.panel.closed = True
            elif self.stop:
                self.stop()

        def focus(event: KeyPressEvent) -> None:
            self.panel.choose(int(event.data))

        for digit in "123456789":
            keys.add(digit, filter=writing & empty & Condition(lambda: self.panel.shown))(focus)

        @keys.add("c-c", filter=writing | answering)
        @keys.add(Keys.SIGINT)
        def interrupt(event: KeyPressEvent) -> None:
            if self.stop:
                self.stop()
            elif message.text:
                self._screen.clipboard.set_text(message.text)
                message.reset()
                self._hint = "Ctrl-Y brings the text back."
            elif self._hint == _LEAVING:
                self._send(None)
            else:
                self._hint = _LEAVING

        @keys.add("c-d", filter=writing & empty)
        def leave(event: KeyPressEvent) -> None:
            self._send(None)

        @keys.add("c-z")
        def suspend(event: KeyPressEvent) -> None:
            self._screen.suspend_to_background()

        @keys.add(Keys.BracketedPaste, filter=writing)
        def paste(event: KeyPressEvent) -> None:
            text = event.data.replace("\r\n", "\n").replace("\r", "\n")
            if len(text) > _LARGEST_PASTE:
                self._app.out.progress(Text("That paste is over 1 MB. Save it to a file, and name that.", "yellow"))
            elif text.count("\n") >= _SHOWN_LINES or len(text) > _SHOWN_CHARACTERS:
                self._pastes[mark := f"[paste {len(self._pastes) + 1}: {len(text):,} characters]"] = text
                message.insert_text(mark)
            else:
                message.insert_text(text)

        return keys
