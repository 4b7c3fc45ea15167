"""`deile "PROMPT"`: one turn with the agent."""

import asyncio
import os
import select
import sys
from dataclasses import asdict

import click
from rich.text import Text

from deile._agent.agent import Agent
from deile._agent.session_list import requested_session
from deile._app.app import App
from deile._app.output import Output
from deile._cli.options import model_options, session_options, with_app
from deile._cli.runner import fail
from deile._contracts.errors import DeileError, UsageError
from deile._contracts.events import Event, Replied, TextDelta
from deile._contracts.messages import UserMessage
from deile._contracts.money import Spend
from deile._contracts.text import decode, printable
from deile._state.secrets import Redactor

_PIPED_BYTES = 4_000_000


class _Nameless(click.Context):
    """Removes the trailing space that click leaves in the usage line of a command with no name."""

    @property
    def command_path(self) -> str:
        return super().command_path.rstrip()


class _Prompt(click.Command):
    context_class = _Nameless


@click.command(cls=_Prompt)
@click.argument("words", nargs=-1, metavar='"PROMPT"')
@model_options
@session_options
@with_app
async def prompt(app: App, words: tuple[str, ...]) -> int:
    """One turn with the agent. Piped input is added to the prompt."""
    agent = None
    screen = _Screen(app.out, app.redact)
    try:
        typed = os.fsencode(" ".join(words)).decode(errors="replace").strip()
        text = "\n\n".join(part for part in (typed, await _read_piped_input(app.out)) if part)
        if not text:
            raise UsageError('Give a prompt, as in `deile "explain this repository"`. See `deile --help`.')
        agent = Agent(app, screen.show, resume=await requested_session(app))
        async with agent:
            answer = await agent.turn(UserMessage(text))
    except (DeileError, asyncio.CancelledError) as error:
        screen.end_line()
        code = fail(app, error, **_totals(agent))
    else:
        code = 0
        app.out.result({"text": answer, **_totals(agent)}, *([] if screen.live else [answer]))
    if agent and agent.spend != Spend():
        usage = agent.spend.usage
        tokens = f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"
        app.out.progress(Text(f"{agent.model} · {tokens} · cost {agent.spend} · session {agent.session}", "dim"))
    return code


def _totals(agent: Agent | None) -> dict[str, object]:
    spend = agent.spend if agent else Spend()
    return {"session_id": agent and agent.session, "usage": asdict(spend.usage), "cost_usd": spend.usd}


class _Screen:
    """Shows the agent's text. A terminal gets it as it streams. A pipe gets only the final answer."""

    def __init__(self, out: Output, redact: Redactor) -> None:
        self.live = sys.stdout.isatty() and not out.json
        self._out = out
        self._redact = redact
        self._progress = out.listener()
        self._held_word = ""
        """The last word so far. It is held back because it could be the start of a secret."""
        self._mid_line = False

    def show(self, event: Event) -> None:
        if self.live and isinstance(event, TextDelta):
            ready, self._held_word = self._redact.split(self._held_word + event.text)
            self._write(ready)
            return
        self.end_line()
        if not self.live and isinstance(event, Replied) and event.calls and event.text.strip():
            self._out.progress(event.text.strip())
        self._progress(event)

    def end_line(self) -> None:
        self._write(self._held_word)
        self._held_word = ""
        if self._mid_line:
            self._write("\n")

    def _write(self, text: str) -> None:
        if text:
            print(printable(self._redact(text)), end="", flush=True)
            self._mid_line = not text.endswith("\n")


async def _read_piped_input(out: Output) -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    data, waited = bytearray(), 0
    while True:
        if not select.select([sys.stdin], [], [], 0.1)[0]:
            await asyncio.sleep(0)  # Lets Ctrl-C through.
            waited += 1
            if waited == 30:  # Three seconds without input.
                out.warn("Waiting for the end of piped input. If there is none, add `< /dev/null`.")
        elif chunk := os.read(sys.stdin.fileno(), 1 << 16):
            data += chunk
            if len(data) > _PIPED_BYTES:
                raise UsageError("The piped input is over 4 MB. Save it to a file and name that in the prompt.")
        elif "\0" in (text := decode(bytes(data))):
            raise UsageError("The piped input is not UTF-8 text. Save it to a file and name that in the prompt.")
        else:
            return text.strip()
