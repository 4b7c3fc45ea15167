"""Recalling with each message, and noting the commands that work here."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from deile.api import Execute, Need, Observer, ToolResult, UsageError, UserMessage
from deile_plugin_memory import BUDGET
from deile_plugin_memory.bank import Bank
from deile_plugin_memory.consolidation import import_preferences

_BYTES_PER_TOKEN, _CANDIDATES = 4, 20
_RUNNERS = r"(?:[\w./-]*/)?(?:(?:uv|poetry|pdm|hatch) run |python[\d.]* -m |npx |bundle exec )?"
_DRIVERS = r"(?:make|just|npm|pnpm|yarn|bun|cargo|go|mvn|gradlew?|dotnet|mix|rake|swift)(?: run)? "
_PURPOSES = {
    "Tests": rf"{_DRIVERS}(?:test|check)|pytest|unittest|tox|nox|jest|vitest|rspec|phpunit|ctest",
    "Lint": rf"{_DRIVERS}(?:lint|clippy|vet)|ruff check|eslint|mypy|golangci-lint",
    "The build": rf"{_DRIVERS}build|tsc",
}


class Recollection(Observer):
    """What one session was told must not steer a worker's proof or review, so workers neither read nor write."""

    async def notes(self, message: UserMessage, told: Mapping[str, str]) -> Mapping[str, str]:
        app, notes = self.context.app, {}
        if self.context.unattended or not (room := app.settings[BUDGET] * _BYTES_PER_TOKEN):
            return {}
        await import_preferences(app)
        bank = Bank(app)
        shelves = [await bank.newest(layer, _CANDIDATES) for layer in ("preference", "procedural", "working")]
        shelves.append(await bank.search(message.text, ["semantic"], _CANDIDATES))
        # Each layer takes its turn, so that none fills the budget alone.
        for memory in (shelf[rank] for rank in range(_CANDIDATES) for shelf in shelves if rank < len(shelf)):
            key, note = f"memory {memory.id}", f"<{_tag(memory.layer)}>{memory}</{_tag(memory.layer)}>"
            if key not in told and memory.source != f"session {self.context.session}" and len(note.encode()) <= room:
                notes[key], room = note, room - len(note.encode())
        return notes

    async def call_ended(self, needs: Sequence[Need], result: ToolResult) -> None:
        """Only a command on its own counts: a pipe has the exit code of its last part."""
        context, commands = self.context, [need for need in needs if isinstance(need, Execute)]
        if context.unattended or context.delegated:
            return
        if not result.ok or len(commands) != 1 or commands[0].opaque or commands[0].harmless:
            return
        command, bank = commands[0].command, Bank(context.app)
        if re.search(r"\s--?(?:h|help|version|co|collect-only)\b", command) or not result.text.startswith(
            "Exit code 0"
        ):
            return
        for purpose, pattern in _PURPOSES.items():
            if re.match(rf"{_RUNNERS}(?:{pattern})(?:\s|\Z)", command):
                text, known = f"{purpose} passed here with: {command}", await bank.newest("procedural", key=purpose)
                # The run of one test must not displace that of all.
                if not known or (known[0].text != text and len(text.split()) <= len(known[0].text.split())):
                    with suppress(UsageError):
                        await bank.keep("procedural", text, f"session {context.session}", key=purpose)


def _tag(layer: str) -> str:
    return "user_preference" if layer == "preference" else "remembered"
