"""Choosing which skills to send to the model, with a message or with a tool's result.

A skill is sent as a note. `visible_notes` maps the key of each note that the model already has to its text.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path

from rich.text import Text

from deile.api import Foreground, Need, Observer, Read, ToolContext, ToolResult, UserMessage, Write
from deile_plugin_skills import BASENAMES, EXTENSIONS, MAX_PER_TURN
from deile_plugin_skills.library import Library, Skill, find_skill
from deile_plugin_skills.triggers import HEAD_BYTES, PatternTooSlow, TriggerInput
from deile_support.text import fit_lines

_NOTE_KEY_PREFIX = "skills "
_INDEX_NOTE_KEY = "skills.index"
_MAX_FILES = 50
_MAX_SCANNED_CHARACTERS = 100_000
_MAX_INDEX_CHARACTERS = 16_000
_WORD = re.compile(r"[\w./~+-]++")
_LOOKS_LIKE_A_PATH = re.compile(r"\w\.[A-Za-z]\w*$|\w/.")
_SLASH_CALL = re.compile(r"/(?P<name>[\w.:-]+)(?:\s+|\Z)(?P<arguments>.*)", re.DOTALL)


class SkillObserver(Observer):
    """Sends the model the list of skills, and each skill that the user calls or that a trigger selects."""

    def __init__(self, context: ToolContext) -> None:
        super().__init__(context)
        self._last_call_paths: list[Path] = []
        self._turn_skills: Mapping[str, Skill] = {}
        """The skills as they were when the turn began."""
        self._skills_left = 0
        """How many more skills this turn may trigger."""
        self._cleanup = ExitStack()
        self._watch_new_directories = None
        if Foreground.of(context.app).live and not context.delegated and not context.unattended:
            from deile_plugin_skills.live_reload import watch_directories

            self._watch_new_directories = self._cleanup.enter_context(watch_directories(context.app))

    async def notes(self, message: UserMessage, visible_notes: Mapping[str, str]) -> Mapping[str, str]:
        app = self.context.app
        if self.context.unattended:  # A worker's skills are versioned with the project, and come with its brief.
            return {}
        if self._watch_new_directories:
            self._watch_new_directories()
        skills = Library.of(app).skills()
        self._turn_skills = dict(skills)
        self._skills_left = app.settings[MAX_PER_TURN]

        notes = {}
        index = app.redact(_index(skills))
        if index and index != visible_notes.get(_INDEX_NOTE_KEY):
            notes[_INDEX_NOTE_KEY] = index
        slash_call = _SLASH_CALL.match(message.text)
        if slash_call and not self.context.delegated:
            invocable = {name: skill for name, skill in skills.items() if skill.user_invocable}
            called = find_skill(invocable, slash_call["name"])
            if called:
                notes["skills.called"] = called.text(slash_call["arguments"].strip(), self.context)
                del skills[called.name]
        return notes | self._triggered_notes(skills, message.text, self._mentioned_files(message.text), visible_notes)

    async def call_ended(self, needs: Sequence[Need], result: ToolResult) -> None:
        self._last_call_paths += [need.path for need in needs if result.ok and isinstance(need, Read | Write)]

    async def later_notes(self, visible_notes: Mapping[str, str]) -> Mapping[str, str]:
        paths, self._last_call_paths = self._last_call_paths, []  # Calls that run at once all end before this.
        if not self._skills_left:
            return {}
        files = [path for path in paths[:_MAX_FILES] if path.is_file()]
        return self._triggered_notes(self._turn_skills, "", files, visible_notes) if files else {}

    async def session_closed(self) -> None:
        self._cleanup.close()

    def _triggered_notes(
        self, skills: Mapping[str, Skill], text: str, files: Sequence[Path], visible_notes: Mapping[str, str]
    ) -> dict[str, str]:
        app = self.context.app
        # A skill that was written for another agent has no triggers, and can be long.
        skills = {
            name: skill
            for name, skill in skills.items()
            if skill.file.triggers.model_fields_set or _NOTE_KEY_PREFIX + name in visible_notes
        }
        unsent = [skill for skill in skills.values() if not self._is_visible(skill, visible_notes)]
        unsent.sort(key=lambda skill: (-skill.file.priority, skill.name.lower()))
        names = [skill.name for skill in islice(self._triggered(unsent, text, files, visible_notes), self._skills_left)]
        self._skills_left -= len(names)
        if app.out.interactive and not self.context.delegated:
            app.out.progress(*(Text(f"• skill {name}", "dim") for name in names))
        return {_NOTE_KEY_PREFIX + name: self._text(skills[name]) for name in names}

    def _text(self, skill: Skill) -> str:
        return self.context.app.redact(skill.text(context=self.context))

    def _is_visible(self, skill: Skill, visible_notes: Mapping[str, str]) -> bool:
        """Whether the model has the skill's current text."""
        note = visible_notes.get(_NOTE_KEY_PREFIX + skill.name)
        return note is not None and note == self._text(skill)

    def _triggered(
        self, unsent: Sequence[Skill], text: str, files: Sequence[Path], visible_notes: Mapping[str, str]
    ) -> Iterator[Skill]:
        settings = self.context.app.settings
        trigger_input = TriggerInput.build(text, self._file_heads(files), settings[EXTENSIONS], settings[BASENAMES])
        for skill in unsent:
            # An edited skill needs no trigger, or the model would keep following the old text.
            was_edited = _NOTE_KEY_PREFIX + skill.name in visible_notes
            try:
                if was_edited or skill.file.triggers.match(trigger_input):
                    yield skill
            except PatternTooSlow as error:
                self.context.app.out.warn(f"A skill was skipped. {skill.origin} cannot be used: {error}.")

    def _mentioned_files(self, text: str) -> list[Path]:
        """Words that name a file in this directory, or that look like a path even if no such file exists yet."""
        words = dict.fromkeys(
            word.rstrip(".") for word in _WORD.findall(text[:_MAX_SCANNED_CHARACTERS]) if len(word) < 250
        )
        local_names = {path.name for path in islice(self.context.folder.glob("*"), 1000) if path.is_file()}
        paths = [self.context.path(word) for word in words if word in local_names or _LOOKS_LIKE_A_PATH.search(word)]
        return paths[:_MAX_FILES]

    def _file_heads(self, files: Sequence[Path]) -> dict[str, str]:
        """The start of each file, by its path. It is empty if the file is missing or the model may not read it."""
        root = self.context.root
        heads = {}
        for path in files:
            name = str(path.relative_to(root) if path.is_relative_to(root) else path)
            heads[name] = ""
            with suppress(OSError):
                if path.is_file() and self.context.allows(Read(path)):
                    with path.open("rb") as file:
                        heads[name] = file.read(HEAD_BYTES).decode("utf-8-sig", "replace").replace("\r\n", "\n")
        return heads


def _index(skills: Mapping[str, Skill]) -> str:
    """A list of skills for the model. Skills written for other agents have no triggers, so it must ask for them."""
    listed = [skill for skill in skills.values() if skill.model_invocable and not skill.is_bundled]
    if not listed:
        return ""
    whole_lines = [f"{skill.name}: {skill.file.summary}" for skill in listed]
    lines = fit_lines(whole_lines, _MAX_INDEX_CHARACTERS)
    if lines != whole_lines:
        lines.append("list_skills shows the rest.")
    instruction = "Before work that one of these covers, read it with use_tool: invoke_skill, with its `name`."
    return "\n".join(["<skills>", instruction, *lines, "</skills>"])
