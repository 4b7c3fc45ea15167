"""Which skills go to the model with a message."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path

from rich.text import Text

from deile.api import Foreground, Need, Observer, Read, ToolContext, ToolResult, UserMessage, Write, one_line
from deile_plugin_skills import BASENAMES, EXTENSIONS, PER_TURN
from deile_plugin_skills.library import Library, Skill, find
from deile_plugin_skills.triggers import HEAD_BYTES, TooSlow, occasion

_KEY, _INDEX = "skills ", "skills.index"
_FILES, _SCANNED_CHARACTERS, _INDEX_CHARACTERS = 50, 100_000, 3_000
_WORD = re.compile(r"[\w./~+-]++")


class Delivery(Observer):
    def __init__(self, context: ToolContext) -> None:
        super().__init__(context)
        self._touched: list[Path] = []
        """By the last call."""
        self._skills: Mapping[str, Skill] = {}
        """As they were when the turn began."""
        self._room, self._exits, self._watch = 0, ExitStack(), None
        if Foreground.of(context.app).live and not (context.delegated or context.unattended):
            from deile_plugin_skills.watching import watching

            self._watch = self._exits.enter_context(watching(context.app))

    async def notes(self, message: UserMessage, told: Mapping[str, str]) -> Mapping[str, str]:
        context, app = self.context, self.context.app
        if context.unattended:  # A worker's skills are versioned with the project, and come with its brief.
            return {}
        if self._watch:
            self._watch()
        skills, notes, self._room = Library.of(app).skills(), {}, app.settings[PER_TURN]
        self._skills = dict(skills)
        if (index := app.redact(_index(skills))) and index != told.get(_INDEX):
            notes[_INDEX] = index
        call = None if context.delegated else re.match(r"/([\w-]+)(?:\s+|\Z)(.*)", message.text, re.DOTALL)
        if called := call and find({name: one for name, one in skills.items() if one.for_user}, call[1]):
            notes["skills.called"] = called.text(call[2].strip() if call else "")
            del skills[called.name]
        return notes | self._triggered(skills, message.text, self._named(message.text), told)

    async def call_ended(self, needs: Sequence[Need], result: ToolResult) -> None:
        self._touched = [need.path for need in needs if result.ok and isinstance(need, Read | Write)]

    async def later_notes(self, told: Mapping[str, str]) -> Mapping[str, str]:
        files = [path for path in self._touched[:_FILES] if path.is_file()] if self._room else []
        return self._triggered(self._skills, "", files, told) if files else {}

    def _triggered(
        self, skills: Mapping[str, Skill], text: str, files: Sequence[Path], told: Mapping[str, str]
    ) -> dict[str, str]:
        app = self.context.app
        texts = {name: app.redact(skill.text()) for name, skill in skills.items()}
        fresh = [skill for name, skill in skills.items() if texts[name] != told.get(_KEY + name)]
        fresh.sort(key=lambda skill: (-skill.file.priority, skill.name.lower()))
        due = [skill.name for skill in islice(self._due(fresh, text, files, told), self._room)]
        self._room -= len(due)
        if app.out.interactive and not self.context.delegated:
            app.out.progress(*(Text(f"• skill {name}", "dim") for name in due))
        return {_KEY + name: texts[name] for name in due}

    async def session_closed(self) -> None:
        self._exits.close()

    def _due(
        self, skills: Sequence[Skill], text: str, files: Sequence[Path], told: Mapping[str, str]
    ) -> Iterator[Skill]:
        """One that was edited needs no trigger, for the model would go on with the old text."""
        settings = self.context.app.settings
        now = occasion(text, self._heads(files), settings[EXTENSIONS], settings[BASENAMES])
        for skill in skills:
            try:
                if _KEY + skill.name in told or skill.file.triggers.fire(now):
                    yield skill
            except TooSlow as error:
                self.context.app.out.warn(f"A skill is left out. {skill.origin} cannot be used: {error}.")

    def _named(self, text: str) -> list[Path]:
        """A file that the message names need not exist yet, if its name has an ending."""
        context = self.context
        words = dict.fromkeys(word.rstrip(".") for word in _WORD.findall(text[:_SCANNED_CHARACTERS]) if len(word) < 250)
        names = {path.name for path in islice(context.folder.glob("*"), 1000) if path.is_file()}
        named = [context.path(word) for word in words if word in names or re.search(r"\w\.[A-Za-z]\w*$|\w/.", word)]
        return named[:_FILES]

    def _heads(self, files: Sequence[Path]) -> dict[str, str]:
        context, heads = self.context, {}
        for path in files:
            name = str(path.relative_to(context.root) if path.is_relative_to(context.root) else path)
            heads[name] = ""
            with suppress(OSError):
                if path.is_file() and context.allows(Read(path)):
                    with path.open("rb") as file:
                        heads[name] = file.read(HEAD_BYTES).decode("utf-8-sig", "replace").replace("\r\n", "\n")
        return heads


def _index(skills: Mapping[str, Skill]) -> str:
    """Most skills that are shared between agents have no triggers, and count on the model to ask for them."""
    listed = [skill for skill in skills.values() if skill.for_user and skill.for_model]
    width = max(60, _INDEX_CHARACTERS // max(1, len(listed)))
    lines = [one_line(f"{skill.name}: {skill.file.summary}", width) for skill in listed[: _INDEX_CHARACTERS // width]]
    lines += ["list_skills shows the rest."] * (len(lines) < len(listed))
    how = "Before work that one of these covers, read it with use_tool: invoke_skill, with its `name`."
    return "\n".join(["<skills>", how, *lines, "</skills>"]) if lines else ""
