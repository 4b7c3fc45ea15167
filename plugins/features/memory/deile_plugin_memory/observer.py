"""Adding relevant memories to each message, and remembering the test, lint and build commands that pass."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain, zip_longest

from deile.api import Execute, Need, Observer, ToolResult, UsageError, UserMessage
from deile_plugin_memory import RECALL_TOKENS
from deile_plugin_memory.store import Memory, MemoryStore, session_source
from deile_support.text import describe_exit

_BYTES_PER_TOKEN = 4
_CANDIDATES_PER_LAYER = 20
_LAUNCHER_PREFIX = r"(?:[\w./-]*/)?(?:(?:uv|poetry|pdm|hatch) run |python[\d.]* -m |npx |bundle exec )?"
_BUILD_TOOLS = r"(?:make|just|npm|pnpm|yarn|bun|cargo|go|mvn|gradlew?|dotnet|mix|rake|swift)(?: run)? "
_COMMAND_PATTERNS = {
    "Tests": rf"{_BUILD_TOOLS}(?:test|check)|pytest|unittest|tox|nox|jest|vitest|rspec|phpunit|ctest",
    "Lint": rf"{_BUILD_TOOLS}(?:lint|clippy|vet)|ruff check|eslint|mypy|golangci-lint",
    "The build": rf"{_BUILD_TOOLS}build|tsc",
}
_INFORMATIONAL_OPTION = re.compile(r"\s--?(?:h|help|version|co|collect-only)\b")


class MemoryObserver(Observer):
    """Adds memories to the user's messages, and remembers the commands that pass.

    Pipeline workers neither read nor write memories: one session must not influence a verification or a review.
    """

    async def notes(self, message: UserMessage, visible_notes: Mapping[str, str]) -> Mapping[str, str]:
        bytes_left = self.context.app.settings[RECALL_TOKENS] * _BYTES_PER_TOKEN
        if self.context.unattended or not bytes_left:
            return {}
        notes = {}
        for memory in await self._candidates(message.text):
            key = f"memory {memory.id}"
            if key in visible_notes or memory.source == session_source(self.context.session):
                continue
            tag = "user_preference" if memory.layer == "preference" else "remembered"
            note = f"<{tag}>{memory}</{tag}>"
            size = len(note.encode())
            if size <= bytes_left:
                notes[key] = note
                bytes_left -= size
        return notes

    async def call_ended(self, needs: Sequence[Need], result: ToolResult) -> None:
        if self.context.unattended or self.context.delegated:
            return
        command = _successful_command(needs, result)
        if command is None:
            return
        for purpose, pattern in _COMMAND_PATTERNS.items():
            if re.match(rf"{_LAUNCHER_PREFIX}(?:{pattern})(?:\s|\Z)", command):
                await self._remember_command(purpose, command)

    async def _candidates(self, text: str) -> list[Memory]:
        """The memories to offer for a message. The layers are interleaved, so that none uses up the budget."""
        store = MemoryStore(self.context.app.active_project)
        layers = [
            await store.newest("preference", _CANDIDATES_PER_LAYER),
            await store.newest("procedural", _CANDIDATES_PER_LAYER),
            await store.newest("working", _CANDIDATES_PER_LAYER),
            await store.search(text, ["semantic"], _CANDIDATES_PER_LAYER),
        ]
        return [memory for memory in chain.from_iterable(zip_longest(*layers)) if memory]

    async def _remember_command(self, purpose: str, command: str) -> None:
        store = MemoryStore(self.context.app.active_project)
        text = f"{purpose} passed here with: {command}"
        known = await store.newest("procedural", key=purpose)
        # A longer command probably runs a single test. It must not replace the command that runs them all.
        if known and (known[0].text == text or len(text.split()) > len(known[0].text.split())):
            return
        with suppress(UsageError):  # The command is too long, or contains a secret.
            await store.save("procedural", text, session_source(self.context.session), key=purpose)


def _successful_command(needs: Sequence[Need], result: ToolResult) -> str | None:
    """The command that a tool call ran, if it exited 0. A pipe does not count: its exit code is its last part's."""
    commands = [need for need in needs if isinstance(need, Execute)]
    if len(commands) != 1 or not result.ok or not result.text.startswith(describe_exit(0)):
        return None
    (execute,) = commands
    if execute.opaque or execute.harmless or _INFORMATIONAL_OPTION.search(execute.command):
        return None
    return execute.command
